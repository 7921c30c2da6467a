"""Reads the streams of a thread."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import cast

from msgspec import Raw

from dsh_resume.ir import Environment, Head, Node, Origin, Report, Subagent
from dsh_resume.sdk import Lines, Stream, shaped, title_from
from dsh_synapse import tools
from dsh_synapse.messages import mark_of, message_of
from dsh_synapse.nodes import Nodes
from dsh_synapse.records import Checkpoint, Facts, Record, Write
from dsh_synapse.replay import Replay

MAIN, FACTS, SUBGRAPHS = "thread.jsonl", "thread.json", "subgraphs/"

LINES = Lines(cast("type[Record]", Record))


def read(streams: Sequence[Stream], report: Report, *, virtual: bool) -> Generator[Node, None, Head]:
    """`virtual` says that the thread is Synapse's, whose tools see the workspace as `/`."""
    by_name = {stream.name: stream for stream in streams}
    facts, replay, seen = facts_in(by_name.get(FACTS)), Replay(report), _Seen()
    own, coding = Nodes(tools.from_virtual if virtual else None, by_name), Nodes(str, by_name)
    title, model, origin = facts.title, facts.model, None
    with streams[0].open() as file:
        for link in replay.links(seen.watch(record for _, _, record in LINES.read(file, MAIN, report))):
            node = (coding if seen.deepagents_code else own)(link)
            origin = shaped(mark_of(link.message).get("origin"), Origin) or origin
            title = title or (title_from(node.text) if node.role == "user" else "")
            model = node.model or model
            yield node
    subgraphs = {name.removeprefix(SUBGRAPHS).removesuffix(".jsonl"): name for name in by_name if SUBGRAPHS in name}
    return Head(
        title=title,
        session_id=facts.thread_id,
        leaf=replay.tree.tip.id if replay.tree.tip else "",
        environment=Environment(facts.cwd, model=model),
        origin=origin,
        subagents=tuple(Subagent(key, name, seen.calls.get(key.rpartition("_")[2])) for key, name in subgraphs.items()),
        meta=replay.status or None,
    )


def facts_in(stream: Stream | None) -> Facts:
    if stream is None:
        return Facts()
    with stream.open() as file:
        return shaped(Raw(file.read()), Facts) or Facts()


class _Seen:
    """What the rows tell beside the messages: the application, and the call that each task answered."""

    def __init__(self) -> None:
        self.deepagents_code = False
        self.calls: dict[str, str] = {}

    def watch(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if isinstance(record, Checkpoint):
                self.deepagents_code |= record.metadata.get("ls_integration") == "deepagents-code"
            else:
                self._see(record)
            yield record

    def _see(self, write: Write) -> None:
        if write.channel == "messages" and isinstance(write.value, list) and write.value:
            match message_of(write.value[-1]):
                case {"tool_call_id": str(call_id)}:
                    self.calls[write.task_id] = call_id
