"""Defines the files of a session, and takes its document apart even if that is damaged."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Raw, Struct, field

from dsh_resume.ir import Origin
from dsh_resume.sdk import Stream, parse_time, shaped

MESSAGES, MANIFEST, COMPACTION = ".messages.json", ".json", ".compaction.json"

_END_BYTES = 4096
_LIST = re.compile(r'"messages"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")
_NEXT = re.compile(r"\n    \{|\n  \]")  # Where Cline, and our writer, start a message or end the list.
_HEADER_FIELD = re.compile(r'"(sessionId|agent|version|updated_at)"\s*:\s*"([^"\\]*)"')


class Metadata(Struct, rename="camel", omit_defaults=True):
    """What Cline, and we, note of a message. One that is not a prompt has a `user_run_span` of 0."""

    kind: str | None = None
    display_only: bool = False
    display_role: str | None = None
    user_run_span: int | None = None
    dsh_origin: Origin | None = None


class Message(Struct, rename="camel"):
    role: str
    content: str | list[Any]
    id: str = ""
    ts: float | None = None
    metadata: Metadata | None = None
    model_info: dict[str, Any] | None = None
    metrics: dict[str, Any] | None = None


class Compaction(Struct):
    """Its `messages` replace so many of those that are sent."""

    source_message_count: int
    messages: list[Raw]
    source_last_message_key: str = ""
    updated_at: str | None = None


class Manifest(Struct):
    session_id: str = ""
    cwd: str | None = None
    status: str = ""
    pid: int = 0
    started_at: str | None = None
    messages_path: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def start(self) -> float | None:
        time = parse_time(self.started_at)
        return time.timestamp() if time else None


def sibling(path: Path, ending: str) -> Path:
    """Return another file of the session whose messages are in `path`."""
    return path.with_name(path.name.removesuffix(MESSAGES) + ending)


def manifest_of(path: Path) -> Manifest:
    with suppress(OSError):
        return shaped(Raw(sibling(path, MANIFEST).read_bytes()), Manifest) or Manifest()
    return Manifest()


def content_of(stream: Stream) -> bytes:
    with stream.open() as file:
        return file.read()


def is_document(path: Path) -> bool:
    """Judge by both ends of the file, since a formatter may have sorted its keys."""
    with path.open("rb") as file:
        start = file.read(_END_BYTES)
        file.seek(max(0, path.stat().st_size - _END_BYTES))
        ends = (start + file.read(_END_BYTES)).decode(errors="replace")
    return bool(_LIST.search(ends)) and '"updated_at"' in ends and '"sessionId"' in ends


class Document(NamedTuple):
    """The text fields before the messages, and the messages as JSON Lines, each at the line where it starts.

    A damaged message is a line that is not JSON. If the list of them does not end, `is_cut` is set.
    """

    header: dict[str, str]
    lines: bytes
    is_cut: bool
    has_junk: bool


def split(data: bytes) -> Document:
    """Take a document apart. Cline does not write it atomically, so a capture may meet any start of it."""
    text, decoder = data.decode("utf-8-sig", "replace"), json.JSONDecoder(strict=False)
    opening = _LIST.search(text) or re.search(r"(?=\n    \{)|\Z", text)
    start = position = opening.end() if opening else 0
    lines: list[str] = []
    line, counted = 0, 0
    while (position := _skip_gap(text, position)) < len(text) and text[position] != "]":
        line, counted = line + text.count("\n", counted, position), position
        lines += [""] * (line - len(lines))
        try:
            end = decoder.raw_decode(text, position)[1]
            lines.append(text[position:end].replace("\n", " "))
        except (ValueError, RecursionError):
            following = _NEXT.search(text, position)
            end = following.start() if following else len(text)
            lines.append("damaged")
        position = end
    # Anything but the fields that follow the list could be further messages, after a stray bracket.
    rest = shaped(Raw(f'{{"": [{text[position:]}'.encode()), dict[str, Raw])
    is_cut = position == len(text) or (rest is None and '"role"' in text[position:])
    header = dict(_HEADER_FIELD.findall(text, 0, start))
    return Document(header, "\n".join([*lines, ""]).encode(), is_cut, has_junk=rest is None and not is_cut)


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position
