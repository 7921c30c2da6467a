"""Estimates how much of a model's context window a step takes.

Counted with `o200k_base`, the text of 48 published sessions takes 0.79 of its estimate, and at most 0.85 in one
session. Hex dumps, tables, checksums, lock files and base64 take up to 1.05.
"""

import string
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any, NamedTuple

from dsh_resume.ir import Image, Node, Opaque, Part, Reasoning, Text, ToolCall, ToolResult
from dsh_resume.sdk.images import dimensions_of

_PART_OVERHEAD = 8  # The tokens of a part's role, type and separators.
_CALL_OVERHEAD = 30  # The further tokens of a call or a result, which have an id too.

# Tokens in dense text, such as hashes and tables, fitted to `o200k_base`. It splits text wherever digits begin or end.
_PER_CHARACTER = 0.23
_PER_NUMBER = 1.6
_PER_SPACED_NUMBER = 0.6  # In addition: a space joins the word after it, but not a number.
_PER_CAPITAL = 0.53  # Also for a control character, such as the start of a color code.
_PER_SYMBOL = 0.3

_DIGITS, _SYMBOLS = string.digits.encode(), string.punctuation.encode()
_CAPITALS = string.ascii_uppercase.encode() + bytes([*range(9), *range(14, 32)])
_CLASSES = bytes.maketrans(
    _DIGITS + _CAPITALS + _SYMBOLS, b"0" * len(_DIGITS) + b"A" * len(_CAPITALS) + b"." * len(_SYMBOLS)
)
_DIGIT_OR_NOT = bytes(b"-0"[byte in _DIGITS] for byte in range(256))

# A long text is judged by evenly spaced slices.
_SLICE_LENGTH = 64
_MIN_SLICES = 16
_MAX_SLICE_DISTANCE = 997  # A prime, so that the slices do not all meet the same column of a table.

# Claude takes a token for so many pixels, and scales an image down to this side and cost. No other provider takes more.
_PIXELS_PER_TOKEN = 750
_MAX_IMAGE_SIDE = 2576
_MAX_IMAGE_TOKENS = 4784
_MIN_IMAGE_TOKENS = 1600  # Providers that count tiles take up to this for a much smaller image.


class ImageSize(NamedTuple):
    """The size of an image: the `length` of its base64, its longest `side` in pixels, and its `tokens`."""

    length: int
    side: int
    tokens: int = _MIN_IMAGE_TOKENS


class Size(NamedTuple):
    """The size of a step.

    `fixed` is the tokens that cannot be clipped. `texts` has the tokens of each text of a message or an argument, and
    `outputs` those of each text of a result. `items` counts the parts.
    """

    fixed: int
    texts: tuple[int, ...]
    outputs: tuple[int, ...]
    images: tuple[ImageSize, ...]
    items: int
    is_prompt: bool

    @property
    def tokens(self) -> int:
        """The step's tokens, without those of its images."""
        return self.fixed + sum(self.texts) + sum(self.outputs)

    def image_tokens(self, stays: Iterable[bool]) -> int:
        """Return the tokens of those of the step's images that stay."""
        return sum(image.tokens for image in compress(self.images, stays)) if self.images else 0


def tokens_in(text: str) -> int:
    """Estimate a text's tokens, on the high side.

    Prose and code are given a token for three characters. Dense text and non-Latin scripts take more.
    """
    length = len(text)
    sample = _sample(text)
    data = sample.encode(errors="replace")
    classes = data.translate(_CLASSES)
    surcharge = (
        _PER_NUMBER * data.translate(_DIGIT_OR_NOT).count(b"-0")
        + _PER_SPACED_NUMBER * classes.count(b" 0")
        + _PER_CAPITAL * classes.count(b"A")
        + _PER_SYMBOL * classes.count(b".")
    )
    dense = int(length * (_PER_CHARACTER + surcharge / (len(sample) or 1)))
    further_bytes = 0 if text.isascii() else len(text.encode(errors="replace")) - length
    return max(length // 3, dense) + further_bytes // 2 + 1


def _sample(text: str) -> str:
    distance = min(len(text) // _MIN_SLICES, _MAX_SLICE_DISTANCE)
    if distance <= _SLICE_LENGTH:
        return text
    return "".join([text[start : start + _SLICE_LENGTH] for start in range(0, len(text), distance)])


def _image_size(image: Image) -> ImageSize:
    width, height = dimensions_of(image)
    side = max(width, height)
    pixels = width * height * min(side, _MAX_IMAGE_SIDE) ** 2 // side**2 if side else 0
    tokens = min(max(pixels // _PIXELS_PER_TOKEN, _MIN_IMAGE_TOKENS), _MAX_IMAGE_TOKENS)
    return ImageSize(len(image.data), side, tokens if side else _MAX_IMAGE_TOKENS)


def size_of(step: list[Node]) -> Size:
    """Estimate the size of a step. Events are not sent, so they count for nothing."""
    fixed = items = 0
    texts: list[int] = []
    outputs: list[int] = []
    for node in step:
        if node.role == "event":
            continue
        fixed += _native_only_tokens(node) + _PART_OVERHEAD * len(node.parts)
        items += len(node.parts)
        for part in node.parts:
            if isinstance(part, Text):
                texts.append(tokens_in(part.text))
            elif isinstance(part, ToolCall):
                strings = list(_strings(part.arguments))
                fixed += _CALL_OVERHEAD + 2 * len(strings)
                texts += map(tokens_in, strings)
            elif isinstance(part, ToolResult):
                fixed += _CALL_OVERHEAD
                outputs += (tokens_in(piece.text) for piece in part.content if isinstance(piece, Text))
    images = tuple(_image_size(image) for node in step for image in _images(node))
    return Size(fixed, tuple(texts), tuple(outputs), images, items, any(node.role == "user" for node in step))


def _native_only_tokens(node: Node) -> int:
    """Estimate the signatures, ciphertext and documents in a native record, which is sent whole or not at all."""
    if node.native is None:
        return 0
    parts = list(_with_result_content(node.parts))
    if node.sealed_by is None and not any(isinstance(part, Reasoning | Opaque) for part in parts):
        return 0
    text_length = sum(len(part.text) for part in parts if isinstance(part, Text))
    image_length = sum(len(part.data) for part in parts if isinstance(part, Image))
    return max(len(node.native) - text_length - image_length, 0) // 4


def _with_result_content(parts: Iterable[Part]) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, ToolResult):
            yield from part.content
        else:
            yield part


def _images(node: Node) -> Iterator[Image]:
    parts = () if node.role == "event" else node.parts
    return (part for part in _with_result_content(parts) if isinstance(part, Image))


def _strings(arguments: Any) -> Iterator[str]:
    """Yield every key and value of a call's arguments, as text."""
    stack = [arguments]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            stack += (*value, *value.values())
        elif isinstance(value, list):
            stack += value
        else:
            yield str(value)
