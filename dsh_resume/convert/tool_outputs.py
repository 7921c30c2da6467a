"""Gives a restored session its own copy of each spilled tool output, so that the output outlives the source."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import structs

from dsh_resume.ir import Node, Spill, Text, ToolResult
from dsh_resume.sdk import SideFile, Stream
from dsh_resume.system.paths import is_nameable

_NOT_IN_NAME = re.compile(r"[^\w.-]")

# The path of a copy that an earlier restore made: `…/outputs/SESSION_ID/NAME`. It is matched from the last word that
# begins as a path does, since a folder's name may have spaces.
_EARLIER_COPY = r"(?<!\S)(?:/|[A-Za-z]:\\)(?:(?!\s/).){{0,500}}?[/\\]outputs[/\\]{}[/\\]([\w.-]*\w)"


class ToolOutputs:
    """Points results at files in `folder`, and remembers which of those files to create.

    If an agent has no folder for spills, an earlier restore put the copies in ours. They are then in no snapshot of its
    session, and may be on another machine. So they are made again from `inherited`, which returns the streams of each
    of the session's ancestors, nearest first.
    """

    def __init__(self, folder: Path, inherited: Callable[[], Sequence[Sequence[Stream]]]) -> None:
        self._folder, self._inherited = folder, inherited
        self._streams: dict[Path, Stream] = {}

    def relocate(self, step: list[Node], streams: Mapping[str, Stream], session_id: str | None) -> list[Node]:
        """Return a paired step in which each result that names a spilled file names its new copy."""
        return [self._relocate_node(node, streams, session_id) if node.role == "tool" else node for node in step]

    def files(self) -> Iterator[SideFile]:
        """Yield the copies that the relocated results name."""
        return (SideFile(path, _chunks(stream)) for path, stream in self._streams.items())

    def _relocate_node(self, node: Node, streams: Mapping[str, Stream], session_id: str | None) -> Node:
        result = node.results[0]
        if result.spill and result.spill.path and result.spill.stream in streams:
            old_path, stream = result.spill.path, streams[result.spill.stream]
        elif session_id and (copy := self._find_earlier_copy(result, session_id)):
            old_path, stream = copy
        else:
            return node
        path = self._folder / _file_name(stream)
        while path in self._streams and self._streams[path] is not stream:  # Another stream has the same file name.
            path = path.with_name(f"{len(self._streams)}-{path.name}")
        self._streams[path] = stream
        content = tuple(
            structs.replace(part, text=part.text.replace(old_path, str(path))) if isinstance(part, Text) else part
            for part in result.content
        )
        moved = structs.replace(result, content=content, spill=Spill(str(path), stream.name))
        return node.with_parts(moved if isinstance(part, ToolResult) else part for part in node.parts)

    def _find_earlier_copy(self, result: ToolResult, session_id: str) -> tuple[str, Stream] | None:
        """Return the path of an earlier copy that the result names, and the stream that it was copied from."""
        for text in (part.text for part in result.content if isinstance(part, Text) and session_id in part.text):
            match = re.search(_EARLIER_COPY.format(re.escape(session_id)), text)
            if match and (stream := self._originals.get(match[1])):
                return match[0], stream
        return None

    @cached_property
    def _originals(self) -> dict[str, Stream | None]:
        """The ancestors' streams by the names of their copies. A name that is ambiguous maps to `None`."""
        originals: dict[str, Stream | None] = {}
        for streams in reversed(self._inherited()):
            counts = Counter(map(_file_name, streams))
            for stream in streams:
                name = _file_name(stream)
                originals[name] = stream if counts[name] == 1 else None
        return originals


def _file_name(stream: Stream) -> str:
    name = _NOT_IN_NAME.sub("_", stream.name.rpartition("/")[2]).lstrip(".")[-100:] or "output"
    return name if is_nameable(name) else f"_{name}_"


def _chunks(stream: Stream) -> Iterator[bytes]:
    with stream.open() as file:
        while chunk := file.read(1 << 20):
            yield chunk
