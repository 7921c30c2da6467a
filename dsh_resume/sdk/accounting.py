"""Accounts for every record that a reader is given, so that nothing is dropped without a note.

A record is accounted for if it became a message, or if the adapter says that it is the agent's own bookkeeping. Any
other record is unknown: a loss if it may be on the live branch, and a warning otherwise. `Lines.read` registers the
records, so a reader cannot forget one.
"""

from collections.abc import Collection, Iterator

from dsh_resume.ir import Node, Report, Tally

UNKNOWN = Tally(
    "record-unknown",
    "loss",
    "1 record is of a type that the adapter does not know ({which}), so what it holds may be missing.",
    "{n} records are of types that the adapter does not know ({which}), so what they hold may be missing.",
)
_UNKNOWN_ELSEWHERE = Tally(
    "record-unknown",
    "warning",
    "1 record outside the live branch is of a type that the adapter does not know ({which}).",
    "{n} records outside the live branch are of types that the adapter does not know ({which}).",
)
_UNCLASSED = Tally(
    "record-unknown",
    "info",
    "1 record is not a message, and the adapter does not say what it is ({which}).",
    "{n} records are not messages, and the adapter does not say what they are ({which}).",
)

_LONGEST_TYPE = 60

_Location = tuple[str, int]
"""A stream's name and a line number."""


def mark_bookkeeping(report: Report, stream: str, line: int) -> None:
    """Say that a record holds nothing of the conversation, where its `type` alone does not tell."""
    if isinstance(report, Accounts):
        report.settle((stream, line))


def mark_unknown(report: Report, stream: str, line: int, record_type: str) -> None:
    """Say that a record, or a part of it, is not understood. `record_type` names it in the note."""
    if isinstance(report, Accounts):
        report.unknown[stream, line] = record_type


class Accounts(Report):
    """The report that a reader is given. It also tracks which records are not accounted for yet.

    `bookkeeping` is the adapter's list of record types. An adapter without one is older than this accounting.
    """

    def __init__(self, main_stream: str, bookkeeping: Collection[str] | None) -> None:
        super().__init__()
        self.unknown: dict[_Location, str] = {}
        self._main_stream, self._bookkeeping = main_stream, bookkeeping
        self._open: dict[_Location, str] = {}
        self._settled: dict[str, bytearray] = {}  # A flag for each line, since a reader may pass a stream twice.
        self._current: _Location = main_stream, 0
        self._links: dict[str, tuple[str | None, bool]] = {}  # Each node's parent, and whether it is a prompt.
        self._nodes: dict[_Location, Node] = {}  # The nodes of the records that are not accounted for.
        self._last_id: str | None = None

    def register(self, stream: str, line: int, record: object) -> None:
        """Take note of a record that the reader is about to get."""
        self._current = location = stream or self._main_stream, line
        record_type = record.get("type") if isinstance(record, dict) else getattr(record, "type", None)
        if not isinstance(record_type, str):
            record_type = ""
        if record_type not in (self._bookkeeping or ()) and not self._is_settled(location):
            self._open[location] = record_type

    def receive(self, node: Node) -> None:
        """Take note of a node that the reader has made. An event that says nothing accounts for nothing."""
        location = (node.stream or self._main_stream, node.line) if node.line else self._current
        self._links.setdefault(node.id, (node.parent, node.role == "user"))
        if node.thread is None:
            self._last_id = node.id
        if node.role != "event" or node.amends or node.error is not None or node.working_context:
            self.settle(location)
        if location in self._open or location in self.unknown:
            self._nodes[location] = node.with_parts(())

    def settle(self, location: _Location) -> None:
        stream, line = location
        flags = self._settled.get(stream) or self._settled.setdefault(stream, bytearray())
        if line >= len(flags):
            flags.extend(bytes(line + 1024 - len(flags)))
        flags[line] = True
        self._open.pop(location, None)

    def count(self, tally: Tally, which: str = "", *, n: int = 1, line: int | None = None) -> None:
        if line == self._current[1] and tally.level == "loss":  # A damaged record needs no second note.
            self.settle(self._current)
        super().count(tally, which, n=n, line=line)

    def close(self, leaf: str | None) -> None:
        """Count the records that are still unaccounted for. `leaf` ends the live branch, as in `Head`."""
        records = self._open | self.unknown
        if not records:
            return
        path = list(self._ancestors(self._last_id if leaf is None else leaf))
        # Beyond a broken link the live branch is not known here: the core bridges it later.
        is_whole = bool(path) and self._links[path[-1]][0] is None
        live = set(path if is_whole else self._links)
        for location, record_type in records.items():
            if self._bookkeeping is None and location not in self.unknown:
                tally = _UNCLASSED
            else:
                tally = _UNKNOWN_ELSEWHERE if self._is_elsewhere(self._nodes.get(location), live) else UNKNOWN
            super().count(tally, record_type[:_LONGEST_TYPE] or "no type", line=location[1])

    def _is_settled(self, location: _Location) -> bool:
        stream, line = location
        flags = self._settled.get(stream, b"")
        return line < len(flags) and bool(flags[line])

    def _is_elsewhere(self, node: Node | None, live: set[str]) -> bool:
        """Return whether a node is certainly a subagent's, or part of a turn that was abandoned.

        Merely hanging beside the live branch proves nothing: parallel results do, and so does what follows the leaf.
        """
        if node is None:
            return False
        if node.thread is not None:
            return True
        for ancestor in self._ancestors(node.id):
            if ancestor in live:
                return False
            parent, is_prompt = self._links[ancestor]
            if is_prompt and parent in self._links:
                return True
        return False

    def _ancestors(self, node_id: str | None) -> Iterator[str]:
        """Yield a node and its ancestors. A broken link ends them."""
        seen = set()
        while node_id is not None and node_id in self._links and node_id not in seen:
            seen.add(node_id)
            yield node_id
            node_id = self._links[node_id][0]
