"""Installs and reads Codex's hooks, which are in its `hooks.json`. Only the user can trust them."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from msgspec import Struct, json

from dsh_resume.sdk.hooks import HookEvent, Trigger
from dsh_resume.sdk.json_hooks import JsonHooks


class _Input(Struct):
    hook_event_name: str
    transcript_path: str | None = None
    turn_id: str | None = None
    tool_use_id: str | None = None


class CodexHooks(JsonHooks):
    """Maps Codex's hook events to triggers."""

    triggers: ClassVar[Mapping[str, Trigger]] = {
        "PostToolUse": "mid-turn",
        "Stop": "turn-end",
        "PreCompact": "compaction",
        "SessionEnd": "exit",
    }

    def event(self, payload: bytes) -> HookEvent | None:
        hook_input = json.decode(payload, type=_Input)
        trigger = self.triggers.get(hook_input.hook_event_name)
        if not (trigger and hook_input.transcript_path):  # An ephemeral thread has no file.
            return None
        awaited = {  # Codex writes each of these only after the hook has returned.
            "PostToolUse": (b'_call_output"', (hook_input.tool_use_id or "").encode()),
            "Stop": (b'"task_complete"', (hook_input.turn_id or "").encode()),
        }
        return HookEvent(trigger, Path(hook_input.transcript_path), awaited.get(hook_input.hook_event_name, ()))

    def advice(self, text: str) -> str:
        return (
            "Codex skips new or changed hooks, silently, until you trust them. "
            'Start `codex`, and answer if it says "Hooks need review".'
        )
