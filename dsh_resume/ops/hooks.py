"""`dsh hooks`: puts our hooks into the agents' settings, takes them out, and says how they are."""

import codecs
import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound, os_errors, with_hint
from dsh_resume.ir import Note
from dsh_resume.ops.autosave_log import hook_log
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import Adapter
from dsh_resume.sdk.hooks import HOOK_ARGUMENTS, Hooks
from dsh_resume.system.files import replace_file, write_new
from dsh_resume.system.user import IS_POSIX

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
    if action == "install" and not IS_POSIX:
        raise DshError("Hooks need Linux or macOS.", hint="Use `dsh daemon run` instead.")
    results = []
    for agent in _chosen(runtime, action, adapter):
        file = ""
        try:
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
    found = runtime.adapters.chosen(name) if action == "install" else runtime.adapters.even_disabled(name)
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
    if runtime.env.get("DSH_RESUME_HOME"):
        variables = {"DSH_RESUME_HOME": str(runtime.folders.data)}
    else:
        variables = {key: runtime.env.get(key, "") for key in ("DSH_RESUME_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")}
    return [sys.executable, *arguments, name, *(f"{key}={value}" for key, value in variables.items())]


def _errors(name: str) -> Iterator[Note]:
    for entry in hook_log(name).recent_errors():
        yield Note("hook-error", f"{entry.time}: {entry.message}", "warning")


class UserFile:
    """`text` is empty if there is no file. Replacing it keeps a symbolic link, the mode, the owner and a BOM."""

    def __init__(self, path: Path) -> None:
        self._path, self._real = path, Path(os.path.realpath(path))
        self._data = self._read()
        data = self._data or b""
        self._mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        try:
            self.text = data.removeprefix(self._mark).decode()
        except UnicodeDecodeError as error:
            raise DshError(f"Cannot use {path}: it is not UTF-8.", hint="Save it as UTF-8, and try again.") from error

    def replace(self, text: str) -> None:
        """All or nothing. Empty text removes the file."""
        if text == self.text:
            return
        try:
            data = self._mark + text.encode()
        except UnicodeEncodeError as error:
            message = f"Cannot change {self._path}: it would have to hold a path that is not UTF-8."
            raise DshError(message, hint="Rename that folder, and try again.") from error
        with os_errors(f"change {self._path}"):
            if self._data is None:
                write_new(self._real, [data])
            elif text:
                self._overwrite(data)
            else:
                self._path.unlink()

    def _read(self) -> bytes | None:
        with os_errors(f"read {self._path}"), suppress(FileNotFoundError):
            return self._real.read_bytes()
        return None

    def _overwrite(self, data: bytes) -> None:
        status = self._real.stat()
        if not status.st_mode & stat.S_IWUSR:  # A rename would not mind.
            raise PermissionError(errno.EACCES, "it is read-only")
        replace_file(self._real, data, like=status, check=self._refuse_if_changed)

    def _refuse_if_changed(self) -> None:
        if self._read() != self._data:
            raise DshError(f"Another program changed {self._path} just now.", hint="Try again.")
