"""From a transcript and its side files to nodes."""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from dsh_cc.chain import Chain
from dsh_cc.facts import Facts
from dsh_cc.nodes import NodeMaker
from dsh_cc.records import RECORDS, Record, SubagentMeta
from dsh_resume.ir import Head, Node, Report, Subagent
from dsh_resume.sdk import SKIPPED, Stream, parse_time, shaped

WRONG_SHAPE = (msgspec.DecodeError, UnicodeError, RecursionError)

_SUBAGENT = re.compile(r".*/subagents/(?:.*/)?agent-([^/]+)\.jsonl")
_META_LIMIT = 1 << 20


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    main, *side = streams
    with main.open() as file:
        facts = Facts(main.name, subagent=is_subagent(record for _, _, record in RECORDS.read(file)))
        file.seek(0)
        reader = _Reader(facts, side, main.name, report)
        for line, raw, record in RECORDS.read(file, main.name, report):
            yield from reader.take(line, raw, record)
    leaf = reader.chain.leaf
    for node in reader.unrecorded_calls(leaf):
        leaf = node.id
        yield node
    return Head(
        title=facts.title,
        session_id=facts.session_id,
        leaf=leaf,
        environment=facts.environment,
        origin=facts.origin,
        subagents=tuple(_subagents(side)),
        meta={"kind": "subagent"} if facts.subagent else None,
    )


def is_subagent(records: Iterable[Record]) -> bool:
    """Whether there are messages, and all are a subagent's."""
    found = False
    for record in records:
        if record.is_message:
            if not record.is_sidechain:
                return False
            found = True
    return found


class _Reader:
    def __init__(self, facts: Facts, side: Sequence[Stream], name: str, report: Report) -> None:
        self.chain = Chain()
        self._facts, self._name, self._report = facts, name, report
        spills = {stream.name.rpartition("/")[2]: stream.name for stream in side if "/tool-results/" in stream.name}
        self._maker = NodeMaker(spills)
        self._started: dict[str, tuple[int, Record]] = {}
        self._previous: str | None = None

    def take(self, line: int, raw: bytes, record: Record) -> list[Node]:
        self._facts.see(record)
        if not record.uuid and not record.is_message:
            if record.type == "last-prompt":
                self.chain.point(record)
            elif record.type == "call-started" and record.tool_use_id and self._facts.is_main(record):
                self._started[record.tool_use_id] = (line, record)
            return []
        try:
            nodes = self._maker.nodes(record, raw)
        except WRONG_SHAPE:
            self._report.count(SKIPPED, f"{self._name} line {line}")
            nodes = [Node("event")]  # Its links still hold the chain together.
        key = record.uuid or f"line-{line}"
        parent = (record.parent_uuid or record.logical_parent_uuid) if record.uuid else self._previous
        for node in nodes:
            node.id = key if node is nodes[-1] else f"{key}/results"
            node.parent, node.time, node.line = parent, parse_time(record.timestamp), line
            parent = node.id
            self._place(record, node)
        return nodes

    def _place(self, record: Record, node: Node) -> None:
        if not self._facts.is_main(record):
            node.thread = record.agent_id or "sidechain"
            return
        self.chain.add(record, node)
        self._facts.see_node(node)
        self._previous = node.id
        if node.role == "user" and record.type == "user":
            self._started.clear()

    def unrecorded_calls(self, parent: str | None) -> Iterator[Node]:
        """Calls of the last turn that began while their response was still streaming, and died with it."""
        reply = None
        for call_id, (line, record) in self._started.items():
            if call_id in self._maker.called or not isinstance(record.name, str) or not parent:
                continue
            call = self._maker.call(call_id, record.name, shaped(record.input, dict[str, Any]))
            key = f"started-{call_id}"
            reply = reply or key
            yield Node("assistant", (call,), parse_time(record.timestamp), key, parent, reply, line=line)
            parent = key


def _subagents(side: Sequence[Stream]) -> Iterator[Subagent]:
    by_name = {stream.name: stream for stream in side}
    for name in by_name:
        if match := _SUBAGENT.fullmatch(name):
            meta = None
            if stream := by_name.get(name.removesuffix(".jsonl") + ".meta.json"):
                with stream.open() as file:
                    meta = shaped(msgspec.Raw(file.read(_META_LIMIT)), SubagentMeta)
            yield Subagent(match[1], name, meta.tool_use_id if meta else None)
