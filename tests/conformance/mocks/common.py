"""What the protocols share: scripted replies, signatures and rules for names and images."""

import base64
import hashlib
import json
import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tests.conformance.request import Call, Image

_MAGIC = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8\xff", "image/gif": b"GIF8", "image/webp": b"RIFF"}


@dataclass(frozen=True)
class Reply:
    """One answer of the model. With a `status` other than 200 it is an HTTP error, and `text` is its message."""

    text: str = ""
    thinking: str = ""
    calls: Sequence[Call] = ()
    status: int = 200
    tokens: int | None = None  # reported as the size of the request, in place of the true one
    error_type: str = ""  # in place of the usual one for the status


def sign(provider: str, thinking: str) -> str:
    """A signature that fits this text at this provider only, so that edited or foreign thinking is refused."""
    return base64.b64encode(hashlib.sha384(json.dumps([provider, thinking]).encode()).digest()).decode()


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def parts(content: Any, text_type: str = "text") -> list[dict]:
    """Content as a list of parts, whether it came as one, as a string or as null."""
    return [{"type": text_type, "text": content}] if isinstance(content, str) else content or []


def decode_arguments(arguments: Any) -> Any:
    try:
        return json.loads(arguments)
    except (TypeError, ValueError):
        return arguments


def word_problems(what: str, value: Any, longest: int) -> Iterator[str]:
    if not isinstance(value, str) or not re.fullmatch(rf"[A-Za-z0-9_-]{{1,{longest}}}", value):
        yield f"{what} {value!r} is not 1 to {longest} letters, digits, _ or -"


def image_problems(image: Image) -> Iterator[str]:
    if image.media_type not in _MAGIC:
        yield f"image type {image.media_type[:40]!r} is not supported"
    elif not image.data.startswith(_MAGIC[image.media_type]):
        yield f"image data is not {image.media_type}"


def surrogate_problems(body: dict) -> Iterator[str]:
    try:
        json.dumps(body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        yield "the body holds a lone surrogate"
