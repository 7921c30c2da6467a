"""Replays a session's journal, as Kimi Code does."""

import re
from collections.abc import Generator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Raw, Struct, json, structs

from dsh_kimi.messages import Messages, is_prompt
from dsh_kimi.records import ORIGIN_TYPE, PROTOCOL, RECORDS, STATE, Message, Record, State
from dsh_resume.ir import ContextItem, Head, Image, Node, Origin, Part, Report, Subagent, Text, Usage
from dsh_resume.sdk import DshError, Stream, parse_time, shaped
from dsh_resume.sdk.builder import SessionBuilder

_NOT_READ = ("llm.tools_snapshot", "agent.message.appended", "turn.prompt")  # They make most of a file.
_TIMED_TOOLS = re.compile(r"Agent|AgentSwarm|Bash|FetchURL|Glob|Grep|WebSearch|mcp__.*")


class _Usage(Struct, rename="camel"):
    input_other: int = 0
    output: int = 0
    input_cache_read: int = 0
    input_cache_creation: int = 0


class _Compaction(Struct, rename="camel"):
    summary: str | Message | None = None
    context_summary: str = ""
    compacted_count: int | None = None
    count: int = 0
    kept_user_message_count: int | None = None
    kept_head_user_message_count: int | None = None
    legacy_tail: bool | None = None


class _Entry(NamedTuple):
    """One message of the context, with the builder's ids for it. `/undo` goes back to one that `starts_turn`."""

    ids: list[str]
    is_prompt: bool = False
    starts_turn: bool = False
    is_summary: bool = False


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    """Yield the nodes, with what was undone as dead branches, and return the head."""
    session, messages = SessionBuilder(streams, report), Messages(streams)
    journal = _Journal(session, messages)
    for record in session.records(RECORDS):
        if record.type not in _NOT_READ:
            journal.apply(record, shaped(Raw(session.raw), dict[str, Any]) or {})
    for stream in streams[1:]:
        if stream.name == STATE:
            with stream.open() as file:
                state = shaped(Raw(file.read()), State) or State()
            session.session_id, session.title, session.cwd = state.id, state.title or "", state.cwd or session.cwd
        elif stream.name.endswith("/wire.jsonl"):
            session.subagents.append(Subagent(stream.name.split("/")[-2], stream.name))
    if messages.is_signed:
        session.meta["signed"] = "yes"
    return (yield from session.finish())


class _Journal:
    def __init__(self, session: SessionBuilder, messages: Messages) -> None:
        self._session, self._messages = session, messages
        self._context: list[_Entry] = []
        self._response: _Entry | None = None  # That of the current step, once it has a part.
        self._pending: dict[str, str] = {}  # The tool of each of its calls that has no result yet.
        self._time: datetime | None = None

    def apply(self, record: Record, fields: dict[str, Any]) -> None:
        self._time = parse_time(record.time)
        if isinstance(alias := fields.get("modelAlias"), str):
            self._messages.alias = alias
        match record.type, fields:
            case "context.append_message", {"message": dict(message)}:
                self._append(_message(message))
            case "context.append_loop_event", {"event": dict(event)}:
                self._loop_event(event)
            case "context.apply_compaction", _:
                if compaction := shaped(fields, _Compaction):
                    self._compact(compaction)
            case "context.undo", {"count": int(count)}:
                self._undo(count)
            case "context.clear", _:
                self._session.rewind(next(iter(self._session.ids), ""))
                self._reset([])
            case "agent.switched", {"legacyUndoLine": int()}:  # The `context.undo` on that line does the same.
                self._session.ignore()
            case _:
                self._note(record, fields)

    def _note(self, record: Record, fields: dict[str, Any]) -> None:
        """Take in a record that does not change the context."""
        session, items = self._session, []
        match record.type, fields:
            case "metadata", _ if (record.protocol_version or PROTOCOL).partition(".")[0] != PROTOCOL[0]:
                message = f"The session is in protocol {record.protocol_version} of Kimi Code, which is not known."
                raise DshError(message, hint="Upgrade DSH-Resume. A capture keeps the session's files all the same.")
            case "llm.request", {"model": str(model)}:
                session.model = model
            case "turn.ended", {"reason": "failed"}:
                error = fields.get("error")
                text = error.get("message") if isinstance(error, dict) else error
                session.add(Node("event", time=self._time, error=str(text or "")))
            case "profile.bind", _:
                session.cwd = (shaped(fields.get("environmentDisclosure"), State) or State()).cwd
                paths = shaped(fields.get("agentsMdPaths"), list[str]) or ()
                items = [ContextItem("instructions", path) for path in paths]
            case "plan_mode.enter" | "plan_mode.exit" | "plan_mode.cancel", _:
                items = [ContextItem("plan-mode", active=record.type == "plan_mode.enter")]
            case "task.started" | "task.terminated", {"info": {"taskId": str(task), **info}}:
                items = [ContextItem("job", task, record.type == "task.started", str(info.get("description", "")))]
            case _ if record.type.startswith("human."):  # Earlier versions gave `agent.*` records such names.
                session.ignore()
            case _ if record.type == ORIGIN_TYPE:
                session.origin = shaped(fields.get("origin"), Origin)
        if items:
            session.add(Node("event", time=self._time, working_context=tuple(items)))

    def _append(self, message: Message | None) -> None:
        if message and (node := self._messages.node(message, self._time)):
            prompt = is_prompt(message)
            starts_turn = prompt and not (message.origin or {}).get("inTurn")
            self._context.append(_Entry([self._session.add(node)], prompt, starts_turn))

    def _loop_event(self, event: dict[str, Any]) -> None:
        """Take in a piece of a response. Each is a node of its own, so that a longer session only adds nodes."""
        match event:
            case {"type": "step.begin"}:
                self._end_step()
            case {"type": "step.end"}:
                if self._response and (usage := shaped(event.get("usage"), _Usage)):
                    (node,) = self._session.get(last := self._response.ids[-1])
                    self._session.put(last, structs.replace(node, usage=Usage(*structs.astuple(usage))))
                self._session.ignore()
            case {"type": "content.part", "part": part}:
                self._extend_response(Message("assistant", [part], []))
            case {"type": "tool.call", "toolCallId": str(call_id), "name": str(name)}:
                arguments = json.encode(event["args"]).decode() if "args" in event else None
                call = {"type": "function", "id": call_id, "name": name, "arguments": arguments}
                extras = {"extras": event["extras"]} if "extras" in event else {}
                self._extend_response(Message("assistant", [], [call | extras]))
                self._pending[call_id] = name
            case {"type": "tool.result", "toolCallId": str(call_id), "result": {"output": output}}:
                is_timed = _TIMED_TOOLS.fullmatch(self._pending.pop(call_id, ""))
                result = event["result"] | ({} if is_timed else {"durationMs": None})
                content = [{"type": "text", "text": output}] if isinstance(output, str) else output
                self._append(_message({**result, "role": "tool", "content": content, "toolCallId": call_id}))
            case _:
                self._session.unknown(str(event.get("type")))

    def _extend_response(self, piece: Message) -> None:
        if self._response is None:
            self._response = _Entry([])
            self._context.append(self._response)
        if node := self._messages.node(piece, self._time):
            reply = next(iter(self._response.ids), None)
            self._response.ids.append(self._session.add(structs.replace(node, reply=reply, model=self._session.model)))

    def _end_step(self) -> None:
        """Count a message for each call without a result, which Kimi Code answers by itself."""
        self._reset([*self._context, *(_Entry([]) for _ in self._pending)] if self._pending else self._context)
        self._session.ignore()

    def _reset(self, context: list[_Entry]) -> None:
        self._context, self._response, self._pending = context, None, {}

    def _undo(self, count: int) -> None:
        """Take back the last turns, unless there are fewer since the last compaction."""
        self._session.ignore()
        for at in reversed(range(len(self._context))):
            count -= self._context[at].starts_turn
            if self._context[at].is_summary or count < 0:
                return
            if count == 0 and self._context[at].starts_turn:
                self._session.rewind(self._context[at].ids[0])
                self._reset(self._context[:at])
                return

    def _compact(self, record: _Compaction) -> None:
        summary = record.summary or record.context_summary
        node = None if isinstance(summary, str) else self._messages.node(summary, None)
        parts: tuple[Part, ...] = node.parts if node else (Text(str(summary)),)
        kept = record.kept_user_message_count
        if kept is None if record.legacy_tail is None else record.legacy_tail:
            tail = self._context[record.count if record.compacted_count is None else record.compacted_count :]
            keeps = tuple(message_id for entry in tail for message_id in entry.ids)
            summary_id = self._session.add(Node("compaction", parts, self._time, keeps=keeps))
            self._reset([_Entry([summary_id], is_summary=True), *tail])
            return
        # The prompts stay, before the summary. Of too many, only the first and the last do.
        prompts = [entry for entry in self._context if entry.is_prompt]
        if kept is not None and (head := record.kept_head_user_message_count) is not None:
            prompts = prompts[:head] + prompts[max(head, len(prompts) - kept + head) :]
        said = [part for entry in prompts for node in self._session.get(entry.ids[0]) for part in node.parts]
        words = (part for part in said if not isinstance(part, Image))
        ids = [self._session.add(Node("compaction", (*words, *parts), self._time))]
        if images := [part for part in said if isinstance(part, Image)]:  # A summary holds only text.
            label = Text("[The images of the earlier prompts]")
            ids.append(self._session.add(Node("context", (label, *images), self._time)))
        self._reset([*prompts, _Entry(ids, is_summary=True), _Entry([])])  # The last is a reminder to go on.


def _message(fields: dict[str, Any]) -> Message | None:
    """Return a message. Protocol 1.0 nests a call's name and arguments."""
    calls = shaped(fields.get("toolCalls") or [], list[dict[str, Any]])
    flat = [call | (shaped(call.get("function"), dict[str, Any]) or {}) for call in calls or ()]
    return None if calls is None else shaped(fields | {"toolCalls": flat}, Message)
