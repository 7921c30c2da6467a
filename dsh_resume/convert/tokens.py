"""Estimates how much of a model's context window a step takes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dsh_resume.convert.images import longest_side
from dsh_resume.ir import Image, Node, Opaque, Part, Reasoning, Text, ToolCall, ToolResult

IMAGE_TOKENS = 1600
"""Providers scale an image down until it costs about this much."""

_FRAME = 8  # Of a part: its role, type and separators.

_CALL_FRAME = 30  # Of a call or a result, which have an id too.

_LONGEST_WORD = 200


class Picture(NamedTuple):
    """`length` is that of its base64, and `side` its longest in pixels."""

    length: int
    side: int


class Size(NamedTuple):
    """In tokens: what cannot be clipped, each text of a message or an argument, and each text of a result."""

    fixed: int
    texts: tuple[int, ...]
    outputs: tuple[int, ...]
    pictures: tuple[Picture, ...]
    items: int
    is_prompt: bool

    @property
    def tokens(self) -> int:
        """Without its images."""
        return self.fixed + sum(self.texts) + sum(self.outputs)


def tokens_in(text: str) -> int:
    """Prose takes a token for four characters, and code for three. Hashes, base64 and other scripts take more."""
    length = len(text)
    if not text.isascii():
        return length // 3 + (len(text.encode(errors="replace")) - length) // 2 + 1
    if length > _LONGEST_WORD and text.count(" ") * _LONGEST_WORD < length:
        return length * 2 // 3
    return length // 3 + 1


def size_of(step: list[Node]) -> Size:
    fixed = items = 0
    texts: list[int] = []
    outputs: list[int] = []
    for node in step:
        if node.role == "event":
            continue
        fixed += _unseen(node) + _FRAME * len(node.parts)
        items += len(node.parts)
        for part in node.parts:
            if isinstance(part, Text):
                texts.append(tokens_in(part.text))
            elif isinstance(part, ToolCall):
                strings = list(_strings(part.arguments))
                fixed += _CALL_FRAME + 2 * len(strings)
                texts += map(tokens_in, strings)
            elif isinstance(part, ToolResult):
                fixed += _CALL_FRAME
                outputs += (tokens_in(each.text) for each in part.content if isinstance(each, Text))
    pictures = tuple(Picture(len(each.data), longest_side(each)) for node in step for each in _images(node))
    return Size(fixed, tuple(texts), tuple(outputs), pictures, items, step[0].role == "user")


def _unseen(node: Node) -> int:
    """Signatures, ciphertext and documents are in the native record alone, which is sent whole or not at all."""
    if node.native is None:
        return 0
    parts = list(_flat(node.parts))
    if node.sealed_by is None and not any(isinstance(part, Reasoning | Opaque) for part in parts):
        return 0
    counted = sum(len(part.text if isinstance(part, Text) else part.data) for part in parts if isinstance(part, _SEEN))
    return max(len(node.native) - counted, 0) // 4


_SEEN = Text | Image


def _flat(parts: Iterable[Part]) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, ToolResult):
            yield from part.content
        else:
            yield part


def _images(node: Node) -> Iterator[Image]:
    return (part for part in _flat(node.parts if node.role != "event" else ()) if isinstance(part, Image))


def _strings(arguments: Any) -> Iterator[str]:
    """The keys and values, as text."""
    waiting = [arguments]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            waiting += (*value, *value.values())
        elif isinstance(value, list):
            waiting += value
        else:
            yield str(value)
