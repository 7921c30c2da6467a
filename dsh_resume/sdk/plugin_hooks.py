"""Installs hooks as a JavaScript plugin, in a file that is wholly ours, for an agent whose settings have no hooks."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, json

from dsh_resume.errors import DshError
from dsh_resume.sdk.hooks import OWN_FILE, HookEvent, Hooks, Trigger
from dsh_resume.sdk.skills import StartHook

__all__ = ["SAVE_FUNCTION", "PluginHooks", "PluginStartHook", "plugin_text"]

_START_MARK = "Written by `dsh handoff install`, which replaces any edits. `dsh handoff uninstall` removes it."

SAVE_FUNCTION = """
import { spawn } from "node:child_process";

const [program, ...args] = COMMAND;

function save(event) {
  try {
    const child = spawn(program, args, { detached: true, stdio: ["pipe", "ignore", "ignore"] });
    child.on("error", () => {}).unref();
    child.stdin.on("error", () => {}).end(JSON.stringify(event));
  } catch {
    // A snapshot is never worth failing the agent.
  }
}
"""
"""The start of a plugin. It defines `save({trigger, session_id})`, which also takes `file` and `awaited`."""


class _Input(Struct):
    trigger: Trigger
    file: str | None = None
    session_id: str | None = None
    awaited: tuple[str, ...] = ()


class PluginHooks(Hooks):
    """Keeps `source` in `file`. `COMMAND` in it stands for the command to run, as a JSON array."""

    def __init__(self, file: Path, source: str) -> None:
        super().__init__(file)
        self._source = source

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        return _edited(text, self.file, command, self._source, OWN_FILE)

    def event(self, payload: bytes) -> HookEvent | None:
        sent = json.decode(payload, type=_Input)
        if not (sent.file or sent.session_id):
            raise ValueError("it has neither `file` nor `session_id`")
        awaited = tuple(piece.encode() for piece in sent.awaited)
        return HookEvent(sent.trigger, Path(sent.file) if sent.file else None, awaited, sent.session_id)


class PluginStartHook(StartHook):
    """Keeps a start hook's `source` in `file`, as `PluginHooks` does."""

    def __init__(self, file: Path, source: str, advice: str = "") -> None:
        super().__init__(file, advice)
        self._source = source

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        return _edited(text, self.file, command, self._source, _START_MARK)


def plugin_text(source: str, command: Sequence[str]) -> str:
    """Return the text of a plugin for `Hooks.own_files` or `Hooks.limit_files`."""
    return _edited("", Path(), command, source, OWN_FILE)


def _edited(text: str, file: Path, command: Sequence[str] | None, source: str, mark: str) -> str:
    """Return the new text of a plugin, as `Hooks.edit` does. The file is ours if it starts with the mark."""
    header = f"// {mark}"
    is_foreign = bool(text) and not text.startswith(header)
    if command is None:
        return text if is_foreign else ""
    if is_foreign:
        raise DshError(f"{file} was not written by `dsh`.", hint="Rename it, and try again.")
    return header + source.replace("COMMAND", json.encode(command).decode())
