"""Estimates how much of a model's context window a step takes."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dsh_resume.convert.images import longest_side
from dsh_resume.ir import Image, Node, Opaque, Part, Reasoning, Text, ToolCall, ToolResult

IMAGE_TOKENS = 1600
"""Providers scale an image down until it costs about this much."""

_PART_OVERHEAD = 8  # The tokens of a part's role, type and separators.
_CALL_OVERHEAD = 30  # The further tokens of a call or a result, which have an id too.
_LONGEST_WORD = 200  # Text with fewer spaces than this implies is taken for hashes or base64.


class ImageSize(NamedTuple):
    """The size of an image: the `length` of its base64, and its longest `side` in pixels."""

    length: int
    side: int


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


def tokens_in(text: str) -> int:
    """Estimate a text's tokens, on the high side.

    Prose takes a token for four characters, and code for three. Hashes, base64 and non-Latin scripts take more.
    """
    length = len(text)
    if not text.isascii():
        return length // 3 + (len(text.encode(errors="replace")) - length) // 2 + 1
    if length > _LONGEST_WORD and text.count(" ") * _LONGEST_WORD < length:
        return length * 2 // 3
    return length // 3 + 1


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
    images = tuple(ImageSize(len(image.data), longest_side(image)) for node in step for image in _images(node))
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
