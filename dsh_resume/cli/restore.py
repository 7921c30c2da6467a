"""Defines `dsh restore` and `dsh switch`, which share their options and output."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsh_resume.cli.common import (
    PROBLEMS,
    adapter_option,
    ask_if_ambiguous,
    command,
    complete_adapter,
    complete_ref,
    option_group,
    session_option,
)
from dsh_resume.cli.restore_original import check_flags, exists_already, one_lines, put_back_all, put_back_one
from dsh_resume.errors import DshError
from dsh_resume.system.shell import command_line
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut, fields
from dsh_resume.term.text import joined, one_line, styled
from dsh_resume.term.wording import SHORT_ID, from_home

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.restore import Restored
    from dsh_resume.ops.runtime import Runtime

# These notes are no faults, but they say what the user must know to work on: where, from which turn, and without what.
_ALWAYS_SHOWN = (
    "working-context",
    "rewound",
    "files-not-rewound",
    "files-differ",
    "applied",
    "settings-applied",
    "files-not-saved",
    "project-found",
    "other-checkout",
    "window-fitted",
    "record-unknown",
)

# To add a flag, add it here. Each but --launch and --verbose is passed to `ops.restore` and `ops.switch` as
# the keyword of its name.
_shared_options = option_group(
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
    click.option(
        "--allow",
        metavar="KIND",
        multiple=True,
        help="A loss that --strict accepts, such as thinking. May be repeated.",
    ),
    click.option("--verbose", "-v", is_flag=True, help="Also show the new file, and what was changed by design."),
    click.option("--launch", is_flag=True, help="Start the agent on the new session."),
)


apply_options = option_group(
    click.option("--apply", is_flag=True, help="Also bring the files into this checkout. `dsh undo` takes that back."),
    click.option("--yes", "-y", is_flag=True, help="With --apply, accept received agent settings and hooks unasked."),
)


@command(
    "dsh restore latest --adapter codex",
    "dsh restore latest --turn -2 --apply",
    "dsh restore 7c1e --turn 2 --workspace ../retry --launch",
    "dsh restore --original --all",
)
@click.argument("ref", required=False, shell_complete=complete_ref)
@adapter_option("The agent to continue in; by default the snapshot's own.")
@_shared_options
@apply_options
@click.option("--fetch", is_flag=True, help="Let --workspace use the repositories that a received snapshot names.")
@click.option("--original", is_flag=True, help="Put the exact files back, under the same id, if the agent lacks it.")
@click.option("--all", "all_", is_flag=True, help="With --original and no REF: every saved session that is missing.")
@click.option("--project", type=click.Path(), metavar="DIR", help="With --all, only those that ran in or below DIR.")
def restore(
    runtime: Runtime,
    console: Console,
    ref: str,
    original: bool,
    all_: bool,
    launch: bool,
    verbose: bool,
    **options: Any,
) -> int:
    """Write a snapshot as a new session, in any agent.

    REF is a snapshot's id, a unique prefix, its name, or `latest` for this project's newest. No existing session is
    changed, and nothing that the session ran is run again. With --original, a session that its agent has deleted, or
    that a new machine lacks, comes back as it was. Just to go on from the newest state, use `dsh resume`.
    """
    from dsh_resume.ops import restore as ops

    check_flags(ref, options, original=original, all_=all_, launch=launch)
    _check_launch(console, launch=launch, dry_run=options["dry_run"])
    project = options.pop("project")
    options["confirm"] = settings_confirmation(
        console, apply=options["apply"], yes=options.pop("yes"), ask=not options["dry_run"]
    )
    if original:
        options = {name: options[name] for name in ("adapter", "cwd", "dry_run")}
        if all_:
            return put_back_all(runtime, console, project=project, verbose=verbose, **options)
        restored = put_back_one(runtime, console, ref, **options)
        lines = [*one_lines(restored, console.width, verbose=verbose)]
        if restored.written or exists_already(restored):
            lines += resume_lines(restored, restored.hint)
        console.result(restored, lines)
        if launch:
            _launch(runtime, console, restored)
        return 0
    restored = ask_if_ambiguous(console, lambda selector: ops.restore(selector, **options, runtime=runtime), ref)
    return show_and_launch(
        runtime, console, restored, strict=options["strict"], allow=options["allow"], launch=launch, verbose=verbose
    )


@command("dsh switch codex", "dsh switch pi --from cc --launch")
@click.argument("agent", shell_complete=complete_adapter)
@adapter_option("The agent that has the session.", "--from", "source")
@session_option
@_shared_options
def switch(
    runtime: Runtime, console: Console, agent: str, session: str | None, launch: bool, verbose: bool, **options: Any
) -> int:
    """Capture a session and continue it in AGENT.

    Without --session, that is the newest state of this project's latest conversation in another agent. It always
    writes a new session; `dsh resume --in AGENT` reuses one where it can, and launches the agent.
    """
    from dsh_resume.ops import restore as ops

    _check_launch(console, launch=launch, dry_run=options["dry_run"])
    restored = ask_if_ambiguous(
        console, lambda selector: ops.switch(agent, session=selector, **options, runtime=runtime), session
    )
    return show_and_launch(
        runtime, console, restored, strict=options["strict"], allow=options["allow"], launch=launch, verbose=verbose
    )


def show_and_launch(
    runtime: Runtime,
    console: Console,
    restored: Restored,
    *,
    strict: bool = False,
    allow: Collection[str] = (),
    launch: bool,
    verbose: bool = False,
) -> int:
    """Print the result of a restore and return the exit code, or with `launch`, replace this process by the agent."""
    from dsh_resume.ops.restore import lost_kinds

    console.result(restored, _restored_lines(restored, console.width, verbose=verbose))
    if strict and (kinds := lost_kinds(restored.notes, allow)):
        flags = " ".join(f"--allow {kind}" for kind in kinds)
        console.aside(f"--strict allows no loss. To accept these, add: {flags}")
        return PROBLEMS
    if launch:
        _launch(runtime, console, restored)
    return 0


def settings_confirmation(
    console: Console, *, apply: bool, yes: bool, ask: bool = True
) -> Callable[[Sequence[str]], bool]:
    """Return the function that decides whether received agent settings and hooks are applied."""
    if yes and not apply:
        raise click.UsageError("--yes goes only with --apply.")

    def confirm(paths: Sequence[str]) -> bool:
        if yes or not (ask and console.can_ask):
            return yes
        console.end_progress()
        console.aside("These received files can give an agent instructions, permissions or hooks:")
        console.aside(*(f"  {one_line(path)}" for path in paths))
        return console.confirm("Apply them too?")

    return confirm


def undo_lines(restored: Restored) -> Iterator[str]:
    """Yield the line that says how to take back what --apply changed, if it changed anything."""
    if restored.undo and any(note.kind == "applied" and note.count for note in restored.notes):
        yield joined("To put the files back as they were: ", styled(command_line(["dsh", *restored.undo]), "cyan"))


def resume_lines(restored: Restored, hint: str) -> Iterator[str]:
    """Yield the lines that say how to continue the session. The last is the command to paste."""
    yield ""
    if hint:
        yield hint
    yield "Continue with:" if restored.argv else "The session's id:"
    yield styled(f"  {restored.resume_command or restored.session_id}", "cyan")


def _check_launch(console: Console, *, launch: bool, dry_run: bool) -> None:
    if launch and (console.as_json or dry_run):
        raise click.UsageError("--launch goes with neither --json nor --dry-run.")


def _launch(runtime: Runtime, console: Console, restored: Restored) -> None:
    from dsh_resume.ops.discovery import calling_agents
    from dsh_resume.system.programs import replace_process

    if calling_agents(runtime):
        console.aside("This runs inside an agent, so no other is launched: run the command above in a terminal.")
        return
    if not restored.argv:
        message = f"The session is written, but the {restored.adapter} adapter has no command to start."
        raise DshError(message, hint="Open the session above in your application.")
    runtime.store.close()
    try:
        replace_process(restored.argv, restored.cwd)
    except OSError as error:
        message = f"The session is written, but `{restored.argv[0]}` cannot be started: {error.strerror}."
        raise DshError(message, hint="Install it, and run the command above.") from error


def _restored_lines(restored: Restored, width: int, *, verbose: bool) -> Iterator[str]:
    outcome = "Restored snapshot " if restored.written else "Nothing was written. This would restore snapshot "
    yield joined(outcome, styled(restored.snapshot[:SHORT_ID], "bold"), f" as a new {restored.adapter} session")
    paths = {"  file": restored.path if verbose else None, "  workspace": restored.workspace}
    path_fields = {label: from_home(path) for label, path in paths.items() if path and restored.written}
    label_width = max(map(len, ["  title", *path_fields]))
    yield from fields([("  title", cut(restored.title, width - label_width - 2)), *path_fields.items()])
    yield from report_lines(restored, width, verbose=verbose)
    yield from undo_lines(restored)
    if restored.written:
        yield from resume_lines(restored, restored.hint)


def report_lines(restored: Restored, width: int, *, verbose: bool) -> Iterator[str]:
    """Yield the losses and warnings of a restore, and with `verbose` all of its notes."""
    from dsh_resume.ops.restore import is_whole

    shown = [note for note in restored.notes if verbose or note.level != "info" or note.kind in _ALWAYS_SHOWN]
    yield from note_lines(shown, width)
    if is_whole(restored.notes):
        yield "Nothing of the conversation is lost."
