"""Reads the rows of either generation as the program builds its model's context from them."""

import base64
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

from msgspec import Raw, json, structs

from dsh_opencode.database import UNTITLED
from dsh_opencode.records import (
    IMPORTED,
    ORIGIN_KEY,
    Columns,
    File,
    Line,
    Message,
    Metadata,
    Native,
    Part,
    Revert,
    State,
)
from dsh_opencode.tools import read_call
from dsh_resume.ir import (
    Content,
    ContextItem,
    Head,
    Node,
    Opaque,
    Reasoning,
    Report,
    Role,
    Spill,
    Subagent,
    Text,
    ToolCall,
    ToolResult,
    text_of,
)
from dsh_resume.ir import Part as IrPart
from dsh_resume.sdk import Lines, Stream, image_from_url, parse_time, shaped
from dsh_resume.sdk.builder import SessionBuilder

_LINES = Lines(Line)
_UNSENT_PARTS = frozenset({"step-start", "step-finish", "patch", "snapshot", "retry", "agent", "compaction"})
_TEXT_FILES = ("text/plain", "application/x-directory")
_PLAN_REMINDER = re.compile(r"\s*<system-reminder>.{0,200}?\bplan\b", re.DOTALL | re.IGNORECASE)
_SAVED_TO = re.compile(r"output saved to:? ([^\n\]]+)")
_CLEARED = Text("[Old tool result content cleared]")


class _Piece(NamedTuple):
    """A part, with its record as it is stored."""

    id: str
    part: Part
    record: dict[str, Any]


class _Entry(NamedTuple):
    """A message with its parts. `kind` is the role in version 1, and the type in version 2."""

    id: str
    kind: str
    is_second: bool
    message: Message
    data: Raw
    line: int
    pieces: list[_Piece]

    @property
    def time(self) -> datetime | None:
        return parse_time(self.message.time.get("created"))


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    reader = _Reader(streams, report)
    reader.read_rows()
    return (yield from reader.session.finish())


class _Reader:
    def __init__(self, streams: Sequence[Stream], report: Report) -> None:
        self.session = SessionBuilder(streams, report)
        self._names = [stream.name for stream in streams[1:]]
        self._media: dict[str, str] = {}
        self._tails: dict[str, str | None] = {}  # Where the kept messages start, by the request for the summary.
        self._callers: dict[str, str] = {}  # The call that started each subagent.
        self._plans = False
        self._revert: Revert | None = None
        with streams[0].open() as lines:  # A pending undo is in the last row, and may cut a message in two.
            for line in lines:
                if line.startswith((b'{"type":"session",', b'{"type":"session_v2",')):
                    row = shaped(Raw(line), Line)
                    self._revert = shaped(row.columns.revert, Revert) if row else None

    def read_rows(self) -> None:
        session, entry = self.session, None
        for row in session.records(_LINES):
            columns = row.columns
            if row.type in ("part", "session_part"):
                if entry and entry.id == columns.message_id and (piece := _piece(columns.id, columns.data)):
                    entry.pieces.append(piece)
                    session.ignore()
                continue
            if entry:
                self._put(entry)
            entry = None
            match row.type:
                case "message" | "session_message" | "session_inbox":
                    entry = self._entry(row)
                case "session" | "session_v2":
                    self._read_header(row.type, columns)
                case "blob":
                    self._media[f"media:{columns.hash}"] = row.blobs.get("data", "")
                case other if other not in ("todo", "blob_ref"):
                    session.unknown(other)
        if entry:
            self._put(entry)
        if self._revert:
            session.rewind(self._revert.part or self._revert.message)
        children = {PurePosixPath(name).stem: name for name in self._names if name.startswith("subagents/")}
        session.subagents = [Subagent(child, name, self._callers.get(child)) for child, name in children.items()]

    def _read_header(self, table: str, columns: Columns) -> None:
        session, title = self.session, columns.title
        title = title if isinstance(title, str) else json.encode(title).decode() if title is not None else ""
        session.session_id, session.title = columns.id, "" if UNTITLED.fullmatch(title) else title
        session.cwd, session.agent_version = columns.directory or None, columns.version or None
        session.origin = metadata.origin if (metadata := shaped(columns.metadata, Metadata)) else None
        session.meta["generation"] = "1" if table == "session" else "2"
        if columns.parent_id:
            session.meta["kind"] = "subagent"
        session.ignore()

    def _entry(self, row: Line) -> _Entry | None:
        """Return the message in a row. One that waits in the inbox is sent before the next prompt."""
        columns, is_second = row.columns, row.type != "message"
        data = columns.payload if row.type == "session_inbox" else columns.data
        message = shaped(data, Message)
        kind = columns.type if is_second else message.role if message else ""
        if not message or not columns.id or kind not in (_KINDS if is_second else ("user", "assistant")):
            self.session.unknown(kind or row.type)
            return None
        message.time.setdefault("created", columns.time_created)
        self.session.ignore()
        return _Entry(columns.id, kind, is_second, message, data, self.session.line, [])

    def _put(self, entry: _Entry) -> None:
        """Add a message. The parts that a pending undo takes back become a message of their own."""
        cut = self._revert.part if self._revert and self._revert.message == entry.id else None
        at = next((at for at, piece in enumerate(entry.pieces) if piece.id == cut), None) if cut else None
        if cut and at is not None:
            halves = [entry._replace(pieces=entry.pieces[:at]), entry._replace(id=cut, pieces=entry.pieces[at:])]
        else:
            halves = [entry]
        for half in halves:
            nodes = [structs.replace(node, time=node.time or half.time, line=half.line) for node in self._nodes(half)]
            self.session.put(half.id, *nodes)

    def _nodes(self, entry: _Entry) -> list[Node]:
        message = entry.message
        if entry.kind != "assistant":
            nodes = list(self._second_message(entry) if entry.is_second else self._prompt(entry))
        elif message.summary is True and message.finish and not message.error:
            summary = [Text(piece.part.text) for piece in entry.pieces if piece.part.type == "text"]
            nodes = [self._compaction(summary, self._tails.get(message.parent), message)]
        else:
            nodes = list(self._response(entry))
        if message.error and not message.error.is_cancel and entry.kind == "assistant":
            nodes.append(Node("event", error=message.error.text))
        mode = message.agent or message.mode
        if mode and mode != "compaction" and (mode == "plan") != self._plans:
            self._plans = not self._plans
            nodes.append(Node("event", working_context=(ContextItem("plan-mode", active=self._plans),)))
        if message.model_name and message.summary is not True and not message.signer.startswith(f"{IMPORTED}/"):
            self.session.meta["model"] = message.signer
        return nodes

    def _prompt(self, entry: _Entry) -> Iterator[Node]:
        """Yield a user's message of version 1. It is context if the program made all of it."""
        parts: list[Content] = []
        kept, is_typed = [], False
        for _, part, record in entry.pieces:
            if part.type == "compaction":
                self._tails[entry.id] = part.tail_start_id
            if part.type in _UNSENT_PARTS or part.ignored:
                continue
            if part.type == "subtask":  # It is not written back: the program would run it if it were unanswered.
                part, record = Part("text", part.prompt), {"type": "text", "text": part.prompt}
            if part.type == "text":
                parts.append(_supplied(part.text) if part.synthetic else Text(part.text))
            elif part.type != "file":
                parts.append(Opaque(part.type))
            elif (file := shaped(record, File) or File()).mime not in _TEXT_FILES:  # Synthetic texts carry those.
                parts.append(self._attachment(file))
            kept.append(record)
            is_typed = is_typed or not part.synthetic
        if parts:
            yield Node(
                "user" if is_typed else "context", _as_context(parts, is_typed), native=json.encode(Native(kept))
            )

    def _second_message(self, entry: _Entry) -> Iterator[Node]:
        """Yield a message of version 2 that is not a response."""
        message, metadata = entry.message, entry.message.metadata or {}
        record = {**(shaped(entry.data, dict[str, Any]) or {}), "type": entry.kind}
        parts: list[Content] = []
        match entry.kind:
            case "user":
                parts += (Text(str(skill["text"]), supplied=True) for skill in message.skills if skill.get("text"))
                parts += [Text(message.text)] if message.text else []
                parts += (part for file in message.files for part in self._second_file(file))
            case "synthetic" | "skill":
                parts.append(_supplied(message.text))
            case "system":  # It tells of a change in the program's own tools or instructions.
                parts.append(Text(message.text, injected=True))
            case "shell" if not metadata.get("background"):  # Otherwise a synthetic message has it.
                output = (message.output or {}).get("output", "")
                yield Node("context", (Text(f"The user ran a shell command:\n{message.command}\n\nOutput:\n{output}"),))
            case "location-switched":
                yield Node("context", (Text(f"The working directory is now {message.location.get('directory')}."),))
            case "compaction" if message.status == "completed":
                texts = [Text(text) for text in (message.summary, metadata.get("recent")) if isinstance(text, str)]
                node = self._compaction(texts, metadata.get("keepID"), message)
                if message.native and "messages" in message.native:
                    native = json.encode(Native([record]))
                    node = structs.replace(node, sealed_by=message.signer, keeps=(), native=native)
                yield node
        if parts:
            is_typed = entry.kind == "user" and ORIGIN_KEY not in metadata  # Only a prompt can hold images.
            is_whole = not any(file.uri for file in message.files)
            whole = json.encode(Native([record])) if is_whole else None
            skills = _skills([record] if entry.kind == "skill" else message.skills)
            role: Role = "user" if is_typed else "context"
            yield Node(role, _as_context(parts, is_typed), native=whole, working_context=skills)

    def _compaction(self, summary: Iterable[Text], first_kept: object, message: Message) -> Node:
        ids = self.session.ids
        keeps = ids[ids.index(first_kept) :] if isinstance(first_kept, str) and first_kept in ids else []
        usage = message.tokens.usage() if message.tokens else None
        return Node("compaction", tuple(summary), keeps=tuple(keeps), model=message.model_name or None, usage=usage)

    def _response(self, entry: _Entry) -> Iterator[Node]:
        """Yield each step of a response with its results. Early releases put several steps into one message."""
        message = entry.message
        pieces = entry.pieces or [_piece("", raw) or _Piece("", Part("damaged"), {}) for raw in message.content]
        is_cut = any(
            part.type == "reasoning" and "completed" not in (part.time or ["completed"]) for _, part, _ in pieces
        )
        if entry.is_second and (message.error or is_cut):
            pieces = [piece for piece in pieces if piece.part.type != "reasoning"]
        steps: list[list[_Piece]] = [[]]
        for piece in pieces:
            if piece.part.type == "step-start":
                steps.append([])
            elif piece.part.type not in _UNSENT_PARTS and not piece.part.is_unsent_text:
                steps[-1].append(piece)
        is_sent = entry.is_second or not message.error or message.error.is_cancel
        usage, count = message.tokens.usage() if message.tokens else None, 0
        model = None if message.model_name == IMPORTED else message.model_name or None
        for number, step in enumerate(filter(None, steps)):
            parts = tuple(_response_part(piece, message.signer) for piece in step)
            if not is_sent:
                yield Node("event", parts)
                continue
            is_damaged = Opaque("damaged") in parts  # The program would refuse the whole session for it.
            own = Native([{**record, "state": None} for _, _, record in step], message.signer)
            native = None if is_damaged else json.encode(own)
            yield Node("assistant", parts, reply=f"{entry.id}:{number}", model=model, usage=usage, native=native)
            usage, count = None, count + 1
            for piece, call in zip(step, parts, strict=True):
                if isinstance(call, ToolCall) and (state := piece.part.state) and state.status in _ENDED:
                    yield self._result(call, state, piece)
                    count += 1
                    if state.time.get("compacted"):
                        yield Node("event", (_CLEARED,), amends=f"{entry.id}/{count - 1}")
                        count += 1

    def _result(self, call: ToolCall, state: State, piece: _Piece) -> Node:
        metadata, failed = state.metadata or {}, state.status == "error"
        text = state.output if not failed else state.error if isinstance(state.error, str) else state.error.text
        if failed and metadata.get("interrupted") is True and isinstance(metadata.get("output"), str):
            text = metadata["output"]
        files = [*state.content, *(state.attachments or ())]
        content: list[Content] = [Text(text)] if text else []
        content += (Text(file.text) if file.type == "text" else self._attachment(file) for file in files)
        code = shaped(metadata.get("exit"), int)
        if isinstance(child := metadata.get("sessionId") or metadata.get("sessionID"), str):
            self._callers.setdefault(child, call.id)
        result = ToolResult(call.id, tuple(content), failed or bool(code), code, spill=self._spill(content))
        is_whole = not any(file.uri.startswith("media:") for file in files)
        time = parse_time(state.time.get("end") or (piece.part.time or {}).get("completed"))
        native = json.encode(piece.record["state"]) if is_whole else None
        skills = _skills([call.arguments] if call.name == "skill" and not failed else [])
        return Node("tool", (result,), time, native=native, working_context=skills)

    def _spill(self, content: list[Content]) -> Spill | None:
        paths = _SAVED_TO.findall(text_of(content)) if self._names else []
        pairs = ((path, name) for path in paths for name in self._names if path.replace("\\", "/").endswith(name))
        return next((Spill(path, name) for path, name in pairs), None)

    def _attachment(self, file: File) -> Content:
        address = file.url or file.uri
        if (data := self._media.get(address, file.data)) is not None:
            address = f"data:{file.mime};base64,{data}"
        return image_from_url(address) if file.mime.startswith("image/") else Opaque(file.mime or file.type)

    def _second_file(self, file: File) -> Iterator[Content]:
        """Yield a file of a prompt in version 2, which has its content also if that is text."""
        path = unquote(str((file.source or {}).get("uri", ""))).removeprefix("file://")
        if file.mime not in _TEXT_FILES:
            yield self._attachment(file)
            yield from [Text(f"Attached file: {path}", supplied=True)] if path.startswith("/") else ()
            return
        try:
            text = base64.b64decode(self._media.get(file.uri, file.data or "")).decode(errors="replace")
        except ValueError:
            yield Opaque(file.mime)
        else:
            lines = f"Attached file: {file.name or path}", file.description, text
            yield Text("\n".join(filter(None, lines)), supplied=True)


_ENDED = ("completed", "error")
_KINDS = frozenset(
    {"user", "assistant", "synthetic", "skill", "system", "shell", "compaction", "location-switched"}
    | {"idle", "agent-switched", "model-switched"}
)


def _piece(part_id: str, data: Raw) -> _Piece | None:
    record = shaped(data, dict[str, Any])
    part = shaped(record, Part)
    return _Piece(part_id, part, record) if part and record else None


def _skills(records: Iterable[object]) -> tuple[ContextItem, ...]:
    names = (record.get("name") or record.get("id") for record in records if isinstance(record, dict))
    return tuple(ContextItem("skill", name) for name in names if isinstance(name, str))


def _supplied(text: str) -> Text:
    return Text(text, injected=True) if _PLAN_REMINDER.match(text) else Text(text, supplied=True)


def _as_context(parts: list[Content], is_typed: bool) -> tuple[Content, ...]:
    """Return a message's parts. Only in a prompt is supplied text told from the rest."""
    return tuple(
        Text(part.text) if isinstance(part, Text) and part.supplied and not is_typed else part for part in parts
    )


def _response_part(piece: _Piece, signer: str) -> IrPart:
    _, part, record = piece
    if part.type == "tool":
        if part.state is None:
            return Opaque("damaged")
        call = read_call(part.call_id or part.id, part.tool or part.name, part.state.input)
        is_signed = b'ignature"' in json.encode(record.get("metadata") or record.get("native"))
        return structs.replace(call, signer=signer) if is_signed else call
    if part.type == "reasoning":
        return Reasoning(part.text, signer)
    return Text(part.text) if part.type == "text" else Opaque(part.type)
