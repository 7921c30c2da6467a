"""Reads a session. Its records are linked by `parentId`, and in older releases those of a response share one id."""

import re
from collections.abc import Generator, Sequence
from pathlib import PurePosixPath
from typing import Any

from msgspec import Struct, structs

from dsh_codebuddy.content import Contents, summary_in
from dsh_codebuddy.records import BOOKKEEPING, RECORDS, SIGNER, Ours, Record
from dsh_codebuddy.tools import TOOLS, context_of
from dsh_resume.ir import (
    Environment,
    Head,
    Image,
    Node,
    Part,
    Reasoning,
    Report,
    Subagent,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    text_of,
)
from dsh_resume.sdk import Stream, mark_bookkeeping, parse_time, shaped, title_from
from dsh_resume.sdk.claude_style import Tasks
from dsh_resume.sdk.resources import with_spill

CANCELLED = {"kind": "cancelled"}

_SPILL = re.compile(r"[/\\]tool-results[/\\][\w.-]*\w")
_FILE_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|agent-[\w-]+")
_NOT_A_PROMPT = ("isMeta", "skipRun", "isAdditionalData", "teammateMessage")


class _Cached(Struct):
    cached_tokens: int = 0


class _Tokens(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: _Cached | None = None


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    main, reader = streams[0], _Reader(streams)
    with main.open() as file:
        for line, raw, record in RECORDS.read(file, main.name, report):
            reader.note_facts(record)
            if record.type == "resend-fork-notice":
                reader.leaf = reader.ends.get(record.parent_id or "", record.parent_id or "")
            if record.type in BOOKKEEPING:
                continue
            node = reader.node_of(record)
            if node is not None:
                mark_bookkeeping(report, main.name, line)
                node.native = raw if _is_written_back(node) else None
            if node is not None or record.parent_id:
                yield reader.linked(node or Node("event"), record, line)
    return reader.head(PurePosixPath(main.name).stem)


def _is_written_back(node: Node) -> bool:
    """An image is written anew, into the record: CodeBuddy soon stops sending one that lies in its folder of blobs."""
    if node.role == "event":
        return node.error is not None or node.meta == CANCELLED
    parts = [*node.parts, *(part for result in node.results for part in result.content)]
    return not any(isinstance(part, Image) for part in parts)


class _Reader:
    def __init__(self, streams: Sequence[Stream]) -> None:
        self.ends: dict[str, str] = {}  # The last node of each record's id.
        self.leaf: str | None = None
        self._streams = {stream.name: stream for stream in streams}
        self._contents, self._tasks = Contents(self._streams), Tasks()
        self._calls: dict[str, ToolCall] = {}
        self._subagents: dict[str, Subagent] = {}
        self._ours, self._last_id = Ours(), ""
        self._facts: dict[str, str] = {}

    def note_facts(self, record: Record) -> None:
        facts = {"id": record.session_id, "title": record.custom_title, "generated": record.ai_title}
        self._facts.update((key, value) for key, value in facts.items() if value)
        if record.cwd:
            self._facts.setdefault("cwd", record.cwd)
        if record.type == "custom-title" and (ours := shaped(record.data.get("dsh"), Ours)):
            self._ours = Ours(origin=ours.origin or self._ours.origin, cwd=ours.cwd)

    def head(self, stem: str) -> Head:
        facts = self._facts
        return Head(
            title=facts.get("title") or facts.get("generated") or title_from(facts.get("prompt", "")),
            # CodeBuddy opens a session by its file's name, and a fork's records may have the old id.
            session_id=stem if _FILE_ID.fullmatch(stem) else facts.get("id", stem),
            leaf=self.leaf,
            environment=Environment(self._ours.cwd or facts.get("cwd"), model=facts.get("model")),
            origin=self._ours.origin,
            subagents=tuple(self._subagents.values()),
            meta={"kind": "subagent"} if stem.startswith("agent-") else None,
        )

    def linked(self, node: Node, record: Record, line: int) -> Node:
        key = record.id or f"#{line}"
        parent = self._last_id if key == self._last_id else record.parent_id or record.logical_parent_id
        node.parent = None if node.meta == {"kind": "cleared"} else self.ends.get(parent or "", parent)
        node.id = f"{key}/{line}" if key in self.ends else key
        node.time, node.line = parse_time(record.timestamp), line
        self.ends[key] = self.leaf = node.id
        self._last_id = key
        if node.role == "user" and node.text.strip():
            self._facts.setdefault("prompt", node.text)
        if node.model:
            self._facts["model"] = node.model
        return node

    def node_of(self, record: Record) -> Node | None:
        """Return a record's node without its links, or `None` if the record is not understood."""
        data = record.data
        match record:
            case Record(type="message") if data.get("isCompacted") or data.get("isSummary"):
                summary = Text(summary_in(text_of(self._contents.plain(record.content))))
                return Node("compaction", (summary,), usage=_usage(data))
            case _ if data.get("agent") == "compact" or data.get("truncated") or data.get("discard"):
                return Node("event")
            case Record(type="message", role="user"):
                return self._prompt(record)
            case Record(type="message", role="assistant") if data.get("skipRun"):
                return self._notice(record)
            case Record(type="message", role="assistant"):
                return _response(record, *self._contents.plain(record.content))
            case Record(type="message", role="system") if data.get("isSessionSeparator"):
                return Node("event", meta={"kind": "cleared"})
            case Record(type="message", role="system"):
                return Node("context", self._contents.plain(record.content))
            case Record(type="reasoning"):
                thought = text_of(self._contents.plain(record.raw_content or record.content))
                return _response(record, Reasoning(thought, SIGNER))
            case Record(type="function_call", call_id=str(call_id), name=str(name)):
                call = TOOLS.call(call_id, name, record.arguments)
                self._calls[call_id] = ToolCall(call_id, name, call.arguments if name == "Skill" else {})
                return _response(record, structs.replace(call, action=self._tasks.plan_after(call) or call.action))
            case Record(type="function_call_result", call_id=str(call_id)):
                return self._result(record, call_id)
        return None

    def _prompt(self, record: Record) -> Node:
        data = record.data
        if ours := shaped(data.get("dsh"), Ours):
            return Node("user" if ours.role == "user" else "context", self._contents.plain(record.content))
        if data.get("isCompactInternal"):  # It asks the model to go on after a summary.
            return Node("context", (Text(text_of(self._contents.plain(record.content)), injected=True),))
        parts = tuple(self._contents.prompt(record.content))
        is_typed = any(not (isinstance(part, Text) and (part.injected or part.supplied)) for part in parts)
        is_prompt = data.get("startsNewUserRequest", not any(map(data.get, _NOT_A_PROMPT)))
        return Node("user" if is_typed and is_prompt else "context", parts)

    def _notice(self, record: Record) -> Node:
        """Read what CodeBuddy itself says in the model's name."""
        parts = self._contents.plain(record.content)
        if isinstance(refused := record.data.get("strippedUserMessageId"), str):
            return Node("event", amends=refused)
        if record.data.get("error"):
            return Node("event", error=text_of(parts))
        return Node("event", meta=CANCELLED) if text_of(parts) == "Interrupted by user" else Node("context", parts)

    def _result(self, record: Record, call_id: str) -> Node:
        details = shaped(record.data.get("toolResult"), dict[str, Any]) or {}
        outcome = shaped(details.get("rawResponse"), dict[str, Any]) or {}
        failed = bool(outcome.get("is_error") or details.get("error")) or record.status == "incomplete"
        result = ToolResult(call_id, self._contents.output(record.output), failed, shaped(outcome.get("exitCode"), int))
        self._tasks.add_result(result)
        match details:
            case {"subAgent": {"sessionId": str(key)}} if (stream := f"subagents/{key}.jsonl") in self._streams:
                self._subagents[key] = Subagent(key, stream, call_id)
        call = self._calls.pop(call_id, None)
        context = context_of(call) if call and not failed else ()
        return Node("tool", (with_spill(result, _SPILL, self._streams),), working_context=context)


def _response(record: Record, *parts: Part) -> Node:
    reply, model = (shaped(record.data.get(key), str) for key in ("messageId", "model"))
    return Node("assistant", parts, reply=reply, model=model, usage=_usage(record.data))


def _usage(data: dict[str, Any]) -> Usage | None:
    if "rawUsage" not in data or not (tokens := shaped(data["rawUsage"], _Tokens)):
        return None
    cached = (tokens.prompt_tokens_details or _Cached()).cached_tokens
    return Usage(max(tokens.prompt_tokens - cached, 0), tokens.completion_tokens, cached)
