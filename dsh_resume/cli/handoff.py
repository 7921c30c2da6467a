"""`dsh handoff` and its subcommands."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import click

from dsh_resume.cli.common import FAILED, adapter_option, asking, command, complete_ref, session_option
from dsh_resume.handoff.format import sections
from dsh_resume.handoff.wording import freshness, goal_verdict
from dsh_resume.term.notes import note_lines
from dsh_resume.term.text import one_line, styled
from dsh_resume.term.wording import SHORT_ID

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.handoff import Shown
    from dsh_resume.ops.handoff_install import Placed
    from dsh_resume.ops.runtime import Runtime

F = TypeVar("F", bound=Callable[..., object])

_PREFIX = "SAVE_SESSION_"

_FIELDS = {
    "goal_objective": "The goal, which is stored exactly as given.",
    "goal_resume_policy": "ensure-active, or reference-only (the default).",
    "resume_window_hours": "How long the note is fresh: 1 to 168 (24).",
    "handoff_focus": "What the next session should keep to.",
    "working_on": "The task at hand.",
    "next_action": "The one thing to do first.",
    "blockers": "What is in the way.",
    "learnings": "What cost time to find out.",
    "verification_state": "Which checks ran, and which are due.",
    "introspection": "What would have made this session go better.",
    "relevant_files": "The paths that matter, one a line.",
    "relevant_commits": "The commits that matter.",
    "avoid": "What not to do or read.",
    "useful_commands": "Commands worth knowing.",
    "route_id": "The name of the workflow to follow.",
    "route_owner": "The document or skill that defines it.",
    "first_command": "The command to begin with; by default the next action.",
    "stop_condition": "When to stop.",
    "allowed_before_first_command": "What may come before that command.",
    "avoid_before_first_command": "What must not.",
}

_METAVARS = {"goal_resume_policy": "POLICY", "resume_window_hours": "HOURS"}

_root_option = click.option(
    "--root", metavar="DIR", envvar=f"{_PREFIX}ROOT", help="The project's folder; by default the git root, or this one."
)


def _field_options(function: F) -> F:
    for name, purpose in reversed(_FIELDS.items()):
        flag, variable = f"--{name.replace('_', '-')}", f"{_PREFIX}{name.upper()}"
        function = click.option(flag, envvar=variable, metavar=_METAVARS.get(name), help=purpose)(function)
    return function


@command(
    "dsh handoff save --next-action 'Fix the rounding in total()'",
    "SAVE_SESSION_FIRST_COMMAND='pytest -x' dsh handoff save",
)
@_field_options
@click.option("--include-git-status", is_flag=True, help="Add the raw status; as a variable, only with the value 1.")
@_root_option
@adapter_option("Link only a session of this agent.")
@session_option
def save(
    runtime: Runtime,
    console: Console,
    include_git_status: bool,
    root: str | None,
    adapter: str | None,
    session: str | None,
    **fields: str | None,
) -> None:
    """Write .session/CURRENT.md, and snapshot the session with it.

    It prints the note's path. Each option down to --root is also a variable: --next-action is
    SAVE_SESSION_NEXT_ACTION. The session is the one whose agent runs this, or else the project's latest.
    """
    from dsh_resume.ops.handoff import save_handoff
    from dsh_resume.term.wording import SHORT_ID

    status = include_git_status or os.environ.get(f"{_PREFIX}INCLUDE_GIT_STATUS") == "1"
    saved = asking(
        console,
        lambda which: save_handoff(runtime, fields, root=root, git_status=status, adapter=adapter, session=which),
        session,
    )
    if not console.as_json:
        runtime.warnings.add(*saved.notes)
        if saved.snapshot:
            console.aside(f"Saved snapshot {saved.snapshot[:SHORT_ID]} of {saved.adapter} session {saved.session_id}")
    console.result(saved, [saved.path])


@command("dsh handoff show", "dsh handoff show latest")
@click.argument("ref", required=False, shell_complete=complete_ref)
@_root_option
def show(runtime: Runtime, console: Console, ref: str | None, root: str | None) -> None:
    """Print the note, the drift since, and whether its goal holds.

    That is the project's note, or the one that the snapshot REF carries. Nothing in it is run.
    """
    from msgspec import structs

    from dsh_resume.ops.handoff import show_carried, show_handoff
    from dsh_resume.ops.handoff_storage import note_root

    if ref is None:
        shown = show_handoff(runtime, note_root(runtime, root))
    else:
        shown = asking(console, lambda which: show_carried(runtime, which, root), ref)
    verdicts = {"fresh": shown.note.is_fresh(shown.now), "goal_active": shown.note.is_goal_active(shown.now)}
    found = {"received": shown.received, "drift": shown.drift, "notes": shown.notes}
    value = {"path": shown.path, **structs.asdict(shown.note), **verdicts, **found}
    console.result(value, shown_lines(shown, console.width))


@command("dsh handoff install", "dsh handoff install --start-hook --adapter cc")
@adapter_option("Only this agent.")
@click.option("--start-hook", is_flag=True, help="Also show a fresh note to each new session.")
def install(runtime: Runtime, console: Console, adapter: str | None, start_hook: bool) -> int:
    """Add the two shell commands, and skills to the agents.

    `save-session` and `resume-session` go to ~/.local/bin. A command or skill of your own is never replaced.
    """
    return _set_up(runtime, console, adapter, install=True, start_hook=start_hook)


@command("dsh handoff uninstall")
@adapter_option("Only this agent; the shell commands stay.")
def uninstall(runtime: Runtime, console: Console, adapter: str | None) -> int:
    """Remove what `install` added, unless you have edited it."""
    return _set_up(runtime, console, adapter, install=False, start_hook=True)


def _set_up(runtime: Runtime, console: Console, adapter: str | None, *, install: bool, start_hook: bool) -> int:
    from dsh_resume.ops.handoff_install import set_up_handoff

    placed = set_up_handoff(runtime, adapter, install=install, start_hook=start_hook)
    console.result(placed, placed_lines(placed))
    return FAILED if any(each.state == "failed" for each in placed) else 0


@click.group(
    commands=[save, show, install, uninstall],
    epilog="\b\nExamples:\n  dsh handoff save --next-action 'Fix the rounding in total()'\n  dsh handoff show",
)
def handoff() -> None:
    """Leave a note that tells the next agent what to do first."""


def shown_lines(shown: Shown, width: int) -> Iterator[str]:
    """The note's own text is behind a margin, so that none of it can pass for our verdict."""
    note = shown.note
    yield styled(f"Handoff note, {freshness(note, shown.now)}", "bold")
    facts = {
        "file": shown.path,
        "session": note.session_id and f"{note.adapter or ''} {note.session_id}",
        "snapshot": note.snapshot and note.snapshot[:SHORT_ID],
    }
    yield from (f"  {label:8}  {one_line(value)}" for label, value in facts.items() if value)
    yield from note_lines(shown.notes, width)
    goal = [f"## codex_goal ({note.goal_resume_policy})\n\n{note.goal_objective}"] if note.goal_objective else []
    if body := "\n\n".join([*goal, *sections(note)]):
        yield ""
        yield from (f"> {line}" if line else ">" for line in body.split("\n"))
    yield ""
    yield styled("Since the note:" if shown.drift else "No drift was found since the note.", "bold")
    yield from note_lines(shown.drift, width)
    yield styled(goal_verdict(note, shown.now), "bold")


def placed_lines(placed: Sequence[Placed]) -> Iterator[str]:
    room = max((len(each.adapter or "command") for each in placed), default=0)
    names = max((len(each.name) for each in placed), default=0)
    for each in placed:
        yield f"{each.adapter or 'command':{room}}  {each.name:{names}}  {each.state:9}  {each.path}"
        yield from (f"{'':{room}}  {note.message}" for note in each.notes)
    if any(each.state == "taken" for each in placed):
        yield "\nWhat is `taken` is your own, and was left as it is."
    if any(each.adapter and each.state == "installed" for each in placed):
        yield '\nRestart any agent that is open. Then tell it "save this session", "resume" or "continue this in pi".'
