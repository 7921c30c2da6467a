"""Defines `dsh resume`, which launches the agent, and offers another when that one stops at a usage limit."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsh_resume.cli.common import adapter_option, ask_if_ambiguous, command, complete_ref
from dsh_resume.cli.restore import apply_options, report_lines, resume_lines, settings_confirmation, undo_lines
from dsh_resume.errors import DshError
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut
from dsh_resume.term.text import joined, styled
from dsh_resume.term.wording import without_suffix

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ir import Note
    from dsh_resume.ops.resume import Resumed
    from dsh_resume.ops.runtime import Runtime

_DOUBTS = frozenset({"rewind-not-taken", "pull-old", "files-differ", "session-damaged", "clock-wrong"})
"""The notes which say that this may not be the state that the user wants. An agent's screen would hide them."""


@command(
    "dsh resume", "dsh resume --in codex", "dsh resume --apply", "dsh resume rounding bug --prompt 'Now add a test'"
)
@click.argument("words", metavar="[ID | WORDS...]", nargs=-1, shell_complete=complete_ref)
@adapter_option("The agent to continue in; by default the one that had it last.", "--in")
@click.option("--prompt", metavar="TEXT", help="The first message to send there.")
@apply_options
@click.option("--print", "only_print", is_flag=True, help="Print the command, and launch nothing.")
@click.option("--cwd", type=click.Path(path_type=Path), metavar="DIR", help="The project's folder, if it has moved.")
@click.option("--max-tokens", type=int, metavar="N", help="The model's context window; by default as configured.")
@click.option("--verbose", "-v", is_flag=True, help="Also show what was changed by design.")
def resume(
    runtime: Runtime, console: Console, words: tuple[str, ...], only_print: bool, verbose: bool, **options: Any
) -> int:
    """Continue the newest state of a conversation, in any agent.

    That is this project's last active conversation, or the one that an id or some words name. Its own session is
    opened if it can be, put back if its agent deleted it, and otherwise converted. On a terminal the agent is launched.
    """
    from dsh_resume.ops import resume as ops
    from dsh_resume.ops.discovery import calling_agents

    options["confirm"] = settings_confirmation(console, apply=options["apply"], yes=options.pop("yes"))

    def prepare(which: str | None) -> Resumed:
        return ops.resume(words if which is None else which, **options, runtime=runtime)

    resumed = ask_if_ambiguous(console, prepare, None)
    # Inside an agent, a second one would draw over its screen.
    if only_print or not console.can_ask or not sys.stdout.isatty() or calling_agents(runtime):
        console.result(resumed, _lines(resumed, console.width, verbose=verbose, with_command=True))
        return 0
    if options.get("adapter") is None and (
        other := _choose(console, resumed.adapter, resumed.other_agents, "Stay there")
    ):
        console.aside(*note_lines((note for note in resumed.notes if note.kind == "applied"), console.width))
        console.aside(*undo_lines(resumed))
        options["adapter"] = other
        resumed = prepare(resumed.session_id)
    while True:
        before = ops.limit_reached(runtime, resumed) if resumed.hit_limit else None
        code = _launch(runtime, console, resumed, verbose=verbose)
        if code is None or ops.limit_reached(runtime, resumed) in (None, before):
            return code or 0
        other = _choose(console, resumed.adapter, ops.other_agents(runtime, resumed.adapter), "Quit")
        if other is None:
            return code
        options = {"adapter": other}
        resumed = prepare(resumed.session_id)


def _launch(runtime: Runtime, console: Console, resumed: Resumed, *, verbose: bool) -> int | None:
    """Show what was done and run the agent. Return its exit code, or `None` if it was not started."""
    from dsh_resume.system.programs import run_in_terminal

    can_start = bool(resumed.argv) and all(note.kind != "agent-missing" for note in resumed.notes)
    console.result(resumed, _lines(resumed, console.width, verbose=verbose, with_command=not can_start))
    if not can_start or (resumed.live and not console.confirm("Open it a second time?")):
        return None
    is_in_doubt = not resumed.live and any(note.kind in _DOUBTS for note in resumed.notes)
    if is_in_doubt and not console.confirm(f"Start {resumed.adapter} anyway?", default=True):
        return None
    runtime.store.close()
    try:
        return run_in_terminal(resumed.argv, resumed.cwd)
    except OSError as error:
        hint = f"Install it, and run: {resumed.resume_command}"
        raise DshError(f"`{resumed.argv[0]}` cannot be started: {error.strerror}.", hint=hint) from error


def _choose(console: Console, agent: str, others: Sequence[str], otherwise: str) -> str | None:
    """Ask which of the `others` is to take over from an agent that is at its usage limit."""
    if not others:
        return None
    console.end_progress()
    console.aside(f"{agent} stopped at a usage limit.")
    console.aside(*(f"  {number}. Continue in {name}" for number, name in enumerate(others, 1)), f"  0. {otherwise}")
    answers = {str(number): name for number, name in enumerate([None, *others])} | {name: name for name in others}
    choices = click.Choice(list(answers))
    return answers[click.prompt("Which one?", "1", type=choices, show_choices=False, prompt_suffix=" ", err=True)]


def _lines(resumed: Resumed, width: int, *, verbose: bool, with_command: bool) -> Iterator[str]:
    title = styled(cut(without_suffix(resumed.title), max(width - 40, 20)), "bold")
    if resumed.action == "open":
        yield joined(title, f" is up to date in {resumed.adapter}.")
    elif resumed.action == "undelete":
        yield joined(title, f" is back in {resumed.adapter}, as it was.")
    else:
        yield joined(title, f" {'is now' if resumed.written else 'was already'} in {resumed.adapter}.")
    if resumed.action == "convert":
        yield from report_lines(resumed, width, verbose=verbose)
    else:
        yield from note_lines((note for note in resumed.notes if verbose or not _is_routine(note)), width)
    yield from undo_lines(resumed)
    if with_command:
        yield from resume_lines(resumed, resumed.hint)


def _is_routine(note: Note) -> bool:
    return note.kind == "workspace-state" and note.level == "info"
