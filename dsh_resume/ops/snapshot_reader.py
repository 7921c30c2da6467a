"""Reads a snapshot: its native streams, its workspace, and its IR, which is made when it is missing or out of date."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from msgspec import MsgspecError, Struct, json, structs

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import (
    Environment,
    Head,
    IRError,
    Log,
    NewerVersion,
    Node,
    Note,
    Origin,
    Overview,
    Report,
    Session,
    branch_of,
)
from dsh_resume.ir.codec import decode_head, decode_session, encode_head, encode_node
from dsh_resume.ir.workspace import WORKSPACE_VERSION, Workspace
from dsh_resume.ops.guard import adapter_errors, read_streams
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import Adapter, Stream
from dsh_resume.sdk.reading import read_nodes
from dsh_resume.store import Snapshot, SnapshotDamaged, Store
from dsh_resume.system.spool import IN_MEMORY, Spool
from dsh_resume.workspace import layer
from dsh_resume.workspace.environment import completed

T = TypeVar("T")

IR_NODES, IR_HEAD = ".dsh-ir/nodes.jsonl", ".dsh-ir/head.json"
"""In the place of native files, these let an IR alone have a workspace, and an id that vouches for both."""


class SnapshotReader:
    """One snapshot, read through the store's checksums."""

    def __init__(self, runtime: Runtime, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._runtime, self._store = runtime, runtime.store
        self._unpacked: dict[str, Spool] = {}
        self._room = IN_MEMORY

    @cached_property
    def adapter(self) -> Adapter | None:
        """The adapter that reads it, if that is still installed and works."""
        with self._runtime.warn_on_error():
            return self._runtime.adapters.installed(self.snapshot.adapter)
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
            with os_errors("use a temporary file"):
                return Session(head, self._from_ir(self._log))
        except IRError as error:
            raise self._unreadable(error) from error

    def native_session(self, adapter: Adapter) -> Session:
        """Read anew, so that each node carries its native record."""
        self._runtime.progress("Reading the conversation", 0, 0)
        head, log = read_streams(adapter, self.streams, f"snapshot {self.snapshot.id}")
        return Session(self._finished(head), log)

    def ancestors(self) -> Iterator["Ancestor"]:
        """Yield the snapshots that this one was restored from, nearest first. Each is read only when it is passed.

        The walk ends with the first that the store lacks, and before one that it has met already.
        """
        seen, reader = {self.snapshot.id}, self
        while (origin := reader.head.origin) and origin.snapshot not in seen:
            seen.add(origin.snapshot)
            snapshot = self._store.get(origin.snapshot)
            if snapshot is None:
                yield Ancestor(origin, None)
                return
            reader = SnapshotReader(self._runtime, snapshot)
            yield Ancestor(origin, reader)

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
        with os_errors("use a temporary file"):
            nodes = Spool(self._store.chunks(self.snapshot.id, IR_NODES))
            head = b"".join(self._store.chunks(self.snapshot.id, IR_HEAD))
            self._store.put_ir(self.snapshot.id, reader=1, nodes=nodes.open(), head=head)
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
            with self._runtime.warn_on_error():  # The old IR stays until a new one is made.
                self._make_ir(adapter)

    def _make_ir(self, adapter: Adapter) -> None:
        self._runtime.progress("Reading the conversation", 0, 0)
        outline = Log()
        with closing(Spool()) as nodes:

            def receive(node: Node) -> None:
                nodes.append(encode_node(node) + b"\n")
                outline.append_outline(node)

            with adapter_errors(adapter.name, f"read snapshot {self.snapshot.id}"):
                head = read_nodes(adapter, self.streams, receive)
                encoded = encode_head(structs.replace(head, overview=overview_of(Session(head, outline))))
            self._store.put_ir(self.snapshot.id, reader=adapter.version, nodes=nodes.open(), head=encoded)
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
            memory = size if size <= self._room else 0
            self._room -= memory
            self._unpacked[name] = Spool(self._store.chunks(self.snapshot.id, name), memory=memory)
        return self._unpacked[name].open()


class Ancestor(NamedTuple):
    """An origin as a restored session records it, and its snapshot if the store has that."""

    origin: Origin
    reader: SnapshotReader | None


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


class _Versioned(Struct):
    version: int


class SavedWorkspace:
    """`read_at` is when the state was first read, which is when its snapshot was made."""

    def __init__(self, runtime: Runtime, snapshot: Snapshot, state: Workspace) -> None:
        self.snapshot, self.state = snapshot, state
        self.read_at = datetime.fromtimestamp(snapshot.created / 1000, UTC)
        self.received = runtime.store.is_received(snapshot.id)
        self._runtime = runtime
        self._chunks = partial(runtime.store.chunks, snapshot.id, layer=layer.LAYER)
        self._kept = {change.path for change in state.changes if change.file and not change.file.reference}

    def content(self, path: str) -> bytes | None:
        """A changed file's bytes, or a link's target. `None` if it is unchanged, deleted, skipped or a reference."""
        return b"".join(self._chunks(layer.file_name(path))) if path in self._kept else None

    def build(self, folder: Path, nearby: Sequence[Path] = (), *, fetch: bool = False) -> tuple[Note, ...]:
        """In a new or empty folder, as a clone, perhaps of one `nearby`. If it raises, the folder is as it was."""
        from dsh_resume.workspace.rebuild import build

        self._runtime.progress("Building the workspace", 0, 0)
        return build(self.state, self._chunks, folder, nearby, trusted=fetch or not self.received)


def saved_workspace(runtime: Runtime, snapshot: Snapshot) -> SavedWorkspace | None:
    """`None` if the workspace was not read for this snapshot."""
    if not runtime.store.files(snapshot.id, layer.LAYER):
        return None
    data = b"".join(runtime.store.chunks(snapshot.id, layer.STATE, layer.LAYER))
    problem = f"The workspace of snapshot {snapshot.id} cannot be read"
    try:
        if json.decode(data, type=_Versioned).version > WORKSPACE_VERSION:
            raise DshError(f"{problem}: a newer release kept it.", hint="Upgrade DSH-Resume.")
        return SavedWorkspace(runtime, snapshot, json.decode(data, type=Workspace))
    except (MsgspecError, UnicodeError, RecursionError) as error:
        raise DshError(f"{problem}: {error}.", hint="Use another snapshot.") from error


def held_by(store: Store, tip: Snapshot, others: Mapping[str, list[tuple[str, int, str]]]) -> set[str]:
    """Those of the others whose every file is the start of the tip's, by one pass over its bytes."""
    starts = set(own := store.files(tip.id))
    wanted: dict[str, set[int]] = {}
    for name, length, _ in {file for files in others.values() for file in files} - starts:
        wanted.setdefault(name, set()).add(length)
    for name, size, _ in own:
        if lengths := [length for length in wanted.get(name, ()) if length < size]:
            starts.update((name, *start) for start in _digests(store.chunks(tip.id, name), lengths))
    return {key for key, files in others.items() if files and starts.issuperset(files)}


def _digests(chunks: Iterable[bytes], lengths: Iterable[int]) -> Iterator[tuple[int, str]]:
    sha, position, left = hashlib.sha256(), 0, sorted(lengths, reverse=True)
    for chunk in chunks:
        rest = memoryview(chunk)
        while left and (step := left[-1] - position) <= len(rest):
            sha.update(rest[:step])
            rest, position = rest[step:], left.pop()
            yield position, sha.hexdigest()
        sha.update(rest)
        position += len(rest)
