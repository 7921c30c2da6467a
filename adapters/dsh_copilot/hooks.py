"""Installs our hooks in a file of their own, and reads their input."""

import shlex
from collections.abc import Sequence

from msgspec import Struct, json

from dsh_resume.sdk.hooks import OWN_FILE, HookEvent, Hooks, Trigger, own_file_text
from dsh_resume.sdk.host import is_windows

_EVENTS = ("postToolUse", "agentStop", "errorOccurred", "sessionEnd")


class _Input(Struct, rename="camel"):
    """It does not name its event, which shows only by the fields."""

    session_id: str
    timestamp: int
    agent_id: str | None = None
    tool_name: str | None = None
    reason: str | None = None


class CopilotHooks(Hooks):
    """No event precedes a rewind, so each turn is saved when it ends."""

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        handler = {"type": "command", "bash": shlex.join(command or ())}
        if is_windows():
            words = (word.replace("'", "''") for word in command or ())
            handler["powershell"] = " ".join(["&", *(f"'{word}'" for word in words)])
        settings = {"version": 1, "description": OWN_FILE, "hooks": {event: [handler] for event in _EVENTS}}
        return own_file_text(text, self.file, json.format(json.encode(settings)).decode() + "\n" if command else "")

    def event(self, payload: bytes) -> HookEvent | None:
        """Wait for the hook's own record: the events before it may not have been written yet."""
        sent = json.decode(payload, type=_Input)
        trigger: Trigger = "mid-turn" if sent.tool_name else "exit" if sent.reason else "turn-end"
        awaited = b'"hook.start"', b"%d" % sent.timestamp
        return None if sent.agent_id else HookEvent(trigger, None, awaited, sent.session_id)
