"""Turns a log into the facts that are counted, each with a key that its copies share."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from msgspec import structs

from dsh_resume.ir import Action, Delete, Log, Move, Node, Patch, Reasoning, Session, ToolCall, ToolResult, Usage, Write
from dsh_resume.passes.notice import MOVED
from dsh_resume.passes.pairs import is_unknown
from dsh_resume.passes.paths import below, file_outcomes, normal_form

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
