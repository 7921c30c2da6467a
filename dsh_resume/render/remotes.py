"""What `remote list`, `push` and `pull` print."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dsh_resume.passes.wording import counted
from dsh_resume.render.table import table

if TYPE_CHECKING:
    from dsh_resume.ir import Note
    from dsh_resume.ops.syncing.pull import Pulled
    from dsh_resume.ops.syncing.push import Pushed
    from dsh_resume.ops.syncing.remotes import RemoteInfo

_NOTES = 10


def remote_lines(remotes: Sequence[RemoteInfo], width: int) -> Iterator[str]:
    if not remotes:
        yield "There is no remote. `dsh remote add NAME URL` adds a folder or a bucket."
        return
    rows = [(r.name, "yes" if r.encrypted else "no", "daemon" if r.auto_push else "by hand", r.url) for r in remotes]
    yield from table(("NAME", "ENCRYPTED", "PUSHED", "URL"), rows, width, elastic=("URL",))


def pushed_lines(pushed: Pushed) -> Iterator[str]:
    yield from _notes(pushed.notes)
    if pushed.snapshots or pushed.events:
        yield f"Pushed {_amount(pushed)} to {pushed.remote}, in {pushed.bytes / 1000:,.1f} kB."
    else:
        yield f"Nothing new for {pushed.remote}."


def pulled_lines(pulled: Pulled) -> Iterator[str]:
    yield from _notes(pulled.notes)
    if pulled.erased:
        yield f"Erased {counted(len(pulled.erased), 'snapshot')} that another machine forgot."
    if pulled.snapshots or pulled.events:
        yield f"Pulled {_amount(pulled)} from {pulled.remote}, in {pulled.bytes / 1000:,.1f} kB."
    else:
        yield f"Nothing new from {pulled.remote}."
    if pulled.snapshots:
        yield "`dsh list` shows the snapshots, and `dsh restore` continues one."


def _amount(done: Pushed | Pulled) -> str:
    parts = [counted(len(done.snapshots), "snapshot")] if done.snapshots else []
    if done.events:
        parts.append("1 name or deletion" if done.events == 1 else f"{done.events:,} names or deletions")
    return " and ".join(parts)


def _notes(notes: Sequence[Note]) -> Iterator[str]:
    yield from (note.message for note in notes[:_NOTES])
    if len(notes) > _NOTES:
        yield f"… and {len(notes) - _NOTES:,} more, which --json lists."
