"""`dsh handoff install` and `uninstall`: the two commands, each agent's skills, and the start hook."""

import hashlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from dsh_resume.errors import DshError, os_errors, with_hint
from dsh_resume.handoff.skills import SKILLS, skill_text
from dsh_resume.ir import Note
from dsh_resume.ops.hooks import UserFile, hook_command
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import Adapter
from dsh_resume.sdk.skills import START_ARGUMENTS, StartHook
from dsh_resume.system.user import IS_POSIX

State = Literal["installed", "unchanged", "taken", "removed", "absent", "failed"]

_COMMANDS = {"save-session": "save", "resume-session": "show"}

_SCRIPT_SEAL, _SKILL_SEAL = "# {}\n", "\n<!-- {} -->\n"

_SEAL = "Written by `dsh handoff install`, which leaves it alone once you edit it. {}"


class Placed(Struct, frozen=True):
    """A command, a skill or a start hook. If it is `taken`, `path` is the user's own, and was left alone."""

    adapter: str | None
    name: str
    state: State
    path: str
    notes: tuple[Note, ...] = ()


def set_up_handoff(runtime: Runtime, adapter: str | None, *, install: bool, start_hook: bool) -> list[Placed]:
    """One that fails does not stop the others. Removing for one agent keeps the commands."""
    if install and not IS_POSIX:
        raise DshError("The commands and skills need Linux or macOS.", hint="Use `dsh handoff save` itself.")
    agents = runtime.adapters
    if install:
        chosen = [each for each in agents.chosen(adapter) if adapter or each.program() or each.session_dir.exists()]
    else:
        chosen = agents.even_disabled(adapter)
    dsh = shlex.join([sys.executable, *START_ARGUMENTS[:-1]]) if install else None
    chosen = [each for each in chosen if adapter or "skills" in each.capabilities]
    placed = [each for agent in chosen for each in _for_agent(runtime, agent, dsh, start_hook)]
    return [*(_commands(runtime, dsh) if install or not adapter else ()), *placed]


def _commands(runtime: Runtime, dsh: str | None) -> Iterator[Placed]:
    folder = runtime.home / ".local/bin"
    for name, action in _COMMANDS.items():
        path, found = folder / name, runtime.user.which(name)
        text = dsh and f'#!/bin/sh\nexec {dsh} handoff {action} "$@"\n'
        if dsh and found and not os.path.lexists(path):
            yield Placed(None, name, "taken", found)
            continue
        yield _attempt(None, name, path, partial(_put, path, text, _SCRIPT_SEAL, 0o755))
        if dsh and not runtime.user.which(name):
            runtime.warnings.add(Note("not-on-path", f"Add {folder} to PATH to use the two commands.", "warning"))


def _for_agent(runtime: Runtime, agent: Adapter, dsh: str | None, start_hook: bool) -> Iterator[Placed]:
    skills = agent.skills()
    targets = [
        each.name for each in runtime.adapters.chosen(None) if "write" in each.capabilities and each is not agent
    ]
    for name in SKILLS:
        path = skills.folder / name / "SKILL.md"
        rivals = (folder / each for folder in skills.others for each in (name, f"{name}.md"))
        if dsh and not os.path.lexists(path) and (rival := next(filter(os.path.lexists, rivals), None)):
            yield Placed(agent.name, name, "taken", str(rival))
            continue
        text = dsh and skill_text(name, dsh, agent.name, agent.session_variable, targets)
        placed = _attempt(agent.name, name, path, partial(_put, path, text, _SKILL_SEAL, 0o644))
        if placed.state == "removed":
            with suppress(OSError):  # It may hold the user's files.
                path.parent.rmdir()
        yield placed
    if start_hook and (hook := skills.start_hook):
        command = hook_command(runtime, agent.name, START_ARGUMENTS) if dsh else None
        advice = hook.advice if dsh else ""
        yield _attempt(agent.name, "start-hook", hook.file, partial(_hook, hook, command), advice)


def _attempt(adapter: str | None, name: str, path: Path, change: Callable[[], State], advice: str = "") -> Placed:
    try:
        with os_errors(f"change {path}"):
            return Placed(adapter, name, change(), str(path), (Note("hook-advice", advice),) if advice else ())
    except DshError as error:
        note = Note(error.kind, with_hint(error), "warning")
        return Placed(adapter, name, "failed", str(path), (note,))


def _hook(hook: StartHook, command: list[str] | None) -> State:
    file = UserFile(hook.file)
    return _replace(file, hook.edit(file.text, command), wanted=command is not None)


def _put(path: Path, text: str | None, seal: str, mode: int) -> State:
    """Writes `text`, or for `None` removes the file; but only if it is new, or still as we wrote it."""
    if os.path.lexists(path) and not _is_ours(path, seal):
        return "taken"
    state = _replace(UserFile(path), _sealed(text, seal) if text else "", wanted=bool(text))
    if state == "installed":
        path.chmod(mode)
    return state


def _replace(file: UserFile, text: str, *, wanted: bool) -> State:
    if text == file.text:
        return "unchanged" if wanted else "absent"
    file.replace(text)
    return "installed" if wanted else "removed"


def _sealed(text: str, seal: str) -> str:
    return text + seal.format(_SEAL.format(hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]))


def _is_ours(path: Path, seal: str) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    text = path.read_bytes().decode(errors="replace")
    return text == _sealed(text[: -len(_sealed("", seal))], seal)
