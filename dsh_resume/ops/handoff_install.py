"""Implements `handoff install` and `uninstall`: the two shell commands, each agent's skills, and the start hook."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from dsh_resume.errors import DshError, os_errors
from dsh_resume.handoff.skills import SKILLS, skill_text
from dsh_resume.ir import Note
from dsh_resume.ops.guard import warning_of
from dsh_resume.ops.hooks import hook_command, is_agent_present
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.user_file import FileKind, UserFile, remove_file, write_file
from dsh_resume.sdk import Adapter
from dsh_resume.sdk.skills import START_ARGUMENTS, StartHook
from dsh_resume.system.shell import hook_line
from dsh_resume.system.user import IS_POSIX

ComponentState = Literal["installed", "unchanged", "taken", "removed", "absent", "failed"]


class HandoffComponent(Struct, frozen=True):
    """A shell command, a skill or a start hook, and what became of it. A shell command has no `adapter`.

    If it is `taken`, `path` is the user's own file, which was left alone.
    """

    adapter: str | None
    name: str
    state: ComponentState
    path: str
    notes: tuple[Note, ...] = ()


_SCRIPT = FileKind("# {}\n", 0o755)
_SKILL = FileKind("\n<!-- {} -->\n", 0o644)


_SUBCOMMANDS = {"save-session": "save", "resume-session": "show"}

OWN_COMMAND = (sys.executable, *START_ARGUMENTS[:-1])
"""The command that runs this installation."""


def install_handoff(
    *, adapter: str | None = None, start_hook: bool = False, runtime: Runtime | None = None
) -> list[HandoffComponent]:
    """Add the shell commands `save-session` and `resume-session`, and the skills of each agent that is present.

    With `start_hook`, each new session is also shown a fresh handoff note. A command or skill of the user's own is
    never replaced. A file that cannot be written has the state `failed`, and does not stop the others.
    Windows gets no shell commands.
    """
    with using(runtime) as runtime:
        agents = runtime.adapters.select(adapter)
        if not adapter:
            agents = [agent for agent in agents if is_agent_present(agent) and "skills" in agent.capabilities]
        components: list[HandoffComponent] = []
        for agent in agents:
            components += _install_skills(runtime, agent)
            if start_hook and (hook := agent.skills().start_hook):
                edit = partial(_edit_start_hook, hook, hook_command(runtime, agent.name, START_ARGUMENTS))
                components.append(_attempt(agent.name, "start-hook", hook.file, edit, hook.advice))
        return [*(_install_commands(runtime) if IS_POSIX else ()), *components]


def uninstall_handoff(*, adapter: str | None = None, runtime: Runtime | None = None) -> list[HandoffComponent]:
    """Remove what `install_handoff` added, except the files that the user has edited.

    With `adapter`, only that agent's skills and start hook are removed, and the shell commands stay.
    """
    with using(runtime) as runtime:
        agents = runtime.adapters.select_including_disabled(adapter)
        components: list[HandoffComponent] = []
        for agent in agents:
            if adapter or "skills" in agent.capabilities:
                components += _uninstall_from_agent(agent)
        if adapter:
            return components
        return [*_uninstall_commands(runtime), *components]


def _command_path(runtime: Runtime, name: str) -> Path:
    return runtime.home / ".local/bin" / name


def _skill_path(agent: Adapter, name: str) -> Path:
    return agent.skills().folder / name / "SKILL.md"


def _install_commands(runtime: Runtime) -> Iterator[HandoffComponent]:
    for name, subcommand in _SUBCOMMANDS.items():
        path, on_path = _command_path(runtime, name), runtime.user.which(name)
        if on_path and not os.path.lexists(path):
            yield HandoffComponent(None, name, "taken", on_path)
            continue
        script = f'#!/bin/sh\nexec {hook_line(OWN_COMMAND)} handoff {subcommand} "$@"\n'
        yield _attempt(None, name, path, partial(write_file, path, script, _SCRIPT))
        if not runtime.user.which(name):
            runtime.warnings.add(Note("not-on-path", f"Add {path.parent} to PATH to use the two commands.", "warning"))


def _uninstall_commands(runtime: Runtime) -> Iterator[HandoffComponent]:
    for name in _SUBCOMMANDS:
        path = _command_path(runtime, name)
        yield _attempt(None, name, path, partial(remove_file, path, _SCRIPT))


def _install_skills(runtime: Runtime, agent: Adapter) -> Iterator[HandoffComponent]:
    enabled = runtime.adapters.select(None)
    targets = [other.name for other in enabled if "write" in other.capabilities and other is not agent]
    for name in SKILLS:
        path = _skill_path(agent, name)
        elsewhere = (folder / file for folder in agent.skills().others for file in (name, f"{name}.md"))
        users_own = next(filter(os.path.lexists, elsewhere), None)
        if users_own and not os.path.lexists(path):
            yield HandoffComponent(agent.name, name, "taken", str(users_own))
            continue
        text = skill_text(name, hook_line(OWN_COMMAND), agent.name, agent.session_variable, targets)
        yield _attempt(agent.name, name, path, partial(write_file, path, text, _SKILL))


def _uninstall_from_agent(agent: Adapter) -> Iterator[HandoffComponent]:
    for name in SKILLS:
        path = _skill_path(agent, name)
        component = _attempt(agent.name, name, path, partial(remove_file, path, _SKILL))
        if component.state == "removed":
            with suppress(OSError):  # The folder may hold the user's files.
                path.parent.rmdir()
        yield component
    if hook := agent.skills().start_hook:
        yield _attempt(agent.name, "start-hook", hook.file, partial(_edit_start_hook, hook, None))


def _attempt(
    adapter: str | None, name: str, path: Path, change: Callable[[], ComponentState], advice: str = ""
) -> HandoffComponent:
    """Make a change to one file, and return its result. An error becomes the state `failed`."""
    try:
        with os_errors(f"change {path}"):
            state = change()
    except DshError as error:
        return HandoffComponent(adapter, name, "failed", str(path), (warning_of(error),))
    return HandoffComponent(adapter, name, state, str(path), (Note("hook-advice", advice),) if advice else ())


def _edit_start_hook(hook: StartHook, command: list[str] | None) -> ComponentState:
    """Make the start hook run `command`, or for `None` remove it."""
    file = UserFile(hook.file)
    changed = file.replace(hook.edit(file.text, command))
    if command is None:
        return "removed" if changed else "absent"
    return "installed" if changed else "unchanged"
