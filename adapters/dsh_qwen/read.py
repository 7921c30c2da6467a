"""Reads a session. A message's native record is the list of its parts."""

import re
from collections.abc import Generator, Iterator, Sequence

from msgspec import Struct, json, structs

from dsh_qwen.files import SPILL
from dsh_qwen.records import RECORDS, Base, Message, Ours, Record, Tokens, is_answer
from dsh_qwen.tools import TOOLS, context_of
from dsh_resume.ir import (
    Environment,
    Git,
    Head,
    Node,
    Origin,
    Part,
    Reasoning,
    Report,
    Role,
    Subagent,
    Text,
    ToolCall,
    Usage,
    text_of,
)
from dsh_resume.sdk import Stream, mark_bookkeeping, mark_unknown, parse_time, shaped, title_from
from dsh_resume.sdk.blocks import from_gemini
from dsh_resume.sdk.gemini_style import ACKNOWLEDGEMENT, classified, is_plain, results_in, role_of, with_outcome
from dsh_resume.sdk.resources import with_spill

# These are never on the chain, so the last of them does not end it.
_BESIDE = {"session_artifact_event", "session_artifact_snapshot", "session_sources_snapshot"}
_BOOKKEEPING = {
    *("ui_telemetry", "attribution_snapshot", "file_history_snapshot", "branch_checkpoint", "turn_result", "rewind"),
    *("slash_command", "at_command", "user_text_elements", "custom_title", "background_task_completed", "omni_recall"),
    *("parent_session", "session_source", "session_model", "goal_state", "goal_turn_end"),
    *("agent_bootstrap", "agent_launch_prompt", "agent_retry", "agent_session_ready"),
    *_BESIDE,
}
_NOT_TYPED = ("notification", "goal_runtime")
_INJECTED = re.compile(r"<system-reminder>\nPlan mode is active\.|<plan-mode-active>|This is the Qwen Code\. We are ")
_SUPPLIED = re.compile(r"\s*<(system-reminder|qwen:user-prompt-submit-context)>.*</\1>\s*\Z", re.DOTALL)
_TRAILER = re.compile(r"\n\n(?=Resume the prior task using the summary above\.[^\n]*\Z)")


class _Compression(Base):
    compressed_history: list[Message]


class _Previous(Struct):
    """The last message of the file so far."""

    record: Record
    node_id: str


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    reader = _Reader(streams, report)
    with streams[0].open() as file:
        for line, _, record in RECORDS.read(file, streams[0].name, report):
            yield from reader.nodes(record, line)
    return reader.head()


class _Reader:
    def __init__(self, streams: Sequence[Stream], report: Report) -> None:
        self._main, self._streams, self._report = streams[0].name, {stream.name for stream in streams}, report
        self._ends: dict[str | None, str | None] = {}  # The last node up to and including each record.
        self._calls: dict[str, ToolCall] = {}
        self._previous: _Previous | None = None
        self._last = Record("", None)
        self._origin: Origin | None = None
        self._title = self._prompt = ""
        self._model: str | None = None

    def nodes(self, record: Record, line: int) -> Iterator[Node]:
        """Yield a record's nodes. Bookkeeping has none, and its children are linked to its parent."""
        if record.subtype in _BESIDE:
            mark_bookkeeping(self._report, self._main, line)
            return
        ours = shaped(record.dsh, Ours) or Ours()
        self._last, self._origin, self._model = record, ours.origin or self._origin, record.model or self._model
        is_more = record.uuid in self._ends  # A record with an earlier one's id continues that.
        parent = self._ends.get(record.uuid if is_more else record.parent_uuid, record.parent_uuid)
        stem, time = f"{record.uuid}@{line}" if is_more else record.uuid, parse_time(record.timestamp)
        for number, node in enumerate(self._content(record, ours, line)):
            node_id = f"{stem}/{number}" if number else stem
            reply = (record.uuid if record.message else node_id) if node.role == "assistant" else None
            yield structs.replace(node, id=node_id, parent=parent, time=time, line=line, reply=reply)
            parent = node_id
            self._prompt = self._prompt or (node.text.strip() if node.role == "user" else "")
        self._ends[record.uuid] = parent
        if record.message:
            self._previous = _Previous(record, stem)

    def head(self) -> Head:
        last = self._last
        git = Git(branch=last.git_branch) if last.git_branch else None
        return Head(
            title=self._title or title_from(self._prompt),
            session_id=last.session_id,
            leaf=self._ends.get(last.uuid) or "",
            environment=Environment(last.cwd, git, agent_version=last.version, model=self._model),
            origin=self._origin,
            subagents=tuple(self._subagents()),
            meta={"kind": "subagent"} if last.is_sidechain else None,
        )

    def _subagents(self) -> Iterator[Subagent]:
        """Yield the subagents. The id of each ends in that of its call."""
        for name in sorted(self._streams):
            if match := re.fullmatch(r"subagents/agent-(.+)\.jsonl", name):
                yield Subagent(match[1], name, next((key for key in self._calls if match[1].endswith(f"-{key}")), None))

    def _content(self, record: Record, ours: Ours, line: int) -> Iterator[Node]:
        compression = shaped(record.system_payload, _Compression) if record.subtype == "chat_compression" else None
        if record.type == "system" and compression:
            yield from self._compaction(compression.compressed_history)
        elif record.type == "system" and record.subtype in _BOOKKEEPING:
            yield from self._event(record)
        elif record.type == "assistant":
            for node in self._response(record.message or Message()):
                yield structs.replace(node, model=record.model, usage=_usage(shaped(record.usage_metadata, Tokens)))
        elif record.type in ("user", "tool_result") and record.message and record.message.parts is not None:
            role: Role | None = "context" if record.subtype in _NOT_TYPED or record.type != "user" else None
            if ours.role:
                parts = from_gemini(record.message.parts, TOOLS)
                yield Node("user" if ours.role == "user" else "context", parts)
            else:
                outcome = record.tool_call_result
                yield from self._user(record.message, role, outcome and outcome.result_display)
        else:
            mark_unknown(self._report, self._main, line, record.subtype or record.type)
            yield Node("event")
        mark_bookkeeping(self._report, self._main, line)

    def _event(self, record: Record) -> Iterator[Node]:
        previous = self._previous
        match record.system_payload:
            case {"customTitle": str(title)}:
                self._title = title
            case {"uiEvent": {"event.name": "qwen-code.api_error", "error_message": str(error), **event}}:
                # A request for a title or a suggestion, or a subagent's, may fail without ending a turn.
                if previous and not is_answer(previous.record) and not event.get("subagent_name"):
                    yield Node("event", error=error)
            case {"phase": "result", "rawCommand": str(command), **result} if not result.get("sentToModel"):
                if previous and previous.record.message == Message("user", [{"text": command}]):
                    self._prompt = "" if self._prompt == command else self._prompt
                    yield Node("event", amends=previous.node_id)  # It was a command, and no prompt.

    def _response(self, message: Message) -> Iterator[Node]:
        parts = from_gemini(message.parts, TOOLS)
        parts = tuple(Reasoning(part.text, "qwen") if isinstance(part, Reasoning) else part for part in parts)
        node = Node("assistant", parts, native=json.encode(message.parts or []))
        self._calls.update((call.id, call) for call in node.calls)
        yield node

    def _user(self, message: Message, role: Role | None, display: object = None) -> Iterator[Node]:
        """Yield the results in a message, and then the rest of it. A `role` says that the user did not type it."""
        results, others = results_in(from_gemini(message.parts, TOOLS))
        for result in results:
            call = self._calls.get(result.call_id)
            result = with_outcome(with_spill(result, SPILL, self._streams), call, display)
            yield Node("tool", (result,), working_context=tuple(context_of(call, result)) if call else ())
        if parts := tuple(classified(others, _INJECTED, _SUPPLIED)):
            native = None if role or results or is_plain(parts) else json.encode(message.parts)
            yield Node(role or ("context" if results else role_of(parts)), parts, native=native)

    def _compaction(self, history: list[Message]) -> Iterator[Node]:
        """Yield what replaces the history: a summary, and copies of files, images or messages."""
        replies = (text_of(from_gemini(message.parts, TOOLS)) for message in history)
        end = next((at for at, text in enumerate(replies) if at and text == ACKNOWLEDGEMENT), 0)
        summary = from_gemini(history[end - 1].parts, TOOLS) if end else ()
        yield Node("compaction", tuple(piece for part in summary for piece in _without_trailer(part)))
        for message in (*history[: max(end - 1, 0)], *history[end:]):
            if message.role != "model":
                yield from self._user(message, "context")
            elif parts := [part for part in message.parts or () if part != {"text": ACKNOWLEDGEMENT}]:
                yield from self._response(Message("model", parts))


def _without_trailer(part: Part) -> list[Part]:
    if isinstance(part, Text) and len(pieces := _TRAILER.split(part.text)) == 2:
        return [Text(pieces[0]), Text(pieces[1], injected=True)]
    return [part]


def _usage(tokens: Tokens | None) -> Usage | None:
    """Return the counts. Only the total has the thinking for every provider."""
    if tokens is None:
        return None
    prompt, cached = tokens.prompt_token_count or 0, tokens.cached_content_token_count or 0
    output = max((tokens.total_token_count or 0) - prompt, tokens.candidates_token_count or 0)
    return Usage(max(prompt - cached, 0), output, cached)
