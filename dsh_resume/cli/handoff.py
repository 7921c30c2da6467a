"""Defines `dsh handoff` and its subcommands."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dsh_resume.cli.common import FAILED, adapter_option, ask_if_ambiguous, command, complete_ref, session_option
from dsh_resume.term.notes import note_lines
from dsh_resume.term.text import one_line, styled
from dsh_resume.term.wording import SHORT_ID

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.handoff import HandoffInfo
    from dsh_resume.ops.handoff_install import HandoffComponent
    from dsh_resume.ops.runtime import Runtime

_F = TypeVar("_F", bound=Callable[..., object])

_VARIABLE_PREFIX = "SAVE_SESSION_"

_FIELD_HELP = {
    "goal_objective": "The goal, which is stored exactly as given.",
    "goal_resume_policy": "ensure-active, or reference-only (the default).",
    "resume_window_hours": "How long the handoff note is fresh: 1 to 168 (24).",
    "handoff_focus": "What the next session should focus on.",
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
    "avoid_before_first_command": "What must not come before that command.",
}

_METAVARS = {"goal_resume_policy": "POLICY", "resume_window_hours": "HOURS"}

_root_option = click.option(
    "--root",
    metavar="DIR",
    envvar=f"{_VARIABLE_PREFIX}ROOT",
    help="The project's folder; by default the git root, or this one.",
)


def _field_options(function: _F) -> _F:
    """Add an option, which is also a variable, for each field of the handoff note."""
    for name, help_text in reversed(_FIELD_HELP.items()):
        flag, variable = f"--{name.replace('_', '-')}", f"{_VARIABLE_PREFIX}{name.upper()}"
        function = click.option(flag, envvar=variable, metavar=_METAVARS.get(name), help=help_text)(function)
    return function


@command(
    "dsh handoff save --next-action 'Fix the rounding in total()'",
    "SAVE_SESSION_FIRST_COMMAND='pytest -x' dsh handoff save",
)
@_field_options
@click.option("--include-git-status", is_flag=True, help="Add the output of git status. Its variable must be 1.")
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
    **fields: Any,
) -> None:
    """Write .session/CURRENT.md, and save a snapshot with it.

    It prints the path of the handoff note. Each option down to --root is also a variable: --next-action is
    SAVE_SESSION_NEXT_ACTION. The session is the one whose agent runs this, or else the project's latest.
    """
    from dsh_resume.ops.handoff import save_handoff

    include_git_status = include_git_status or runtime.env.get(f"{_VARIABLE_PREFIX}INCLUDE_GIT_STATUS") == "1"
    options = {**fields, "include_git_status": include_git_status, "root": root, "adapter": adapter}
    saved = ask_if_ambiguous(
        console, lambda selector: save_handoff(**options, session=selector, runtime=runtime), session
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
    """Show the handoff note, and whether it still holds.

    That is the project's handoff note, or the one in the snapshot REF. It is followed by what has changed in the
    project since, and by whether its goal is still to be pursued. Nothing in it is run.
    """
    from dsh_resume.ops.handoff import show_handoff

    info = ask_if_ambiguous(console, lambda selector: show_handoff(selector, root=root, runtime=runtime), ref)
    console.result(info, _handoff_lines(info, runtime.now(), console.width), verbatim=True)


@command("dsh handoff install", "dsh handoff install --start-hook --adapter cc")
@adapter_option("Only this agent.")
@click.option("--start-hook", is_flag=True, help="Also show a fresh handoff note to each new session.")
def install(runtime: Runtime, console: Console, adapter: str | None, start_hook: bool) -> int:
    """Add two shell commands, and skills for the agents.

    `save-session` and `resume-session` go to ~/.local/bin. A command or skill of your own is never replaced.
    """
    from dsh_resume.ops.handoff_install import install_handoff

    return _show_components(console, install_handoff(adapter=adapter, start_hook=start_hook, runtime=runtime))


@command("dsh handoff uninstall")
@adapter_option("Only this agent; the shell commands stay.")
def uninstall(runtime: Runtime, console: Console, adapter: str | None) -> int:
    """Remove what `install` added, unless you have edited it."""
    from dsh_resume.ops.handoff_install import uninstall_handoff

    return _show_components(console, uninstall_handoff(adapter=adapter, runtime=runtime))


@click.group(
    commands=[save, show, install, uninstall],
    epilog="\b\nExamples:\n  dsh handoff save --next-action 'Fix the rounding in total()'\n  dsh handoff show",
)
def handoff() -> None:
    """Leave a note that tells the next agent what to do first."""


def _handoff_lines(info: HandoffInfo, now: datetime, width: int) -> Iterator[str]:
    """Yield the lines that show a handoff note. Its own text is quoted, so that none can pass for our verdict."""
    from dsh_resume.handoff.format import render_sections
    from dsh_resume.handoff.wording import freshness, goal_verdict

    yield styled(f"Handoff note, {freshness(info, now)}", "bold")
    facts = {
        "file": info.path,
        "session": f"{info.adapter or ''} {info.session_id}" if info.session_id else None,
        "snapshot": info.snapshot[:SHORT_ID] if info.snapshot else None,
    }
    yield from (f"  {label:8}  {one_line(value)}" for label, value in facts.items() if value)
    yield from note_lines(info.notes, width)
    goal = [f"## codex_goal ({info.goal_resume_policy})\n\n{info.goal_objective}"] if info.goal_objective else []
    if body := "\n\n".join([*goal, *render_sections(info)]):
        yield ""
        yield from (f"> {line}" if line else ">" for line in body.split("\n"))
    yield ""
    yield styled("Since the note:" if info.drift else "No drift was found since the note.", "bold")
    yield from note_lines(info.drift, width)
    yield styled(goal_verdict(info, now), "bold")


def _show_components(console: Console, components: Sequence[HandoffComponent]) -> int:
    """Print what became of each component, and return the exit code."""
    console.result(components, _component_lines(components))
    return FAILED if any(component.state == "failed" for component in components) else 0


def _component_lines(components: Sequence[HandoffComponent]) -> Iterator[str]:
    owners = [component.adapter or "command" for component in components]
    owner_width = max(map(len, owners), default=0)
    name_width = max((len(component.name) for component in components), default=0)
    for owner, component in zip(owners, components, strict=True):
        yield f"{owner:{owner_width}}  {component.name:{name_width}}  {component.state:9}  {component.path}"
        yield from (f"{'':{owner_width}}  {note.message}" for note in component.notes)
    if any(component.state == "taken" for component in components):
        yield "\nWhat is `taken` is your own, and was left as it is."
    if any(component.adapter and component.state == "installed" for component in components):
        yield '\nRestart any agent that is open. Then tell it "save this session", "resume" or "continue this in pi".'
