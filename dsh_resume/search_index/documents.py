"""Cuts one state of a session into the passages that `dsh find` ranks, as its nodes come."""

import zlib
from collections.abc import Iterator
from enum import IntEnum

import zstandard
from msgspec import Struct

from dsh_resume.ir import Branch, Log, Node, dead_branches
from dsh_resume.ir.actions import Move
from dsh_resume.search_index.passages import absolute_path, changes_in, texts_of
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
        self._output_start = self._output_length = 0
        self._changes: dict[str, tuple[int, list[str]]] = {}  # The node and the paths, by the id of the call.

    def add(self, node: Node) -> None:
        index = len(self.log.outline)
        if node.parts or node.error:
            if node.id not in self._seen:  # Agents append some records again.
                self._seen.add(node.id)
                self.log.outline.append(node)
                self._add_texts(index, node)
                if self._with_output:
                    self._add_changes(index, node)
                self.log.outline.pop()
            self._whole_bytes_left -= len(node.native) if node.native else _CHUNK
        if self._whole_bytes_left > 0 or not (node.parts or node.native):
            self.log.outline.append(node)
        else:
            self.log.append_outline(node)

    def finish(self, branch: Branch, title: str, cwd: str | None) -> None:
        """Add what is known only at the end, and give each passage its turn. `branch` has no compactions."""
        self._end_output()
        for index, paths in self._changes.values():
            for path in paths:
                self._add(Kind.FILE, index, absolute_path(cwd or "", path))
        places = dict(_places(branch))
        for passage in self.passages:
            passage.turn, passage.branch = places.get(passage.node, (None, None))
        self._add(Kind.TITLE, -1, title)
        self._add(Kind.FOLDER, -1, (cwd or "").replace("\\", "/").rstrip("/").rpartition("/")[2])
        self.log, self._seen = Log(), set()  # The passages may wait in a batch, and need none of the nodes.

    def body(self, passage: Passage) -> bytes:
        return self._bodies.read(passage.offset, passage.length)

    def _add_texts(self, index: int, node: Node) -> None:
        if node.role == "user" or (self._output and self.log.outline[self._output_start].thread != node.thread):
            self._end_output()
        for kind, text in () if node.ours else texts_of(node):
            if kind == "user" and node.thread is None:  # A subagent's prompts are not the user's.
                self._add(Kind.LONG_PROMPT if len(text) > _LONG_PROMPT else Kind.PROMPT, index, text)
            elif kind == "assistant" and node.thread is None:
                self._add(Kind.REPLY, index, text)
            elif self._with_output and kind == "reasoning":
                self._add(Kind.REASONING, index, text)
            elif self._with_output:
                self._add_output(index, text)

    def _add_output(self, index: int, text: str) -> None:
        """Gather the tool output of one turn into fewer and longer passages, which are quicker to index."""
        if not self._output:
            self._output_start = index
        self._output.append(text)
        self._output_length += len(text)
        if self._output_length >= _CHUNK:
            self._end_output()

    def _end_output(self) -> None:
        self._add(Kind.OUTPUT, self._output_start, "\n".join(self._output))
        self._output, self._output_length = [], 0

    def _add_changes(self, index: int, node: Node) -> None:
        """Note the files that the node's calls change, and take back those of a call that has failed."""
        calls = node.calls
        for result in node.results:
            if result.is_error:
                self._changes.pop(result.call_id, None)
            calls += (nested.call for nested in result.nested if not nested.is_error)
        for call in calls:
            if changes := changes_in(call.action):
                paths = [change.path for change in changes]
                paths += (change.to for change in changes if isinstance(change, Move))
                self._changes[call.id if node.role == "assistant" else f"{index}/{call.id}"] = index, paths

    def _add(self, kind: Kind, index: int, text: str) -> None:
        if not text or text.isspace():
            return
        node = self.log.outline[index] if index >= 0 else None
        line = END if node is None else 0 if node.stream else node.line or 0
        self.characters += len(text)
        body = self._compress(text.encode(errors="replace"))
        self.passages.append(Passage(kind, index, line, digest_of(body), self._bodies.append(body), len(body)))


def _places(branch: Branch) -> Iterator[tuple[int, tuple[int | None, int | None]]]:
    """Yield the index of each node that has a turn, with the numbers of that and of its dead branch."""
    outline, turn, messages = branch.session.log.outline, 0, 0
    for step in branch.steps:
        turn += outline[step[0]].role == "user"
        for index in step:
            messages += outline[index].role in ("user", "assistant")
            yield index, (turn or None, None)
    if messages == sum(1 for node in outline if node.role in ("user", "assistant") and node.thread is None):
        return
    for number, dead in enumerate(dead_branches(branch.session), 1):
        turn = dead.turns
        for index in reversed(dead.own):
            yield index, (turn or None, number)
            turn -= outline[index].role == "user"
