"""Installs our hooks, each a script that is named after its event, and reads their input."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field, json

from dsh_cline.files import split
from dsh_resume.sdk import Source, parse_time
from dsh_resume.sdk.hooks import OWN_FILE, HookEvent, Hooks, Trigger, own_file_text
from dsh_resume.sdk.host import is_windows

_OTHER_EVENTS = ("PostToolUse", "TaskError", "TaskCancel", "SessionShutdown")
_TRIGGERS: dict[str, Trigger] = {"tool_result": "mid-turn", "session_shutdown": "exit"}


class _Context(Struct, rename="camel"):
    root_session_id: str


class _Input(Struct):
    timestamp: str
    hook: str = field(name="hookName")
    context: _Context = field(name="sessionContext")
    parent_agent_id: str | None = None


class ClineHooks(Hooks):
    """Cline runs every script of an event, so a user's own with another ending, or with none, goes on working."""

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        return own_file_text(text, self.file, _script(command) if command else "")

    def own_files(self, command: Sequence[str]) -> Mapping[Path, str]:
        return {self.file.with_stem(event): _script(command) for event in _OTHER_EVENTS}

    def advice(self, text: str) -> str:
        if is_windows():
            return "These are POSIX shell scripts, which may never run on Windows. Rely on `dsh daemon install`."
        return ""

    def event(self, payload: bytes) -> HookEvent | None:
        """Wait for the document: Cline writes it after the event, and a reader can meet it half written."""
        sent = json.decode(payload, type=_Input)
        time = parse_time(sent.timestamp)

        def is_written(source: Source) -> bool:
            with suppress(OSError):
                document = split(source.path.read_bytes())
                updated = parse_time(document.header.get("updated_at"))
                return not document.is_cut and (not time or not updated or updated >= time)
            return False

        trigger = "mid-turn" if sent.parent_agent_id else _TRIGGERS.get(sent.hook, "turn-end")
        return HookEvent(trigger, None, session_id=sent.context.root_session_id, is_written=is_written)


def _script(command: Sequence[str]) -> str:
    return f"#!/bin/sh\n# {OWN_FILE}\nexec {shlex.join(command)}\n"
