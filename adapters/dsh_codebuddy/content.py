"""Reads the content of messages and results, and tells a user's own words from what CodeBuddy puts around them."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Raw

from dsh_resume.ir import Content, Image, Opaque, Text
from dsh_resume.sdk import Stream, image_from_url, shaped, untagged

_BOILERPLATE_ROLES = (
    *("command-caveat", "error-recovery", "user-context", "memory", "memory-freshness", "team-context"),
    *("ultra_effort_enter", "ultra_effort_active", "ultra_effort_exit"),
)
_REMINDER = re.compile(r'\s*<system-reminder(?:\s+data-role="([^"]*)")?>(.*?)</system-reminder>\s*', re.DOTALL)
_FILE_WARNING = re.compile(r"\nWhenever you read a file, [^\n]*\s*\Z")
_QUERY = re.compile(r"\s*<user_query>(.*)</user_query>\s*", re.DOTALL)
_COMMAND_TAGS = re.compile(r"\A(?:<(command-(?:message|name|args))>.*?</\1>\s*)+", re.DOTALL)
_LABELS = {
    "bash-input": "The user ran: ",
    "bash-stdout": "Output:\n",
    "bash-stderr": "Errors:\n",
    "command-name": "The user ran: ",
    "command-args": "With: ",
    "local-command-stdout": "Output:\n",
    "image_local_path": "The image is saved as ",
}
_LABELLED = tuple(f"<{tag}>" for tag in _LABELS)
_SUMMARIES = [
    re.compile(each, re.DOTALL) for each in (r"<cb_summary[^>]*>(.*)</cb_summary>", "<summary>(.*)</summary>")
]


class Contents:
    """Reads blocks, with the images that a session's streams hold."""

    def __init__(self, streams: Mapping[str, Stream]) -> None:
        self._blobs = {name[6:].partition(".")[0]: each for name, each in streams.items() if name.startswith("blobs/")}

    def plain(self, content: object) -> tuple[Content, ...]:
        return tuple(map(self._part, _blocks(content)))

    def prompt(self, content: object) -> Iterator[Content]:
        """Yield the parts of a user's message. A command is what was typed, and then the text that it stands for."""
        for block in _blocks(content):
            match block, self._part(block):
                case {"providerData": {"content": str(typed)}}, Text(text) if typed.startswith("/") and typed != text:
                    yield from (Text(typed), Text(_COMMAND_TAGS.sub("", text), supplied=True))
                case _, Text(text):
                    yield from _classified(text)
                case _, part:
                    yield part

    def output(self, output: object) -> tuple[Content, ...]:
        """Read a result. One with images is a list of blocks as JSON text."""
        parts = self.plain(output)
        match parts:
            case (Text(text),) if text.startswith("[") and "image" in text:
                blocks = shaped(Raw(text.encode(errors="replace")), list[dict[str, Any]]) or []
                decoded = self.plain(blocks)
                if any(isinstance(part, Image) for part in decoded) or any("blob_id" in block for block in blocks):
                    return decoded
        return parts

    def _part(self, block: object) -> Content:
        match block:
            case str(text) | {"text": str(text)} | {"refusal": str(text)}:
                return Text(text)
            case {"blob_id": str(key), "mime": str(kind)} | {"image": {"blob_id": str(key), "mime": str(kind)}}:
                if key not in self._blobs:
                    return Opaque("image")
                with self._blobs[key].open() as file:
                    return Image(kind, b64encode(file.read()).decode())
            case {"image": str(url) | {"url": str(url)}} | {"image_url": str(url) | {"url": str(url)}}:
                return image_from_url(url)
            case {"type": str(kind)}:
                return Opaque(kind)
        return Opaque("unknown")


def summary_in(text: str) -> str:
    """Return what CodeBuddy sends of a summary: the model's notes before its tags are not."""
    return next((match[1].strip() for pattern in _SUMMARIES if (match := pattern.search(text))), text)


def _blocks(content: object) -> list[object]:
    return [] if content in (None, "") else content if isinstance(content, list) else [content]


def _classified(text: str) -> Iterator[Text]:
    position = 0
    while reminder := _REMINDER.match(text, position):
        position = reminder.end()
        if reminder[1] in _BOILERPLATE_ROLES:
            yield Text(reminder[0], injected=True)
        else:
            yield Text(_FILE_WARNING.sub("", reminder[2]).strip(), supplied=True)
    rest = text[position:]
    if query := _QUERY.fullmatch(rest):  # WorkBuddy stores a prompt as it is sent.
        yield Text(query[1].strip("\n"))
    elif rest.startswith(_LABELLED):
        yield Text(untagged(rest, _LABELS)[-1].text, supplied=True)
    elif rest or not position:
        yield Text(rest)
