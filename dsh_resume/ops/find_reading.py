"""Reads one state of a session for the index of `dsh find`: its passages, and the facts that a row shows.

Of a file that has only grown, it reads from the last prompt on, if the adapter can, nothing was rewound, and
the session's other files are as they were.
"""

import io
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import BinaryIO, NamedTuple

from msgspec import Struct, structs

from dsh_resume.errors import DshError
from dsh_resume.ir import Branch, Head, Node, Session, branch_of
from dsh_resume.ir.branch import MESSAGE_ROLES
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.guard import adapter_errors
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.states import SessionKey, State
from dsh_resume.ops.traces import USAGE_LIMIT, TraceBuilder, is_activity
from dsh_resume.sdk import Adapter, Stream
from dsh_resume.sdk.reading import read_nodes
from dsh_resume.search_index.documents import PassageBuilder, digest_of

_NEVER = datetime.fromtimestamp(0, UTC)
_BLOCK = 1 << 20
_LONGEST_TAIL = 32 << 20


class Anchor(Struct, array_like=True):
    """The last prompt of a file, with its line, its turn and a digest, when the file had this length and CRC-32.

    `others` is a digest of the names and sizes of the session's other files.
    """

    line: int
    turn: int
    digest: int
    length: int
    checksum: int
    others: int


class Facts(Struct, array_like=True):
    """What the index knows of a state. It lies in `snapshot`, or without one in the agent's file.

    `content` changes whenever the state does, and `stamp` whenever any state of its session may have. `seeds` and
    `origin` link it to others, as a trace's do. `is_copy` says that it is restored or redacted. Of a state that
    `is_skimmed`, only the title, the prompts and the replies are in the index.
    """

    key: SessionKey
    snapshot: str | None
    title: str
    cwd: str | None
    updated: datetime
    turns: int
    hit_limit: bool
    seeds: list[bytes]
    origin: SessionKey | None
    is_copy: bool
    is_export: bool
    is_subagent: bool
    is_skimmed: bool
    anchor: Anchor | None = None
    content: str = ""
    stamp: str = ""


class Reading(NamedTuple):
    """A state's facts, and its passages from a line on. `errors` are those of subagents that cannot be read."""

    facts: Facts
    passages: PassageBuilder
    from_line: int = 0
    errors: Sequence[DshError] = ()


def read_stored(runtime: Runtime, state: State, *, skim: bool) -> Reading:
    reader, session = _Reader(skim), state.load()
    for node in session.log:
        reader.add(node)
    if session.head.subagents and (snapshot := runtime.store.get(str(state.snapshot))):
        from dsh_resume.ops.snapshot_reader import SnapshotReader  # It is slow to import.

        stored = SnapshotReader(runtime, snapshot)
        if stored.adapter:
            reader.add_subagents(stored.adapter, session.head, stored.streams)
    reading = reader.finish(session.head, state.key, state.title, state.cwd, _NEVER)
    reading.facts.snapshot = state.snapshot
    reading.facts.is_export = reading.facts.is_export and not state.received
    return reading


def read_live(session: DiscoveredSession, before: Facts | None, *, skim: bool) -> Reading:
    """Read the agent's file. `before` is what the index has of it."""
    adapter, source, summary = session
    key, anchor = SessionKey(adapter.name, summary.session_id), before.anchor if before else None

    def read(streams: Sequence[Stream]) -> tuple[_Reader, Reading]:
        reader = _Reader(skim)
        head = read_nodes(adapter, streams, reader.add)
        reader.add_subagents(adapter, head, streams)
        return reader, reader.finish(head, key, summary.title, summary.cwd, session.updated)

    with adapter_errors(adapter.name, f"read {source.path}"):
        if skim:
            return read(adapter.skim(source) or adapter.collect(source))[1]
        streams = adapter.collect(source)
        others = digest_of(ascii([(stream.name, _size(stream)) for stream in streams[1:]]).encode())
        with streams[0].open() as file:
            length, checksum, offset = _scan(file, anchor if anchor and anchor.others == others else None)
            tail = _tail(file, offset, adapter.tail) if offset and length - offset <= _LONGEST_TAIL else None
        reading = None
        if before and anchor and tail is not None and before.cwd == summary.cwd:
            reader, part = read([Stream(streams[0].name, partial(io.BytesIO, tail))])
            reading = reader.as_continuation(part, before, anchor)
        if reading is None:
            reader, reading = read(streams)
    reading.facts.anchor = reader.anchor(length, checksum, others)
    return reading


def _size(stream: Stream) -> int:
    with suppress(FileNotFoundError), stream.open() as file:  # An agent deletes the files of finished tasks.
        return file.seek(0, io.SEEK_END)
    return 0


def _scan(file: BinaryIO, anchor: Anchor | None) -> tuple[int, int, int]:
    """Return a file's length and CRC-32, and the offset of the anchor's line, which is 0 unless the file only grew."""
    length = checksum = offset = 0
    if anchor:
        lines_left = anchor.line - 1
        while block := file.read(min(_BLOCK, anchor.length - length)):
            count = block.count(b"\n") if lines_left else 0
            if 0 < lines_left <= count:
                offset = length + len(block) - len(block.split(b"\n", lines_left)[-1])
            lines_left = max(lines_left - count, 0)
            length, checksum = length + len(block), zlib.crc32(block, checksum)
        if (length, checksum) != (anchor.length, anchor.checksum):
            offset = 0
    while block := file.read(_BLOCK):
        length, checksum = length + len(block), zlib.crc32(block, checksum)
    return length, checksum, offset


def _tail(file: BinaryIO, offset: int, make: Callable[[bytes, bytes], bytes | None]) -> bytes | None:
    file.seek(0)
    first_line = file.readline(_LONGEST_TAIL)
    file.seek(offset)
    return make(first_line, file.read())


class _Reader:
    """Takes a session's nodes. A whole trace would add a third to the time, so it gets only those that make seeds."""

    def __init__(self, skim: bool) -> None:
        self._skim, self._passages, self._trace = skim, PassageBuilder(with_output=not skim), TraceBuilder()
        self._prompts: dict[str, int] = {}  # A digest of each prompt, by its node's id.
        self._has_call = self._has_turn_id = False
        self._turns: list[Node] = []  # The prompts of the live branch.
        self._is_straight = False
        self._lines_before = self._turns_before = 0
        self._errors: list[DshError] = []

    def add(self, node: Node) -> None:
        self._passages.add(node)
        if node.thread is not None:
            return
        is_seed = node.role == "compaction"
        if node.role == "user":
            is_seed = not self._prompts
            self._prompts.setdefault(node.id, digest_of(node.text.encode(errors="replace")))
        elif not self._has_call and node.calls:
            is_seed = self._has_call = True
        if node.meta and not self._has_turn_id and node.meta.get("turn"):
            is_seed = self._has_turn_id = True
        if is_seed:
            self._trace.add(node)

    def add_subagents(self, adapter: Adapter, head: Head, streams: Sequence[Stream]) -> None:
        by_name = {stream.name: stream for stream in streams}
        for subagent in () if self._skim else head.subagents:
            if stream := by_name.get(subagent.stream):
                try:
                    with adapter_errors(adapter.name, f"read {stream.name}"):
                        read_nodes(adapter, [stream], self._passages.subagent(subagent))
                except DshError as error:
                    self._errors.append(error)

    def finish(self, head: Head, key: SessionKey, title: str, cwd: str | None, listed_time: datetime) -> Reading:
        session = Session(head, self._passages.log)
        outline, trace = session.log.outline, self._trace.finish(head)
        branch = branch_of(session, undo=lambda _: True)
        self._turns = [outline[step[0]] for step in branch.steps if outline[step[0]].role == "user"]
        self._is_straight = _is_straight(branch)
        active = [index for step in branch.steps for index in step if is_activity(outline[index])]
        first_copies = {node.id: node for node in reversed(outline) if node.thread is None}
        latest = (node for node in reversed(outline) if first_copies.get(node.id) is node and is_activity(node))
        facts = Facts(
            key,
            snapshot=None,
            title=title,
            cwd=cwd,
            updated=next((node.time for node in latest if node.time), listed_time),
            turns=len(self._turns),
            hit_limit=bool(active and USAGE_LIMIT.search(outline[max(active)].error or "")),
            seeds=trace.seeds,
            origin=SessionKey(head.origin.adapter, head.origin.session_id) if head.origin else None,
            is_copy=bool(head.origin) or trace.is_redacted,
            is_export=trace.is_redacted,
            is_subagent=trace.is_subagent,
            is_skimmed=self._skim,
        )
        self._passages.finish(branch, title, cwd)
        return Reading(facts, self._passages, errors=self._errors)

    def as_continuation(self, part: Reading, before: Facts, anchor: Anchor) -> Reading | None:
        """Return a tail's reading as that of the whole file, or `None` unless it goes straight on from the anchor."""
        first = self._turns[0] if self._turns else None
        if not (self._is_straight and first and first.line and self._prompts[first.id] == anchor.digest):
            return None
        self._lines_before, self._turns_before = anchor.line - first.line, anchor.turn - 1
        self._has_call = True
        for passage in part.passages.passages:
            if passage.node >= 0:
                passage.line += self._lines_before
                passage.turn = passage.turn and passage.turn + self._turns_before
        new = part.facts
        facts = structs.replace(
            before, title=new.title, updated=new.updated, turns=new.turns + self._turns_before, hit_limit=new.hit_limit
        )
        return Reading(facts, part.passages, anchor.line)

    def anchor(self, length: int, checksum: int, others: int) -> Anchor | None:
        """Return where the next reading may begin. Until there is a call, the session may still gain a seed."""
        last = self._turns[-1] if self._turns else None
        if not (last and last.line and last.stream is None and self._has_call):
            return None
        line, turn = last.line + self._lines_before, len(self._turns) + self._turns_before
        return Anchor(line, turn, self._prompts[last.id], length, checksum, others)


def _is_straight(branch: Branch) -> bool:
    """Return whether the log is one line of history, which begins with a prompt and refers to nothing before that."""
    outline = branch.session.log.outline
    on_branch = {index for step in branch.steps for index in step}
    ids: set[str] = set()
    for index, node in enumerate(outline):
        is_linked = node.parent in ids if ids else node.role == "user"
        is_off_branch = index not in on_branch and node.role in MESSAGE_ROLES
        if not is_linked or is_off_branch or node.thread or node.amends or node.role == "compaction":
            return False
        ids.add(node.id)
    return True
