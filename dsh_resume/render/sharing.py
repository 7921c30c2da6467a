"""What an export wrote, and what an import brought."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dsh_resume.ops import SHORT_ID
from dsh_resume.passes.wording import counted
from dsh_resume.render.notes import note_lines
from dsh_resume.render.table import cut
from dsh_resume.render.text import one_line

if TYPE_CHECKING:
    from dsh_resume.ops.sharing.export import Exported
    from dsh_resume.ops.sharing.importing import Imported

_NAMED, _LISTED = 3, 20


def exported_lines(done: Exported, width: int) -> Iterator[str]:
    ids = [each[:SHORT_ID] for each in done.snapshots]
    which = ", ".join(ids) if len(ids) <= _NAMED else counted(len(ids), "snapshot")
    about = counted(len(done.files), "file")
    if done.format == "bundle":
        about = "encrypted" if done.encrypted else "not encrypted"
    yield f"Exported {which} to {done.path} ({about})."
    yield from note_lines(done.notes, width)


def imported_lines(imported: Sequence[Imported], width: int) -> Iterator[str]:
    new, last = sum(each.new for each in imported), imported[-1]
    yield f"Imported {counted(len(imported), 'snapshot')}: {new:,} new, {len(imported) - new:,} known."
    if len(imported) > _LISTED:
        yield f"  … {len(imported) - _LISTED:,} earlier ones, and then:"
    for each in imported[-_LISTED:]:
        state = "new  " if each.new else "known"
        yield cut(f"  {state}  {each.id[:SHORT_ID]}  {one_line(f'{each.adapter}: {each.title}')}", width)
    yield from note_lines(dict.fromkeys(note for each in imported for note in each.notes), width)
    yield f"Continue with: dsh restore {last.id[:SHORT_ID]}" + (" [--workspace DIR]" if last.workspace else "")
