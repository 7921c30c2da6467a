"""Reads the facts that `stats` counts, and sums each once, however many snapshots and copies hold it."""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from statistics import median
from typing import Any, Literal, NamedTuple

from msgspec import structs

from dsh_resume.convert.notice import MOVED
from dsh_resume.convert.pairing import is_unknown
from dsh_resume.convert.paths import below, file_outcomes, normal_form
from dsh_resume.errors import DshError
from dsh_resume.ir import (
    Action,
    Delete,
    Head,
    Log,
    Move,
    Node,
    Patch,
    Reasoning,
    Report,
    Session,
    Tally,
    ToolCall,
    ToolResult,
    Usage,
    Write,
)
from dsh_resume.ops.guard import read_streams
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader, held_by
from dsh_resume.ops.stats_model import Activity, Bucket, EditedFile, Group, Lengths, Outcomes, Tokens, Tool
from dsh_resume.store import Snapshot
from dsh_resume.store.model import LAYERS, NATIVE
from dsh_resume.term.wording import SHORT_ID

Kind = Literal["prompt", "reply", "usage", "call", "action", "edit"]

_MOST_TOKENS = 1 << 36  # No response has more, and sums of such counts fit 64 bits.


class Fact(NamedTuple):
    """`name` is a tool, an action or a file. `turn` is the key of its prompt.

    `moment` is when that prompt was made, which even a translated or redacted copy keeps. `copied` marks such a copy.
    """

    key: bytes
    kind: Kind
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


def restored_length(session: Session) -> int:
    """How many nodes a restore wrote: those up to our last message about a move."""
    log = session.log
    ours = (at for at in reversed(range(len(log))) if log.outline[at].ours and log.outline[at].thread is None)
    return next((at + 1 for at in ours if log.outline[at].role == "context" and log[at].text.startswith(MOVED)), 0)


class Facts:
    """Of one log, on all its branches. The prompts of a subagent are not a person's."""

    def __init__(self, log: Log, cwd: str | None, *, subagent: bool = False) -> None:
        self._log, self._cwd, self._subagent = log, cwd, subagent
        self._first: dict[str, int] = {}  # Agents append some records again.
        for at, node in enumerate(log.outline):
            self._first.setdefault(node.id, at)
        self._answers = _answers(log.outline, self._first.values())
        self._alike: Counter[bytes] = Counter()
        self._replies: dict[tuple[str | None, str], bytes] = {}

    def between(self, start: int, end: int, *, copied: bool = False) -> Iterator[Fact]:
        anchor, turn, moment = None, b"", b""
        for at in (at for at in self._first.values() if start <= at < end):
            node = self._log.outline[at]
            anchor = (node.meta or {}).get("turn", anchor)
            prompt = node.role == "user" and node.thread is None and not self._subagent
            if not (prompt or node.role == "assistant" or node.usage):
                continue
            node = self._log[at]
            key = self._key(node, anchor)
            if prompt or not turn:
                turn, moment = key, _digest(_stamp(node))
            time = node.time.timestamp() if node.time else None
            fact = Fact(key, "prompt", turn, moment, copied, time, _week(node.time), node.model)
            if prompt:
                self._replies.clear()
                yield fact
            else:
                yield from self._of_response(at, node, fact)

    def _key(self, node: Node, anchor: str | None) -> bytes:
        """Without the node's id, which a fork may change. Equal words at another time are another message."""
        thought = [part.text for part in node.parts if isinstance(part, Reasoning)]
        reply = None if node.reply == node.id else node.reply
        said = node.role, node.text, thought, [call.id for call in node.calls], reply, not node.parts and node.usage
        mark = _digest(anchor or _stamp(node), said)
        self._alike[mark] += 1
        return _digest(mark, self._alike[mark])

    def _of_response(self, at: int, node: Node, fact: Fact) -> Iterator[Fact]:
        reply = self._replies.setdefault((node.thread, node.reply), fact.key) if node.reply else fact.key
        if node.usage and (counts := _counts(node.usage)):
            yield fact._replace(key=_digest(reply, "usage"), kind="usage", **counts)  # type: ignore[arg-type]
        if node.role != "assistant":
            return
        if node.model or node.text or node.calls:  # Else the agent made it up, to close a turn.
            yield fact._replace(key=reply, kind="reply")
        for number, call in enumerate(node.calls):
            place = self._answers.get((at, number))
            result = self._log[place[0]].results[place[1]] if place else None
            for step, (kind, name, failed) in enumerate(self._of_call(call, result)):
                key = _digest(fact.key, number, step, kind, name)
                yield fact._replace(key=key, kind=kind, name=name, failed=failed)

    def _of_call(self, call: ToolCall, result: ToolResult | None) -> Iterator[tuple[Kind, str, bool | None]]:
        failed = None if result is None or is_unknown(result) else result.is_error
        yield "call", call.name, failed
        nested = result.nested if result else ()
        inner: list[tuple[ToolCall, bool | None]] = [(each.call, each.is_error) for each in nested]
        for made, went_wrong in inner or [(call, failed)]:
            yield "action", _action_name(made.action), went_wrong
            if made.action and went_wrong is False:
                for path in dict.fromkeys(self._relative(path) for path, _ in file_outcomes(made.action)):
                    yield "edit", path, False

    def _relative(self, path: str) -> str:
        return (self._cwd and below(path, self._cwd)) or normal_form(path)


def _answers(outline: Sequence[Node], indexes: Iterable[int]) -> dict[tuple[int, int], tuple[int, int]]:
    """The place of each call's result. Some providers use an id again, and a result may be written before its call."""
    found, waiting, early, called = {}, {}, dict[str, tuple[int, int]](), set()
    for at in indexes:
        for number, call in enumerate(outline[at].calls):
            called.add(call.id)
            if call.id in early:
                found[at, number] = early.pop(call.id)
            else:
                waiting[call.id] = at, number
        for number, result in enumerate(outline[at].results):
            if result.call_id in waiting:
                found[waiting.pop(result.call_id)] = at, number
            elif result.call_id not in called:
                early.setdefault(result.call_id, (at, number))
    return found


def _action_name(action: Action | None) -> str:
    if isinstance(action, Patch):
        return "write" if action.changes and all(isinstance(each, Write) for each in action.changes) else "edit"
    if isinstance(action, Delete | Move):
        return "edit"
    return str(action.__struct_config__.tag) if action else "other"


def _counts(usage: Usage) -> dict[str, int] | None:
    """All zeros stand in for a count that the agent does not have."""
    counts = structs.asdict(usage)
    return counts if any(counts.values()) and all(0 <= each < _MOST_TOKENS for each in counts.values()) else None


def _stamp(node: Node) -> int | str:
    """Not every format keeps more than milliseconds."""
    return (
        int(node.time.replace(microsecond=0).timestamp()) * 1000 + node.time.microsecond // 1000
        if node.time
        else node.id
    )


def _week(time: datetime | None) -> str | None:
    """Its Monday, in local time."""
    try:
        day = time.astimezone().date() if time else None
        return (day - timedelta(day.weekday())).isoformat() if day else None
    except (OverflowError, ValueError, OSError):
        return None


def _digest(*values: object) -> bytes:
    return hashlib.blake2b(ascii(values).encode(), digest_size=12).digest()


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


class FactTable:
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


UNREADABLE = Tally(
    "unreadable",
    "warning",
    "Snapshot {which} cannot be read, so what only it holds is not counted. `dsh inspect` says why.",
    "{n} snapshots ({which}) cannot be read, so what only they hold is not counted. `dsh inspect` says why.",
)

NO_SUBAGENTS = Tally(
    "subagents-unread",
    "info",
    "1 subagent's transcript is missing from a snapshot ({which}) or cannot be read; it adds nothing.",
    "{n} subagents' transcripts are missing from snapshots ({which}) or cannot be read; they add nothing.",
)


def read_facts(runtime: Runtime, number: int, snapshots: Sequence[Snapshot], ledger: FactTable, report: Report) -> int:
    """`snapshots` are of the session `number`, newest first. Returns the size of all their files."""
    size, waiting = 0, {}
    for snapshot in snapshots:
        with _or_noted(report, UNREADABLE, snapshot):
            layers = {layer: runtime.store.files(snapshot.id, layer) for layer in LAYERS}
            size += sum(length for files in layers.values() for _, length, _ in files)
            waiting[snapshot.id] = layers[NATIVE]
    for snapshot in snapshots:
        if waiting.pop(snapshot.id, None) is not None:
            with _or_noted(report, UNREADABLE, snapshot):
                kept = SnapshotReader(runtime, snapshot)
                session = None if _is_subagent(kept.head) else number
                ledger.add(session, snapshot.adapter, snapshot.cwd, _facts(runtime, kept, report))
                for held in held_by(runtime.store, snapshot, waiting):
                    del waiting[held]
    return size


@contextmanager
def _or_noted(report: Report, tally: Tally, snapshot: Snapshot) -> Iterator[None]:
    try:
        yield
    except DshError:
        report.count(tally, snapshot.id[:SHORT_ID])


def _facts(runtime: Runtime, kept: SnapshotReader, report: Report) -> Iterator[Fact]:
    session = kept.session()
    head, cwd, restored = session.head, kept.snapshot.cwd, restored_length(session)
    facts = Facts(session.log, cwd, subagent=_is_subagent(head))
    if not (head.origin and runtime.store.get(head.origin.snapshot)):
        yield from facts.between(0, restored, copied=True)
    yield from facts.between(restored, len(session.log), copied=_may_be_copy(session, restored))
    for subagent in head.subagents:
        with _or_noted(report, NO_SUBAGENTS, kept.snapshot):
            log = _subagent_log(kept, subagent.stream)
            yield from Facts(log, cwd, subagent=True).between(0, len(log))


def _is_subagent(head: Head) -> bool:
    return (head.meta or {}).get("kind") == "subagent"


def _may_be_copy(session: Session, restored: int) -> bool:
    """Redaction changes any text. A fork of a restored session may have left before our message about the move."""
    return any(note.kind == "redacted" for note in session.head.notes) or bool(session.head.origin and not restored)


def _subagent_log(kept: SnapshotReader, name: str) -> Log:
    streams = [stream for stream in kept.streams if stream.name == name]
    if kept.adapter is None or not streams:
        raise DshError(f"Snapshot {kept.snapshot.id} has no readable {name}.")
    return read_streams(kept.adapter, streams, name).log
