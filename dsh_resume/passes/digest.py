"""A digest of a conversation's content. Agents rewrite their files, so bytes cannot show that a past is unchanged."""

import hashlib

from dsh_resume.ir import Node, Text, ToolCall, ToolResult


class ContentDigest:
    """Covers what survives every format: what was said, which calls were made, and what they returned."""

    def __init__(self) -> None:
        # Apart, since some formats hold a response's text in one piece, before its calls.
        self._said, self._done = hashlib.sha256(), hashlib.sha256()

    def add(self, node: Node) -> None:
        if node.role in ("event", "compaction") or node.ours:
            return
        for part in node.parts:
            if isinstance(part, Text) and not part.injected:
                self._said.update("".join(part.text.split()).encode())
            elif isinstance(part, ToolCall):
                self._done.update(part.id.encode())
            elif isinstance(part, ToolResult):
                # A format that holds one text for a result puts line ends between its parts.
                text = "".join(each.text for each in part.content if isinstance(each, Text))
                self._done.update(text.replace("\n", "").strip().encode())

    def copy(self) -> "ContentDigest":
        other = ContentDigest()
        other._said, other._done = self._said.copy(), self._done.copy()
        return other

    def hex(self) -> str:
        return hashlib.sha256(self._said.digest() + self._done.digest()).hexdigest()[:32]
