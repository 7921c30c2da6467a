"""A digest of a conversation's content. Agents rewrite their files, so bytes cannot show that a past is unchanged."""

import hashlib

from dsh_resume.ir import Node, Text, ToolCall, ToolResult


class ContentDigest:
    """Covers what survives every format: what was said, which calls were made, and what they returned."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, node: Node) -> None:
        if node.role in ("event", "compaction") or node.ours:
            return
        for part in node.parts:
            if isinstance(part, Text) and not part.injected:
                self._hash.update(part.text.strip().encode())
            elif isinstance(part, ToolCall):
                self._hash.update(part.id.encode())
            elif isinstance(part, ToolResult):
                self._hash.update(
                    "".join(each.text for each in part.content if isinstance(each, Text)).strip().encode()
                )

    def copy(self) -> "ContentDigest":
        other = ContentDigest()
        other._hash = self._hash.copy()
        return other

    def hex(self) -> str:
        return self._hash.hexdigest()[:32]
