"""Defines a session's records: a header, and then events that are numbered by `seq`.

An event with a `surfaceOp` holds a message. It appends that to the model's context, or replaces a span of it.
"""

from pathlib import Path
from typing import Any

from msgspec import Raw, Struct

from dsh_resume.sdk import Stream, shaped
from dsh_resume.sdk.zstd import ZstdLines

FORMAT = 4
ORIGIN_TYPE = "dsh-resume/origin"
NOTE_KIND, SUMMARY_KIND = "dsh-resume", "dsh-resume-summary"

_BOOKKEEPING = """
    session session/end-seed session/title session/title-llm-request session-log-deepseek/delivery-accepted
    turn/start turn/end step/start step/end agent/inbox/spliced agent-preset/selected model/selection
    request/header request/context llm/retry llm/retry-started web/deepseek-search-llm-request
    assistant/attempt assistant/chunk text-chunks reasoning-chunks tool-call-chunks
    tool/call tool/ptc-dispatch tool/ptc-dispatch-start tool/code-dispatch tool/code-dispatch-start
    tool-workflow/run-start tool-workflow/run-end tool-workflow/agent-start tool-workflow/agent-end
    permission/preset sandbox/mode approval/policy approval/asked approval/decided
    compaction/start compaction/summary compaction/end compaction/prune image/offload
    job/registered job/settled subagent/catalog subagent/descriptor subagent/model-selection-policy
    team/member team/task team/message/queued team/message/delivered
    command/run command/done hook/invoked hook/result feedback/record feedback/message-put feedback/message-delete
    todo/write plan/mode goal/change schedule/change working-directory/change workspace/changes deliverables/presented
"""
BOOKKEEPING = frozenset({*_BOOKKEEPING.split(), ORIGIN_TYPE})


class Header(Struct, rename="camel"):
    type: str
    version: int
    id: str
    created_at: float
    cwd: str | None = None
    origin: str | None = None


class Event(Struct, rename="camel"):
    type: str
    seq: int | None = None
    time: float | None = None
    data: Raw = Raw()
    surface_op: str | dict[str, int | str] | None = None
    ignorable: bool = False


class Message(Struct, rename="camel"):
    content: list[Any]
    source: dict[str, Any]
    tool_call_id: str | None = None
    is_error: bool = False


EVENTS = ZstdLines(Event)


def header_of(stream: Stream) -> Header | None:
    """Return the first record, if it is a header."""
    with stream.open() as file:
        for _, raw, _ in EVENTS.read(file):
            header = shaped(Raw(raw), Header)
            return header if header and header.type == "session" else None
    return None


def last_reason(path: Path) -> str | None:
    """Return why the last turn ended, or `None` if it is not known to have."""
    for event in reversed(EVENTS.last(path)):
        if event.type in ("turn/start", "turn/end"):
            match shaped(event.data, dict[str, Any]):
                case {"reason": {"kind": str(kind)}}:
                    return kind
            break
    return None
