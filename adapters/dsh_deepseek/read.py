"""Reads a session of any format up to 4. The *surface* is the list of messages that the model is sent."""

import base64
import hashlib
import posixpath
import re
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from msgspec import Raw, Struct, structs

from dsh_deepseek.files import SPILL
from dsh_deepseek.records import EVENTS, FORMAT, ORIGIN_TYPE, SUMMARY_KIND, Event, Header, Message, header_of
from dsh_deepseek.tools import TOOLS
from dsh_resume.ir import (
    Content,
    ContextItem,
    Environment,
    Head,
    Image,
    Node,
    Opaque,
    Origin,
    Part,
    Reasoning,
    Report,
    Subagent,
    Tally,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    text_of,
)
from dsh_resume.sdk import SKIPPED, DshError, Stream, mark_bookkeeping, mark_unknown, parse_time, shaped, title_from
from dsh_resume.sdk.resources import with_spill

_MESSAGES = ("user/message", "assistant/message", "tool/result", "system/message", "developer/message")

# The sources of boilerplate. The first kind states permissions, and the Harness makes it anew.
_POLICIES = ("runtime-context", "@deepseek-ai/dsh-system-prompt", "user-approval")
_REMINDERS = ("agent-instructions", "skill-catalog", "model-selection", "plan-mode", "repeat-tool-reminder")

_EXIT_CODE = re.compile(r"\[exit code: (-?\d{1,10})\]\s*\Z")
_LONGEST_ENDING = 100

_IMAGE_MISSING = Tally(
    "image-missing",
    "loss",
    "1 image is missing from the attachments of DeepSeek Harness, or damaged there ({which}).",
    "{n} images are missing from the attachments of DeepSeek Harness, or damaged there ({which}).",
)
_QUEUED = Tally(
    "prompt-queued",
    "loss",
    "1 message was still queued, and had not reached the model ({which}).",
    "{n} messages were still queued, and had not reached the model ({which}).",
)


class _Usage(Struct, rename="camel"):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class _Splice(Struct, rename="camel"):
    target: str
    start: int
    inserted: tuple[Message, ...] = ()
    removed_count: int = 0


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    """Yield the nodes in one chain, since the Harness has no rewind, and return the head."""
    header = header_of(streams[0]) or Header("session", FORMAT, "", 0)
    if header.version > FORMAT:
        message = f"The session is in format {header.version} of DeepSeek Harness, and the newest known is {FORMAT}."
        raise DshError(message, hint="Upgrade DSH-Resume. A capture keeps the session's files all the same.")
    reader = _Reader(streams, header, report)
    with streams[0].open() as file:
        for line, _, event in EVENTS.read(file, streams[0].name, report):
            if node := reader.node_of(event, line):
                yield node
    return reader.head()


class _Reader:
    def __init__(self, streams: Sequence[Stream], header: Header, report: Report) -> None:
        self._main, self._streams = streams[0].name, {stream.name: stream for stream in streams}
        self._header, self._report = header, report
        self._title = self._prompt = ""
        self._model: str | None = None
        self._origin: Origin | None = None
        self._line = self._count = 0
        self._seq = -2  # The header comes before event 0.
        self._surface: dict[int, str | None] = {}  # The id of each message's node, by `seq`.
        self._summaries: dict[str | None, tuple[Part, ...]] = {}
        self._calls: dict[str, ToolCall] = {}
        self._jobs: dict[str, ContextItem] = {}  # Those that have started since the last result.
        self._inbox: dict[str, list[Message]] = {}

    def node_of(self, event: Event, line: int) -> Node | None:
        """Return the node for the next event, if it makes one."""
        self._line, self._seq = line, self._seq + 1 if event.seq is None else event.seq
        data = shaped(event.data, dict[str, Any]) or {}
        node = self._placed(event, data) if event.type in _MESSAGES else self._other(event, data)
        if node is None:
            return None
        parent, self._count = str(self._count) if self._count else None, self._count + 1
        return structs.replace(node, id=str(self._count), parent=parent, time=parse_time(event.time), line=line)

    def head(self) -> Head:
        for message in (message for queue in self._inbox.values() for message in queue):
            self._report.count(_QUEUED, title_from(text_of(self._parts(message))))
        subagents = (name for name in self._streams if name.startswith("subagents/"))
        return Head(
            title=self._title or title_from(self._prompt),
            session_id=self._header.id,
            environment=Environment(self._header.cwd, model=self._model),
            origin=self._origin,
            subagents=tuple(Subagent(name.split("/")[1], name) for name in subagents),
            meta={"kind": "subagent"} if self._header.origin == "subagent" else None,
        )

    def _other(self, event: Event, data: dict[str, Any]) -> Node | None:
        match event.type, data:
            case "session/title", {"title": str(title)}:
                self._title = title
            case "turn/end", {"reason": {"kind": "error", **reason}}:
                error = reason.get("error")
                return Node("event", error=str(error.get("message", "") if isinstance(error, dict) else error or ""))
            case "plan/mode", {"active": bool(active)}:
                return Node("event", working_context=(ContextItem("plan-mode", active=active),))
            case "job/registered", {"jobId": str(job)}:
                self._jobs[job] = ContextItem("job", job, about=str(data.get("label", "")))
            case "job/settled", {"jobId": str(job)}:
                if not self._jobs.pop(job, None):  # Every command is a job, but few outlast their call.
                    return Node("event", working_context=(ContextItem("job", job, active=False),))
            case "agent/inbox/spliced", _:
                if splice := shaped(data, _Splice):
                    queue = self._inbox.setdefault(splice.target, [])
                    queue[splice.start : splice.start + splice.removed_count] = splice.inserted
            case _ if event.type == ORIGIN_TYPE:
                self._origin = shaped(data, Origin)
            case _ if event.ignorable and event.surface_op is None:  # So a plugin marks what the model never sees.
                mark_bookkeeping(self._report, self._main, self._line)
        return None

    def _placed(self, event: Event, data: dict[str, Any]) -> Node | None:
        """Return a message's node, and put it on the surface."""
        node = self._message(event, data)
        node_id = str(self._count + 1) if node else None
        if not isinstance(event.surface_op, dict):
            self._surface[self._seq] = node_id
        else:
            entries, (start, end) = list(self._surface.items()), self._span(event.surface_op)
            replaced = [old_id for _, old_id in entries[start:end] if old_id]
            if node and node.role != "compaction" and len(replaced) == 1:
                content = node.results[0].content if node.results else node.parts
                node, node_id = Node("event", content or (Text(""),), amends=replaced[0]), replaced[0]
            elif node and (replaced or node.role == "compaction"):
                kept = [old_id for _, old_id in (*entries[:start], *entries[end:]) if old_id]
                # The IR has one summary at a time, so an earlier one that stays becomes a part of this.
                earlier = (part for old_id in kept for part in self._summaries.get(old_id, ()))
                parts = (*earlier, *node.parts)
                native = node.native if parts == node.parts and node.role == "compaction" else None
                node = Node("compaction", parts, keeps=tuple(kept), native=native)
            self._surface = dict([*entries[:start], (self._seq, node_id), *entries[end:]])
        if node and node.role == "compaction":
            self._summaries = {node_id: node.parts}
        return node

    def _span(self, operation: dict[str, int | str]) -> tuple[int, int]:
        """Return the slice of the surface that is replaced. If an end was in a damaged record, go by the numbers."""
        seqs = list(self._surface)
        first, last = (shaped(operation.get(f"{end}Seq", operation.get(end)), int) or 0 for end in ("start", "end"))
        if first in self._surface and last in self._surface and seqs.index(first) <= seqs.index(last):
            return seqs.index(first), seqs.index(last) + 1
        inside = [at for at, seq in enumerate(seqs) if first <= seq <= last]
        return (inside[0], inside[-1] + 1) if inside else (len(seqs), len(seqs))

    def _message(self, event: Event, data: dict[str, Any]) -> Node | None:
        message = shaped(data if event.type == "user/message" else data.get("message"), Message)
        node = None
        if message is None:
            pass
        elif event.type == "tool/result":
            node = self._result(message)
        elif event.type == "user/message":
            node = self._from_user_side(message)
        elif event.type == "assistant/message":
            node = self._response(message, shaped(data.get("usage"), _Usage))
        else:
            if event.type == "developer/message" and text_of(self._parts(message)):
                mark_unknown(self._report, self._main, self._line, event.type)  # It is known to list only tools.
            else:
                mark_bookkeeping(self._report, self._main, self._line)
            return None
        if message is None or node is None:
            self._report.count(SKIPPED, f"{self._main} line {self._line}", line=self._line)
            return None
        # An image that is missing would fail every turn, and only the current format can be written back.
        content = [*node.parts, *(part for result in node.results for part in result.content)]
        if self._header.version == FORMAT and Opaque("image") not in content and _kind(message) not in _POLICIES:
            node.native = bytes(event.data)
        return node

    def _response(self, message: Message, usage: _Usage | None) -> Node:
        parts = self._parts(message)
        self._calls = {part.id: part for part in parts if isinstance(part, ToolCall)}
        model = shaped(message.source.get("model"), str)
        self._model = model or self._model
        counts = Usage(*structs.astuple(usage)) if usage else None
        return Node("assistant", parts, reply=str(self._count + 1), model=model, usage=counts)

    def _result(self, message: Message) -> Node | None:
        match message.content:
            case [{"type": "tool-result"} as wrapper]:  # The formats before 4 have this.
                message = shaped({**wrapper, "source": {}}, Message) or message
        if message.tool_call_id is None:
            return None
        content = tuple(part for part in self._parts(message) if isinstance(part, Content))
        call = self._calls.get(message.tool_call_id, ToolCall("", "", {}))
        ending = _EXIT_CODE.search(text_of(content)[-_LONGEST_ENDING:]) if call.name in ("bash", "pwsh") else None
        code = int(ending[1]) if ending else None
        result = ToolResult(message.tool_call_id, content, message.is_error or bool(code), code)
        items, self._jobs = list(self._jobs.values()), {}
        if call.name == "skill" and isinstance(call.arguments, dict) and not result.is_error:
            items.append(ContextItem("skill", str(call.arguments.get("name"))))
        return Node("tool", (with_spill(result, SPILL, self._streams),), working_context=tuple(items))

    def _from_user_side(self, message: Message) -> Node:
        kind, parts = _kind(message), self._parts(message)
        if kind == "user" or (kind == "goal" and not self._prompt):  # `/goal` may be all that the user typed.
            self._prompt = self._prompt or text_of(parts).strip()
            return Node("user", parts)
        if kind in ("compact-checkpoint", "compact", SUMMARY_KIND):
            if len(parts) > 2 and parts[-1] == Text("</compacted-summary>"):
                parts = (_injected(parts[0]), *parts[1:-1], _injected(parts[-1]))
            return Node("compaction", parts)
        if kind in _POLICIES or kind in _REMINDERS:
            return Node("context", tuple(map(_injected, parts)), working_context=tuple(self._instructions(message)))
        skills = (ContextItem("skill", str(message.source.get("name"))),) if kind == "skill-invocation" else ()
        return Node("context", parts, working_context=skills)

    def _instructions(self, message: Message) -> Iterator[ContextItem]:
        """Yield the files that a message loads or drops. Their paths start at the project's root, or at a home."""
        identity = shaped(Raw(str(message.source.get("baselineIdentity")).encode()), dict[str, Any]) or {}
        root = posixpath.join(self._header.cwd or "", str(identity.get("projectRoot", "")))
        for change in shaped(message.source.get("changes"), list[dict[str, Any]]) or ():
            path = str(change.get("path"))
            name = path if path.startswith(("~", "$")) else posixpath.normpath(posixpath.join(root, path))
            yield ContextItem("instructions", name, active=change.get("action") != "remove")

    def _parts(self, message: Message) -> tuple[Part, ...]:
        return tuple(self._part(block, str(message.source.get("provider"))) for block in message.content)

    def _part(self, block: object, provider: str) -> Part:
        match block:
            case {"type": "text", "text": str(text)}:
                return Text(text)
            case {"type": "reasoning", "text": str(text)}:
                return Reasoning(text, provider)
            case {"type": "tool-call", "id": str(call_id), "name": str(name), "arguments": str(arguments)}:
                return TOOLS.call(call_id, name, arguments)
            case {"type": "image", "attachment": {"attachmentId": str(key), "mediaType": str(media_type)}}:
                return self._image(key.removeprefix("sha256:"), media_type)
            case {"type": "file", "attachment": {"name": str(name)}}:
                return Opaque(f"the uploaded file {name}")
            case {"type": str(kind)}:
                return Opaque(kind)
        return Opaque("unknown")

    def _image(self, digest: str, media_type: str) -> Image | Opaque:
        if stream := self._streams.get(f"attachments/{digest}"):
            with stream.open() as file:
                data = file.read()
            if hashlib.sha256(data).hexdigest() == digest:
                return Image(media_type, base64.b64encode(data).decode())
        self._report.count(_IMAGE_MISSING, digest[:12], line=self._line)
        return Opaque("image")


def _kind(message: Message) -> object:
    """Return who made a message. In the older formats, a plugin's name is a field of its own."""
    return message.source.get("plugin" if message.source.get("kind") == "plugin" else "kind")


def _injected(part: Part) -> Part:
    return Text(part.text, injected=True) if isinstance(part, Text) else part
