"""Output that an agent spilled into a file gets a copy of its own, which outlives the source."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import structs

from dsh_resume.ir import Node, Spill, Text, ToolResult
from dsh_resume.sdk import SideFile, Stream

_NOT_IN_NAME = re.compile(r"[^\w.-]")


class Spills:
    """Points results at files in `folder`, and remembers which to make."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._streams: dict[Path, Stream] = {}

    def relocate(self, step: list[Node], streams: Mapping[str, Stream]) -> list[Node]:
        return [self._relocated(node, streams) if node.role == "tool" else node for node in step]

    def files(self) -> Iterator[SideFile]:
        return (SideFile(path, _chunks(stream)) for path, stream in self._streams.items())

    def _relocated(self, node: Node, streams: Mapping[str, Stream]) -> Node:
        result = node.results[0]
        if result.spill is None or not result.spill.path or result.spill.stream not in streams:
            return node
        stream = streams[result.spill.stream]
        path = self._folder / (_NOT_IN_NAME.sub("_", stream.name.rpartition("/")[2]).lstrip(".")[-100:] or "output")
        while self._streams.setdefault(path, stream) is not stream:
            path = path.with_name(f"{len(self._streams)}-{path.name}")
        content = tuple(
            Text(part.text.replace(result.spill.path, str(path)), part.injected) if isinstance(part, Text) else part
            for part in result.content
        )
        moved = structs.replace(result, content=content, spill=Spill(str(path), stream.name))
        return node.with_parts(moved if isinstance(part, ToolResult) else part for part in node.parts)


def _chunks(stream: Stream) -> Iterator[bytes]:
    with stream.open() as file:
        while chunk := file.read(1 << 20):
            yield chunk
