"""Claude Code's hooks, in its `settings.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from msgspec import Struct, json

from dsh_resume.sdk.hooks import HookEvent, Trigger
from dsh_resume.sdk.json_hooks import JsonHooks
from dsh_resume.sdk.json_text import JsonText


class _Call(Struct):
    tool_use_id: str = ""


class _Input(Struct):
    hook_event_name: str
    transcript_path: str | None = None
    agent_id: str | None = None
    tool_calls: tuple[_Call, ...] = ()
    last_assistant_message: str | None = None


class ClaudeHooks(JsonHooks):
    triggers: ClassVar[Mapping[str, Trigger]] = {
        "PostToolBatch": "mid-turn",  # At `PostToolUse` the result is not on disk yet.
        "SubagentStop": "mid-turn",
        "Stop": "turn-end",
        "StopFailure": "turn-end",
        "PreCompact": "compaction",
        "SessionEnd": "exit",
    }
    options: ClassVar[Mapping[str, object]] = {"timeout": 10}  # Without one, a hook at exit gets very little time.

    def event(self, payload: bytes) -> HookEvent | None:
        given = json.decode(payload, type=_Input)
        trigger = self.triggers.get(given.hook_event_name)
        if not (trigger and given.transcript_path):
            return None
        return HookEvent(trigger, Path(given.transcript_path), _awaited(given))

    def advice(self, text: str) -> str:
        if JsonText(text, self.file).get().get("disableAllHooks") is True:
            return f"Claude Code runs no hooks while `disableAllHooks` is set in {self.file}."
        return ""


def _awaited(given: _Input) -> tuple[bytes, ...]:
    """Claude Code queues its writes. A subagent's go to a file of its own."""
    if given.agent_id:
        return ()
    if given.tool_calls:
        return b'"tool_result"', given.tool_calls[-1].tool_use_id.encode()
    if given.hook_event_name == "Stop" and (reply := (given.last_assistant_message or "").strip()):
        return b'"assistant"', json.encode(reply.splitlines()[-1][-40:])[1:-1]
    return ()
