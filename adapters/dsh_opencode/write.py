"""Writes a session as rows of the target's generation. It has no token counts, or the program would compact at once."""

import secrets
import string
from collections.abc import Iterator
from datetime import datetime
from itertools import count
from typing import Any

from msgspec import json

from dsh_opencode.records import IMPORTED, ORIGIN_KEY, Native
from dsh_resume.ir import Image, Part, Text, ToolCall
from dsh_resume.sdk import Target, Transcript, data_url, dump_line, milliseconds
from dsh_resume.sdk.blocks import Answer, Step, steps_of
from dsh_resume.sdk.sqlite import Row

_Record = dict[str, Any]

_ID_MASK = (1 << 48) - 1
_RANDOM_LENGTH = 14
_ROOM_FOR_IDS = 1 << 22
_NO_USAGE = {"cost": 0, "tokens": {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}}
_LINKS = ("id", "sessionID", "messageID")


def new_session_id(now: datetime) -> str:
    """Return an id as the program makes them: the time, inverted so that the newest sorts first, and random letters."""
    letters = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(_RANDOM_LENGTH))
    return f"ses_{~(milliseconds(now) << 12 | secrets.randbits(12)) & _ID_MASK:012x}{letters}"


def write(transcript: Transcript, target: Target) -> Iterator[bytes]:
    writer = (_SecondWriter if target.generation == "2" else _FirstWriter)(target)
    for step in steps_of(transcript.nodes):
        mode = "plan" if transcript.plan_mode and step.node.ours else target.options["mode"]
        writer.begin(step, mode)
        yield from map(dump_line, writer.rows(step))
    yield dump_line(writer.session_row(transcript))


class _Writer:
    table: str

    def __init__(self, target: Target) -> None:
        self.target, self.now = target, milliseconds(target.now)
        self.time, self.started, self.mode = 0, 0, ""
        # Ids rise, and end before any that the program makes from now on.
        self._numbers = count((self.now << 12) - _ROOM_FOR_IDS)

    def begin(self, step: Step, mode: str) -> None:
        """Set the time of the next rows. The program sorts by it, so it never falls and is never in the future."""
        self.time = min(max(self.time, milliseconds(step.node.time or self.target.now)), self.now)
        self.started, self.mode = self.started or self.time, mode

    def new_id(self, prefix: str) -> str:
        return f"{prefix}_{next(self._numbers) & _ID_MASK:012x}{self.target.session_id[-_RANDOM_LENGTH:]}"

    def row(self, table: str, row_id: str, data: _Record, **more: object) -> Row:
        times = {"time_created": self.time, "time_updated": self.time}
        return Row(table, {"id": row_id, "session_id": self.target.session_id, **more, **times, "data": data})

    def session_row(self, transcript: Transcript) -> Row:
        target = self.target
        place = {"project_id": "global", "directory": target.cwd.as_posix()}
        names = {"slug": "restored", "title": transcript.title, "version": target.options["release"]}
        state: _Record = {"metadata": {ORIGIN_KEY: transcript.origin}}
        state |= {"agent": "plan"} if transcript.plan_mode else {}
        if target.options.get("keeps_model"):
            state["model"] = _model(target.signer, "id")
        times = {"time_created": self.started, "time_updated": self.now}
        return Row(self.table, {"id": target.session_id, **place, **names, **state, **times})

    def response(self, step: Step) -> tuple[str, list[_Record]]:
        """Return the model of a response, and its parts. Each call has its result inside it."""
        signer, records = f"{IMPORTED}/{step.node.model or IMPORTED}", []
        answers = iter(step.answers)
        for node in step.nodes:
            native = json.decode(node.native, type=Native) if node.native else None
            signer = native.signer if native else signer
            for part, own in zip(node.parts, native.parts if native else [{}] * len(node.parts), strict=True):
                record = {key: value for key, value in own.items() if key != "state"}
                if isinstance(part, ToolCall):
                    record |= self.call(next(answers))
                elif not own and isinstance(part, Text):
                    record = {"type": "text", "text": part.text}
                records.append(record)
        return signer, records

    def rows(self, step: Step) -> Iterator[Row]:
        raise NotImplementedError

    def call(self, answer: Answer) -> _Record:
        raise NotImplementedError


class _FirstWriter(_Writer):
    table = "session"
    _prompt_id = ""

    def rows(self, step: Step) -> Iterator[Row]:
        node = step.node
        if node.role == "assistant":
            signer, parts = self.response(step)
            yield from self._assistant(signer, parts, finish="tool-calls" if step.answers else "stop")
        elif node.role == "compaction":
            yield from self._user([{"type": "compaction", "auto": False}])
            summary = [{"type": "text", "text": node.text}]
            own = {"mode": "compaction", "agent": "compaction", "summary": True}
            yield from self._assistant(f"{IMPORTED}/{IMPORTED}", summary, finish="stop", **own)
        elif node.native:
            yield from self._user(json.decode(node.native, type=Native).parts)
        else:
            yield from self._user([_first_part(part, node.role == "context") for part in node.parts])

    def call(self, answer: Answer) -> _Record:
        call, result, node = answer
        text = "\n".join(part.text for part in result.content if isinstance(part, Text))
        state: _Record
        if node.native:
            state = json.decode(node.native)
        elif result.is_error and not result.exit_code:
            state = {"status": "error", "error": text}
        else:
            files = [_first_part(part, False) for part in result.content if isinstance(part, Image)]
            metadata: _Record = {"output": text} if call.name == "bash" else {}
            metadata |= {} if result.exit_code is None else {"exit": result.exit_code}
            state = {"status": "completed", "output": text, "title": "", "metadata": metadata}
            state |= {"attachments": files} if files else {}
        state = {"time": {"start": self.time, "end": self.time}, **state, "input": _input(call)}
        return {"type": "tool", "callID": call.id, "tool": call.name, "state": state}

    def _user(self, parts: list[_Record]) -> Iterator[Row]:
        """Yield a user's message. The last one names the model that continues the session."""
        self._prompt_id = self.new_id("msg")
        data = {"role": "user", "time": {"created": self.time}, "agent": self.mode}
        return self._message(self._prompt_id, {**data, "model": _model(self.target.signer, "modelID")}, parts)

    def _assistant(self, signer: str, parts: list[_Record], **more: object) -> Iterator[Row]:
        folder = self.target.cwd.as_posix()
        data = {
            "role": "assistant",
            "time": {"created": self.time, "completed": self.time},
            "parentID": self._prompt_id,
        }
        where = {"mode": self.mode, "agent": self.mode, "path": {"cwd": folder, "root": folder}}
        return self._message(
            self.new_id("msg"), {**data, **_model(signer, "modelID"), **where, **_NO_USAGE, **more}, parts
        )

    def _message(self, message_id: str, data: _Record, parts: list[_Record]) -> Iterator[Row]:
        yield self.row("message", message_id, data)
        for part in parts:
            for file in (part["state"].get("attachments") or ()) if part.get("type") == "tool" else ():
                file |= {"id": self.new_id("prt"), "sessionID": self.target.session_id, "messageID": message_id}
            unlinked = {key: value for key, value in part.items() if key not in _LINKS}
            yield self.row("part", self.new_id("prt"), unlinked, message_id=message_id)


class _SecondWriter(_Writer):
    table = "session_v2"
    _seq = 0

    def rows(self, step: Step) -> Iterator[Row]:
        node = step.node
        texts = "\n\n".join(part.text for part in node.parts if isinstance(part, Text))
        images = [part for part in node.parts if isinstance(part, Image)]
        if node.role == "assistant":
            signer, content = self.response(step)
            data = {"agent": self.mode, "model": _model(signer, "id"), "content": content}
            yield self._message("assistant", data | {"finish": "tool-calls" if step.answers else "stop"})
        elif node.native:
            (own,) = json.decode(node.native, type=Native).parts
            yield self._message(own["type"], {key: value for key, value in own.items() if key not in _NOT_COPIED})
        elif node.role == "compaction":
            yield self._message("compaction", {"status": "completed", "reason": "manual", "summary": texts})
        elif node.role == "context" and not images:
            yield self._message("synthetic", {"text": texts})
        else:
            files = [{"data": image.data, "mime": image.media_type, "source": {"type": "inline"}} for image in images]
            marks = {"metadata": {ORIGIN_KEY: "context"}} if node.role == "context" else {}
            yield self._message("user", {"text": texts, "files": files, **marks})

    def call(self, answer: Answer) -> _Record:
        call, result, node = answer
        state: _Record
        if node.native:
            state = json.decode(node.native)
        elif result.is_error and not result.exit_code:
            text = "\n".join(part.text for part in result.content if isinstance(part, Text))
            state = {"status": "error", "error": {"type": "tool.execution", "message": text}}
        else:
            content = [_second_content(part) for part in result.content or [Text("")]]
            state = {"status": "completed", "content": content}
            state |= {} if result.exit_code is None else {"metadata": {"exit": result.exit_code}}
        record = {"type": "tool", "id": call.id, "name": call.name, "time": {"created": self.time}}
        return {**record, "state": {**state, "input": _input(call)}}

    def _message(self, kind: str, data: _Record) -> Row:
        self._seq += 1
        time = {"created": self.time, **({"completed": self.time} if kind == "assistant" else {})}
        return self.row("session_message", self.new_id("msg"), {**data, "time": time}, type=kind, seq=self._seq)


_NOT_COPIED = ("id", "type", "tokens", "cost")


def _first_part(part: Part, is_context: bool) -> _Record:
    mark = {"synthetic": True} if is_context else {}
    if isinstance(part, Image):
        return {"type": "file", "mime": part.media_type, "url": data_url(part), **mark}
    return {"type": "text", "text": part.text if isinstance(part, Text) else "", **mark}


def _second_content(part: Part) -> _Record:
    if isinstance(part, Image):
        return {"type": "file", "mime": part.media_type, "uri": data_url(part)}
    return {"type": "text", "text": part.text if isinstance(part, Text) else ""}


def _input(call: ToolCall) -> _Record:
    """Return a call's arguments as an object. They are text if the call was cut off as the model wrote it."""
    return call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}


def _model(signer: str | None, key: str) -> _Record:
    provider, _, name = (signer or f"{IMPORTED}/{IMPORTED}").partition("/")
    return {"providerID": provider, key: name}
