"""Leaves a transcript's tool calls, results and thinking out, so that its prompts and replies are read quickly."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from msgspec import DecodeError, Struct, json

from dsh_resume.sdk import MAX_LINE, Stream

_TOOL_BLOCKS = frozenset({"tool_use", "tool_result", "thinking", "redacted_thinking"})


class _Typed(Struct, gc=False):
    type: str = ""


class _Message(Struct, gc=False):
    content: list[_Typed] | str = ""


class _Record(Struct, rename="camel", gc=False):
    type: str = ""
    uuid: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None
    leaf_uuid: str | None = None
    is_sidechain: bool | None = None
    message: _Message | None = None
    attachment: _Typed | None = None


_decode = json.Decoder(_Record).decode


def skim(path: Path) -> Stream:
    with path.open("rb") as file:
        return Stream(path.name, partial(io.BytesIO, b"".join(_kept_lines(file))))


def _kept_lines(file: BinaryIO) -> Iterator[bytes]:
    """Yield all up to the first call, and from there on the rest, each linked to its nearest ancestor that is kept.

    Of the messages that are left out, the last before any other record stays, since it may be the last activity.
    """
    parents: dict[str, str] = {}  # Of the records that are left out.
    last: tuple[bytes, _Record] | None = None
    has_call = False
    while line := file.readline(MAX_LINE):
        try:
            record = _decode(line)
        except (DecodeError, ValueError, RecursionError):
            record = _Record()  # The reader knows what to do with it.
        content = record.message.content if record.message else ""
        kinds = set() if isinstance(content, str) else {block.type for block in content}
        is_tool_use = bool(kinds) and kinds <= _TOOL_BLOCKS
        is_attachment = record.attachment is not None and record.attachment.type != "queued_command"
        if (
            has_call
            and record.uuid
            and record.parent_uuid
            and (is_tool_use or is_attachment or record.type == "progress")
        ):
            parents[record.uuid] = record.parent_uuid
            last = (line, record) if is_tool_use and not record.is_sidechain else last
        elif record.uuid or record.type in ("", "last-prompt", "relocated", "worktree-state") or not has_call:
            if last and (record.message is None or record.is_sidechain):
                parents.pop(last[1].uuid or "", None)
                yield _relinked(*last, parents)
            last, has_call = None, has_call or ("tool_use" in kinds and not record.is_sidechain)
            yield _relinked(line, record, parents)
    if last:
        yield _relinked(*last, parents)


def _relinked(line: bytes, record: _Record, parents: dict[str, str]) -> bytes:
    for link in (record.parent_uuid, record.logical_parent_uuid, record.leaf_uuid):
        if link and link in parents:
            ancestor = link
            for _ in parents:  # Counted, since damaged links may lead in a circle.
                if (ancestor := parents[ancestor]) not in parents:
                    break
            line = line.replace(f'"{link}"'.encode(), json.encode(ancestor))
    return line
