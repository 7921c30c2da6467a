"""Implements `dsh log`: builds the graph of the snapshots of a session and of its related sessions.

The messages of all of an agent's snapshots form one tree, and each snapshot is placed at its last message. Its parent
is the nearest snapshot above it in that tree, or else the origin that its session records.
"""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from msgspec import Struct

from dsh_resume.errors import DshError
from dsh_resume.ir import Head, IRError, Node, Note, Origin, Report, Session, Tally
from dsh_resume.ir.codec import decode_head
from dsh_resume.ir.node import NOTICE_PREFIX
from dsh_resume.ops.refs import continuation_notes, resolve, snapshot_info
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.store import Snapshot
from dsh_resume.store.model import Shape
from dsh_resume.system.cache import read_checked, write_checked
from dsh_resume.term.wording import SHORT_ID

Link = Literal["continued", "forked", "restored"]

_SessionKey = tuple[str, str]
"""An adapter's name and a session's id."""

_UNREADABLE = Tally(
    "unreadable",
    "warning",
    "Snapshot {which} cannot be read, so its position is a guess. `dsh inspect` says why.",
    "{n} snapshots ({which}) cannot be read, so their positions are a guess. `dsh inspect` says why.",
)

_NOT_CAPTURED = Tally(
    "not-captured",
    "info",
    "1 session that was restored from here has no snapshot yet: {which}.",
    "{n} sessions that were restored from here have no snapshot yet: {which}.",
)


class LogNode(Struct, frozen=True):
    """A snapshot in the graph.

    `parents` holds the nearest stored snapshot that it descends from, if there is one, and `link` says how it does.
    `origin` is the snapshot that it was restored from. `from_turn` is where a fork or a restore left its source.
    """

    id: str
    parents: tuple[str, ...]
    link: Link | None
    origin: str | None
    from_turn: int | None
    adapter: str
    session_id: str
    names: tuple[str, ...]
    title: str
    created: datetime
    trigger: str
    turns: int | None
    workspace: bool


class Lineage(Struct, frozen=True):
    """The graph around the snapshot `id`. Each of the `nodes` comes before its parent."""

    id: str
    nodes: tuple[LogNode, ...]
    notes: tuple[Note, ...]


class _Message:
    """A node of the message tree: a prompt, a response or our notice of a move. The root is no message."""

    __slots__ = ("children", "is_notice", "parent", "turns")

    def __init__(self, parent: "_Message | None" = None, *, is_prompt: bool = False, is_notice: bool = False) -> None:
        self.parent, self.is_notice = parent, is_notice
        self.children: dict[str, _Message] = {}  # The keys are fingerprints.
        self.turns: int = parent.turns if parent else 0
        if is_prompt:
            self.turns += 1

    def lineage(self) -> Iterator["_Message"]:
        """Yield this message and those before it, back to the first."""
        message = self
        while message.parent:
            yield message
            message = message.parent


class _Placed(NamedTuple):
    """A snapshot, and the message that it ends with, which is `None` if it cannot be read.

    `messages` has the message of each of its nodes, by the node's id.
    """

    snapshot: Snapshot
    shape: Shape
    end: _Message | None = None
    turns: int | None = None
    origin: Origin | None = None
    messages: dict[str, _Message] | None = None

    @property
    def id(self) -> str:
        return self.snapshot.id

    @property
    def session(self) -> _SessionKey:
        return _session_key(self.snapshot)

    @property
    def has_messages(self) -> bool:
        return self.end is not None and self.end.parent is not None

    @property
    def age(self) -> tuple[int, int, int, str]:
        """Return its order in its session. The time of saving only orders snapshots that differ in their workspace."""
        return self.shape.length, self.snapshot.updated or 0, self.snapshot.created, self.snapshot.id


class _Seniority(NamedTuple):
    """Orders sessions, so that of two with the same messages the original comes before the copy."""

    is_restored: bool
    updated: int
    length: int
    session_id: str


def log(ref: str = "latest", *, runtime: Runtime | None = None) -> Lineage:
    """Return the graph of a snapshot's session, and of the sessions related to it by forks, rewinds and restores."""
    with using(runtime) as runtime:
        snapshot, report = resolve(runtime, ref), Report()
        roots: defaultdict[str, _Message] = defaultdict(_Message)
        written = {(session.adapter, session.session_id) for session in runtime.store.written()}
        placed: list[_Placed] = []
        for adapter, session_id in sorted(_related_sessions(runtime, snapshot)):
            if snapshots := runtime.store.snapshots(adapter=adapter, session_id=session_id):
                placed += _place_session(runtime, snapshots, roots[adapter])
            elif (adapter, session_id) in written:
                report.count(_NOT_CAPTURED, f"{adapter} {session_id}")
        # The graph shows what continues the snapshot, as far as that is saved.
        runtime.warnings.add(*(note for note in continuation_notes(runtime, snapshot) if not note.data["saved"]))
        return Lineage(snapshot.id, tuple(_Graph(placed).nodes()), report.notes)


def _related_sessions(runtime: Runtime, snapshot: Snapshot) -> set[_SessionKey]:
    """Return the snapshot's session and all that restores and forks link to it, even those without a snapshot yet."""
    start = _session_key(snapshot)
    heads = {_session_key(head): head for head in runtime.store.sessions()} | {start: snapshot}
    links: defaultdict[_SessionKey, set[_SessionKey]] = defaultdict(set)
    for copy, source in _restores(runtime, heads):
        links[copy].add(source)
        links[source].add(copy)
    first_prompts = _FirstPromptCache(runtime)
    related, pending = {start}, [start]
    while pending:
        session = pending.pop()
        neighbours, head = links[session], heads.get(session)
        if head and (fingerprint := first_prompts.fingerprint(head)):
            for key, other in heads.items():
                if key not in related and _may_be_fork(other, head) and first_prompts.fingerprint(other) == fingerprint:
                    neighbours.add(key)
            ir_head = _cached_head(runtime, runtime.store.get(head.id) or head)  # The IR may just have been made.
            if ir_head and ir_head.origin:
                neighbours.add((ir_head.origin.adapter, ir_head.origin.session_id))
        pending += neighbours - related
        related |= neighbours
    first_prompts.save({head.id for head in heads.values()})
    return related


def _restores(runtime: Runtime, heads: dict[_SessionKey, Snapshot]) -> Iterator[tuple[_SessionKey, _SessionKey]]:
    """Yield each restored session with the session that it was restored from."""
    for written in runtime.store.written():
        if source := runtime.store.get(written.origin):
            yield (written.adapter, written.session_id), _session_key(source)
    for session, snapshot in heads.items():  # Recorded origins also show the restores that other machines made.
        ir_head = _cached_head(runtime, snapshot)
        if ir_head and ir_head.origin:
            yield session, (ir_head.origin.adapter, ir_head.origin.session_id)


def _may_be_fork(one: Snapshot, other: Snapshot) -> bool:
    """Return whether two sessions are worth reading to compare them. A fork into another folder keeps its title."""
    return one.adapter == other.adapter and (one.cwd == other.cwd or one.title == other.title)


class _FirstPromptCache:
    """Caches the fingerprint of each snapshot's first prompt in a file, which may be missing, damaged or unwritable."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._file = runtime, runtime.folders.cache / "first-prompts"
        self._stored = read_checked(self._file, dict[str, str]) or {}
        self._fingerprints = dict(self._stored)

    def fingerprint(self, snapshot: Snapshot) -> str:
        """Return the fingerprint, which is empty if the snapshot has no prompt or cannot be read."""
        if snapshot.id not in self._fingerprints:
            try:
                nodes = SnapshotReader(self._runtime, snapshot).session().log
            except DshError:
                return ""
            prompts = (index for index, node in enumerate(nodes.outline) if node.role == "user" and node.thread is None)
            self._fingerprints[snapshot.id] = next((_fingerprint(nodes[index]) for index in prompts), "")
        return self._fingerprints[snapshot.id]

    def save(self, current_ids: set[str]) -> None:
        """Write the cache if it has grown, with only the snapshots in `current_ids`."""
        if self._fingerprints != self._stored:
            current = {key: self._fingerprints[key] for key in current_ids & self._fingerprints.keys()}
            write_checked(self._file, current)


def _place_session(runtime: Runtime, snapshots: Sequence[Snapshot], root: _Message) -> Iterator[_Placed]:
    """Add the messages of one session's snapshots to the tree at `root`, and yield each snapshot with its end."""
    shapes = runtime.store.shapes(snapshots[0].adapter, snapshots[0].session_id)
    pending = sorted(
        (_Placed(snapshot, shapes.get(snapshot.id, Shape())) for snapshot in snapshots),
        key=lambda entry: (entry.shape.length, entry.snapshot.updated or 0, entry.snapshot.created),
    )
    while pending:
        longest = pending.pop()
        try:
            placed = _place_with_prefixes(runtime, longest, pending, root)
        except DshError:  # One bad snapshot must not hide the others, among which the user may seek a good one.
            runtime.warnings.count(_UNREADABLE, longest.id[:SHORT_ID])
            placed = [longest]
        yield from placed
        placed_ids = {entry.id for entry in placed}
        pending = [entry for entry in pending if entry.id not in placed_ids]


def _place_with_prefixes(
    runtime: Runtime, longest: _Placed, shorter: Sequence[_Placed], root: _Message
) -> list[_Placed]:
    """Place `longest`, and without reading them, those of `shorter` whose main file is a prefix of its own."""
    session = SnapshotReader(runtime, longest.snapshot).session()
    messages = _add_to_tree(session, root)
    nodes = [node for node in session.log.outline if node.thread is None and node.role != "event"]
    lines_needed = list(accumulate((0 if node.stream else node.line or 0 for node in nodes), max))

    def place(entry: _Placed, head: Head | None, node_count: int) -> _Placed:
        end = messages[nodes[node_count - 1].id] if node_count else root
        if head and head.leaf is not None:
            end = messages.get(head.leaf, end if head.leaf else root)
        turns = head.overview.turns if head and head.overview else end.turns
        return entry._replace(end=end, turns=turns, origin=session.head.origin, messages=messages)

    placed = [place(longest, session.head, len(nodes))]
    if longest.shape.length and shorter and all(node.line for node in nodes):
        main_file, _, _ = runtime.store.files(longest.id)[0]
        for entry, lines in _prefixes(runtime.store.chunks(longest.id, main_file), shorter):
            placed.append(place(entry, _cached_head(runtime, entry.snapshot), bisect_right(lines_needed, lines)))
    return placed


def _add_to_tree(session: Session, root: _Message) -> dict[str, _Message]:
    """Add a session's messages to the tree, and return the message of each node by its id.

    A response's further nodes and its results count as that same message, because parallel calls are siblings.
    """
    messages: dict[str, _Message] = {}
    replies: dict[str, str | None] = {}  # The id of the response that each node belongs to or follows.
    last = root
    for index, node in enumerate(session.log.outline):
        if node.thread is not None or node.id in messages:
            continue
        message = root if node.parent is None else messages.get(node.parent, last)
        is_prompt = node.role == "user"
        reply = None if is_prompt else replies.get(node.parent or "")
        starts_response = node.role == "assistant" and (node.reply is None or node.reply != reply)
        is_notice = node.ours and session.log[index].text.startswith(NOTICE_PREFIX)
        if is_prompt or starts_response or is_notice:
            reply, fingerprint = node.reply, _fingerprint(session.log[index])
            if fingerprint not in message.children:
                message.children[fingerprint] = _Message(message, is_prompt=is_prompt, is_notice=is_notice)
            message = message.children[fingerprint]
        replies[node.id] = reply
        messages[node.id] = last = message
    return messages


def _prefixes(chunks: Iterable[bytes], shorter: Sequence[_Placed]) -> Iterator[tuple[_Placed, int]]:
    """Yield each snapshot whose main file is a prefix of these bytes, with its number of whole lines.

    Both `shorter` and the result are in order of length.
    """
    sha, position, lines = hashlib.sha256(), 0, 0
    pending = [entry for entry in reversed(shorter) if entry.shape.digest]
    for chunk in chunks:
        start = 0
        while pending and (end := pending[-1].shape.length - position) <= len(chunk):
            sha.update(chunk[start:end])
            lines += chunk.count(b"\n", start, end)
            start = end
            entry = pending.pop()
            if entry.shape.digest == sha.digest():
                yield entry, lines
        if not pending:
            return
        sha.update(chunk[start:])
        lines += chunk.count(b"\n", start)
        position += len(chunk)


class _Graph:
    """Finds the parent of each placed snapshot, and lists the snapshots in the order in which they are drawn."""

    def __init__(self, placed: Sequence[_Placed]) -> None:
        self._placed = {entry.id: entry for entry in sorted(placed, key=lambda entry: entry.age)}
        self._parents: dict[str, _Placed] = {}
        self._restored: dict[str, int | None] = {}  # The first snapshots of restored sessions, and the turn of the cut.
        self._ending_at: defaultdict[_Message, list[_Placed]] = defaultdict(list)
        self._seniority: dict[_SessionKey, _Seniority] = {}
        for entry in self._placed.values():
            snapshot = entry.snapshot
            rank = _Seniority(entry.origin is not None, snapshot.updated or 0, entry.shape.length, snapshot.session_id)
            self._seniority[entry.session] = min(rank, self._seniority.get(entry.session, rank))
        for entry in sorted(self._placed.values(), key=lambda entry: self._seniority[entry.session]):
            if entry.end and entry.has_messages:
                self._ending_at[entry.end].append(entry)
        self._link_by_content()
        self._link_remaining()

    def nodes(self) -> Iterator[LogNode]:
        """Return the nodes, children first, with each line of descent in one piece.

        Where lines part, the one that stays in the session comes first.
        """
        children: defaultdict[str | None, list[_Placed]] = defaultdict(list)
        for entry in self._placed.values():
            parent = self._parents.get(entry.id)
            children[parent.id if parent else None].append(entry)
        forks = self._fork_turns(children)
        ordered, stack = [], sorted(children[None], key=lambda entry: entry.id in forks)
        while stack:
            entry = stack.pop()
            ordered.append(self._node(entry, forks))
            stack += sorted(children[entry.id], key=lambda child: child.id in forks)
        return reversed(ordered)

    def _link_by_content(self) -> None:
        """Link each snapshot to one that ends with the same message, or else to the nearest above it in the tree."""
        for message, entries in self._ending_at.items():
            if not message.is_notice and (parent := self._nearest(message.parent, entries[0], past_notices=False)):
                self._parents[entries[0].id] = parent
            for index, (previous, entry) in enumerate(pairwise(entries), 1):
                same_session = previous.session == entry.session
                self._parents[entry.id] = previous if same_session else _best_parent(entries[:index], entry)

    def _link_remaining(self) -> None:
        """Link the others by their origin, or, with no message to go by, to their session's next smaller snapshot."""
        previous_in_session: dict[_SessionKey, _Placed] = {}
        for entry in self._placed.values():
            previous = previous_in_session.get(entry.session)
            previous_in_session[entry.session] = entry
            if entry.id in self._parents:
                continue
            parent = None
            if previous and not (previous.has_messages and entry.has_messages):
                parent = previous
            elif entry.origin:
                parent, self._restored[entry.id] = self._parent_by_origin(entry.origin)
            if parent and all(ancestor.id != entry.id for ancestor in self._ancestry(parent)):
                self._parents[entry.id] = parent

    def _parent_by_origin(self, origin: Origin) -> tuple[_Placed | None, int | None]:
        """Return the snapshot nearest to where a restore cut its origin, and the turn of that cut."""
        source = self._placed.get(origin.snapshot)
        cut = source.messages.get(origin.leaf) if source and source.messages else None
        if source is None or cut is None:
            return source, None
        if cut is source.end:
            return source, cut.turns
        return self._nearest(cut, source, past_notices=True) or source, cut.turns

    def _nearest(self, start: _Message | None, child: _Placed, *, past_notices: bool) -> _Placed | None:
        """Return the nearest snapshot that ends at or above `start`.

        What lies above our notice of a move is a copy. There, the origin says what a snapshot descends from.
        """
        for message in start.lineage() if start else ():
            if message in self._ending_at:
                return _best_parent(self._ending_at[message], child)
            if message.is_notice and not past_notices:
                break
        return None

    def _ancestry(self, entry: _Placed | None) -> Iterator[_Placed]:
        while entry:
            yield entry
            entry = self._parents.get(entry.id)

    def _fork_turns(self, children: dict[str | None, list[_Placed]]) -> dict[str, int | None]:
        """Map each snapshot that leaves the line of its parent or of an elder sibling to the last turn they share."""
        forks = dict(self._restored)
        for parent_id, siblings in children.items():
            parent = self._placed[parent_id] if parent_id else None
            parent_session = parent.session if parent else None
            siblings = [entry for entry in siblings if entry.id not in self._restored]
            siblings.sort(key=lambda entry: (entry.snapshot.updated or 0, entry.shape.length, entry.id))
            siblings.sort(key=lambda entry: (entry.session != parent_session, self._seniority[entry.session]))
            if len(siblings) == 1 and siblings[0].session == parent_session:
                continue
            of_elders: set[_Message] = set()
            for entry in siblings:
                own_messages = []
                for message in entry.end.lineage() if entry.end else ():
                    if message in of_elders or (parent and message is parent.end):
                        if of_elders or entry.session != parent_session:
                            forks[entry.id] = message.turns
                        break
                    own_messages.append(message)
                of_elders.update(own_messages)
        return forks

    def _node(self, entry: _Placed, forks: dict[str, int | None]) -> LogNode:
        snapshot, parent = entry.snapshot, self._parents.get(entry.id)
        origin = entry.origin.snapshot if entry.origin and entry.id in self._restored else None
        link: Link | None = None
        if origin:
            link = "restored"
        elif entry.id in forks:
            link = "forked"
        elif parent:
            link = "continued"
        return LogNode(
            id=entry.id,
            parents=(parent.id,) if parent else (),
            link=link,
            origin=origin,
            from_turn=forks.get(entry.id),
            adapter=snapshot.adapter,
            session_id=snapshot.session_id,
            names=snapshot.names,
            title=snapshot.title,
            created=snapshot_info(snapshot).created,
            trigger=snapshot.trigger,
            turns=entry.turns,
            workspace="workspace" in entry.shape.layers,
        )


def _best_parent(candidates: Sequence[_Placed], child: _Placed) -> _Placed:
    """Choose among snapshots that end with the same message, which are in the order of their sessions' seniority.

    In the child's own session, that is the last one before it. Otherwise it is the last one of the senior session.
    """
    if own := [entry for entry in candidates if entry.session == child.session]:
        earlier = [entry for entry in own if entry.age <= child.age]
        return earlier[-1] if earlier else own[0]
    return [entry for entry in candidates if entry.session == candidates[0].session][-1]


def _session_key(snapshot: Snapshot) -> _SessionKey:
    return snapshot.adapter, snapshot.session_id


def _fingerprint(node: Node) -> str:
    """Return a hash that is equal in an agent's own copy of a message, but not in one that merely says the same."""
    identity = (node.role, node.time or node.id, node.text, [call.id for call in node.calls])
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:24]


def _cached_head(runtime: Runtime, snapshot: Snapshot) -> Head | None:
    """Return the head of the snapshot's IR if the IR cache has it, without making or repairing an IR."""
    try:
        return None if snapshot.reader is None else decode_head(runtime.store.ir_head(snapshot.id))
    except (DshError, IRError):
        return None
