"""Holds the facts in a temporary database, so that memory does not grow with the store, and sums each once."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import Any, Literal

from dsh_resume.ops.stats.facts import Fact
from dsh_resume.ops.stats.model import Activity, Bucket, EditedFile, Group, Lengths, Outcomes, Tokens, Tool

_FILES = 20
_TURN_STEPS = (1, 2, 3, 6, 11, 21, 51)
_MINUTE_STEPS = (0, 1, 5, 15, 30, 60, 120)
_BREAK = 30 * 60  # seconds
_COLUMNS = ", ".join(("session", "agent", "project", *Fact._fields))

# A copied turn counts only for want of its original, and then in one session. Of facts with one key the earliest is
# the original, and of those at one time the one that knows most.
_SETTLE = f"""
CREATE TABLE owner (moment PRIMARY KEY, session) WITHOUT ROWID;
INSERT INTO owner SELECT moment, CASE WHEN min(copied) THEN min(session) END FROM seen GROUP BY moment;
CREATE TABLE fact AS SELECT {_COLUMNS} FROM (
    SELECT *, row_number() OVER (
        PARTITION BY key ORDER BY output DESC, time, failed IS NULL, session IS NULL, session, rowid
    ) AS rank
    FROM seen WHERE NOT copied OR session = (SELECT session FROM owner WHERE moment = seen.moment)
) WHERE rank = 1;
CREATE INDEX by_turn ON fact (turn, kind, time);
UPDATE fact SET model = (
    SELECT model FROM fact AS its WHERE its.turn = fact.key AND kind IN ('reply', 'usage') AND model NOT NULL
    ORDER BY time LIMIT 1
) WHERE kind = 'prompt';
"""
_ACTIVITY = """
count(DISTINCT session), sum(kind = 'prompt'), sum(kind = 'call'),
sum(CASE WHEN kind = 'prompt' THEN
    EXISTS (SELECT 1 FROM fact AS its WHERE its.turn = fact.key AND kind = 'reply')
    AND NOT EXISTS (SELECT 1 FROM fact AS its WHERE its.turn = fact.key AND kind = 'usage') ELSE 0 END),
sum(input), sum(output), sum(cache_read), sum(cache_write)
"""
_OUTCOMES = "name, count(*), count(CASE WHEN failed THEN 1 END), count(*) - count(failed), avg(failed)"


class Ledger:
    """`add` the facts of each session, the elder first; then `settle`, and ask."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # A file without a name, which takes what the page cache cannot.
        self._db.executescript(f"PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; CREATE TABLE seen ({_COLUMNS})")

    def close(self) -> None:
        self._db.close()

    def add(self, session: int | None, agent: str, project: str | None, facts: Iterable[Fact]) -> None:
        """A subagent that was captured by itself is no `session`."""
        where = session, _stored(agent), _stored(project)
        rows = ((*where, *fact._replace(model=_stored(fact.model), name=_stored(fact.name))) for fact in facts)
        self._db.executemany(f"INSERT INTO seen VALUES (?, ?, ?{', ?' * len(Fact._fields)})", rows)

    def settle(self) -> None:
        self._db.executescript(_SETTLE)

    def stand_ins(self) -> int:
        """How many turns are known only from a copy."""
        return int(next(self._rows("count(*)", "WHERE kind = 'prompt' AND copied"))[0])

    def totals(self) -> Activity:
        row = next(self._rows(_ACTIVITY))
        return Activity(*_activity(row)) if row[1] is not None else Activity()

    def groups(self, by: Literal["agent", "model", "project", "week"]) -> tuple[Group, ...]:
        """Weeks in order; others with the most turns first."""
        order = "week IS NULL, week" if by == "week" else "3 DESC, 2 DESC, 1"
        rows = self._rows(f"{by}, {_ACTIVITY}", f"GROUP BY 1 ORDER BY {order}")
        return tuple(Group(*_activity(row), name=name) for name, *row in rows)

    def session_turns(self) -> Lengths | None:
        rows = self._rows("count(*)", "WHERE kind = 'prompt' GROUP BY session")
        return _lengths([count for (count,) in rows], _TURN_STEPS)

    def session_minutes(self) -> Lengths | None:
        columns = "session, time - lag(time) OVER (PARTITION BY session ORDER BY time)"
        seconds: dict[int, float] = {}
        for session, gap in self._rows(columns, "WHERE time NOT NULL AND session NOT NULL"):
            seconds[session] = seconds.get(session, 0) + (gap if gap and gap <= _BREAK else 0)
        return _lengths([each / 60 for each in seconds.values()], _MINUTE_STEPS)

    def actions(self) -> tuple[Outcomes, ...]:
        rows = self._rows(_OUTCOMES, "WHERE kind = 'action' GROUP BY name ORDER BY 2 DESC, 1")
        return tuple(Outcomes(*row) for row in rows)

    def tools(self) -> tuple[Tool, ...]:
        rows = self._rows(f"{_OUTCOMES}, agent", "WHERE kind = 'call' GROUP BY name, agent ORDER BY 2 DESC, 1, 6")
        return tuple(Tool(*row) for row in rows)

    def files(self) -> tuple[EditedFile, ...]:
        rest = f"WHERE kind = 'edit' GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT {_FILES}"
        return tuple(EditedFile(*row) for row in self._rows("project, name, count(*), count(DISTINCT session)", rest))

    def _rows(self, columns: str, rest: str = "") -> Iterator[list[Any]]:
        for row in self._db.execute(f"SELECT {columns} FROM fact {rest}"):
            yield [each.decode(errors="surrogatepass") if isinstance(each, bytes) else each for each in row]


def _stored(text: str | None) -> Any:
    """As bytes, since a folder's name need not be valid Unicode."""
    return None if text is None else text.encode(errors="surrogatepass")


def _activity(row: Sequence[Any]) -> tuple[int, int, int, Tokens | None, int]:
    sessions, turns, calls, unmetered, fresh, output, read, written = row
    tokens = None if fresh is None else Tokens(fresh, output, read, written, fresh + output + read + written)
    return sessions, turns, calls, tokens, unmetered


def _lengths(values: Sequence[float], steps: Sequence[int]) -> Lengths | None:
    if not values:
        return None
    buckets = tuple(
        Bucket(start, end, sum(start <= each and (end is None or each < end) for each in values))
        for start, end in zip(steps, (*steps[1:], None), strict=True)
    )
    return Lengths(round(median(values), 1), round(max(values), 1), buckets)
