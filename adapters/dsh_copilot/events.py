"""Defines the files of a session, and the events that hold nothing of its conversation."""

from pathlib import Path
from typing import Any

from msgspec import Raw, Struct

from dsh_resume.sdk import Lines, shaped

MAIN, WORKSPACE = "events.jsonl", "workspace.yaml"

SIGNER = "copilot"
"""Copilot CLI records who signed a thinking block, and itself decides whether to send it again."""

OURS = "dsh"
"""The `source` of our messages, and our key in an event's data. A rewind would drop an event of a type of our own."""

CUSTOM = "custom_"
"""It starts the recorded id of a call that takes free text. The model is sent the id without it."""

_QUIET = {
    "assistant": "turn_start turn_end reasoning fusion_phase_failed",
    "external_tool": "requested completed",
    "hook": "start",
    "human_response": "recorded",
    "mcp": "oauth_recovery_completed",
    "model": "turn_started turn_ended model_call_started model_call_success model_call_failure message response"
    " messages_snapshot",
    "permission": "requested completed carriedForward messageAuthorization messageAuthorizationRead"
    " messageAuthorizationDegraded assentDetected contextualAuthorization",
    "session": "info warning shutdown model_change model_deselected auto_mode_resolved permissions_changed"
    " permission_recovery remote_steerable_changed session_limits_changed mode_notice_delivered plan_changed"
    " workspace_file_changed truncation usage_checkpoint task_complete completion_receipt schedule_rearmed"
    " autopilot_objective_changed request_body_compression_disabled canvas.recorded canvas.removed title_changed"
    " fusion_change_checkpoint fusion_route_failed fusion_resolved fusion_commit_started fusion_completed",
    "subagent": "started configured completed failed selected deselected",
    "system": "message",
    "tool": "execution_start",
    "tool_search": "activated",
}
BOOKKEEPING = frozenset(["abort", *(f"{group}.{name}" for group, names in _QUIET.items() for name in names.split())])

Data = dict[str, Any]


class Event(Struct, rename="camel"):
    """One line. Only a subagent's has an `agent_id`."""

    type: str
    data: Raw = Raw()
    id: str = ""
    timestamp: str | float | None = None
    agent_id: str | None = None


EVENTS = Lines(Event)


def turn_finished(path: Path) -> bool:
    """Return whether the last message is an answer without calls, or an error or a cancel has followed it."""
    for event in reversed(EVENTS.last(path)):
        if event.agent_id or event.type in ("user.message", "tool.execution_complete", "assistant.turn_start"):
            return False
        if event.type in ("assistant.message", "session.error", "abort"):
            return not (shaped(event.data, Data) or {}).get("toolRequests")
    return False
