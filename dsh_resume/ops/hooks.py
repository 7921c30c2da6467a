"""Implements `hooks`: adds our hooks to the agents' settings, removes them, and reports their state."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound, with_hint
from dsh_resume.ir import Note
from dsh_resume.ops.autosave_log import hook_log
from dsh_resume.ops.guard import warning_of
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.user_file import UserFile
from dsh_resume.sdk import Adapter
from dsh_resume.sdk.hooks import HOOK_ARGUMENTS, LIMIT_ARGUMENTS, OWN_FILE, Hooks
from dsh_resume.system.files import set_mode

HookState = Literal["installed", "outdated", "absent", "failed"]

_Action = Literal["install", "uninstall", "status"]


class HookStatus(Struct, frozen=True):
    """The state of our hooks in one agent's settings `file`, and whether this call `changed` that file.

    `outdated` hooks are ours, but they are incomplete, or call another installation or store.
    """

    adapter: str
    state: HookState
    file: str
    changed: bool
    notes: tuple[Note, ...]


def obstacle_to(hooks: HookStatus) -> Note | None:
    """Return the note that says why the agent does not run these hooks, if it does not."""
    return next((note for note in hooks.notes if note.kind == "hook-advice"), None)


def install_hooks(*, adapter: str | None = None, runtime: Runtime | None = None) -> list[HookStatus]:
    """Add hooks to each agent that is present, so that its sessions are saved as it works.

    The rest of an agent's settings stays as it is. If `adapter` names one agent, its failure is raised. Otherwise an
    agent that fails has the state `failed`, and does not stop the others.
    """
    with using(runtime) as runtime:
        statuses = _set_up_hooks(runtime, "install", adapter)
    if not statuses:
        raise NotFound("No agent that has hooks was found here.", hint="Name one with --adapter.")
    return statuses


def uninstall_hooks(*, adapter: str | None = None, runtime: Runtime | None = None) -> list[HookStatus]:
    """Remove our hooks from every agent, or from one. Failures are handled as in `install_hooks`."""
    with using(runtime) as runtime:
        return _set_up_hooks(runtime, "uninstall", adapter)


def hooks_status(*, adapter: str | None = None, runtime: Runtime | None = None) -> list[HookStatus]:
    """Return the state of our hooks in every agent, or in one. The notes include the errors of the last day."""
    with using(runtime) as runtime:
        return _set_up_hooks(runtime, "status", adapter)


def _set_up_hooks(runtime: Runtime, action: _Action, adapter: str | None) -> list[HookStatus]:
    """Apply the action to the named agent, or else to each that has hooks. Only agents that are present get any."""
    agents = (
        runtime.adapters.select(adapter) if action == "install" else runtime.adapters.select_including_disabled(adapter)
    )
    if adapter:
        return [_apply(runtime, action, agent.name, agent.hooks()) for agent in agents]
    statuses = []
    for agent in agents:
        if "hooks" not in agent.capabilities:
            continue
        file = ""
        try:
            hooks = agent.hooks()
            file = str(hooks.file)
            if action != "install" or is_agent_present(agent):
                statuses.append(_apply(runtime, action, agent.name, hooks))
        except DshError as error:
            statuses.append(HookStatus(agent.name, "failed", file, changed=False, notes=(warning_of(error),)))
    return statuses


def is_agent_present(agent: Adapter) -> bool:
    """Return whether the agent's program or its session folder is on this machine."""
    return bool(agent.program()) or agent.session_dir.exists()


def hook_command(runtime: Runtime, adapter: str, arguments: tuple[str, ...] = HOOK_ARGUMENTS) -> list[str]:
    """Return the command that an agent's hook runs.

    It names each variable that chose our folders, even an unset one, since the agent may be started with other values.
    """
    if runtime.env.get("DSH_RESUME_HOME"):
        variables = {"DSH_RESUME_HOME": str(runtime.folders.data)}
    else:
        variables = {key: runtime.env.get(key, "") for key in ("DSH_RESUME_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")}
    return [sys.executable, *arguments, adapter, *(f"{key}={value}" for key, value in variables.items())]


def _apply(runtime: Runtime, action: _Action, adapter: str, hooks: Hooks) -> HookStatus:
    file, command = UserFile(hooks.file), hook_command(runtime, adapter)
    text = file.text
    if action != "status":
        text = hooks.edit(text, command if action == "install" else None)
    own_files = hooks.own_files(command)
    changed = action == "install" and _write_own_files(own_files)  # They come first, as the settings may name them.
    changed |= file.replace(text)
    if action == "uninstall":
        changed |= _write_own_files(dict.fromkeys(own_files, ""))
    state = state_of(hooks.edit, text, command)
    if state == "installed" and any(UserFile(path).text != own for path, own in own_files.items()):
        state = "outdated"
    notes = []
    if state != "absent" or action == "uninstall":
        notes += _apply_to_limit_files(action, hooks, hook_command(runtime, adapter, LIMIT_ARGUMENTS))
    if state != "absent" and (advice := hooks.advice(text)):
        notes.append(Note("hook-advice", advice, "info"))
    if state == "outdated":
        message = "They are incomplete, or call another installation or store. `dsh hooks install` updates them."
        notes.append(Note("hook-outdated", message, "warning"))
    if action == "status":
        errors = hook_log(adapter, runtime.user).recent_errors()
        notes += [Note("hook-error", f"{entry.time}: {entry.message}", "warning") for entry in errors]
    return HookStatus(adapter, state, str(hooks.file), changed, tuple(notes))


def _write_own_files(texts: Mapping[Path, str]) -> bool:
    """Write files that are wholly ours, or remove those with no text, and return whether any has changed."""
    files = {UserFile(path): text for path, text in texts.items()}
    if any(texts.values()):
        _refuse_foreign(files)
    changed = [file for file, text in files.items() if not _is_foreign(file) and file.replace(text)]
    for file in changed:
        if files[file].startswith("#!"):
            set_mode(file.path, 0o700)
    return bool(changed)


def _apply_to_limit_files(action: _Action, hooks: Hooks, command: list[str]) -> list[Note]:
    """Apply the action to the files that offer another agent at a usage limit. Sessions are saved without them."""
    offer = "the offer of another agent at a usage limit"
    try:
        texts = {UserFile(path): text for path, text in hooks.limit_files(command).items()}
        if action == "uninstall":
            for file in texts:
                if not _is_foreign(file) and file.replace(""):
                    _remove_empty_folders(file.path.parent, below=hooks.file.parent)
            return []
        _refuse_foreign(texts)
        stale = [file for file, text in texts.items() if file.text != text]
        if stale and action == "status":
            return [Note("limit-offer-missing", f"`dsh hooks install` adds {offer}.")]
        for file in stale:
            file.replace(texts[file])
    except DshError as error:
        return [Note("limit-offer-failed", f"There is a problem with {offer}. {with_hint(error)}", "warning")]
    if not stale:
        return []
    return [Note("limit-offer-installed", f"Added {offer}: {os.path.commonpath([file.path for file in texts])}")]


def _is_foreign(file: UserFile) -> bool:
    return bool(file.text) and OWN_FILE not in file.text


def _refuse_foreign(files: Iterable[UserFile]) -> None:
    for file in filter(_is_foreign, files):
        raise DshError(f"{file.path} was not written by `dsh`.", hint="Rename it, and install again.")


def _remove_empty_folders(folder: Path, *, below: Path) -> None:
    with suppress(OSError):
        while below in folder.parents:
            folder.rmdir()
            folder = folder.parent


def state_of(edit: Callable[[str, list[str] | None], str], text: str, command: list[str]) -> HookState:
    """Tell the state of the settings `text` by whether uninstalling, or installing, would change it."""
    if edit(text, None) == text:
        return "absent"
    return "installed" if edit(text, command) == text else "outdated"
