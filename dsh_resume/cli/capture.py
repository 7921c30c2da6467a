"""Defines `dsh capture`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import FAILED, adapter_option, ask_if_ambiguous, command, session_option
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut, fields
from dsh_resume.term.text import joined, styled
from dsh_resume.term.wording import SHORT_ID, counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.snapshot_writer import Captured


@command("dsh capture --adapter cc", "dsh capture --session 3f9a --name before-refactor", "dsh capture --all")
@adapter_option("Look only at this agent's sessions.")
@session_option
@click.option("--name", help="Name the snapshot, to restore it by that name.")
@click.option("--all", "everything", is_flag=True, help="Capture every session of every project.")
@click.option("--with-workspace", is_flag=True, help="Save the files as they are now, even for an old session.")
def capture(
    runtime: Runtime,
    console: Console,
    adapter: str | None,
    session: str | None,
    name: str | None,
    everything: bool,
    with_workspace: bool,
) -> int:
    """Save a snapshot of a session.

    Without --session, that is the latest session of the current project. The session is only read. If it is live
    or has just finished, the project's uncommitted changes are saved with it.
    """
    from dsh_resume.ops import capture as ops

    if everything:
        if session is not None or name is not None:
            raise click.UsageError("--all takes neither --session nor --name.")
        result = ops.capture_all(adapter=adapter, with_workspace=with_workspace, runtime=runtime)
        all_failed = bool(result.failures) and not result.snapshots
        console.result(result.snapshots, () if all_failed else _captured_all_lines(result.snapshots))
        for error in result.failures:
            console.fail(error, as_result=False)
        return FAILED if result.failures else 0

    def attempt(selector: str | None) -> Captured:
        return ops.capture(adapter=adapter, session=selector, name=name, with_workspace=with_workspace, runtime=runtime)

    captured = ask_if_ambiguous(console, attempt, session)
    console.result(captured, _captured_lines(captured, console.width))
    return 0


def _captured_lines(captured: Captured, width: int) -> Iterator[str]:
    name = f" ({captured.name})" if captured.name else ""
    outcome = "Unchanged since snapshot " if captured.unchanged else "Saved snapshot "
    counts = f"{counted(captured.messages, 'message')} in {counted(captured.turns, 'turn')}"
    yield joined(outcome, styled(captured.id[:SHORT_ID], "bold"), f"{name}: {counts}")
    title = cut(captured.title, width - len("  session  "))
    yield from fields([("  title", title), ("  session", f"{captured.adapter} {captured.session_id}")])
    if captured.workspace:
        yield "  with the workspace"
    yield from note_lines(captured.notes, width)


def _captured_all_lines(snapshots: Sequence[Captured]) -> Iterator[str]:
    new = [snapshot for snapshot in snapshots if not snapshot.unchanged]
    unchanged = f"; {counted(len(snapshots) - len(new), 'session')} unchanged" if len(new) < len(snapshots) else ""
    if new:
        yield f"Saved {counted(len(new), 'snapshot')}{unchanged}."
    elif snapshots:
        yield f"Nothing new{unchanged}."
    else:
        yield "No sessions. `dsh adapters` shows where they are looked for."
    warned = [snapshot.id[:SHORT_ID] for snapshot in new if any(note.level != "info" for note in snapshot.notes)]
    if warned:
        yield f"`dsh inspect` has warnings for: {' '.join(warned)}"
