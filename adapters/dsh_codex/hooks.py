"""Installs and reads Codex's hooks, which are in its `hooks.json`. Only the user can trust them."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from msgspec import Struct, convert, json

from dsh_resume.sdk.hooks import HookEvent, Trigger
from dsh_resume.sdk.json_hooks import JsonHooks


class _Input(Struct):
    hook_event_name: str
    transcript_path: str | None = None
    turn_id: str | None = None
    tool_use_id: str | None = None


class _Handler(Struct):
    command: str = ""
    timeout: int = 600


class _Group(Struct):
    hooks: list[_Handler] = []


class _Trust(Struct):
    trusted_hash: str = ""
    enabled: bool = True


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
        if self._is_trusted(text):
            return ""
        return (
            "Codex skips new or changed hooks, silently, until you trust them. "
            'Start `codex`, and answer if it says "Hooks need review".'
        )

    def _is_trusted(self, text: str) -> bool:
        """Return whether `config.toml` has the user's trust in our hook for a turn's end, as that hook is now."""
        import tomllib  # A hook does not pay for loading it.

        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            config = tomllib.loads(self.file.with_name("config.toml").read_text(encoding="utf-8-sig"))
            answers = convert(config["hooks"]["state"], dict[str, _Trust])
            return any(
                key.endswith(f":stop:{group_index}:{index}") and trust.enabled and trust.trusted_hash == _hash(handler)
                for group_index, group in enumerate(convert(json.decode(text)["hooks"]["Stop"], list[_Group]))
                for index, handler in enumerate(group.hooks)
                if "dsh_resume" in handler.command
                for key, trust in answers.items()
            )
        return False


def _hash(handler: _Handler) -> str:
    """Return the hash by which Codex knows a handler of `Stop`."""
    whole = {"type": "command", "command": handler.command, "timeout": handler.timeout, "async": False}
    return "sha256:" + hashlib.sha256(json.encode({"event_name": "stop", "hooks": [whole]}, order="sorted")).hexdigest()
