"""Cuts one state of a session into the passages that `dsh find` ranks, as its nodes come."""

import zlib
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import zstandard
from msgspec import Struct

from dsh_resume.ir import Branch, Log, Node, Subagent
from dsh_resume.ir.actions import Move
from dsh_resume.search_index.passages import absolute_path, changes_in, dead_places, texts_of
from dsh_resume.system.spool import Spool

_LONG_PROMPT = 1500  # characters
_CHUNK = 16_000  # characters of tool output in a passage
_WHOLE_NODES = 16 << 20  # Copying a node without its body takes time, so it is done only beyond this many bytes.

END = 1 << 40
"""The line of the passages that describe the whole session. They are made anew whenever it is read."""


class Kind(IntEnum):
    """What a passage is. A `LONG_PROMPT` is mostly pasted, and a `FILE` is the path of one that was changed."""

    TITLE = 0
    PROMPT = 1
    LONG_PROMPT = 2
    REPLY = 3
    FILE = 4
    FOLDER = 5
    REASONING = 6
    OUTPUT = 7


class Passage(Struct, gc=False):
    """Some text, which lies compressed in its builder's spool. `node` is the index of the node where it begins.

    `line` is that node's line in the main file. `branch` is the number of a dead branch.
    """

    kind: Kind
    node: int
    line: int
    digest: int
    offset: int
    length: int
    turn: int | None = None
    branch: int | None = None


class _Start(NamedTuple):
    """Where a passage begins: the index of a node, or -1, and its line, which is 0 outside the main file."""

    node: int
    line: int


_WHOLE_SESSION = _Start(-1, END)


def digest_of(data: bytes) -> int:
    """Return a number that tells a text from the others of its session."""
    return (zlib.adler32(data) >> 1) << 32 | zlib.crc32(data)


class PassageBuilder:
    """Takes a session's nodes in order. `log` has their outlines, and `characters` counts the text."""

    def __init__(self, *, with_output: bool) -> None:
        self._with_output = with_output
        self.log = Log()
        self.passages: list[Passage] = []
        self.characters = 0
        self._compress = zstandard.ZstdCompressor(level=-1, write_checksum=True).compress
        self._bodies = Spool()
        self._whole_bytes_left = _WHOLE_NODES
        self._seen: set[str] = set()
        self._output: list[str] = []
        self._output_start, self._output_length = _WHOLE_SESSION, 0
        self._thread: str | None = None  # That of the last node.
        self._changes: dict[tuple[str | None, str], tuple[_Start, list[str]]] = {}  # By the subagent and the call.

    def add(self, node: Node) -> None:
        start = _Start(len(self.log.outline), 0 if node.stream else node.line or 0)
        if node.parts or node.error:
            if node.id not in self._seen:  # Agents append some records again.
                self._seen.add(node.id)
                self._add_texts(start, node)
                if self._with_output:
                    self._add_changes(start, node)
            self._whole_bytes_left -= len(node.native) if node.native else _CHUNK
        if self._whole_bytes_left > 0 or not (node.parts or node.native):
            self.log.outline.append(node)
        else:
            self.log.append_outline(node)

    def subagent(self, subagent: Subagent) -> Callable[[Node], None]:
        """Return what takes a subagent's nodes, after the session's own. They are output of the call that began it."""
        self._end_output()
        start = _Start(self._nodes_by_call.get(subagent.call_id or "", -1), 0)

        def add(node: Node) -> None:
            for _, text in texts_of(node):
                self._add_output(start, text)
            self._add_changes(start, node, subagent.stream)

        return add

    @cached_property
    def _nodes_by_call(self) -> dict[str, int]:
        return {call.id: index for index, node in enumerate(self.log.outline) for call in node.calls}

    def finish(self, branch: Branch, title: str, cwd: str | None) -> None:
        """Add what is known only at the end, and give each passage its turn. `branch` has no compactions."""
        self._end_output()
        for start, paths in self._changes.values():
            for path in paths:
                self._add(Kind.FILE, start, absolute_path(cwd or "", path))
        places = dict(_places(branch))
        for passage in self.passages:
            passage.turn, passage.branch = places.get(passage.node, (None, None))
        self._add(Kind.TITLE, _WHOLE_SESSION, title)
        self._add(Kind.FOLDER, _WHOLE_SESSION, (cwd or "").replace("\\", "/").rstrip("/").rpartition("/")[2])
        self.log, self._seen = Log(), set()  # The passages may wait in a batch, and need none of the nodes.

    def body(self, passage: Passage) -> bytes:
        return self._bodies.read(passage.offset, passage.length)

    def _add_texts(self, start: _Start, node: Node) -> None:
        if node.role == "user" or node.thread != self._thread:
            self._end_output()
        self._thread = node.thread
        for kind, text in () if node.ours else texts_of(node):
            if kind == "user" and node.thread is None:  # A subagent's prompts are not the user's.
                self._add(Kind.LONG_PROMPT if len(text) > _LONG_PROMPT else Kind.PROMPT, start, text)
            elif kind == "assistant" and node.thread is None:
                self._add(Kind.REPLY, start, text)
            elif self._with_output and kind == "reasoning":
                self._add(Kind.REASONING, start, text)
            elif self._with_output:
                self._add_output(start, text)

    def _add_output(self, start: _Start, text: str) -> None:
        """Gather the tool output of one turn into fewer and longer passages, which are quicker to index."""
        if not self._output:
            self._output_start = start
        self._output.append(text)
        self._output_length += len(text)
        if self._output_length >= _CHUNK:
            self._end_output()

    def _end_output(self) -> None:
        self._add(Kind.OUTPUT, self._output_start, "\n".join(self._output))
        self._output, self._output_length = [], 0

    def _add_changes(self, start: _Start, node: Node, subagent: str | None = None) -> None:
        """Note the files that the node's calls change, and take back those of a call that has failed."""
        calls = node.calls
        for result in node.results:
            if result.is_error:
                self._changes.pop((subagent, result.call_id), None)
            calls += (nested.call for nested in result.nested if not nested.is_error)
        for call in calls:
            if changes := changes_in(call.action):
                paths = [change.path for change in changes]
                paths += (change.to for change in changes if isinstance(change, Move))
                name = call.id if node.role == "assistant" else f"{node.id}/{call.id}"
                self._changes[subagent, name] = start, paths

    def _add(self, kind: Kind, start: _Start, text: str) -> None:
        if not text or text.isspace():
            return
        self.characters += len(text)
        body = self._compress(text.encode(errors="replace"))
        self.passages.append(Passage(kind, *start, digest_of(body), self._bodies.append(body), len(body)))


def _places(branch: Branch) -> Iterator[tuple[int, tuple[int | None, int | None]]]:
    """Yield the index of each node that has a turn, with the numbers of that and of its dead branch."""
    outline, turn, messages = branch.session.log.outline, 0, 0
    for step in branch.steps:
        turn += outline[step[0]].role == "user"
        for index in step:
            messages += outline[index].role in ("user", "assistant")
            yield index, (turn or None, None)
    if messages != sum(1 for node in outline if node.role in ("user", "assistant") and node.thread is None):
        yield from dead_places(branch.session)
