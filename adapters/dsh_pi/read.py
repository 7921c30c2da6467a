"""Reads a pi session file, of format 1, 2 or 3, as nodes."""

import re
from collections.abc import Container, Generator, Iterator, Sequence
from pathlib import PurePosixPath

from msgspec import Raw, structs

from dsh_pi import records
from dsh_pi.messages import BRANCH_LABEL, EXTENSION_ROLES, ROLES, message_node, parts_of, take_apart, usage_of
from dsh_pi.records import ENTRIES, Entry, Message
from dsh_pi.system_prompt import SystemPrompt
from dsh_resume.ir import ContextItem, Environment, Head, Node, Note, Opaque, Origin, Report, Text
from dsh_resume.sdk import SKIPPED, Stream, mark_bookkeeping, mark_unknown, parse_time, shaped, title_from

_HEADER_MISSING = Note(
    "header-missing",
    "The file has lost its header, so pi cannot open it; the session's id is taken from the file's name.",
    "warning",
)

_CONVERSATION_TYPES = ("message", "custom_message", "compaction", "branch_summary", "context_edit")
_SETTING_TYPES = ("model_change", "thinking_level_change", "label")  # A restore into pi copies these.
BOOKKEEPING = frozenset({"session", "session_info", "custom", "usage", *_SETTING_TYPES})
"""The types of the entries that pi never sends. `custom` is an extension's state, and may hold approvals."""

_NO_PARENT = "#lost"  # The id of no entry, so that the core takes the link for broken, and bridges it.

_THINKING_REFUSED = re.compile(
    r"invalid\W+signature\W+in\W+thinking|invalid_encrypted_content|encrypted content .{0,200}could not be"
    r"|input\[\d+\]\.content\W+array too long|(corrupted|invalid) thought.signature",
    re.IGNORECASE,
)


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    """Yield the nodes of a session, and return its head."""
    main = streams[0]
    reader = Reader(main.name, {stream.name for stream in streams}, report)
    with main.open() as file:
        for line, raw, entry in ENTRIES.read(file, main.name, report):
            yield from reader.take(line, raw, entry)
    if reader.header is None and reader.leaf:
        report.add(_HEADER_MISSING)
    return reader.head()


class Reader:
    """Turns entries into nodes, in file order, and gathers the head on the way."""

    def __init__(self, name: str, streams: Container[str], report: Report) -> None:
        self._name, self._streams, self._report = name, streams, report
        self.header: records.Header | None = None
        self.leaf: str | None = None
        self._count = 0
        self._earlier: dict[str, str | None] = {}  # The entry before each one on its branch, across gaps too.
        self._system = SystemPrompt()
        self._title = self._prompt = self._previous_role = ""
        self._model: str | None = None
        self._provider: str | None = None
        self._origin: Origin | None = None
        self._is_restored = False  # Whether a restore wrote the current entry.
        self._has_prompt = self._can_restart = self._thinking_refused = False

    def head(self) -> Head:
        """Return the head, as far as the entries have been read.

        Its `meta` has the last model's `provider`, and `thinking` if the last response is an error that refuses it.
        """
        header = self.header or records.Header(_id_in_name(self._name))
        meta = {"provider": self._provider, "thinking": "refused" if self._thinking_refused else None}
        return Head(
            title=self._title or self._prompt,
            session_id=header.id,
            leaf=self.leaf,
            environment=Environment(cwd=header.cwd or self._system.cwd, model=self._model or header.model_id),
            origin=self._origin,
            meta={key: value for key, value in meta.items() if value} or None,
        )

    def take(self, line: int, raw: bytes, entry: Entry) -> list[Node]:
        """Return the entry's nodes. A header has none, and neither has a line that another program added."""
        if entry.type == "session":
            header = shaped(Raw(raw), records.Header)
            if self.header is None and header and header.id:
                self.header = header
            return []
        self._count += 1
        message = _message_in(entry, raw)
        node = self._message_node(line, raw, entry, message) if message else self._entry_node(line, raw, entry)
        if node is None:
            self._report.count(SKIPPED, f"{self._name} line {line}", line=line)
            node = Node("event")
        has_id = isinstance(entry.id, str) and entry.id != ""
        if not has_id and entry.type not in _CONVERSATION_TYPES + _SETTING_TYPES:
            return []

        role = message.role if message else ""
        if self.leaf is None:
            self._can_restart = role == "user" or role in EXTENSION_ROLES
        # Format 1 has no links: each entry follows the one before.
        node.id = entry.id if has_id else _id_at(self._count)
        parent = entry.parent_id if isinstance(entry.parent_id, str | None) and has_id else self.leaf
        if parent is None and self.leaf and not self._may_be_another_root(entry, node):
            parent = _NO_PARENT
        nodes = [*self._system.additions(message, node.id, raw), node] if message and role == "system" else [node]
        for each in nodes:
            each.parent, each.time, each.line = parent, parse_time(entry.timestamp), line
            self._earlier.setdefault(each.id, parent if parent is None or parent in self._earlier else self.leaf)
            parent = self.leaf = each.id
        if node.role == "assistant":
            node.reply = node.id
        elif node.role == "compaction":
            node.keeps = self._kept_by(node)
        self._previous_role = role
        return nodes

    def _may_be_another_root(self, entry: Entry, node: Node) -> bool:
        """Return whether a later entry without a parent can come from a rewind, rather than from a faulty writer.

        `/tree` leaves no parent only if it goes back to a prompt that is the first entry of the file.
        """
        if node.role in ("assistant", "tool", "compaction") or entry.type == "session_info":
            return False
        return self._can_restart or entry.type not in BOOKKEEPING

    def _message_node(self, line: int, raw: bytes, entry: Entry, message: Message) -> Node | None:
        """Return a message's node without its links, or `None` if the message has the wrong shape."""
        if message.role == "system":
            # It is not written back, since it fixes the prompt and the tool set. Without one, pi starts from today's.
            self._is_restored = False
            mark_bookkeeping(self._report, self._name, line)
            return self._system.event(message)
        if message.role not in ROLES:
            mark_unknown(self._report, self._name, line, f"{title_from(message.role)} message")
            return Node("event")
        node = message_node(message, raw, self._streams)
        if node is None:
            return None
        if message.role == "assistant":
            self._thinking_refused = bool(node.error and _THINKING_REFUSED.search(node.error))
            if node.role == "assistant" and node.model:
                self._model, self._provider = node.model, message.provider
        elif node.role == "event":  # The output of a `!!command`, which the user kept from the model.
            mark_bookkeeping(self._report, self._name, line)
        elif node.role == "user":
            # What a restore wrote must read back as it was written, whatever another agent's prompt looks like.
            if not self._is_restored or entry.dsh_prompt:
                take_apart(node)
        elif message.role in EXTENSION_ROLES and (entry.dsh_prompt or self._starts_first_run()):
            node.role = "user"
            node.parts = tuple(Text(part.text) if isinstance(part, Text) else part for part in node.parts)
        if node.role == "user":
            self._has_prompt = True
            self._prompt = self._prompt or title_from(node.text)
        return node

    def _starts_first_run(self) -> bool:
        """Return whether an extension's message here stands for the first prompt, as that of a `/goal` command does.

        pi does not record such a command. It writes the system prompt just before the message that starts a run.
        """
        return self._previous_role == "system" and not self._has_prompt

    def _entry_node(self, line: int, raw: bytes, entry: Entry) -> Node | None:
        """Return the node of an entry that is no message, without its links, or `None` if it has the wrong shape."""
        match entry.type:
            case "message" | "custom_message":
                return None
            case "compaction" | "branch_summary":
                node = _summary_node(entry.type, raw, self._model)
                if node and node.role == "event":
                    mark_bookkeeping(self._report, self._name, line)
                return node
            case "context_edit":
                node = _amendment(raw)
                if node and any(isinstance(part, Opaque) for part in node.parts):
                    mark_unknown(self._report, self._name, line, "context_edit block")
                return node
            case "custom":
                return Node("event", working_context=tuple(self._take_custom(Raw(raw))))
            case "session_info":
                self._is_restored = False  # A restore ends with the name.
                if info := shaped(Raw(raw), records.SessionInfo):
                    self._title = (info.name or "").strip()
            case "model_change":
                if change := shaped(Raw(raw), records.ModelChange):
                    self._model, self._provider = change.model_id, change.provider
        return Node("event", native=raw if entry.type in _SETTING_TYPES else None)

    def _take_custom(self, raw: Raw) -> Iterator[ContextItem]:
        """Take the origin from a `custom` entry, or yield the state of plan mode."""
        custom = shaped(raw, records.Custom)
        if custom is None:
            return
        if custom.custom_type == records.ORIGIN_TYPE and self._origin is None:
            self._origin, self._is_restored = shaped(custom.data, Origin), True
        # A restore writes the state also where no extension is there to end it. Its notice says the same.
        is_state = custom.custom_type == records.PLAN_MODE_TYPE and not self._is_restored
        if is_state and (state := shaped(custom.data, records.PlanModeState)):
            yield ContextItem("plan-mode", active=state.enabled)

    def _kept_by(self, compaction: Node) -> tuple[str, ...]:
        """Return the ids of what was added to the system prompt, and of the entries from the first kept one on.

        If that entry is not on the compaction's branch, pi keeps none.
        """
        first, additions = compaction.keeps[0], self._system.addition_ids
        path: list[str] = []  # From the compaction back.
        kept = 0
        ancestor = self._earlier[compaction.id]
        while ancestor is not None and (additions or (first in self._earlier and not kept)):
            path.append(ancestor)
            if ancestor == first:
                kept = len(path)
            ancestor = self._earlier[ancestor]
        return tuple(reversed([*path[:kept], *(node_id for node_id in path[kept:] if node_id in additions)]))


def _message_in(entry: Entry, raw: bytes) -> Message | None:
    """Return the entry's message, or `None` if it has none of the right shape."""
    if entry.type == "message":
        return shaped(entry.message, Message)
    message = shaped(Raw(raw), Message) if entry.type == "custom_message" else None
    return structs.replace(message, role="custom") if message else None


def _summary_node(kind: str, raw: bytes, model: str | None) -> Node | None:
    """Convert a compaction or a branch summary. So far, a compaction's `keeps` holds only its first kept entry."""
    entry = shaped(Raw(raw), records.SummaryEntry)
    if entry is None:
        return None
    if kind == "compaction":
        first = entry.first_kept_entry_id or _id_at(entry.first_kept_entry_index or 0)
        node = Node("compaction", (Text(entry.summary),), keeps=(first,), native=raw)
    elif entry.summary:
        node = Node("context", (Text(BRANCH_LABEL + entry.summary),), native=raw)
    else:
        node = Node("event")
    if usage := usage_of(entry.usage):
        node.usage, node.model = usage, model
    return node


def _amendment(raw: bytes) -> Node | None:
    """Convert a `context_edit`, which hides or replaces an earlier entry."""
    edit = shaped(Raw(raw), records.ContextEdit)
    if edit is None:
        return None
    if edit.replacement is None:
        return Node("event", amends=edit.target_id)
    # An amendment without parts hides its target, which an empty replacement must not.
    parts = parts_of(edit.replacement.content) or (Text(""),)
    return Node("event", parts, amends=edit.target_id)


def _id_at(index: int) -> str:
    """Return the id that we give to an entry without one. The header has index 0."""
    return f"#{index}"


def _id_in_name(name: str) -> str:
    """Return the session id in a file's name, which pi makes as `<time>_<id>.jsonl`."""
    stem = PurePosixPath(name).stem
    return stem.partition("Z_")[2] or stem
