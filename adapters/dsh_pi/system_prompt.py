"""Follows pi's `system` messages, of which the first sets the sections of the prompt and later ones change them."""

import re
from collections.abc import Iterator

from dsh_pi.messages import parts_of
from dsh_pi.records import Message
from dsh_resume.ir import ContextItem, Node, Part, Text

_OWN_SECTIONS = frozenset(
    {
        # pi's description of itself and of its set-up
        *("preamble", "tools", "rules", "docs", "model", "cwd", "skills", "codemode", "mcp_servers"),
        # The text of instruction files, of which only the paths travel
        *("addendum", "project_context"),
    }
)

ADDITION = {"kind": "system-prompt"}
"""The `meta` of an addition's node."""

_INSTRUCTIONS = re.compile(r'^<project_instructions path="(.+)">$', re.MULTILINE)


class SystemPrompt:
    """Turns what extensions added to the prompt into context. Those nodes have the ids in `addition_ids`."""

    def __init__(self) -> None:
        self.cwd: str | None = None
        self.addition_ids: set[str] = set()
        self._id_by_section: dict[str, str] = {}
        self._files: dict[str, None] = {}  # An ordered set of all instruction files so far.

    def event(self, message: Message) -> Node:
        """Return the message's own node, without links. It says which instruction files are loaded."""
        sections = message.sections or {}
        if self.cwd is None and (cwd := sections.get("cwd")):
            self.cwd = cwd.removeprefix("<cwd>\n").removesuffix("\n</cwd>")
        meta = {"instructions": "APPEND_SYSTEM.md"} if sections.get("addendum") else None
        if "project_context" not in sections:
            return Node("event", meta=meta)
        loaded = _INSTRUCTIONS.findall(sections["project_context"] or "")
        self._files.update(dict.fromkeys(loaded))
        items = (ContextItem("instructions", path, active=path in loaded) for path in self._files)
        return Node("event", meta=meta, working_context=tuple(items))

    def additions(self, message: Message, entry_id: str, raw: bytes) -> Iterator[Node]:
        """Yield nodes with ids for the text that is not pi's own. A section's new state hides its earlier one."""
        if parts := tuple(part for part in parts_of(message.content) if part != Text("")):
            supplied = (Text(part.text, supplied=True) if isinstance(part, Text) else part for part in parts)
            yield self._addition(f"{entry_id}/content", raw, *supplied)
        for name, text in (message.sections or {}).items():
            if name in _OWN_SECTIONS:
                continue
            if earlier := self._id_by_section.pop(name, None):
                yield Node("event", id=f"{entry_id}/-{name}", amends=earlier)
            if text:
                self._id_by_section[name] = f"{entry_id}/+{name}"
                yield self._addition(self._id_by_section[name], raw, Text(text, supplied=True))

    def _addition(self, node_id: str, raw: bytes, *parts: Part) -> Node:
        """Return a node that a restore into pi writes as a message, or leaves out if it comes from another store."""
        self.addition_ids.add(node_id)
        native = raw if all(isinstance(part, Text) for part in parts) else None
        label = Text("Added to the system prompt:", supplied=True)
        return Node("context", (label, *parts), id=node_id, meta=dict(ADDITION), native=native)
