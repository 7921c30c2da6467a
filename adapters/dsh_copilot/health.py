"""Tells `dsh doctor` how Copilot CLI ends a turn, and which sessions it refuses."""

import re
from collections.abc import Iterator

from dsh_copilot.events import EVENTS, Data
from dsh_resume.ir import Branch, Session, ToolCall, ToolResult, text_of
from dsh_resume.sdk import Source, shaped
from dsh_resume.sdk.health import Ending, Finding, Health

_REQUIRED = {
    "session.start": ("sessionId", "version", "producer", "copilotVersion", "startTime"),
    "user.message": ("content",),
    "assistant.message": ("messageId", "content"),
    "tool.execution_start": ("toolCallId", "toolName"),
    "tool.execution_complete": ("toolCallId", "success"),
    "session.compaction_complete": ("success",),
}
_POLLING_TOOLS = ("read_bash", "list_bash", "read_agent", "list_agents")
_SHELL_ID = re.compile(r"shellId: [\w-]+")


class CopilotHealth(Health):
    """Diagnoses Copilot CLI's sessions."""

    programs = ("copilot",)

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        """Tell a cancel, and a call that waits for the user's approval."""
        waits: dict[str, bool] = {}  # By request, from the last event of each.
        for event in reversed(EVENTS.last(source.path)):
            if event.type == "abort" and not event.agent_id:
                return "closed"
            if event.type in ("user.message", "assistant.message"):
                break
            if event.type in ("permission.requested", "permission.completed"):
                request = str((shaped(event.data, Data) or {}).get("requestId"))
                waits.setdefault(request, event.type == "permission.requested")
        return "approval" if guess == "open" and any(waits.values()) else guess

    def faults(self, source: Source, branch: Branch) -> Iterator[Finding]:
        with source.path.open("rb") as file:
            for line, _, event in EVENTS.read(file):
                data = (shaped(event.data, Data) or {}) if event.type in _REQUIRED else {}
                if missing := [name for name in _REQUIRED.get(event.type, ()) if name not in data]:
                    message = f"An event lacks `{missing[0]}`: Copilot CLI calls the session corrupted, and exits."
                    yield Finding("event-incomplete", "problem", message, line=line, text=event.type)
                    return

    def outcome(self, call: ToolCall, result: ToolResult) -> object:
        return None if call.name in _POLLING_TOOLS else _SHELL_ID.sub("", text_of(result.content))
