"""Sums the facts that `stats` counts in a temporary SQLite table, each once, however many copies of it there are."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import Any, Literal, NamedTuple

from dsh_resume.ops.stats_model import (
    Activity,
    ActivityGroup,
    CallOutcomes,
    EditedFile,
    SessionLengthBucket,
    SessionLengths,
    TokenCounts,
    ToolOutcomes,
)

FactKind = Literal["prompt", "reply", "usage", "call", "action", "edit"]


class Fact(NamedTuple):
    """One thing to count. Its exact copies have the same `key`.

    `name` is a tool, an action or a file. `turn` is the key of its prompt. `moment` stands for the time of that prompt,
    which even a translated or redacted copy preserves; `copied` says that the fact comes from such a copy.
    """

    key: bytes
    kind: FactKind
    turn: bytes
    moment: bytes
    copied: bool
    time: float | None
    week: str | None
    model: str | None
    name: str | None = None
    failed: bool | None = None
    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None


_MAX_FILES = 20

_TURN_BUCKETS = (1, 2, 3, 6, 11, 21, 51)

_MINUTE_BUCKETS = (0, 1, 5, 15, 30, 60, 120)

_LONGEST_PAUSE = 30 * 60  # seconds; a longer gap does not count as active time

_COLUMNS = ", ".join(("session", "agent", "project", *Fact._fields))

# A copied turn counts only if its original is missing, and then in one session. Among facts with the same key the
# earliest is the original, and among those at the same time the one that knows most is chosen.
_DEDUPLICATE = f"""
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


class FactTable:
    """Collects facts and sums them. `add` each session's, the oldest session first, then `deduplicate`, then query."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # A file without a name, which takes what the page cache cannot.
        self._db.executescript(f"PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; CREATE TABLE seen ({_COLUMNS})")

    def close(self) -> None:
        self._db.close()

    def add(self, session: int | None, agent: str, project: str | None, facts: Iterable[Fact]) -> None:
        """Insert one snapshot's facts. `session` is `None` for a subagent that was captured by itself."""
        source = session, _encoded(agent), _encoded(project)
        rows = ((*source, *fact._replace(model=_encoded(fact.model), name=_encoded(fact.name))) for fact in facts)
        self._db.executemany(f"INSERT INTO seen VALUES (?, ?, ?{', ?' * len(Fact._fields)})", rows)

    def deduplicate(self) -> None:
        """Choose one copy of each fact, and assign each prompt to the first model that answered it."""
        self._db.executescript(_DEDUPLICATE)

    def turns_from_copies(self) -> int:
        """Return how many turns are known only from a copy."""
        return int(next(self._select("count(*)", "WHERE kind = 'prompt' AND copied"))[0])

    def totals(self) -> Activity:
        return Activity(**_activity_fields(next(self._select(_ACTIVITY))))

    def groups(self, by: Literal["agent", "model", "project", "week"]) -> tuple[ActivityGroup, ...]:
        """Return the activity of each group: weeks in their order, and others with the most turns first."""
        order = "week IS NULL, week" if by == "week" else "3 DESC, 2 DESC, 1"
        rows = self._select(f"{by}, {_ACTIVITY}", f"GROUP BY 1 ORDER BY {order}")
        return tuple(ActivityGroup(name=name, **_activity_fields(row)) for name, *row in rows)

    def session_turns(self) -> SessionLengths | None:
        """Return the distribution of the sessions' lengths in turns."""
        rows = self._select("count(*)", "WHERE kind = 'prompt' GROUP BY session")
        return _distribution([count for (count,) in rows], _TURN_BUCKETS)

    def session_minutes(self) -> SessionLengths | None:
        """Return the distribution of the sessions' active time in minutes."""
        columns = "session, time - lag(time) OVER (PARTITION BY session ORDER BY time)"
        active_seconds: dict[int, float] = {}
        for session, gap in self._select(columns, "WHERE time NOT NULL AND session NOT NULL"):
            active_seconds.setdefault(session, 0)
            if gap and gap <= _LONGEST_PAUSE:
                active_seconds[session] += gap
        return _distribution([seconds / 60 for seconds in active_seconds.values()], _MINUTE_BUCKETS)

    def actions(self) -> tuple[CallOutcomes, ...]:
        """Return the outcomes of each action, the most frequent first."""
        rows = self._select(_OUTCOMES, "WHERE kind = 'action' GROUP BY name ORDER BY 2 DESC, 1")
        return tuple(CallOutcomes(*row) for row in rows)

    def tools(self) -> tuple[ToolOutcomes, ...]:
        """Return the outcomes of each agent's tools, the most frequent first."""
        rows = self._select(f"{_OUTCOMES}, agent", "WHERE kind = 'call' GROUP BY name, agent ORDER BY 2 DESC, 1, 6")
        return tuple(ToolOutcomes(*row) for row in rows)

    def files(self) -> tuple[EditedFile, ...]:
        """Return the files that were edited most often."""
        clauses = f"WHERE kind = 'edit' GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT {_MAX_FILES}"
        rows = self._select("project, name, count(*), count(DISTINCT session)", clauses)
        return tuple(EditedFile(*row) for row in rows)

    def _select(self, columns: str, clauses: str = "") -> Iterator[list[Any]]:
        for row in self._db.execute(f"SELECT {columns} FROM fact {clauses}"):
            yield [value.decode(errors="surrogatepass") if isinstance(value, bytes) else value for value in row]


def _encoded(text: str | None) -> Any:
    """Return the text as bytes, since a folder's name need not be valid Unicode."""
    return None if text is None else text.encode(errors="surrogatepass")


def _activity_fields(row: Sequence[Any]) -> dict[str, Any]:
    """Return the fields of an `Activity` for a row of the columns `_ACTIVITY`."""
    sessions, turns, calls, without_usage, uncached, output, cache_read, cache_write = row
    if turns is None:  # The sum of no rows is NULL.
        return {}
    tokens = None
    if uncached is not None:
        tokens = TokenCounts(uncached, output, cache_read, cache_write, uncached + output + cache_read + cache_write)
    return {
        "sessions": sessions,
        "turns": turns,
        "calls": calls,
        "tokens": tokens,
        "turns_without_usage": without_usage,
    }


def _distribution(lengths: Sequence[float], starts: Sequence[int]) -> SessionLengths | None:
    if not lengths:
        return None
    buckets = []
    for start, end in zip(starts, (*starts[1:], None), strict=True):
        inside = [length for length in lengths if start <= length and (end is None or length < end)]
        buckets.append(SessionLengthBucket(start, end, len(inside)))
    return SessionLengths(round(median(lengths), 1), round(max(lengths), 1), tuple(buckets))
