"""The links of the main thread: which record ends the live branch, and which a compaction keeps."""

from collections.abc import Iterator

from dsh_cc.records import CompactMetadata, Record
from dsh_resume.ir import Node
from dsh_resume.sdk import shaped


class Chain:
    def __init__(self) -> None:
        self._parents: dict[str, str | None] = {}
        self._results: set[str] = set()
        self._last: str | None = None
        self._pointer: Record | None = None
        self._grew_since_pointer = False
        self._keeps: tuple[str, ...] = ()

    def point(self, record: Record) -> None:
        """Take a `last-prompt` record."""
        if record.leaf_uuid or record.explicit:
            self._pointer, self._grew_since_pointer = record, False

    def add(self, record: Record, node: Node) -> None:
        """Take a node of the main thread. A compaction is given what its boundary preserves."""
        repeated = node.id in self._parents
        self._parents.setdefault(node.id, node.parent)
        if record.subtype == "compact_boundary":
            self._pointer, self._keeps = None, self._preserved(record)
        elif node.role == "compaction":
            node.keeps, self._keeps = self._keeps, ()
        elif node.role == "tool":
            self._results.add(node.id)
        if record.type in ("user", "assistant", "attachment", "system") and not repeated:
            self._last, self._grew_since_pointer = node.id, True

    @property
    def leaf(self) -> str | None:
        """The last record, unless the pointer names another branch. After a kill the pointer merely lags."""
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
        broken = self._parents[ancestors[-1]] is not None if ancestors else False
        return self._last if broken or fork in ancestors else pointed

    def _ancestors(self, key: str | None) -> Iterator[str]:
        seen = set()
        while key is not None and key in self._parents and key not in seen:
            yield key
            seen.add(key)
            key = self._parents[key]

    def _preserved(self, boundary: Record) -> tuple[str, ...]:
        metadata = shaped(boundary.compact_metadata, CompactMetadata) or CompactMetadata()
        if metadata.preserved_messages:
            return metadata.preserved_messages.uuids
        if segment := metadata.preserved_segment:
            ancestors = list(self._ancestors(segment.tail_uuid))
            if segment.head_uuid in ancestors:
                return tuple(ancestors[ancestors.index(segment.head_uuid) :: -1])
        return ()
