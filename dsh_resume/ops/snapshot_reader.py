"""Reads a snapshot: its native streams, its workspace, and its IR, which is made when it is missing or out of date."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from dsh_resume.store.model import StoreDenied
from dsh_resume.system.spool import IN_MEMORY, Spool, prefix_digests
from dsh_resume.workspace.environment import fill_gaps
from dsh_resume.workspace.paths import LAYER, STATE, file_name

T = TypeVar("T")

IR_NODES, IR_HEAD = ".dsh-ir/nodes.jsonl", ".dsh-ir/head.json"
"""The files of a snapshot that has only an IR. They let it have a workspace, and an id that covers both."""

LARGE = 8 << 20
"""A restore of a live session of more bytes than this saves it in haste, and leaves its IR for the first use."""

REDACTED_PREFIX = "redacted-"
"""Begins the id of a session whose snapshots are redacted copies."""


class Ancestor(NamedTuple):
    """An origin as a restored session records it, and a reader of its snapshot if the store has that."""

    origin: Origin
    reader: "SnapshotReader | None"


class SnapshotReader:
    """Reads one snapshot. The store verifies every byte against its checksum."""

    def __init__(self, runtime: Runtime, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._runtime, self._store = runtime, runtime.store
        self._unpacked: dict[str, Spool] = {}
        self._memory_left = IN_MEMORY
        self._unstored_ir: tuple[bytes, Spool] | None = None  # The head and nodes that a read-only store refused.
        self._refusal: StoreDenied | None = None
        self._log: Log | None = None
        self._held = runtime.holder.saved_as(snapshot.id) if runtime.holder else None
        self._deferred_head: bytes | None = None  # The head of an IR that is left for its first use.

    @cached_property
    def adapter(self) -> Adapter | None:
        """Return the snapshot's adapter, if it is still installed and works."""
        with self._runtime.warn_on_error():
            return self._runtime.adapters.installed(self.snapshot.adapter)
        return None

    @property
    def agent_title(self) -> str:
        """Return the title of the snapshot's agent, or the adapter's name if the adapter is gone."""
        return self.adapter.title if self.adapter else self.snapshot.adapter

    @cached_property
    def streams(self) -> list[Stream]:
        """Return the native streams. Each is unpacked and verified as a whole when it is first opened."""
        if self._held and self._held.files:
            return self._held.streams
        files = () if self.files_are_ir else self._store.files(self.snapshot.id)
        return [Stream(name, partial(self._open, name, size)) for name, size, _ in files]

    @cached_property
    def files_are_ir(self) -> bool:
        """Return whether the snapshot stores an IR instead of native files."""
        return [name for name, _, _ in self._store.files(self.snapshot.id)] == [IR_NODES, IR_HEAD]

    @cached_property
    def received(self) -> bool:
        """Return whether the snapshot was imported or pulled, and so may come from an untrusted source."""
        return self._store.is_received(self.snapshot.id)

    @cached_property
    def head(self) -> Head:
        """Return the head of the IR. The IR is made first if it is missing or out of date."""
        self._ensure_ir()
        try:
            return self._complete_head(self._read_ir(self._load_head))
        except IRError as error:
            raise self._unreadable_error(error) from error

    def store_ir(self) -> None:
        """Make sure that the store has an IR, for a caller that reads it from there."""
        _ = self.head
        if self._deferred_head and self.adapter:
            self._make_ir(self.adapter, may_defer=False)
        if self._refusal and self.snapshot.reader is None:
            raise self._refusal

    def session(self) -> Session:
        """Return the whole session. It is loaded from the IR only once, and not at all if this reader made the IR."""
        head = self.head
        if self._log is None and self._held and self._held.is_parsed:
            self._log = _if_complete(self._held.as_ir().log)
        if self._log is None:
            self._runtime.progress("Loading the conversation", 0, 0)
            try:
                with os_errors("use a temporary file"):
                    self._log = self._read_ir(self._load_log)
            except IRError as error:
                raise self._unreadable_error(error) from error
        return Session(head, self._log)

    def unload(self) -> None:
        """Make room for another session, if this one is large. `session` then loads it again."""
        if self._log is not None and not self._log.in_memory:
            self._log = None

    def native_session(self, adapter: Adapter) -> Session:
        """Parse the native streams, so that each node carries its native record."""
        self._runtime.progress("Reading the conversation", 0, 0)
        if self._held and self._held.keeps_records:
            head, log = self._held.parsed(self.streams)
        else:
            head, log = read_streams(adapter, self.streams, f"snapshot {self.snapshot.id}")
        return Session(self._complete_head(head), log)

    def ancestors(self) -> Iterator[Ancestor]:
        """Yield the snapshots that this one was restored from, nearest first. Each is read only when needed.

        The walk ends with the first that the store lacks, or before one that it has already visited.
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

    def _load_head(self) -> Head:
        if self._deferred_head:
            return decode_head(self._deferred_head)
        return decode_head(self._unstored_ir[0] if self._unstored_ir else self._store.ir_head(self.snapshot.id))

    def _load_log(self) -> Log:
        if self._unstored_ir:
            head, nodes = self._unstored_ir
            return decode_session(head, (line.removesuffix(b"\n") for line in nodes.open())).log
        head = self._store.ir_head(self.snapshot.id)
        return decode_session(head, _lines(self._store.ir_nodes(self.snapshot.id))).log

    def _read_ir(self, read: Callable[[], T]) -> T:
        """Return `read()`. A damaged IR is made again, which fails in turn if the files are damaged too."""
        try:
            return read()
        except SnapshotDamaged:
            if self.files_are_ir:
                self._copy_ir()
            elif self.adapter is None or not self.streams:
                raise
            else:
                self._make_ir(self.adapter)
        message = f"The IR of snapshot {self.snapshot.id} was damaged, and is made again. Run `dsh verify`."
        self._runtime.warnings.add(Note("ir-damaged", message, "warning"))
        return read()

    def _copy_ir(self) -> None:
        """Fill the IR cache from the files of a snapshot that has only an IR."""
        with os_errors("use a temporary file"):
            nodes = Spool(self._store.chunks(self.snapshot.id, IR_NODES))
            head = b"".join(self._store.chunks(self.snapshot.id, IR_HEAD))
            self._keep_ir(1, head, nodes)

    def _keep_ir(self, reader: int, head: bytes, nodes: Spool) -> None:
        """Store an IR. If the store is read-only, as in an agent's sandbox, only this reader has it."""
        try:
            self._store.put_ir(self.snapshot.id, reader=reader, nodes=nodes.open(), head=head)
        except StoreDenied as error:
            self._unstored_ir, self._refusal = (head, nodes), error
        else:
            nodes.close()
            self.snapshot = self.snapshot._replace(reader=reader)

    def _ensure_ir(self) -> None:
        if self.snapshot.reader is None and self.files_are_ir:
            self._copy_ir()
            return
        adapter, ir_version = self.adapter, self.snapshot.reader
        if ir_version is None and adapter is None:
            raise DshError(
                f"Snapshot {self.snapshot.id} was never read, and its adapter `{self.snapshot.adapter}` is gone.",
                hint="Install that adapter, or get the files with `dsh export --format native`.",
            )
        if adapter and ir_version is None:
            self._make_ir(adapter)
        elif adapter and ir_version is not None and ir_version < adapter.version and self.streams:
            with self._runtime.warn_on_error():  # The old IR stays until a new one is made.
                self._make_ir(adapter)

    def _make_ir(self, adapter: Adapter, *, may_defer: bool = True) -> None:
        """Parse the native streams, unless that is done, and store the result in the IR cache."""
        self._runtime.progress("Reading the conversation", 0, 0)
        held, holder, nodes, log = self._held, self._runtime.holder, Spool(), Log()

        def receive(node: Node) -> None:
            node = structs.replace(node, native=None)
            line = encode_node(node)
            nodes.append(line + b"\n")
            log.append(node, line)

        with adapter_errors(adapter.name, f"read snapshot {self.snapshot.id}"):
            if held and holder and (held.files or holder.for_restore):
                head, log = held.parsed(self.streams)
                if may_defer and holder.for_restore and self._can_wait(head) and _if_complete(log):
                    self._deferred_head = encode_head(head)
                    return
                nodes = Spool(encode_node(node) + b"\n" for node in log)
            else:
                held, head = None, read_nodes(adapter, self.streams, receive)
            encoded = encode_head(structs.replace(head, overview=overview_of(Session(head, log))))
        self._keep_ir(adapter.version, encoded, nodes)
        self._deferred_head = None
        if held is None:
            self._log = _if_complete(log)

    def _can_wait(self, head: Head) -> bool:
        """Return whether storing the IR is slow, and can wait. Only a stored head protects its origin from pruning."""
        size = sum(length for _, length, _ in self._store.files(self.snapshot.id))
        return size > LARGE and head.origin is None and self.snapshot.reader is None

    def _complete_head(self, head: Head) -> Head:
        """Add what the capture knew besides the bytes, such as a title from the agent's index."""
        observed = json.decode(self._store.observed(self.snapshot.id) or b"{}", type=Environment)
        recorded = structs.replace(head.environment, cwd=self.snapshot.cwd or head.environment.cwd)
        return structs.replace(
            head,
            title=self.snapshot.title or head.title,
            session_id=self.snapshot.session_id,
            environment=fill_gaps(recorded, observed),
        )

    def _unreadable_error(self, error: IRError) -> DshError:
        hint = "Upgrade DSH-Resume." if isinstance(error, NewerVersion) else "Capture the session again."
        return DshError(f"Snapshot {self.snapshot.id} cannot be read: {error}.", hint=hint)

    def _open(self, name: str, size: int) -> BinaryIO:
        if name not in self._unpacked:
            memory = size if size <= self._memory_left else 0
            self._memory_left -= memory
            self._unpacked[name] = Spool(self._store.chunks(self.snapshot.id, name), memory=memory)
        return self._unpacked[name].open()


class SavedWorkspace:
    """The workspace layer of a snapshot. `read_at` is when this state was first read and its snapshot was made."""

    def __init__(self, runtime: Runtime, snapshot: Snapshot, state: Workspace) -> None:
        self.snapshot, self.state = snapshot, state
        self.read_at = datetime.fromtimestamp(snapshot.created / 1000, UTC)
        self.received = runtime.store.is_received(snapshot.id)
        self._runtime = runtime
        self.chunks = partial(runtime.store.chunks, snapshot.id, layer=LAYER)
        self.stored_paths = {change.path for change in state.changes if change.file and not change.file.reference}

    def content(self, path: str) -> bytes | None:
        """Return a changed file's bytes or a link's target; `None` if unchanged, deleted, skipped or a reference."""
        return b"".join(self.chunks(file_name(path))) if path in self.stored_paths else None

    def build(self, folder: Path, nearby: Sequence[Path] = (), *, fetch: bool = False) -> tuple[Note, ...]:
        """Rebuild the files in a new or empty folder, as a clone, perhaps of a repository `nearby`.

        If it raises, the folder is as it was before.
        """
        from dsh_resume.workspace.rebuild import build

        self._runtime.progress("Building the workspace", 0, 0)
        return build(self.state, self.chunks, folder, nearby, trusted=fetch or not self.received)


class _Versioned(Struct):
    version: int


def saved_workspace(runtime: Runtime, snapshot: Snapshot) -> SavedWorkspace | None:
    """Return the snapshot's workspace, or `None` if it was saved without one."""
    if not runtime.store.files(snapshot.id, LAYER):
        return None
    data = b"".join(runtime.store.chunks(snapshot.id, STATE, LAYER))
    problem = f"The workspace of snapshot {snapshot.id} cannot be read"
    try:
        if json.decode(data, type=_Versioned).version > WORKSPACE_VERSION:
            raise DshError(f"{problem}: a newer release stored it.", hint="Upgrade DSH-Resume.")
        return SavedWorkspace(runtime, snapshot, json.decode(data, type=Workspace))
    except (MsgspecError, UnicodeError, RecursionError) as error:
        raise DshError(f"{problem}: {error}.", hint="Use another snapshot.") from error


def is_redacted(snapshot: Snapshot) -> bool:
    """Return whether a snapshot is a redacted copy of another."""
    return snapshot.session_id.startswith(REDACTED_PREFIX)


def overview_of(session: Session) -> Overview:
    """Count the messages and turns of the live branch."""
    report = Report()
    branch = branch_of(session, report)
    return Overview(branch.messages, branch.turns, report.notes)


def prefix_snapshots(store: Store, tip: Snapshot, others: Mapping[str, list[tuple[str, int, str]]]) -> set[str]:
    """Return the ids of those `others` of which every file is a prefix of the same file in `tip`.

    `others` has the files of each snapshot, as `Store.files` gives them. The bytes of `tip` are read at most once.
    """
    tip_files = store.files(tip.id)
    prefixes = set(tip_files)
    lengths_by_name: dict[str, set[int]] = {}
    for name, length, _ in {file for files in others.values() for file in files} - prefixes:
        lengths_by_name.setdefault(name, set()).add(length)
    for name, size, _ in tip_files:
        if lengths := [length for length in lengths_by_name.get(name, ()) if length < size]:
            digests = prefix_digests(store.chunks(tip.id, name), lengths)
            prefixes.update((name, length, digest) for length, digest in digests)
    return {snapshot_id for snapshot_id, files in others.items() if files and prefixes.issuperset(files)}


def _if_complete(log: Log) -> Log | None:
    """Return the log, unless its reader gave some node no id. Loading the IR fills those in."""
    return log if all(node.id for node in log.outline) else None


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the lines of a chunked stream, without their line ends."""
    pieces: list[bytes] = []
    for chunk in chunks:
        *complete, unfinished = chunk.split(b"\n")
        if complete:
            complete[0] = b"".join([*pieces, complete[0]])
            pieces.clear()
            yield from complete
        pieces.append(unfinished)
    if last := b"".join(pieces):
        yield last
