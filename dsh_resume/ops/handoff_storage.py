"""Where handoff notes lie: in a project's file, and in the snapshots of the session that wrote one."""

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
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.store import Snapshot
from dsh_resume.system.files import replace_file
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.workspace.environment import is_folder_here
from dsh_resume.workspace.git import root_of

if TYPE_CHECKING:
    from dsh_resume.convert.notice import OpenWork

LAYER, NAME = "handoff", "CURRENT.md"

FILE = f".session/{NAME}"

MAX_BYTES = 1 << 20


class Carried(NamedTuple):
    """The note of a snapshot. It is `received` if it came from another store."""

    note: Handoff
    snapshot: Snapshot
    received: bool


def note_root(runtime: Runtime, chosen: str | None = None, cwd: Path | None = None) -> Path:
    cwd = cwd or runtime.cwd
    if not chosen:
        return root_of(cwd) or cwd
    root = cwd / runtime.user.expand(chosen)
    if not is_folder_here(str(root)):
        raise DshError(f"{root} is not a folder.", hint="Give --root or SAVE_SESSION_ROOT the project's folder.")
    return root.resolve()


def read_note(root: Path, report: Report) -> Handoff:
    path = root / FILE
    with os_errors(f"read {path}"):
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise NotFound(f"There is no handoff note at {path}.", hint="`dsh handoff save` writes one.") from None
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            raise DshError(f"{path} is not a file of at most 1 MiB.", hint="Move it away, or shorten it.")
        return parse(path.read_bytes(), str(path), report)


def write_note(root: Path, note: Handoff) -> None:
    """All or nothing. A link in the note's place is replaced, not followed: it may have come with a clone."""
    path, data = root / FILE, render(note).encode()
    if len(data) > MAX_BYTES:
        raise DshError("The note would be larger than 1 MiB.", hint="Shorten it: the snapshot keeps the detail.")
    with os_errors(f"write {path}"):
        path.parent.mkdir(exist_ok=True)
        replace_file(path, data)


def note_layer(runtime: Runtime, found: DiscoveredSession, note: Handoff | None) -> tuple[bytes, bool]:
    """What a capture keeps, perhaps nothing, and whether the session's last snapshot has just that.

    Unless one is given, it is the project's note if this session wrote it, and else the last snapshot's.
    """
    before, session = b"", (found.adapter.name, found.summary.session_id)
    with suppress(DshError):  # Neither damage to the past nor a garbled note may fail a capture.
        recent = runtime.store.snapshots(adapter=session[0], session_id=session[1], limit=1)
        # A received note would pass for the user's own in a snapshot that is made here.
        if recent and (kept := _bytes_in(runtime, recent[0])) and not runtime.store.is_received(recent[0].id):
            before = kept
    if note is None and is_folder_here(found.summary.cwd):
        with suppress(DshError):
            note = read_note(note_root(runtime, cwd=Path(found.summary.cwd or "")), Report())
            linked = runtime.store.get(note.snapshot) if before and note.snapshot else None
            if linked and _bytes_in(runtime, linked) == _as_kept(note):
                note = None  # Nobody has edited it, and a later note may have been saved with another root.
    if note is None or (note.adapter, note.session_id) != session:
        return before, True
    return (data := _as_kept(note)), data == before


def carried_note(runtime: Runtime, snapshot: Snapshot, report: Report) -> Carried | None:
    """Its own, or else that of the nearest snapshot from which its session was restored."""
    origins = (reader.snapshot for _, reader in SnapshotReader(runtime, snapshot).ancestors() if reader)
    for current in chain([snapshot], origins):
        if data := _bytes_in(runtime, current):
            note = parse(data, f"The handoff note of snapshot {current.id[:SHORT_ID]}", report)
            received = runtime.store.is_received(current.id)
            return Carried(structs.replace(note, snapshot=current.id), current, received)
    return None


def handoff_remarks(
    runtime: Runtime, kept: SnapshotReader, pending: "OpenWork", report: Report, *, rewound: bool
) -> Iterator[str]:
    """Sentences for the model of a restored session; the user gets them as a note."""
    carried = None
    with runtime.warn_on_error():  # A note that cannot be read must not keep the conversation from moving.
        carried = carried_note(runtime, kept.snapshot, Report())
    if carried is None:
        return
    saved, now = carried.note.saved, runtime.now()
    if rewound and not (saved and pending.last_active and saved <= pending.last_active):
        return  # It belongs to a turn that is left out.
    overtaken = bool(saved and pending.last_prompt and pending.last_prompt > saved)
    if sentences := list(next_step(carried.note, now, received=carried.received, overtaken=overtaken)):
        report.add(Note("handoff", " ".join(sentences), "warning" if carried.received else "info"))
        yield from sentences


def _bytes_in(runtime: Runtime, snapshot: Snapshot) -> bytes:
    if any(name == NAME and size <= MAX_BYTES for name, size, _ in runtime.store.files(snapshot.id, LAYER)):
        return b"".join(runtime.store.chunks(snapshot.id, NAME, LAYER))
    return b""


def _as_kept(note: Handoff) -> bytes:
    """A snapshot cannot hold its own id."""
    return render(structs.replace(note, snapshot=None)).encode()
