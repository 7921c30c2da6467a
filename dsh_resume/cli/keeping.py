"""Commands that put sessions into the store."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import FAILED, adapter_option, asking, command, session_option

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
    from dsh_resume.render.results import all_captured_lines, captured_lines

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
