"""What repair tells a person."""

from collections.abc import Iterator

from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.health.repair import Repaired
from dsh_resume.render.notes import note_lines
from dsh_resume.render.results import resume_lines
from dsh_resume.render.table import cut, fields

_UNDO = "Until the next turn, the same command with --undo takes this back."


def repaired_lines(repaired: Repaired, width: int, *, undo: bool) -> Iterator[str]:
    yield _outcome(repaired, undo)
    title = cut(repaired.title, width - len("  snapshot  "))
    found = repaired.state if repaired.needed and not undo else None
    yield from fields([("  title", title), ("  found", found), ("  snapshot", repaired.snapshot[:SHORT_ID])])
    yield from note_lines(repaired.notes, width)
    if repaired.changed and not undo:
        yield from resume_lines(repaired, _UNDO if repaired.in_place else repaired.hint)


def _outcome(repaired: Repaired, undo: bool) -> str:
    which = f"{repaired.adapter} session {repaired.session_id}"
    if not repaired.needed:
        return f"Nothing to repair in {which}."
    if undo:
        done, planned = "Took back", "take back"
        what = f"the repair of {which}."
    elif repaired.in_place:
        done, planned, what = "Repaired", "repair", f"{which} in place."
    else:
        done, planned, what = "Wrote", "write", f"a repaired {repaired.adapter} session beside the original."
    return f"{done} {what}" if repaired.changed else f"Nothing was changed. This would {planned} {what}"
