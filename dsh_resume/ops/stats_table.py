"""Sums the facts that `stats` counts in a temporary SQLite table, each once, however many copies of it there are."""

import sqlite3
from array import array
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from dsh_resume.ops.stats_prices import Tokens
from dsh_resume.ops.stats_sums import SLOT, Row, Sums, encoded

FactKind = Literal["prompt", "reply", "usage", "call", "action", "edit"]


class Fact(NamedTuple):
    """One thing to count. Its exact copies have the same `key`.

    `name` is a tool, an action or a file. `turn` is the key of its prompt. `moment` stands for the time of that prompt,
    which even a translated or redacted copy preserves; `copied` says that the fact comes from such a copy.
    `response` stands for the id of a subagent's response. Its usage is `reported` if it comes from the parent's log.
    """

    key: bytes
    kind: FactKind
    turn: bytes
    moment: bytes
    copied: bool
    time: float | None
    model: str | None
    name: str | None = None
    failed: bool | None = None
    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    cache_write_1h: int | None = None
    usd: float | None = None
    lacks_surcharge: bool = False
    response: bytes | None = None
    reported: bool = False


_LONGEST_PAUSE = 30 * 60  # seconds; a longer gap does not count as active time

_COLUMNS = ", ".join(("session", "agent", "project", *Fact._fields))

# A reported usage counts only if the subagent's own record of it is missing.
# A copied turn counts only if its original is missing, and then in one session. Among facts with the same key the
# earliest is the original, and among those at the same time the one that knows most is chosen.
_DEDUPLICATE = f"""
DELETE FROM seen WHERE reported AND response IN (SELECT response FROM seen WHERE response NOT NULL AND NOT reported);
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

_ROWS = f"""
SELECT session, agent, project, model, CAST(time / {SLOT} AS INTEGER), sum(kind = 'prompt'), sum(kind = 'call'),
sum(CASE WHEN kind = 'prompt' THEN
    EXISTS (SELECT 1 FROM fact AS its WHERE its.turn = fact.key AND kind = 'reply')
    AND NOT EXISTS (SELECT 1 FROM fact AS its WHERE its.turn = fact.key AND kind = 'usage') ELSE 0 END),
sum(usd), sum(lacks_surcharge), {", ".join(f"sum({kind})" for kind in Tokens._fields)}
FROM fact GROUP BY 1, 2, 3, 4, 5
"""

_OUTCOMES = """
SELECT name, agent, count(*), count(CASE WHEN failed THEN 1 END), count(*) - count(failed)
FROM fact WHERE kind = ? GROUP BY 1, 2
"""

_FILES = "SELECT project, name, count(*), count(DISTINCT session) FROM fact WHERE kind = 'edit' GROUP BY 1, 2"

_GAPS = """
SELECT session, time - lag(time) OVER (PARTITION BY session ORDER BY time)
FROM fact WHERE time NOT NULL AND session NOT NULL
"""

# An action or an edit is shared only together with its call.
_LINKS = """
SELECT key FROM seen WHERE kind NOT IN ('action', 'edit')
UNION SELECT moment FROM seen UNION SELECT response FROM seen WHERE response NOT NULL ORDER BY 1
"""


class FactTable:
    """Collects facts and sums them. `add` each session's, the oldest session first, then take `links`, then `sums`."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # A file without a name, which takes what the page cache cannot.
        self._db.executescript(f"PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; CREATE TABLE seen ({_COLUMNS})")

    def close(self) -> None:
        self._db.close()

    def add(self, session: int | None, agent: str, project: str | None, facts: Iterable[Fact]) -> None:
        """Insert one snapshot's facts. `session` is `None` for a subagent that was captured by itself."""
        source, at = (session, encoded(agent), encoded(project)), Fact._fields.index("model")
        rows = ((*source, *fact[:at], encoded(fact.model), encoded(fact.name), *fact[at + 2 :]) for fact in facts)
        self._db.executemany(f"INSERT INTO seen VALUES (?, ?, ?{', ?' * len(Fact._fields)})", rows)

    def links(self) -> bytes:
        """Return a sorted array of 64-bit numbers. Tables that have none in common can be summed apart."""
        return array("Q", (int.from_bytes(digest[:8]) for (digest,) in self._db.execute(_LINKS))).tobytes()

    def sums(self) -> Sums:
        """Choose one copy of each fact, assign each prompt to the first model that answered it, and sum them."""
        self._db.executescript(_DEDUPLICATE)
        prompts = self._all("SELECT count(*), sum(copied) FROM fact WHERE kind = 'prompt' GROUP BY session")
        return Sums(
            rows=[_row(values) for values in self._all(_ROWS)],
            session_turns=[count for count, _ in prompts],
            session_minutes=self._active_minutes(),
            actions=self._all(_OUTCOMES, "action"),
            tools=self._all(_OUTCOMES, "call"),
            files=self._all(_FILES),
            turns_from_copies=sum(copied for _, copied in prompts),
        )

    def _active_minutes(self) -> list[float]:
        active_seconds: dict[int, float] = {}
        for session, gap in self._db.execute(_GAPS):
            active_seconds.setdefault(session, 0)
            if gap and gap <= _LONGEST_PAUSE:
                active_seconds[session] += gap
        return [seconds / 60 for seconds in active_seconds.values()]

    def _all(self, query: str, *parameters: object) -> list[Any]:
        return self._db.execute(query, parameters).fetchall()


def _row(values: tuple[Any, ...]) -> Row:
    others, counts = values[: -len(Tokens._fields)], values[-len(Tokens._fields) :]
    return Row._make((*others, None if counts[0] is None else Tokens(*counts)))
