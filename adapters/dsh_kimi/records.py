"""Defines a session's files. `wire.jsonl` is a journal, whose `context.*` records change what the model is sent."""

from pathlib import Path
from typing import Any

from msgspec import Struct, field

from dsh_resume.sdk import Lines

WIRE, STATE = "agents/main/wire.jsonl", "state.json"
PROTOCOL = "1.5"
ORIGIN_TYPE = "dsh-resume.origin"

# `turn.prompt`, `turn.steer` and `agent.message.appended` repeat what a `context.*` record has.
_BOOKKEEPING = """
    metadata forked runtime.set_binding profile.bind config.update plugin.session_start mcp.tools_discovered
    turn.prompt turn.steer turn.cancel turn.ended turn.step.interrupted turn.step.retrying
    agent.message.appended agent.turn.started agent.turn.ended context.undone context.update_token_count
    prompt.accepted prompt.aborted prompt.completed prompt.steered interruptionReminder.recorded
    llm.request llm.tools_snapshot usage.record
    token_counting.measured token_counting.rebased token_counting.truncated token_counting.turn_recorded
    full_compaction.begin full_compaction.cancel full_compaction.complete
    interaction.request interaction.resolved permission.record_approval_result permission.set_mode
    file_history.checkpoint file_history.tracked cron.add cron.cursor cron.delete
    goal.create goal.update goal.clear goal.account_usage goal.continuation
    plan.revision plan_mode.enter plan_mode.exit plan_mode.cancel
    swarm_mode.enter swarm_mode.exit tower_mode.enter tower_mode.exit task.started task.terminated task.waitDelivered
    tools.register_user_tool tools.unregister_user_tool tools.set_active_tools tools.reset_active_tools
    tools.update_store staleGuard.recorded staleGuard.cleared
    subagent.spawned subagent.started subagent.completed subagent.failed subagent.cancelled
"""
BOOKKEEPING = frozenset({*_BOOKKEEPING.split(), ORIGIN_TYPE})

_MARKS = ("turn.prompt", "turn.ended", "interaction.request", "interaction.resolved")


class Record(Struct):
    """The fields that several types share. The reader decodes the others where it needs them."""

    type: str
    time: Any = None
    reason: Any = None
    protocol_version: str | None = None


class Message(Struct, rename="camel", omit_defaults=True):
    """A message of the context. Kimi Code adds the duration and the note to a result as it sends it."""

    role: str
    content: list[Any]
    tool_calls: list[dict[str, Any]]
    tool_call_id: str | None = None
    is_error: bool | None = None
    note: str | None = None
    duration_ms: int | float | None = None
    origin: dict[str, Any] | None = None


class State(Struct):
    id: str = ""
    cwd: str | None = None
    title: str | None = None


class _Model(Struct):
    max_context_size: int | None = None


class Config(Struct):
    """What is needed of `config.toml`, which also holds the keys."""

    default_model: str | None = None
    models: dict[str, _Model] = field(default_factory=dict)


class Servers(Struct, rename="camel"):
    mcp_servers: dict[str, Any] = field(default_factory=dict)


RECORDS = Lines(Record)


def last_mark(path: Path) -> Record:
    """Return the last record that starts or ends a turn or a question to the user, if one is near the file's end."""
    return next((record for record in reversed(RECORDS.last(path)) if record.type in _MARKS), Record(""))
