"""Reads a transcript and its side files as nodes, and finds the live branch, the title, the id and the folder."""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any

import msgspec

from dsh_cc.chain import Chain
from dsh_cc.nodes import WRONG_SHAPE, NodeMaker, unknown_type
from dsh_cc.records import RECORDS, Record, SubagentMeta, Worktree
from dsh_cc.working_context import PLAN_MODE_OFF, PLAN_MODE_ON
from dsh_resume.ir import Environment, Git, Head, Node, Origin, Report, Subagent
from dsh_resume.sdk import SKIPPED, Stream, mark_bookkeeping, mark_unknown, parse_time, shaped, title_from

_SUBAGENT = re.compile(r"(?:.*/subagents/(?:.*/)?)?agent-([^/]+)\.jsonl")
_META_LIMIT = 1 << 20
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class SessionMetadata:
    """Gathers what the records say of the session as a whole: its id, its title and where it ran.

    `subagent` says that the file holds nothing but a subagent's transcript.
    """

    def __init__(self, file_name: str, *, subagent: bool) -> None:
        self.subagent = subagent
        self.origin: Origin | None = None
        self.prompt = ""
        self._stem = PurePosixPath(file_name).stem
        self._recorded_id: str | None = None
        self._first_cwd: str | None = None
        self._relocated_cwd: str | None = None
        self._worktree: Worktree | None = None
        self._custom_title = self._ai_title = ""
        self._summaries: dict[str, str] = {}
        self._branch: str | None = None
        self._version: str | None = None
        self._model: str | None = None
        self._uuids: set[str] = set()

    def is_main(self, record: Record) -> bool:
        """Return whether a record belongs to the file's own conversation, and not to a subagent within it."""
        return self.subagent or not record.is_sidechain

    def add_record(self, record: Record) -> None:
        self._custom_title = record.custom_title or self._custom_title
        self._ai_title = record.ai_title or self._ai_title
        if record.type == "summary" and record.leaf_uuid and isinstance(record.summary, str):
            self._summaries[record.leaf_uuid] = record.summary
        elif record.type == "relocated" and isinstance(record.relocated_cwd, str):
            self._relocated_cwd = record.relocated_cwd
        elif record.type == "worktree-state":
            self._worktree = shaped(record.worktree_session, Worktree)
        if not record.uuid or not self.is_main(record):
            return
        self._uuids.add(record.uuid)
        self._first_cwd = self._first_cwd or record.cwd
        self._branch = record.git_branch or self._branch
        self._version = record.version if isinstance(record.version, str) else self._version
        if record.dsh_origin:
            self.origin = shaped(record.dsh_origin, Origin)
        if not self.subagent:
            self._recorded_id = record.session_id or self._recorded_id
        elif record.agent_id and not self._recorded_id:
            self._recorded_id = f"agent-{record.agent_id}"

    def add_node(self, node: Node) -> None:
        self._model = node.model or self._model
        if node.role == "user" and not self.prompt:
            self.prompt = title_from(node.text)

    @property
    def cwd(self) -> str | None:
        """Return the folder in which `claude --resume` continues. The `cwd` of later records only follows the shell."""
        return self._relocated_cwd or (self._worktree.worktree_path if self._worktree else self._first_cwd)

    @property
    def meta(self) -> dict[str, str] | None:
        meta = {"kind": "subagent"} if self.subagent else {}
        start = self._worktree.original_cwd if self._worktree else self._first_cwd
        if start and start != self.cwd:
            meta["moved-from"] = start
        return meta or None

    @property
    def session_id(self) -> str:
        """Return the file's name if it is a UUID, else the recorded id.

        Claude Code goes by the file's name, since a fork's first records may have the id of its source.
        """
        if _UUID.fullmatch(self._stem):
            return self._stem
        return self._recorded_id or self._stem

    @property
    def title(self) -> str:
        """Return the best title that the records have, else the first prompt.

        The `summary` records of old releases are often about another session, so their leaf must be in this one.
        """
        summaries = (text for leaf, text in reversed(self._summaries.items()) if leaf in self._uuids)
        return self._custom_title or self._ai_title or next(summaries, "") or self.prompt

    @property
    def environment(self) -> Environment:
        git = Git(branch=self._branch) if self._branch and self._branch != "HEAD" else None
        return Environment(self.cwd, git, agent_version=self._version, model=self._model)


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    """Yield the nodes of a session, and return its head."""
    main, *side_streams = streams
    with main.open() as file:
        metadata = SessionMetadata(main.name, subagent=is_subagent(record for _, _, record in RECORDS.read(file)))
        file.seek(0)
        reader = _Reader(metadata, streams, report)
        for line, raw, record in RECORDS.read(file, main.name, report):
            yield from reader.take(line, raw, record)
    leaf = reader.chain.leaf
    for node in reader.unrecorded_calls(leaf):
        leaf = node.id
        yield node
    if switched := reader.late_change_of_mode(leaf):
        leaf = switched.id
        yield switched
    return Head(
        title=metadata.title,
        session_id=metadata.session_id,
        leaf=leaf,
        environment=metadata.environment,
        origin=metadata.origin,
        subagents=tuple(_subagents(side_streams)),
        meta=metadata.meta,
    )


def is_subagent(records: Iterable[Record]) -> bool:
    """Return whether there are messages, and all of them are a subagent's."""
    has_messages = False
    for record in records:
        if record.is_message:
            if not record.is_sidechain:
                return False
            has_messages = True
    return has_messages


class _Reader:
    """Turns records into linked nodes, in file order."""

    def __init__(self, metadata: SessionMetadata, streams: Sequence[Stream], report: Report) -> None:
        main, *side_streams = streams
        self.chain = Chain()
        self._metadata, self._name, self._report = metadata, main.name, report
        spills = {
            stream.name.rpartition("/")[2]: stream.name for stream in side_streams if "/tool-results/" in stream.name
        }
        self._maker = NodeMaker(spills, cache(partial(_reused_ids, main)))
        self._started_calls: dict[str, tuple[int, Record]] = {}
        self._previous: str | None = None
        self._noted_plan_mode = False  # What the last `permission-mode` record says.
        self._mode_changed_at: int | None = None  # Its line, if it is news to the chain.

    def take(self, line: int, raw: bytes, record: Record) -> list[Node]:
        """Return the nodes of a record, with their ids and parents."""
        self._metadata.add_record(record)
        if not record.uuid and not record.is_message:
            self._take_side_record(line, record)
            return []
        try:
            nodes = self._maker.nodes(record, raw)
            if nodes[0].role == "event":
                self._account_for(line, record)
        except WRONG_SHAPE:
            self._report.count(SKIPPED, f"{self._name} line {line}", line=line)
            nodes = [Node("event")]  # Its links still hold the chain together.
        key = record.uuid or f"line-{line}"
        parent = (record.parent_uuid or record.logical_parent_uuid) if record.uuid else self._previous
        for number, node in enumerate(nodes, 1):
            node.id = key if number == len(nodes) else f"{key}/results"
            node.parent, node.time, node.line = parent, parse_time(record.timestamp), line
            parent = node.id
            self._assign(record, node)
        if record.type == "progress" and (usage := self._maker.subagent_usage(record)):
            usage.id, usage.parent, usage.time, usage.line = f"{key}/usage", key, nodes[0].time, line
            nodes.append(usage)
        return nodes

    def _take_side_record(self, line: int, record: Record) -> None:
        if record.type == "last-prompt":
            self.chain.set_pointer(record)
        elif record.type == "call-started" and record.tool_use_id and self._metadata.is_main(record):
            self._started_calls[record.tool_use_id] = (line, record)
        # The record is repeated from time to time, and then it may be out of date.
        elif record.type == "permission-mode" and (record.permission_mode == "plan") != self._noted_plan_mode:
            self._noted_plan_mode, self._mode_changed_at = not self._noted_plan_mode, line

    def _account_for(self, line: int, record: Record) -> None:
        """Say whether a record that gave no message is bookkeeping or unknown."""
        if kind := unknown_type(record):
            mark_unknown(self._report, self._name, line, kind)
        else:
            mark_bookkeeping(self._report, self._name, line)

    def _assign(self, record: Record, node: Node) -> None:
        """Assign a node to its subagent, or add it to the main chain."""
        if not self._metadata.is_main(record):
            node.thread = record.agent_id or "sidechain"
            return
        self.chain.add(record, node)
        self._metadata.add_node(node)
        self._previous = node.id
        if node.role == "user" and record.type == "user":
            self._started_calls.clear()
        if record.permission_mode or (
            node.working_context and "plan-mode" in [item.kind for item in node.working_context]
        ):
            self._mode_changed_at = None

    def unrecorded_calls(self, parent: str | None) -> Iterator[Node]:
        """Yield the last turn's calls that began while their response was streaming, and were lost with it."""
        reply = None
        for call_id, (line, record) in self._started_calls.items():
            if call_id in self._maker.called or not isinstance(record.name, str) or not parent:
                continue
            call = self._maker.call(call_id, record.name, shaped(record.input, dict[str, Any]))
            key = f"started-{call_id}"
            reply = reply or key
            time = parse_time(record.timestamp)
            yield Node("assistant", (call,), time, id=key, parent=parent, reply=reply, line=line)
            parent = key

    def late_change_of_mode(self, parent: str | None) -> Node | None:
        """Return an event if the user switched plan mode on or off after the last prompt."""
        line = self._mode_changed_at
        if line is None or not parent or self._noted_plan_mode == bool(self._maker.plan_mode):
            return None
        item = PLAN_MODE_ON if self._noted_plan_mode else PLAN_MODE_OFF
        return Node("event", id=f"line-{line}", parent=parent, line=line, working_context=(item,))


def _reused_ids(main: Stream) -> set[str]:
    """Return each `message.id` that is certainly given to more than one response of a transcript."""
    maker = NodeMaker({})
    with main.open() as file:
        for _, _, record in RECORDS.read(file):
            if record.is_message:
                with suppress(*WRONG_SHAPE):
                    maker.nodes(record)
    return maker.responses.reused


def _subagents(side_streams: Sequence[Stream]) -> Iterator[Subagent]:
    by_name = {stream.name: stream for stream in side_streams}
    for name in by_name:
        if match := _SUBAGENT.fullmatch(name):
            meta = None
            if stream := by_name.get(name.removesuffix(".jsonl") + ".meta.json"):
                with stream.open() as file:
                    meta = shaped(msgspec.Raw(file.read(_META_LIMIT)), SubagentMeta)
            yield Subagent(match[1], name, meta.tool_use_id if meta else None)
