"""Provides the small conversions that every adapter needs."""

import hashlib
import re
import shlex
import uuid
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from dsh_resume.ir import Image, Opaque, Text

T = TypeVar("T")

_TITLE_LENGTH = 80

_BACKGROUND = re.compile(r"(?<![&>|<])&(?![&>])")
_DATA_URL = re.compile(r"data:([\w.+/-]*);base64,")


def shaped(value: object, kind: type[T]) -> T | None:
    """Convert `value` (decoded JSON, or `msgspec.Raw`) to a `kind`. Return `None` if it has another shape."""
    try:
        if isinstance(value, msgspec.Raw):
            data = memoryview(value)
            if not data:  # Most optional fields are absent, and an exception is slow.
                return None
            if data[0] == BOM_UTF8[0] and bytes(data[:3]) == BOM_UTF8:  # An editor may have saved a whole file so.
                data = data[3:]
            decoded: T = _decoder(kind)(data)  # type: ignore[arg-type]
            return decoded
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


@lru_cache(maxsize=1024)
def _decoder(kind: type) -> Callable[[memoryview], Any]:
    return msgspec.json.Decoder(kind, strict=False).decode


def parse_time(value: object) -> datetime | None:
    """Parse an ISO time or Unix milliseconds into a time in UTC. Return `None` for anything else."""
    try:
        if isinstance(value, str):
            time = datetime.fromisoformat(value)
            if time.tzinfo is UTC:
                return time
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
        if isinstance(value, int | float) and not isinstance(value, bool):
            return datetime.fromtimestamp(value / 1000, UTC)
    except (ValueError, OverflowError, OSError):
        pass
    return None


def format_time(time: datetime) -> str:
    """Format a time as JavaScript does: `2026-01-05T10:00:00.000Z`."""
    text: str = msgspec.to_builtins(time.astimezone(UTC))  # This is several times faster than `isoformat`.
    return f"{text[:23]}Z" if time.microsecond else f"{text[:19]}.000Z"


def milliseconds(time: datetime) -> int:
    """Return a time as Unix milliseconds."""
    return round(time.timestamp() * 1000)


def modified_at(path: Path) -> datetime:
    """Return when a file was last written."""
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)


def derived_uuid(session_id: str, key: object) -> str:
    """Return a UUID that depends only on its arguments, so that a writer needs no randomness."""
    return str(uuid.UUID(bytes=hashlib.sha256(f"{session_id}/{key}".encode()).digest()[:16], version=4))


def title_from(prompt: str) -> str:
    """Return a title for a session that has none: the start of its first prompt, on one line."""
    words = " ".join(prompt[: _TITLE_LENGTH * 20].split())
    return words if len(words) <= _TITLE_LENGTH else words[: _TITLE_LENGTH - 1].rstrip() + "…"


def image_from_url(url: str) -> Image | Opaque:
    """Return the image in a data URL. Any other URL is only named: nothing is ever fetched."""
    if match := _DATA_URL.match(url):
        return Image(match[1], url[match.end() :])
    return Opaque("image", f"[image: {url}]" if url.startswith("http") else "")


def data_url(image: Image) -> str:
    """Return an image as a data URL."""
    return f"data:{image.media_type};base64,{image.data}"


def untagged(text: str, labels: Mapping[str, str]) -> list[Text]:
    """Return tagged text as two parts: the original, flagged as injected, and its content with labels for the tags.

    `labels` maps a tag's name to its label. Text without such a tag is returned as one ordinary part. Only the
    outermost pair of each name counts, so markup in the content stays.
    """
    content = text
    for name, label in labels.items():
        before, opening, rest = content.partition(f"<{name}>")
        inside, closing, after = rest.rpartition(f"</{name}>")
        if opening and closing:
            inside = inside.strip("\n")
            labelled = label + inside if inside.strip() else ""
            pieces = (before.rstrip(), labelled, after.lstrip("\n"))
            content = "\n".join(filter(str.strip, pieces))
    return [Text(text)] if content == text else [Text(text, injected=True), Text(content)]


def in_folder(command: str, folder: str) -> str:
    """Return a POSIX shell command that runs `command` in `folder`, for a tool that takes no folder.

    `cd X && a & b` would run only `a` there, so a command with a job in the background gets a group of its own.
    """
    if _BACKGROUND.search(command):
        command = f"{{\n{command}\n}}"
    return f"cd {shlex.quote(folder)} && {command}"
