"""Output that an agent spilled into a file gets a copy of its own, which outlives the source."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import structs

from dsh_resume.ir import Node, Spill, Text, ToolResult
from dsh_resume.sdk import SideFile, Stream

_NOT_IN_NAME = re.compile(r"[^\w.-]")

# From the last word that begins as a path does, since a folder's name may have spaces.
_COPY = r"(?<!\S)(?:/|[A-Za-z]:\\)(?:(?!\s/).){{0,500}}?[/\\]outputs[/\\]{}[/\\]([\w.-]*\w)"


class ToolOutputs:
    """Points results at files in `folder`, and remembers which to make.

    The copies for an agent that has no place for them are in no snapshot of its session, and may be on another machine.
    They are made again from `inherited`, the streams of each of the session's origins, nearest first.
    """

    def __init__(self, folder: Path, inherited: Callable[[], Sequence[Sequence[Stream]]]) -> None:
        self._folder, self._inherited = folder, inherited
        self._streams: dict[Path, Stream] = {}

    def relocate(self, step: list[Node], streams: Mapping[str, Stream], session_id: str | None) -> list[Node]:
        return [self._relocated(node, streams, session_id) if node.role == "tool" else node for node in step]

    def files(self) -> Iterator[SideFile]:
        return (SideFile(path, _chunks(stream)) for path, stream in self._streams.items())

    def _relocated(self, node: Node, streams: Mapping[str, Stream], session_id: str | None) -> Node:
        result = node.results[0]
        if result.spill and result.spill.path and result.spill.stream in streams:
            old, stream = result.spill.path, streams[result.spill.stream]
        elif session_id and (copy := self._copy_in(result, session_id)):
            old, stream = copy
        else:
            return node
        path = self._folder / _file_name(stream)
        while self._streams.setdefault(path, stream) is not stream:
            path = path.with_name(f"{len(self._streams)}-{path.name}")
        content = tuple(
            Text(part.text.replace(old, str(path)), part.injected) if isinstance(part, Text) else part
            for part in result.content
        )
        moved = structs.replace(result, content=content, spill=Spill(str(path), stream.name))
        return node.with_parts(moved if isinstance(part, ToolResult) else part for part in node.parts)

    def _copy_in(self, result: ToolResult, session_id: str) -> tuple[str, Stream] | None:
        for text in (part.text for part in result.content if isinstance(part, Text) and session_id in part.text):
            found = re.search(_COPY.format(re.escape(session_id)), text)
            if found and (stream := self._originals.get(found[1])):
                return found[0], stream
        return None

    @cached_property
    def _originals(self) -> dict[str, Stream | None]:
        """By the name of its copy, unless several streams could be meant."""
        originals: dict[str, Stream | None] = {}
        for streams in reversed(self._inherited()):
            counts = Counter(map(_file_name, streams))
            originals |= {_file_name(each): each if counts[_file_name(each)] == 1 else None for each in streams}
        return originals


def _file_name(stream: Stream) -> str:
    return _NOT_IN_NAME.sub("_", stream.name.rpartition("/")[2]).lstrip(".")[-100:] or "output"


def _chunks(stream: Stream) -> Iterator[bytes]:
    with stream.open() as file:
        while chunk := file.read(1 << 20):
            yield chunk
