"""Reads the facts that `stats` counts from the snapshots, and gives each a key that is the same in all its copies.

Everything that happened counts: dead branches, compacted turns and subagents too. A restored session counts from our
message about the move on. A patch, a move or a deletion is an `edit`, and a patch that only creates files a `write`.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from dsh_resume.convert.pairing import is_unknown
from dsh_resume.convert.paths import file_outcomes, normal_form, path_below
from dsh_resume.errors import DshError
from dsh_resume.ir import (
    Action,
    Delete,
    Log,
    Move,
    Node,
    Patch,
    Reasoning,
    Session,
    ToolCall,
    ToolResult,
    Usage,
    Write,
)
from dsh_resume.ir.node import NOTICE_PREFIX
from dsh_resume.ops.guard import read_streams
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader, prefix_snapshots
from dsh_resume.ops.stats_prices import Tokens, price_table
from dsh_resume.ops.stats_table import Fact, FactKind, FactTable
from dsh_resume.ops.traces import is_redacted, is_subagent
from dsh_resume.store import Snapshot
from dsh_resume.store.model import LAYERS, NATIVE

_MAX_TOKENS = 1 << 36  # No response has more, and sums of such counts fit in 64 bits.


class _Position(NamedTuple):
    """Where a call or a result is: its node's index in the log, and its number among that node's calls or results."""

    node: int
    number: int


class FactReader:
    """Adds sessions' facts to a table. Its attributes gather what `CountedSession` has of the same names."""

    def __init__(self, runtime: Runtime, table: FactTable) -> None:
        self._runtime, self._table = runtime, table
        self.plain_bytes, self.is_final = 0, True
        self.origins: dict[str, bool] = {}
        self.unread: list[tuple[str, str]] = []

    def read(self, number: int, snapshots: Sequence[Snapshot]) -> None:
        """Add the facts of the session `number`.

        `snapshots` are newest first. One whose files a newer one contains is not read.
        """
        store, pending = self._runtime.store, {}
        for snapshot in snapshots:
            with self._note_failure("unreadable", snapshot):
                layers = {layer: store.files(snapshot.id, layer) for layer in LAYERS}
                self.plain_bytes += sum(length for files in layers.values() for _, length, _ in files)
                pending[snapshot.id] = layers[NATIVE]
        for snapshot in snapshots:
            if pending.pop(snapshot.id, None) is not None:
                with self._note_failure("unreadable", snapshot):
                    reader = SnapshotReader(self._runtime, snapshot)
                    session = None if is_subagent(reader.head) else number
                    self._table.add(session, snapshot.adapter, snapshot.cwd, self._snapshot_facts(reader))
                    for contained_id in prefix_snapshots(store, snapshot, pending):
                        del pending[contained_id]

    @contextmanager
    def _note_failure(self, kind: str, snapshot: Snapshot) -> Iterator[None]:
        try:
            yield
        except DshError:
            self.unread.append((kind, snapshot.id))
            self.is_final = False

    def _snapshot_facts(self, reader: SnapshotReader) -> Iterator[Fact]:
        """Yield the facts of a snapshot and its subagents. A restored past is left to its origin, if that is stored."""
        session = reader.session()
        head, cwd, restored_length = session.head, reader.snapshot.cwd, _restored_length(session)
        facts = _LogFacts(session.log, cwd, is_subagent=is_subagent(head))
        if head.origin:
            self.origins[head.origin.snapshot] = bool(self._runtime.store.get(head.origin.snapshot))
        if not (head.origin and self.origins[head.origin.snapshot]):
            yield from facts.between(0, restored_length, copied=True)
        yield from facts.between(restored_length, len(session.log), copied=_may_be_copy(session, restored_length))
        for subagent in head.subagents:
            streams = [stream for stream in reader.streams if stream.name == subagent.stream]
            if reader.adapter is None or not streams:
                self.unread.append(("subagents-unread", reader.snapshot.id))
                continue
            with self._note_failure("subagents-unread", reader.snapshot):
                log = read_streams(reader.adapter, streams, subagent.stream).log
                yield from _LogFacts(log, cwd, is_subagent=True).between(0, len(log))


def _restored_length(session: Session) -> int:
    """Return how many nodes a restore wrote: those up to our last message about a move."""
    log = session.log
    for index in reversed(range(len(log))):
        node = log.outline[index]
        if node.ours and node.thread is None and node.role == "context" and log[index].text.startswith(NOTICE_PREFIX):
            return index + 1
    return 0


def _may_be_copy(session: Session, restored_length: int) -> bool:
    """Return whether the nodes after the restored ones may be a changed copy of another session's.

    Redaction can change any text, and a fork of a restored session may have left it before our message about the move.
    """
    return is_redacted(session.head) or (session.head.origin is not None and restored_length == 0)


class _LogFacts:
    """Extracts the facts of one log, on all its branches. A subagent's prompts are not a person's, and do not count."""

    def __init__(self, log: Log, cwd: str | None, *, is_subagent: bool) -> None:
        self._log, self._cwd, self._is_subagent = log, cwd, is_subagent
        self._first_indexes: dict[str, int] = {}  # Agents append some records again.
        for index, node in enumerate(log.outline):
            self._first_indexes.setdefault(node.id, index)
        self._result_positions = _result_positions(log.outline, self._first_indexes.values())
        self._occurrences: Counter[bytes] = Counter()
        self._reply_keys: dict[tuple[str | None, str], bytes] = {}

    def between(self, start: int, end: int, *, copied: bool = False) -> Iterator[Fact]:
        """Yield the facts of the nodes from `start` up to, but not including, `end`."""
        turn_id, turn_key, moment = None, b"", b""
        for index in self._first_indexes.values():
            if not start <= index < end:
                continue
            node = self._log.outline[index]
            turn_id = (node.meta or {}).get("turn", turn_id)
            is_prompt = node.role == "user" and node.thread is None and not self._is_subagent
            if not (is_prompt or node.role == "assistant" or node.usage):
                continue
            node = self._log[index]
            key = self._key(node, turn_id)
            if is_prompt or not turn_key:
                turn_key, moment = key, _digest(_time_or_id(node))
            time = node.time.timestamp() if node.time else None
            fact = Fact(key, "prompt", turn_key, moment, copied, time, node.model)
            if is_prompt:
                self._reply_keys.clear()
                yield fact
            else:
                yield from self._response_facts(index, node, fact)

    def _key(self, node: Node, turn_id: str | None) -> bytes:
        """Return a digest of the node's content and time, without its id, which a fork may change.

        Equal words at another time are another message. An agent's id for the turn stands in for the time, since such
        an agent gives copies new times.
        """
        reasoning = [part.text for part in node.parts if isinstance(part, Reasoning)]
        reply = None if node.reply == node.id else node.reply
        usage = None if node.parts or not node.usage else _counts(node.usage)
        content = node.role, node.text, reasoning, [call.id for call in node.calls], reply, bool(node.parts), usage
        digest = _digest(turn_id or _time_or_id(node), content)
        self._occurrences[digest] += 1
        return _digest(digest, self._occurrences[digest])

    def _response_facts(self, index: int, node: Node, template: Fact) -> Iterator[Fact]:
        """Yield the facts of a response's node. The nodes of one reply share the keys of its reply and usage."""
        reply_key = self._reply_keys.setdefault((node.thread, node.reply), template.key) if node.reply else template.key
        if node.usage and _is_plausible(node.usage):
            yield self._usage_fact(node, node.usage, template._replace(key=_digest(reply_key, "usage"), kind="usage"))
        if node.role != "assistant":
            return
        if node.model or node.text or node.calls:  # Otherwise the agent made it up, to close a turn.
            yield template._replace(key=reply_key, kind="reply")
        for number, call in enumerate(node.calls):
            position = self._result_positions.get(_Position(index, number))
            result = self._log[position.node].results[position.number] if position else None
            for ordinal, (kind, name, failed) in enumerate(self._call_facts(call, result)):
                key = _digest(template.key, number, ordinal, kind, name)
                yield template._replace(key=key, kind=kind, name=name, failed=failed)

    def _usage_fact(self, node: Node, usage: Usage, fact: Fact) -> Fact:
        tokens = Tokens.of(usage)
        usd, lacks_surcharge = price_table().cost(node.model, node.time, tokens, fast=usage.fast) or (None, False)
        fact = fact._replace(**tokens._asdict(), usd=usd, lacks_surcharge=lacks_surcharge)
        if not (node.reply and (node.thread or self._is_subagent)):
            return fact
        fact = fact._replace(response=_digest("response", node.reply))
        is_reported = node.role == "event" and node.thread is not None
        return fact._replace(key=_digest(node.thread, node.reply), reported=True) if is_reported else fact

    def _call_facts(self, call: ToolCall, result: ToolResult | None) -> Iterator[tuple[FactKind, str, bool | None]]:
        """Yield the kind, name and failure of the call, of each action in it, and of each file that it changed."""
        failed = None if result is None or is_unknown(result) else result.is_error
        yield "call", call.name, failed
        outcomes: list[tuple[Action | None, bool | None]] = [(call.action, failed)]
        if result and result.nested:  # A script counts as the calls that it made.
            outcomes = [(nested.call.action, nested.is_error) for nested in result.nested]
        for action, action_failed in outcomes:
            yield "action", _action_name(action), action_failed
            if action and action_failed is False:
                for path in dict.fromkeys(self._relative(path) for path, _ in file_outcomes(action)):
                    yield "edit", path, False

    def _relative(self, path: str) -> str:
        relative = path_below(path, self._cwd) if self._cwd else None
        return relative or normal_form(path)


def _result_positions(outline: Sequence[Node], indexes: Iterable[int]) -> dict[_Position, _Position]:
    """Return the position of each call's result, by the position of the call.

    Some providers use an id again, and a result may be written before its call.
    """
    positions: dict[_Position, _Position] = {}
    open_calls: dict[str, _Position] = {}
    early_results: dict[str, _Position] = {}
    call_ids = set()
    for index in indexes:
        for number, call in enumerate(outline[index].calls):
            call_ids.add(call.id)
            if call.id in early_results:
                positions[_Position(index, number)] = early_results.pop(call.id)
            else:
                open_calls[call.id] = _Position(index, number)
        for number, result in enumerate(outline[index].results):
            if result.call_id in open_calls:
                positions[open_calls.pop(result.call_id)] = _Position(index, number)
            elif result.call_id not in call_ids:
                early_results.setdefault(result.call_id, _Position(index, number))
    return positions


def _action_name(action: Action | None) -> str:
    if isinstance(action, Patch):
        return "write" if action.changes and all(isinstance(change, Write) for change in action.changes) else "edit"
    if isinstance(action, Delete | Move):
        return "edit"
    return str(action.__struct_config__.tag) if action else "other"


def _counts(usage: Usage) -> tuple[int, ...]:
    return usage.input, usage.output, usage.cache_read, usage.cache_write


def _is_plausible(usage: Usage) -> bool:
    """Return whether the counts are possible, and not all zero, which an agent writes when it has none."""
    counts = _counts(usage)
    return any(counts) and all(0 <= count < _MAX_TOKENS for count in counts)


def _time_or_id(node: Node) -> int | str:
    """Return the node's time in milliseconds, since not every format has more, or its id if it has no time."""
    if node.time is None:
        return node.id
    return int(node.time.replace(microsecond=0).timestamp()) * 1000 + node.time.microsecond // 1000


def _digest(*values: object) -> bytes:
    return hashlib.blake2b(ascii(values).encode(), digest_size=12).digest()
