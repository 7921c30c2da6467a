"""Defines `dsh repair`, and prints its result."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dsh_resume.cli import host_log
from dsh_resume.cli.common import adapter_option, ask_if_ambiguous, command, session_option
from dsh_resume.term.table import cut, fields
from dsh_resume.term.wording import SHORT_ID

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.repair import Repaired
    from dsh_resume.ops.runtime import Runtime

_UNDO_HINT = "Until the next turn, the same command with --undo reverts this."


@command("dsh repair --dry-run", "dsh repair --adapter cc --strip-thinking", "dsh repair --session 3f2a --undo")
@adapter_option("The agent that has the session.")
@session_option
@click.option("--dry-run", is_flag=True, help="Show the plan, and change no session.")
@click.option("--strip-thinking", is_flag=True, help="Leave out the model's thinking, and nothing else.")
@click.option("--max-tokens", type=int, metavar="N", help="Trim the context to fit a window of N tokens.")
@click.option(
    "--cwd", type=click.Path(path_type=Path), metavar="DIR", help="The new session's folder, if the project has moved."
)
@click.option("--undo", is_flag=True, help="Revert a repair in place, if no turn has followed.")
@click.option(
    "--log", type=click.Path(path_type=Path), metavar="FILE", help="Rename a full log that its host cannot rotate."
)
def repair(
    runtime: Runtime,
    console: Console,
    *,
    adapter: str | None,
    session: str | None,
    dry_run: bool,
    strip_thinking: bool,
    max_tokens: int | None,
    cwd: Path | None,
    undo: bool,
    log: Path | None,
) -> None:
    """Repair a crashed or damaged session.

    Without --session, it repairs this project's latest. A snapshot is saved first, and no pending tool is run. A
    Synapse or LangGraph thread is repaired in place; any other session is written as a new one, beside the original.
    """
    from dsh_resume.ops import repair as ops

    if log:
        host_log.run_repair(runtime, console, log, dry_run=dry_run)
        return
    if undo and (strip_thinking or max_tokens is not None):
        raise click.UsageError("--undo cannot be used with --strip-thinking or --max-tokens.")

    def attempt(selector: str | None) -> Repaired:
        return ops.repair(
            adapter=adapter,
            session=selector,
            cwd=cwd,
            max_tokens=max_tokens,
            strip_thinking=strip_thinking,
            undo=undo,
            dry_run=dry_run,
            runtime=runtime,
        )

    repaired = ask_if_ambiguous(console, attempt, session)
    console.result(repaired, _repaired_lines(repaired, console.width, undo=undo))


def _repaired_lines(repaired: Repaired, width: int, *, undo: bool) -> Iterator[str]:
    from dsh_resume.cli.restore import resume_lines
    from dsh_resume.term.notes import note_lines

    yield _outcome(repaired, undo=undo)
    title = cut(repaired.title, width - len("  snapshot  "))
    state = repaired.state if repaired.needed and not undo else None
    yield from fields([("  title", title), ("  found", state), ("  snapshot", repaired.snapshot[:SHORT_ID])])
    yield from note_lines(repaired.notes, width)
    if repaired.changed and not undo:
        yield from resume_lines(repaired, _UNDO_HINT if repaired.in_place else repaired.hint)


def _outcome(repaired: Repaired, *, undo: bool) -> str:
    session = f"{repaired.adapter} session {repaired.session_id}"
    if not repaired.needed:
        return f"Nothing to repair in {session}."
    if undo:
        past_tense, verb, rest = "Reverted", "revert", f"the repair of {session}."
    elif repaired.in_place:
        past_tense, verb, rest = "Repaired", "repair", f"{session} in place."
    else:
        past_tense, verb, rest = "Wrote", "write", f"a repaired {repaired.adapter} session beside the original."
    return f"{past_tense} {rest}" if repaired.changed else f"Nothing was changed. This would {verb} {rest}"
