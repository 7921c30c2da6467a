"""`dsh hooks`: puts our hooks into the agents' settings, takes them out, and says how they are."""

import os
import sys
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from dsh_resume.auto.log import hook_log
from dsh_resume.auto.user_file import UserFile
from dsh_resume.errors import DshError, NotFound, with_hint
from dsh_resume.ir import Note
from dsh_resume.ops.agents import guarded
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import Adapter
from dsh_resume.sdk.hooks import HOOK_ARGUMENTS, Hooks

Action = Literal["install", "uninstall", "status"]
State = Literal["installed", "outdated", "absent", "failed"]


class HookStatus(Struct, frozen=True):
    """`outdated` hooks are ours, but incomplete, or for another installation or folder of ours."""

    adapter: str
    state: State
    file: str
    changed: bool
    notes: tuple[Note, ...]


def set_up_hooks(runtime: Runtime, action: Action, adapter: str | None) -> list[HookStatus]:
    """Unless an adapter is named, one that fails does not stop the others, and only agents that are here get hooks."""
    if action == "install" and os.name != "posix":
        raise DshError("Hooks need Linux or macOS.", hint="Use `dsh daemon run` instead.")
    results = []
    for agent in _chosen(runtime, action, adapter):
        file = ""
        try:
            with guarded(agent.name, f"set up the hooks of {agent.title}"):
                hooks = agent.hooks()
                file = str(hooks.file)
                if action != "install" or adapter or agent.program() or agent.session_dir.exists():
                    results.append(_apply(runtime, action, agent.name, hooks))
        except DshError as error:
            if adapter:
                raise
            note = Note(error.kind, with_hint(error), "warning")
            results.append(HookStatus(agent.name, "failed", file, False, (note,)))
    if action == "install" and not results:
        raise NotFound("No agent that has hooks was found here.", hint="Name one with --adapter.")
    return results


def _chosen(runtime: Runtime, action: Action, name: str | None) -> list[Adapter]:
    found = runtime.agents.chosen(name) if action == "install" else runtime.agents.even_disabled(name)
    return [agent for agent in found if name or "hooks" in agent.capabilities]


def _apply(runtime: Runtime, action: Action, name: str, hooks: Hooks) -> HookStatus:
    file, command = UserFile(hooks.file), hook_command(runtime, name)
    text = file.text if action == "status" else hooks.edit(file.text, command if action == "install" else None)
    file.replace(text)
    state: State = "absent"
    notes: list[Note] = []
    if hooks.edit(text, None) != text:
        state = "installed" if hooks.edit(text, command) == text else "outdated"
        if advice := hooks.advice(text):
            notes.append(Note("hook-advice", advice, "info"))
    if state == "outdated":
        message = "They are incomplete, or call another installation or store. `dsh hooks install` renews them."
        notes.append(Note("hook-outdated", message, "warning"))
    if action == "status":
        notes += _errors(name)
    return HookStatus(name, state, str(hooks.file), text != file.text, tuple(notes))


def hook_command(runtime: Runtime, name: str, arguments: tuple[str, ...] = HOOK_ARGUMENTS) -> list[str]:
    """It names all that chose our folders, unset variables too: the agent may be started with other values."""
    if os.environ.get("DSH_RESUME_HOME"):
        variables = {"DSH_RESUME_HOME": str(runtime.folders.data)}
    else:
        variables = {key: os.environ.get(key, "") for key in ("DSH_RESUME_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")}
    return [sys.executable, *arguments, name, *(f"{key}={value}" for key, value in variables.items())]


def _errors(name: str) -> Iterator[Note]:
    for entry in hook_log(name).recent_errors():
        yield Note("hook-error", f"{entry.time}: {entry.message}", "warning")
