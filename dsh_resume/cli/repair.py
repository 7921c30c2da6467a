"""`dsh repair`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsh_resume.cli import host_log
from dsh_resume.cli.common import adapter_option, asking, command, session_option
from dsh_resume.cli.restore import resume_lines
from dsh_resume.ops.repair import Repaired
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut, fields
from dsh_resume.term.wording import SHORT_ID

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh repair --dry-run", "dsh repair --adapter cc --strip-thinking", "dsh repair --session 3f2a --undo")
@adapter_option("The agent that has the session.")
@session_option
@click.option("--dry-run", is_flag=True, help="Show the plan, and change no session.")
@click.option("--strip-thinking", is_flag=True, help="Leave the model's thinking out, and nothing else.")
@click.option("--max-tokens", type=int, metavar="N", help="Trim the context to fit a window of N tokens.")
@click.option("--cwd", type=click.Path(path_type=Path), metavar="DIR", help="A new session's folder, if it has moved.")
@click.option("--undo", is_flag=True, help="Take back a repair in place, if no turn has followed.")
@click.option("--log", type=click.Path(path_type=Path), metavar="FILE", help="Rename a host's capped log aside.")
def repair(runtime: Runtime, console: Console, adapter: str | None, session: str | None, **given: Any) -> None:
    """Mend a crashed or damaged session.

    Without --session, that is this project's latest. A snapshot comes first, and no pending tool is run. A Synapse or
    LangGraph thread is sealed in place; any other session is written anew, beside the original.
    """
    if log := given.pop("log"):
        host_log.set_aside(console, log, dry_run=given["dry_run"])
        return
    from dsh_resume.ops import repair as ops

    wishes = ops.RepairOptions(**given)
    if wishes.undo and wishes.slimming:
        raise click.UsageError("--undo goes with neither --strip-thinking nor --max-tokens.")
    repaired = asking(console, lambda which: ops.repair(runtime, adapter, which, wishes), session)
    console.result(repaired, repaired_lines(repaired, console.width, undo=wishes.undo))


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
