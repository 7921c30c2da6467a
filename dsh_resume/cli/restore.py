"""`dsh restore` and `dsh switch`, which share their options and output."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsh_resume.cli.common import (
    PROBLEMS,
    adapter_option,
    asking,
    command,
    complete_adapter,
    ref_argument,
    session_option,
)
from dsh_resume.errors import DshError
from dsh_resume.ops.restore import Restored, has_losses
from dsh_resume.system.detach import replace_process
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut, fields
from dsh_resume.term.text import joined, styled
from dsh_resume.term.wording import SHORT_ID, from_home

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.restore import RestoreOptions
    from dsh_resume.ops.runtime import Runtime

_RESTORE_OPTIONS = [
    click.option(
        "--cwd", type=click.Path(path_type=Path), metavar="DIR", help="The project's folder, if it has moved."
    ),
    click.option(
        "--turn", type=int, metavar="N", help="End with turn N, as `dsh inspect` numbers them; -1 is the last."
    ),
    click.option("--branch", type=int, metavar="N", help="Take dead branch N, as `dsh inspect` numbers them."),
    click.option(
        "--workspace",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="Build the files as they were in this new or empty folder, and continue there.",
    ),
    click.option("--max-tokens", type=int, metavar="N", help="The model's context window; by default as configured."),
    click.option("--layers", type=click.Choice(["all", "base"]), default="all", help="`base` writes plain text only."),
    click.option("--dry-run", is_flag=True, help="Report what would be lost, and write no session."),
    click.option("--strict", is_flag=True, help="If anything would be lost, write no session and exit with 3."),
    click.option("--launch", is_flag=True, help="Start the agent on the new session."),
]


def _restore_options(function: Callable[..., int]) -> Callable[..., int]:
    for option in reversed(_RESTORE_OPTIONS):
        function = option(function)
    return function


@command("dsh restore latest --adapter codex", "dsh restore 7c1e --turn 2 --workspace ../retry --launch")
@ref_argument
@adapter_option("The agent to continue in; by default the snapshot's own.")
@_restore_options
@click.option("--fetch", is_flag=True, help="Let --workspace use the repositories that a received snapshot names.")
def restore(runtime: Runtime, console: Console, ref: str, adapter: str | None, launch: bool, **given: Any) -> int:
    """Write a snapshot as a new session, in any agent.

    REF is a snapshot's id, a unique prefix, its name, or `latest` for this project's newest. No existing session is
    changed, and nothing that the session ran is run again.
    """
    from dsh_resume.ops import restore as ops

    options = _options(console, launch, given)
    restored = asking(console, lambda which: ops.restore(runtime, which, adapter, options), ref)
    return finish(runtime, console, restored, options, launch)


@command("dsh switch codex", "dsh switch pi --from cc --launch")
@click.argument("agent", shell_complete=complete_adapter)
@adapter_option("The agent that has the session.", "--from", "source")
@session_option
@_restore_options
def switch(
    runtime: Runtime, console: Console, agent: str, source: str | None, session: str | None, launch: bool, **given: Any
) -> int:
    """Capture a session and continue it in AGENT.

    Without --session, that is this project's latest session in another agent.
    """
    from dsh_resume.ops import restore as ops

    options = _options(console, launch, given)
    restored = asking(console, lambda which: ops.switch(runtime, agent, source, which, options), session)
    return finish(runtime, console, restored, options, launch)


def _options(console: Console, launch: bool, given: dict[str, Any]) -> RestoreOptions:
    from dsh_resume.ops.restore import RestoreOptions

    if launch and (console.as_json or given["dry_run"]):
        raise click.UsageError("--launch goes with neither --json nor --dry-run.")
    return RestoreOptions(**given)


def finish(runtime: Runtime, console: Console, restored: Restored, options: RestoreOptions, launch: bool) -> int:
    from dsh_resume.ops.restore import has_losses

    console.result(restored, restored_lines(restored, console.width))
    if options.strict and has_losses(restored.notes):
        console.aside("--strict allows no loss. Leave it out to accept these.")
        return PROBLEMS
    if launch and not restored.argv:
        message = f"The session is written, but the {restored.adapter} adapter has no command to start."
        raise DshError(message, hint="Open the session above in your application.")
    if launch:
        runtime.store.close()
        try:
            replace_process(restored.argv, restored.cwd)
        except OSError as error:
            message = f"The session is written, but `{restored.argv[0]}` cannot be started: {error.strerror}."
            raise DshError(message, hint="Install it, and run the command above.") from error
    return 0


def restored_lines(restored: Restored, width: int) -> Iterator[str]:
    opening = "Restored snapshot " if restored.written else "Nothing was written. This would restore snapshot "
    yield joined(opening, styled(restored.snapshot[:SHORT_ID], "bold"), f" as a new {restored.adapter} session")
    places = [("  file", restored.path), ("  workspace", restored.workspace)] if restored.written else []
    shown = [(label, from_home(path)) for label, path in places if path]
    title = cut(restored.title, width - max(len(label) for label, _ in [("  title", ""), *shown]) - 2)
    yield from fields([("  title", title), *shown])
    yield from note_lines(restored.notes, width)
    if not has_losses(restored.notes):
        yield "Nothing of the conversation is lost."
    if restored.written:
        yield from resume_lines(restored, restored.hint)


def resume_lines(restored: Restored, hint: str) -> Iterator[str]:
    yield ""
    if hint:
        yield hint
    yield "Continue with:" if restored.argv else "The session's id:"
    yield styled(f"  {restored.resume_command or restored.session_id}", "cyan")
