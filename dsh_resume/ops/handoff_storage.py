"""Reads and writes handoff notes: in a project's file, and in the snapshots of the session that wrote one."""

import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from dsh_resume.errors import DshError, NotFound, os_errors
from dsh_resume.handoff.format import Handoff, parse, render
from dsh_resume.handoff.wording import next_step
from dsh_resume.ir import Note, Report
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.runtime import Runtime, StrPath
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.store import Snapshot
from dsh_resume.system.files import replace_file
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.workspace.environment import is_folder_here
from dsh_resume.workspace.git import root_of

if TYPE_CHECKING:
    from dsh_resume.convert.notice import OpenWork

LAYER = "handoff"
"""The layer of a snapshot that holds the handoff note."""

NAME = "CURRENT.md"
"""The name of the file in that layer."""

FILE = f".session/{NAME}"
"""The path of the file in a project."""

_MAX_BYTES = 1 << 20


class StoredHandoff(NamedTuple):
    """A handoff note, and the snapshot that holds it. It is `received` if that came from another store."""

    handoff: Handoff
    snapshot: Snapshot
    received: bool


class HandoffLayer(NamedTuple):
    """The file for a new snapshot's layer, or no bytes. It is `unchanged` if the last snapshot has the same."""

    data: bytes
    unchanged: bool


def handoff_root(runtime: Runtime, root: StrPath | None = None, cwd: Path | None = None) -> Path:
    """Return the folder whose handoff note is meant: `root`, else the git root of `cwd`, else `cwd` itself."""
    cwd = cwd or runtime.cwd
    if not root:
        return root_of(cwd) or cwd
    folder = cwd / runtime.user.expand(root)
    if not is_folder_here(str(folder)):
        raise DshError(f"{folder} is not a folder.", hint="Give --root or SAVE_SESSION_ROOT the project's folder.")
    return folder.resolve()


def read_handoff(root: Path, report: Report) -> Handoff:
    """Read the handoff note of the project in `root`. Raises `NotFound` if it has none."""
    path = root / FILE
    with os_errors(f"read {path}"):
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise NotFound(f"There is no handoff note at {path}.", hint="`dsh handoff save` writes one.") from None
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_BYTES:
            raise DshError(f"{path} is not a file of at most 1 MiB.", hint="Move it away, or shorten it.")
        return parse(path.read_bytes(), str(path), report)


def write_handoff(root: Path, handoff: Handoff) -> None:
    """Replace the project's handoff note atomically. A link there is not followed: it may have come with a clone."""
    path, data = root / FILE, render(handoff).encode()
    if len(data) > _MAX_BYTES:
        hint = "Shorten it: the snapshot has the detail."
        raise DshError("The handoff note would be larger than 1 MiB.", hint=hint)
    with os_errors(f"write {path}"):
        path.parent.mkdir(exist_ok=True)
        replace_file(path, data)


def handoff_layer(runtime: Runtime, session: DiscoveredSession, handoff: Handoff | None) -> HandoffLayer:
    """Return the handoff note that a new snapshot of the session holds.

    Unless one is given, that is the project's if this session wrote it, and else the last snapshot's.
    """
    adapter, session_id, cwd = session.adapter.name, session.summary.session_id, session.summary.cwd
    previous = b""
    with suppress(DshError):  # Neither a damaged snapshot nor a garbled file may fail a capture.
        previous = _last_own_file(runtime, adapter, session_id)
    if handoff is None and is_folder_here(cwd):
        with suppress(DshError):
            handoff = read_handoff(handoff_root(runtime, cwd=Path(cwd or "")), Report())
            linked = runtime.store.get(handoff.snapshot) if previous and handoff.snapshot else None
            if linked and _stored_file(runtime, linked) == _render_for_snapshot(handoff):
                handoff = None  # Nobody has edited it, and a later one may have been saved with another root.
    if handoff is None or (handoff.adapter, handoff.session_id) != (adapter, session_id):
        return HandoffLayer(previous, unchanged=True)
    data = _render_for_snapshot(handoff)
    return HandoffLayer(data, unchanged=data == previous)


def stored_handoff(runtime: Runtime, snapshot: Snapshot, report: Report) -> StoredHandoff | None:
    """Return the snapshot's own handoff note, or else that of its nearest ancestor that has one."""
    ancestors = (reader.snapshot for _, reader in SnapshotReader(runtime, snapshot).ancestors() if reader)
    for holder in chain([snapshot], ancestors):
        if data := _stored_file(runtime, holder):
            handoff = parse(data, f"The handoff note of snapshot {holder.id[:SHORT_ID]}", report)
            received = runtime.store.is_received(holder.id)
            return StoredHandoff(structs.replace(handoff, snapshot=holder.id), holder, received)
    return None


def handoff_remarks(
    runtime: Runtime, reader: SnapshotReader, open_work: "OpenWork", report: Report, *, rewound: bool
) -> Iterator[str]:
    """Yield the sentences that give a restored session's model the next action, and report them to the user."""
    stored = None
    with runtime.warn_on_error():  # A handoff note that cannot be read must not stop the restore.
        stored = stored_handoff(runtime, reader.snapshot, Report())
    if stored is None:
        return
    saved = stored.handoff.saved
    if rewound and not (saved and open_work.last_active and saved <= open_work.last_active):
        return  # It belongs to a turn that is left out.
    overtaken = bool(saved and open_work.last_prompt and open_work.last_prompt > saved)
    sentences = list(next_step(stored.handoff, runtime.now(), received=stored.received, overtaken=overtaken))
    if sentences:
        report.add(Note("handoff", " ".join(sentences), "warning" if stored.received else "info"))
        yield from sentences


def _last_own_file(runtime: Runtime, adapter: str, session_id: str) -> bytes:
    """Return the file in the session's last snapshot, unless that was received: a copy would pass for the user's."""
    for last in runtime.store.snapshots(adapter=adapter, session_id=session_id, limit=1):
        data = _stored_file(runtime, last)
        if data and not runtime.store.is_received(last.id):
            return data
    return b""


def _stored_file(runtime: Runtime, snapshot: Snapshot) -> bytes:
    """Return the snapshot's handoff note, or no bytes if it has none or that is too large."""
    if any(name == NAME and size <= _MAX_BYTES for name, size, _ in runtime.store.files(snapshot.id, LAYER)):
        return b"".join(runtime.store.chunks(snapshot.id, NAME, LAYER))
    return b""


def _render_for_snapshot(handoff: Handoff) -> bytes:
    """Render the file without its `snapshot` line, since a snapshot cannot hold its own id."""
    return render(structs.replace(handoff, snapshot=None)).encode()
