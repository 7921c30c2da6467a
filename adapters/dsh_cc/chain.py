"""Follows the links between records: finds the live leaf, what a compaction preserves, and links that are wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from dsh_cc.records import CompactMetadata, Record
from dsh_resume.ir import Node
from dsh_resume.sdk import shaped

_LEAF_TYPES = ("user", "assistant", "attachment", "system")


@dataclass(slots=True, eq=False)
class _Step:
    """A message from the user's side, a response or a summary, with the results and attachments that hang from it."""

    kind: Literal["input", "prompt", "response", "summary"]
    parent: "_Step | None"
    reply: str | None = None
    has_text: bool = False
    has_result: bool = False
    is_continued: bool = False


class Chain:
    """Takes the nodes of the main conversation in file order, and corrects their parents."""

    def __init__(self) -> None:
        self._parents: dict[str, str | None] = {}
        self._steps: dict[str | None, _Step | None] = {}
        self._results: set[str] = set()
        self._replies: set[str] = set()
        self._last: str | None = None
        self._pointer: Record | None = None
        self._grew_since_pointer = False
        self._keeps: tuple[str, ...] = ()
        self._kept_tail: tuple[str, str] | None = None  # The last message that a summary preserves, and that summary.

    def set_pointer(self, record: Record) -> None:
        """Take a `last-prompt` record, which points to a leaf."""
        if record.leaf_uuid or record.explicit:
            self._pointer, self._grew_since_pointer = record, False

    def add(self, record: Record, node: Node) -> None:
        """Add a node. A compaction is given what its boundary preserves."""
        if node.id in self._parents:
            return
        if record.subtype == "compact_boundary":
            self._add_boundary(record, node)
        elif record.type in _LEAF_TYPES and node.role != "tool" and node.parent != self._last:
            self._correct_parent(node)
        if node.role == "compaction":
            node.keeps, self._keeps = self._keeps, ()
            self._kept_tail = (node.keeps[-1], node.id) if node.keeps else None
        elif node.role == "tool":
            self._results.add(node.id)
        elif node.role == "assistant":
            self._replies.add(node.id)
        self._parents[node.id] = node.parent
        self._steps[node.id] = self._step_of(record, node)
        if record.type in _LEAF_TYPES:
            self._last, self._grew_since_pointer = node.id, True

    @property
    def leaf(self) -> str | None:
        """Return the last record's id, unless the pointer names another branch. After a kill it merely lags."""
        if self._pointer is None:
            return self._last
        pointed = self._pointer.leaf_uuid or ""
        if self._pointer.explicit and not self._grew_since_pointer and (not pointed or pointed in self._parents):
            return pointed
        if pointed not in self._parents:
            return self._last
        ancestors = list(self._ancestors(self._last))
        # The results of parallel calls hang beside the chain, and are no branch.
        fork = self._parents[pointed] if pointed in self._results else pointed
        has_gap = bool(ancestors) and self._parents[ancestors[-1]] is not None
        return self._last if has_gap or fork in ancestors else pointed

    def _add_boundary(self, record: Record, node: Node) -> None:
        """Hang a boundary from the end of the history before it.

        Claude Code never follows that link. After a resume it often names a message that was only on the screen.
        """
        keeps = self._preserved(record)
        tail = next((key for key in reversed(keeps) if key in self._parents), None)
        if node.parent is not None and node.parent not in self._parents:
            node.parent = tail or self._last
        elif tail and self._parents.get(keeps[0]) == node.parent:  # "Summarize up to here" leaves the later turns.
            node.parent = tail
        self._pointer, self._keeps, self._kept_tail = None, keeps, None

    def _correct_parent(self, node: Node) -> None:
        """Hang a node from the end of the conversation if its own link would cut that off by mistake."""
        if (
            self._kept_tail and node.parent == self._kept_tail[0]
        ):  # Claude Code puts what it preserved behind the summary.
            node.parent = self._kept_tail[1]
        if node.parent is not None and self._is_wrong_link(node):
            node.meta = (node.meta or {}) | {"recorded-parent": node.parent}
            node.parent = self._last

    def _is_wrong_link(self, node: Node) -> bool:
        """Return whether a node forks off in a place where no rewind can, and so leaves finished work behind.

        A rewind goes back to just before something that the user sent. Only a program can go back to a response.
        """
        if self._pointer and self._pointer.explicit and self._pointer.leaf_uuid == node.parent:
            return False
        # A resume drops a response that holds only thinking or an unanswered call.
        cut = [
            step
            for step in self._steps_after(node.parent)
            if step.kind != "response" or step.has_text or step.has_result
        ]
        if not cut or cut[0].kind in ("input", "prompt"):
            return False
        if any(step.kind == "summary" for step in cut):
            return True
        if node.parent in self._replies:
            return False
        is_retry = node.role == "assistant"
        return any(step.kind == "prompt" or (step.has_result and not is_retry) for step in cut)

    def _steps_after(self, key: str | None) -> list[_Step]:
        """Return the steps from after a node's own up to the last record, or none if that is on another branch."""
        fork, step = self._steps.get(key), self._steps.get(self._last)
        if fork is None or not fork.is_continued:
            return []
        steps = []
        while step is not None and step is not fork:
            steps.append(step)
            step = step.parent
        return steps[::-1] if step else []

    def _step_of(self, record: Record, node: Node) -> _Step | None:
        """Return the step that a node joins or begins."""
        parent = step = self._steps.get(node.parent)
        if node.role == "assistant":
            if step is None or step.kind != "response" or step.reply != node.reply:
                step = _Step("response", parent, node.reply)
            step.has_text = step.has_text or bool(node.text)
        elif node.role == "tool":
            if step:
                step.has_result = True
        elif node.role == "compaction":
            step = _Step("summary", parent)
        elif node.role == "user":
            step = _Step("prompt", parent)
        elif node.role == "context" and record.type != "attachment" and (record.dsh_role or not record.is_meta):
            step = _Step("input", parent)
        if parent and step is not parent:
            parent.is_continued = True
        return step

    def _ancestors(self, key: str | None) -> Iterator[str]:
        seen = set()
        while key is not None and key in self._parents and key not in seen:
            yield key
            seen.add(key)
            key = self._parents[key]

    def _preserved(self, boundary: Record) -> tuple[str, ...]:
        """Return the ids of the messages that stay in the context across a compaction boundary."""
        metadata = shaped(boundary.compact_metadata, CompactMetadata) or CompactMetadata()
        if messages := metadata.preserved_messages:
            return messages.uuids
        if segment := metadata.preserved_segment:
            ancestors = list(self._ancestors(segment.tail_uuid))
            if segment.head_uuid in ancestors:
                return tuple(ancestors[ancestors.index(segment.head_uuid) :: -1])
        return ()
