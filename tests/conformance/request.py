"""What a model received, in no provider's dialect."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Text:
    role: str  # "system" (developer messages too), "user" or "assistant"
    text: str


@dataclass(frozen=True)
class Image:
    media_type: str
    data: bytes = field(repr=False)

    @classmethod
    def from_base64(cls, media_type: str, encoded: str) -> "Image":
        """Data that is not base64 gives an image without bytes, which no validator accepts."""
        try:
            return cls(media_type, base64.b64decode(encoded, validate=True))
        except ValueError:
            return cls(media_type, b"")

    @classmethod
    def from_url(cls, url: str) -> "Image":
        head, _, encoded = url.partition(";base64,")
        return cls.from_base64(head.removeprefix("data:"), encoded)


@dataclass(frozen=True)
class Reasoning:
    text: str
    signature: str | None = None


@dataclass(frozen=True)
class Call:
    """A tool call. `arguments` is a string for a free-text tool, such as Codex's `apply_patch`."""

    name: str
    arguments: Any
    id: str = ""


@dataclass(frozen=True)
class Result:
    """A tool's result. `is_error` is None where the protocol has no such flag."""

    call_id: str
    text: str
    images: tuple[Image, ...] = ()
    is_error: bool | None = None


Item = Text | Image | Reasoning | Call | Result


@dataclass(frozen=True)
class Request:
    items: list[Item]
    tools: dict[str, dict | None]  # name -> JSON Schema of the arguments; None for a tool that has none
    body: dict = field(repr=False)
    problems: list[str]  # why the provider would refuse it
    refused: int = 0  # how many requests of the same run, this one included, the model refused as invalid

    @property
    def calls(self) -> list[Call]:
        return [item for item in self.items if isinstance(item, Call)]

    @property
    def results(self) -> list[Result]:
        return [item for item in self.items if isinstance(item, Result)]

    @property
    def reasoning(self) -> list[Reasoning]:
        return [item for item in self.items if isinstance(item, Reasoning)]

    @property
    def images(self) -> list[Image]:
        """Every image, those inside results too."""
        loose = [item for item in self.items if isinstance(item, Image)]
        return loose + [image for result in self.results for image in result.images]

    def texts(self, *roles: str) -> list[str]:
        """The texts of these roles, or of all."""
        return [item.text for item in self.items if isinstance(item, Text) and (not roles or item.role in roles)]

    def mentions(self, text: str) -> bool:
        """Whether `text` occurs anywhere in the raw body, also in fields that `items` leaves out."""
        return json.dumps(text)[1:-1] in json.dumps(self.body)
