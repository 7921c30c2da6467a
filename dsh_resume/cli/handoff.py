"""The commands of the handoff note."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import click

from dsh_resume.cli.common import FAILED, adapter_option, asking, command, complete_ref, session_option

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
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
    from dsh_resume.ops import SHORT_ID
    from dsh_resume.ops.handoff.saving import save_handoff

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

    from dsh_resume.ops.handoff.places import note_root
    from dsh_resume.ops.handoff.showing import show_carried, show_handoff
    from dsh_resume.render.handoff import shown_lines

    if ref is None:
        shown = show_handoff(runtime, note_root(runtime.cwd, root))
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
    from dsh_resume.auto.handoff_setup import set_up_handoff
    from dsh_resume.render.handoff import placed_lines

    placed = set_up_handoff(runtime, adapter, install=install, start_hook=start_hook)
    console.result(placed, placed_lines(placed))
    return FAILED if any(each.state == "failed" for each in placed) else 0


@click.group(
    commands=[save, show, install, uninstall],
    epilog="\b\nExamples:\n  dsh handoff save --next-action 'Fix the rounding in total()'\n  dsh handoff show",
)
def handoff() -> None:
    """Leave a note that tells the next agent what to do first."""
