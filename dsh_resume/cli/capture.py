"""`dsh capture`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import FAILED, adapter_option, asking, command, session_option
from dsh_resume.ops.capture import Captured
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut, fields
from dsh_resume.term.text import joined, styled
from dsh_resume.term.wording import SHORT_ID, counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh capture --adapter cc", "dsh capture --session 3f9a --name before-refactor", "dsh capture --all")
@adapter_option("Look only at this agent's sessions.")
@session_option
@click.option("--name", help="A name to restore the snapshot by.")
@click.option("--all", "everything", is_flag=True, help="Every session of every project.")
@click.option("--with-workspace", is_flag=True, help="Keep the files as they are now, even for an old session.")
def capture(
    runtime: Runtime,
    console: Console,
    adapter: str | None,
    session: str | None,
    name: str | None,
    everything: bool,
    with_workspace: bool,
) -> int:
    """Keep a snapshot of a session.

    Without --session, that is the latest session of the current project. The session is only read. If it is live
    or has just finished, the project's uncommitted changes are kept with it.
    """
    from dsh_resume.ops import capture as ops

    if not everything:
        captured = asking(
            console,
            lambda which: ops.capture(
                runtime, adapter=adapter, session=which, name=name, with_workspace=with_workspace
            ),
            session,
        )
        console.result(captured, captured_lines(captured, console.width))
        return 0
    if session is not None or name is not None:
        raise click.UsageError("--all takes neither --session nor --name.")
    done, failures = ops.capture_all(runtime, adapter=adapter, with_workspace=with_workspace)
    console.result(done, all_captured_lines(done) if done or not failures else ())
    for error in failures:
        console.fail(error, as_result=False)
    return FAILED if failures else 0


def captured_lines(captured: Captured, width: int) -> Iterator[str]:
    name = f" ({captured.name})" if captured.name else ""
    opening = "Unchanged since snapshot " if captured.unchanged else "Saved snapshot "
    counts = f"{counted(captured.messages, 'message')} in {counted(captured.turns, 'turn')}"
    yield joined(opening, styled(captured.id[:SHORT_ID], "bold"), f"{name}: {counts}")
    title = cut(captured.title, width - len("  session  "))
    yield from fields([("  title", title), ("  session", f"{captured.adapter} {captured.session_id}")])
    if captured.workspace:
        yield "  with the workspace"
    yield from note_lines(captured.notes, width)


def all_captured_lines(captured: Sequence[Captured]) -> Iterator[str]:
    new = [each for each in captured if not each.unchanged]
    unchanged = f"; {counted(len(captured) - len(new), 'session')} unchanged" if len(new) < len(captured) else ""
    if new:
        yield f"Saved {counted(len(new), 'snapshot')}{unchanged}."
    else:
        yield f"Nothing new{unchanged}." if captured else "No sessions. `dsh adapters` shows where they are looked for."
    if doubtful := [each.id[:SHORT_ID] for each in new if any(note.level != "info" for note in each.notes)]:
        yield f"`dsh inspect` has warnings for: {' '.join(doubtful)}"
