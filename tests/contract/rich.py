"""A Claude Code session with something for every capability."""

import json

from dsh_resume.contract.samples import IMAGE

_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": IMAGE.media_type, "data": IMAGE.data}}
_THINKING = {"type": "thinking", "thinking": "A private thought", "signature": "c2lnbmVk"}
_CALL = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": "make test"}}


def rich_session(dsh):
    """Write a session of two messages, their summary, and then a turn with an image, thinking and a call."""
    session = dsh.session("cc", "An early question", "An early answer")
    records = [
        {"type": "system", "subtype": "compact_boundary", "parentUuid": None, "logicalParentUuid": "m1"},
        _message("user", {"type": "text", "text": "A summary of the start"}) | {"isCompactSummary": True},
        _message("user", {"type": "text", "text": "Why is this red?"}, _IMAGE),
        _message("assistant", _THINKING, _CALL),
        _message("user", {"type": "tool_result", "tool_use_id": "toolu_1", "content": "3 passed"}),
        _message("assistant", {"type": "text", "text": "It is green now."}),
    ]
    shared = {"sessionId": session.id, "cwd": str(dsh.project), "timestamp": "2026-01-05T10:01:00.000Z"}
    for number, record in enumerate(records, 2):
        links = {"uuid": f"m{number}", "parentUuid": f"m{number - 1}"}
        session.append(json.dumps(shared | links | record).encode() + b"\n")
    return session


def _message(role, *content):
    return {"type": role, "message": {"role": role, "content": content}}


def losses(restored):
    return {note["kind"] for note in restored["notes"] if note["level"] == "loss"}
