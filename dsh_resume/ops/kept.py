"""What a snapshot holds: its native streams and its IR, which is made when it is missing or out of date."""

import io
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import BinaryIO, TypeVar, cast

from msgspec import json, structs

from dsh_resume.errors import DshError, explained
from dsh_resume.ir import (
    Environment,
    Head,
    IRError,
    Log,
    NewerVersion,
    Node,
    Note,
    Overview,
    Report,
    Session,
    branch_of,
)
from dsh_resume.ir.codec import decode_head, decode_session, encode_head, encode_node
from dsh_resume.ops.agents import guarded
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.scratch import Scratch
from dsh_resume.sdk import Adapter, Stream
from dsh_resume.sdk.reading import read_nodes, read_session
from dsh_resume.store import Snapshot, SnapshotDamaged
from dsh_resume.workspace.environment import completed

_IN_MEMORY = 16 << 20
T = TypeVar("T")
IR_NODES, IR_HEAD = ".dsh-ir/nodes.jsonl", ".dsh-ir/head.json"
"""In the place of native files, these let an IR alone have a workspace, and an id that vouches for both."""


class Kept:
    """One snapshot, read through the store's checksums."""

    def __init__(self, runtime: Runtime, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._runtime, self._store = runtime, runtime.store
        self._unpacked: dict[str, bytes | Scratch] = {}
        self._room = _IN_MEMORY

    @cached_property
    def adapter(self) -> Adapter | None:
        """The adapter that reads it, if that is still installed and works."""
        with self._runtime.agents.tolerated():
            return self._runtime.agents.installed(self.snapshot.adapter)
        return None

    @cached_property
    def streams(self) -> list[Stream]:
        """Each is unpacked and checked as a whole when it is first opened."""
        files = () if self.files_are_ir else self._store.files(self.snapshot.id)
        return [Stream(name, partial(self._open, name, size)) for name, size, _ in files]

    @cached_property
    def files_are_ir(self) -> bool:
        return [name for name, _, _ in self._store.files(self.snapshot.id)] == [IR_NODES, IR_HEAD]

    @cached_property
    def received(self) -> bool:
        return self._store.is_received(self.snapshot.id)

    @cached_property
    def head(self) -> Head:
        self._ensure_ir()
        try:
            return self._finished(self._from_ir(lambda key: decode_head(self._store.ir_head(key))))
        except IRError as error:
            raise self._unreadable(error) from error

    def session(self) -> Session:
        head = self.head
        self._runtime.progress("Loading the conversation", 0, 0)
        try:
            with explained("use a temporary file"):
                return Session(head, self._from_ir(self._log))
        except IRError as error:
            raise self._unreadable(error) from error

    def native_session(self, adapter: Adapter) -> Session:
        """Read anew, so that each node carries its native record."""
        self._runtime.progress("Reading the conversation", 0, 0)
        with guarded(adapter.name, f"read snapshot {self.snapshot.id}"):
            head, log = read_session(adapter, self.streams)
        return Session(self._finished(head), log)

    def _log(self, key: str) -> Log:
        return decode_session(self._store.ir_head(key), _lines(self._store.ir_nodes(key))).log

    def _from_ir(self, read: Callable[[str], T]) -> T:
        """A damaged IR is made again, which fails in turn if the files are damaged too."""
        try:
            return read(self.snapshot.id)
        except SnapshotDamaged:
            if self.files_are_ir:
                self._copy_ir()
            elif self.adapter is None or not self.streams:
                raise
            else:
                self._make_ir(self.adapter)
        message = f"The IR of snapshot {self.snapshot.id} was damaged, and is made again. Run `dsh verify`."
        self._runtime.warnings.add(Note("ir-damaged", message, "warning"))
        return read(self.snapshot.id)

    def _copy_ir(self) -> None:
        with explained("use a temporary file"), tempfile.SpooledTemporaryFile(_IN_MEMORY) as nodes:
            for chunk in self._store.chunks(self.snapshot.id, IR_NODES):
                nodes.write(chunk)
            head = b"".join(self._store.chunks(self.snapshot.id, IR_HEAD))
            self._store.put_ir(self.snapshot.id, reader=1, nodes=cast(BinaryIO, nodes), head=head)
        self.snapshot = self.snapshot._replace(reader=1)

    def _ensure_ir(self) -> None:
        if self.snapshot.reader is None and self.files_are_ir:
            self._copy_ir()
        adapter, reader = self.adapter, self.snapshot.reader
        if reader is None and adapter is None:
            raise DshError(
                f"Snapshot {self.snapshot.id} was never read, and its adapter `{self.snapshot.adapter}` is gone.",
                hint="Install that adapter, or get the files with `dsh export --format native`.",
            )
        if adapter and reader is None:
            self._make_ir(adapter)
        elif adapter and reader is not None and reader < adapter.version and self.streams:
            with self._runtime.agents.tolerated():  # The old IR stays until a new one is made.
                self._make_ir(adapter)

    def _make_ir(self, adapter: Adapter) -> None:
        self._runtime.progress("Reading the conversation", 0, 0)
        outline = Log()
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as nodes:

            def receive(node: Node) -> None:
                nodes.write(encode_node(node) + b"\n")
                outline.append_outline(node)

            with guarded(adapter.name, f"read snapshot {self.snapshot.id}"):
                head = read_nodes(adapter, self.streams, receive)
                encoded = encode_head(structs.replace(head, overview=overview_of(Session(head, outline))))
            self._store.put_ir(self.snapshot.id, reader=adapter.version, nodes=cast(BinaryIO, nodes), head=encoded)
        self.snapshot = self.snapshot._replace(reader=adapter.version)

    def _finished(self, head: Head) -> Head:
        """With what the capture knew beside the bytes: the title may come from an index."""
        observed = json.decode(self._store.observed(self.snapshot.id) or b"{}", type=Environment)
        recorded = structs.replace(head.environment, cwd=self.snapshot.cwd or head.environment.cwd)
        return structs.replace(
            head,
            title=self.snapshot.title or head.title,
            session_id=self.snapshot.session_id,
            environment=completed(recorded, observed),
        )

    def _unreadable(self, error: IRError) -> DshError:
        hint = "Upgrade DSH-Resume." if isinstance(error, NewerVersion) else "Capture the session again."
        return DshError(f"Snapshot {self.snapshot.id} cannot be read: {error}.", hint=hint)

    def _open(self, name: str, size: int) -> BinaryIO:
        if name not in self._unpacked:
            chunks = self._store.chunks(self.snapshot.id, name)
            if size <= self._room:
                self._room -= size
                self._unpacked[name] = b"".join(chunks)
            else:
                self._unpacked[name] = Scratch(chunks)
        content = self._unpacked[name]
        return io.BytesIO(content) if isinstance(content, bytes) else content.open()


def overview_of(session: Session) -> Overview:
    report = Report()
    branch = branch_of(session, report)
    return Overview(branch.messages, branch.turns, report.notes)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pieces: list[bytes] = []
    for chunk in chunks:
        *whole, rest = chunk.split(b"\n")
        if whole:
            whole[0] = b"".join([*pieces, whole[0]])
            pieces.clear()
            yield from whole
        pieces.append(rest)
    if last := b"".join(pieces):
        yield last
