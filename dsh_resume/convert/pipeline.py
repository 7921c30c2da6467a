"""Runs the passes: from branches of the IR to the nodes of a `Transcript`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from dsh_resume.convert.fit import OutputLog
from dsh_resume.convert.notice import MoveInfo, OpenWork, notice_text
from dsh_resume.convert.pairing import CallIds, drop_dangling_reasoning, pair_calls
from dsh_resume.convert.paths import PathMap
from dsh_resume.convert.round_trip import Segment
from dsh_resume.convert.sanitize import conversation_only, sanitize, strip_agent_content, strip_thinking
from dsh_resume.convert.tokens import tokens_in
from dsh_resume.convert.tool_outputs import ToolOutputs
from dsh_resume.convert.translate import (
    COMPACTED_LEFT_OUT,
    Translator,
    calls_as_text,
    drop_images,
    note_lacking,
    unfold_scripts,
)
from dsh_resume.ir import OURS, Log, Node, Report, Text
from dsh_resume.sdk import Adapter, Capability, Target

_LOST_START = f"{OURS} The start of this conversation is not recorded."


class Destination(NamedTuple):
    """`capabilities` are the adapter's, or fewer if the user asked for less."""

    adapter: Adapter
    target: Target
    capabilities: frozenset[Capability]
    strip_thinking: bool = False


class Prepared(NamedTuple):
    log: Log
    digest: str


def prepare(
    segments: Sequence[Segment], to: Destination, move: MoveInfo, spills: ToolOutputs, report: Report
) -> Prepared:
    """The notes count only what the model would be sent, not what was compacted away."""
    draft, pending = OutputLog(to.target.now), OpenWork()
    passes = _Passes(to, spills, pending)
    opened = False
    for segment in segments:
        for step, sent in passes.steps(segment, report):
            if not opened and step[0].role != "event":
                opened = True
                if step[0].role == "assistant":  # Providers want the user to speak first.
                    draft.add([Node("context", (Text(_LOST_START),), step[0].time, ours=True)], sent=sent)
            draft.add(step, sent=sent, as_counted=segment.intact)
    notice = notice_text(move, pending, to.target.now)
    draft.fit(to.target.window, tokens_in(notice), pending, report, compacts="compaction" in to.capabilities)
    if to.target.archive_bytes is not None:
        draft.limit_archive(to.target.archive_bytes, report)
    draft.add([Node("context", (Text(notice),), to.target.now, ours=True)])
    return Prepared(draft.log, draft.digest.hex())


class _Passes:
    def __init__(self, to: Destination, spills: ToolOutputs, pending: OpenWork) -> None:
        self._to, self._spills, self._pending = to, spills, pending
        self._ids = CallIds(to.adapter.keeps_call_id)

    def steps(self, segment: Segment, report: Report) -> Iterator[tuple[list[Node], bool]]:
        """Each finished step, and whether it is in the context."""
        to, branch, unheard = self._to, segment.branch, Report()
        ran = branch.session.head.environment
        paths = PathMap(ran.cwd, to.target.cwd, ran.git.subfolder if ran.git else None)
        translate = Translator(to.adapter, to.target, paths)
        for at, indexes in enumerate(branch.steps):
            sent = at >= branch.start
            notes = report if sent else unheard
            step = branch.load(indexes)
            if step[0].ours and step[0].role == "context":
                continue
            step = pair_calls(step, notes)
            self._pending.see(step, paths)
            if not sent and "compaction" not in to.capabilities:
                report.count(COMPACTED_LEFT_OUT, n=step[0].role in ("user", "assistant"))
                continue
            step = conversation_only(step, report) if segment.received else step
            step = strip_thinking(step, notes) if to.strip_thinking else step
            step = sanitize(step, to.target.verifies if segment.native else lambda _: False, notes)
            step = step if segment.native else unfold_scripts(step, notes)
            step = self._spills.relocate(step, segment.streams, branch.session.head.session_id)
            step = self._own(paths.own_step(step), notes) if segment.native else self._foreign(step, translate, notes)
            if step:
                yield step, sent

    def _own(self, step: Sequence[Node], report: Report) -> list[Node]:
        note_lacking(step, self._to.adapter, self._to.target, report)
        return drop_dangling_reasoning(strip_agent_content(self._ids(list(step)), report))

    def _foreign(self, step: list[Node], translate: Translator, report: Report) -> list[Node]:
        able = self._to.capabilities
        step = strip_agent_content(step, report)
        if "images" not in able:
            step = drop_images(step, report)
        if "compaction" not in able:
            step = [structs.replace(node, role="context") if node.role == "compaction" else node for node in step]
        return self._ids(translate(step, report)) if "tools" in able else calls_as_text(step, report)
