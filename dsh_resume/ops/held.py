"""Holds one session in memory for the length of a command, so that its bytes are parsed only once.

The trace, the workspace's paths, the IR and a restore all use that parse. It is of the very bytes that are saved: a
session that has changed between two of those steps is held, and parsed, anew.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

from msgspec import structs

from dsh_resume.ir import Log, Node, Session
from dsh_resume.ops.guard import adapter_errors
from dsh_resume.sdk import Stream
from dsh_resume.sdk.reading import read_nodes

if TYPE_CHECKING:
    from dsh_resume.ops.discovery import DiscoveredSession
    from dsh_resume.ops.runtime import Runtime

_MAX_HELD_BYTES = 64 << 20
_COMPRESSED = b"\x28\xb5\x2f\xfd", b"\x1f\x8b"  # How Zstandard and gzip begin.

_Files = list[tuple[str, bytes]]


class HeldSession:
    """One state of a live session. If it is too large for memory, `files` is `None` and only its parse is held."""

    def __init__(self, session: "DiscoveredSession", files: _Files | None, *, keeps_records: bool) -> None:
        self.session, self.files, self.keeps_records = session, files, keeps_records
        self.snapshot_id: str | None = None
        """The snapshot that has these bytes, once they are saved."""
        self._parsed: Session | None = None
        self._without_records: Session | None = None

    @property
    def streams(self) -> list[Stream]:
        return [Stream(name, partial(io.BytesIO, data)) for name, data in self.files or ()]

    @property
    def is_parsed(self) -> bool:
        return self._parsed is not None

    def parsed(self, stored: Sequence[Stream] = ()) -> Session:
        """Return the session, with its native records if it `keeps_records`. One without `files` reads the `stored`."""
        if self._parsed is None:
            adapter, log = self.session.adapter, self._new_log()

            def receive(node: Node) -> None:
                log.append(node if self.keeps_records else _without_record(node))

            with adapter_errors(adapter.name, f"read {self.session.source.path}"):
                self._parsed = Session(read_nodes(adapter, self.streams or stored, receive), log)
        return self._parsed

    def as_ir(self) -> Session:
        """Return the session without native records."""
        head, log = session = self.parsed()
        if self.keeps_records and self._without_records is None:
            self._without_records = Session(head, self._new_log(map(_without_record, log)))
        return self._without_records or session

    def _new_log(self, nodes: Iterable[Node] = ()) -> Log:
        """Return a log that stays in memory if the held bytes bound its size, which compressed ones do not."""
        is_bounded = self.files and not any(data.startswith(_COMPRESSED) for _, data in self.files)
        return Log(nodes, budget=None) if is_bounded else Log(nodes)


class Holder:
    """Holds one session at a time. With `for_restore`, it is about to be written for the agent `target`, if known."""

    def __init__(self, *, for_restore: bool, target: str | None) -> None:
        self.for_restore, self._target = for_restore, target
        self._held: HeldSession | None = None

    def hold(self, session: "DiscoveredSession") -> tuple[HeldSession, Sequence[Stream]]:
        """Hold the session as it is now. Return it and its streams, which are the agent's own if it is too large."""
        adapter, held = session.adapter, self._held
        with adapter_errors(adapter.name, f"capture {session.source.path}"):
            streams = adapter.collect(session.source)
            files = _read_files(streams, held.files or [] if held else [])
        if not (held and files and held.files == files and held.session.adapter is adapter):
            self._held = held = HeldSession(session, files, keeps_records=adapter.name == self._target)
        held.session = session
        return held, held.streams or streams

    def wants(self, session: "DiscoveredSession") -> bool:
        """Return whether a restore is likelier to be of this session than of the one that is held."""
        held = self._held
        return self.for_restore and (held is None or (not held.snapshot_id and held.session.updated <= session.updated))

    def saved_as(self, snapshot_id: str) -> HeldSession | None:
        """Return the held session if it was saved as this snapshot."""
        return self._held if self._held and self._held.snapshot_id == snapshot_id else None


@contextmanager
def holding(runtime: "Runtime", *, for_restore: bool = False, target: str | None = None) -> Iterator[Holder]:
    """Give the runtime a holder for this block, unless it has one."""
    outer = runtime.holder
    runtime.holder = outer or Holder(for_restore=for_restore, target=target)
    try:
        yield runtime.holder
    finally:
        runtime.holder = outer


def _read_files(streams: Sequence[Stream], known: _Files) -> _Files | None:
    """Return the bytes of the streams, or `None` if they are too many. Bytes that are `known` are not held twice."""
    files, bytes_left, known_by_name = [], _MAX_HELD_BYTES, dict(known)
    for name, opener in streams:
        with opener() as file:
            size = file.seek(0, io.SEEK_END)
            if (bytes_left := bytes_left - size) < 0:
                return None
            file.seek(0)
            data = known_by_name.get(name)
            if data is None or len(data) != size or not _consists_of(file, data):
                file.seek(0)
                data = file.read()
            files.append((name, data))
    return files


def _consists_of(file: BinaryIO, data: bytes) -> bool:
    position = 0
    while position < len(data) and (chunk := file.read(1 << 18)) and data.startswith(chunk, position):
        position += len(chunk)
    return position == len(data)


def _without_record(node: Node) -> Node:
    return node if node.native is None else structs.replace(node, native=None)
