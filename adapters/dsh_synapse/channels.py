"""Accounts for the rows of a thread by their channels, and learns from them what the messages do not say."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath

from dsh_resume.ir import ContextItem, Report
from dsh_resume.sdk import mark_bookkeeping, mark_unknown
from dsh_synapse.messages import message_of, section
from dsh_synapse.records import MALFORMED, Checkpoint, Record, Row, Unsupported, Write
from dsh_synapse.replay import SUMMARY_CHANNEL

_INPUT = "__start__"  # It holds the graph's input, by channel.
_MEMORY = "memory_contents"

# The replay accounts for these, message by message.
_CONVERSATION = ("messages", SUMMARY_CHANNEL, "__error__")

_BOOKKEEPING = frozenset(
    {
        # LangGraph's scheduling. A node that is interrupted and resumed writes what it makes of the answer.
        *("__pregel_tasks", "__no_writes__", "__interrupt__", "__resume__", "__error_source_node__"),
        *("__snapshot_bumps__", "jump_to"),
        # These repeat messages, or the arguments of calls.
        *("todos", "structured_response", "llm_input_messages"),
        # deepagents builds the system prompt from these.
        *(_MEMORY, "skills_metadata", "skills_load_errors"),
    }
)
_BOOKKEEPING_PREFIXES = ("branch:", "join:")

# deepagents-code repeats its goal and rubric in messages. The others are settings, counters and parts of its prompt.
_DEEPAGENTS_CODE_PREFIXES = (
    *("_goal_", "_pending_goal_", "goal_criteria_", "rubric", "_rubric_", "_active_rubric", "_sticky_rubric"),
    *("_fork_notice_", "_current_grading_", "_auto_", "_btw_", "_hooks_", "_last_", "_model_", "_quickjs_"),
    *("_session_cost_", "_skill_tools_", "skills_loaded_by", "_local_context", "_latest_local_context"),
)


class RowWatcher:
    """Watches the rows of a stream on their way to the replay. `line` is that of the latest."""

    def __init__(self, stream: str, report: Report) -> None:
        self.line = 0
        self.deepagents_code = False
        self.call_by_task: dict[str, str] = {}
        self._stream, self._report = stream, report
        self._unknown: dict[str, int] = {}  # Each unknown channel, and the first line that gives it any text.
        self._loaded: list[ContextItem] = []

    def watch(self, lines: Iterable[tuple[int, bytes, Record]]) -> Iterator[Record]:
        for self.line, _, record in lines:
            mark_bookkeeping(self._report, self._stream, self.line)
            if isinstance(record, Checkpoint):
                self._add_checkpoint(record)
            else:
                self._add_write(record)
            yield record

    def take_loaded(self) -> list[ContextItem]:
        """Return the instruction and memory files that were loaded since the last call."""
        loaded, self._loaded = self._loaded, []
        return loaded

    def close(self) -> None:
        """Report the unknown channels, each once. The application may put any of them into its prompts."""
        for line in set(self._unknown.values()):
            names = (f"channel {name}" for name, first in self._unknown.items() if first == line)
            mark_unknown(self._report, self._stream, line, ", ".join(names))

    def _add_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.deepagents_code |= checkpoint.metadata.get("ls_integration") == "deepagents-code"
        if isinstance(content := _content(checkpoint), dict):
            values = section(content, "channel_values")
            for channel, value in (*values.items(), *section(values, _INPUT).items()):
                if channel != _INPUT and self._is_new(str(channel)) and _has_text(value):
                    self._unknown[str(channel)] = self.line

    def _add_write(self, write: Write) -> None:
        if write.channel == "messages" and isinstance(write.value, list) and write.value:
            match message_of(write.value[-1]):
                case {"tool_call_id": str(call_id)}:
                    self.call_by_task[write.task_id] = call_id
        elif write.channel == _MEMORY and isinstance(write.value, dict):
            for path in (path for path, text in write.value.items() if text):
                self._loaded.append(ContextItem("instructions" if PurePath(path).stem == "AGENTS" else "memory", path))
        elif self._is_new(write.channel) and _has_text(_content(write)):
            self._unknown[write.channel] = self.line

    def _is_new(self, channel: str) -> bool:
        """Return whether a channel is unknown, and not yet noted as such."""
        return not (
            channel in _CONVERSATION
            or channel in _BOOKKEEPING
            or channel in self._unknown
            or channel.startswith(_BOOKKEEPING_PREFIXES)
            or (self.deepagents_code and channel.startswith(_DEEPAGENTS_CODE_PREFIXES))
        )


def _content(row: Row) -> object:
    """Return a row's value, or its bytes if they cannot be decoded."""
    try:
        return row.content()
    except (*MALFORMED, Unsupported):
        return row.blob or row.value


def _has_text(value: object) -> bool:
    """Return whether a value holds any text or bytes, which a counter, a flag or an empty list does not."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str | bytes) and value:
            return True
    return False
