"""Runs the passes, which turn branches of the IR into the nodes of a `Transcript`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from dsh_resume.convert.fit import OutputLog, clip_results
from dsh_resume.convert.look_back import StepSource
from dsh_resume.convert.notice import MoveInfo, OpenWork, look_back_text, notice_text
from dsh_resume.convert.pairing import CallIds, drop_dangling_reasoning, pair_calls
from dsh_resume.convert.paths import PathMap
from dsh_resume.convert.round_trip import ContentDigest, Segment
from dsh_resume.convert.sanitize import conversation_only, sanitize, strip_agent_content, strip_thinking
from dsh_resume.convert.tokens import tokens_in
from dsh_resume.convert.tool_outputs import ToolOutputs
from dsh_resume.convert.translate import Translator, calls_as_text, drop_images, note_missing_tools, unfold_scripts
from dsh_resume.ir import Log, Node, Report, Tally, Text
from dsh_resume.ir.node import LOST_START, NOTICE_PREFIX
from dsh_resume.sdk import Adapter, Capability, Target

_COMPACTED_LEFT_OUT = Tally(
    "compacted-left-out",
    "info",
    "1 message that a summary replaced stays in the snapshot only.",
    "{n} messages that a summary replaced stay in the snapshot only.",
)


class Destination(NamedTuple):
    """The agent and session to convert for. `capabilities` are the adapter's, or fewer if the user asked for less."""

    adapter: Adapter
    target: Target
    capabilities: frozenset[Capability]
    strip_thinking: bool = False


class Prepared(NamedTuple):
    """The nodes to write, and the digest of their content, which goes into the new session's `Origin`."""

    log: Log
    digest: str
    plan_mode: bool


def prepare(
    segments: Sequence[Segment], destination: Destination, move: MoveInfo, spills: ToolOutputs, report: Report
) -> Prepared:
    """Convert a history into the nodes that the destination's adapter is to write.

    The history has several segments after a round trip, and otherwise one. Each of their steps goes through the passes,
    in order. Then the whole is fitted to the model's window, and our notice to the model is added at the end.
    """
    target = destination.target
    # The converted nodes share their texts with the originals, so they take little memory if those are in it.
    in_memory = all(segment.branch.session.log.in_memory for segment in segments)
    output, open_work = OutputLog(target.now, target.provider, Log(budget=None) if in_memory else Log()), OpenWork()
    passes = _Passes(destination, spills, open_work)
    started = False
    for segment in segments:
        for step, source, in_context in passes.run(segment, report):
            if not started and step[0].role != "event":
                started = True
                if step[0].role == "assistant":  # Providers want the user to speak first.
                    opening = Node("context", (Text(LOST_START),), step[0].time, ours=True)
                    output.add([opening], in_context=in_context)
            output.add(step, source, in_context=in_context, intact=segment.intact)

    # The notice is composed before fitting, which must leave room for it, and added after, so that it is never clipped.
    notice = notice_text(move, open_work, target.now)
    look_back = look_back_text(passes.compacted.turn() if passes.compacted else None)
    reserved, compacts = tokens_in(notice + look_back), "compaction" in destination.capabilities
    if output.fit(target.window, reserved, open_work, report, compacts=compacts) or passes.compacted:
        notice = f"{notice} {look_back}"
    if target.archive_bytes is not None:
        output.limit_archive(target.archive_bytes, report)
    output.add([Node("context", (Text(notice),), target.now, ours=True)])
    digest = ContentDigest(call_ids=not destination.adapter.renumbers_calls)
    for node in output.log:
        digest.add(node)
    return Prepared(output.log, digest.hex(), open_work.context.plan_mode)


class _Passes:
    """Runs the passes on each step, and holds what they share across segments."""

    def __init__(self, destination: Destination, spills: ToolOutputs, open_work: OpenWork) -> None:
        self._destination, self._spills, self._open_work = destination, spills, open_work
        self._call_ids = CallIds(destination.adapter.keeps_call_id, destination.target.provider.call_id_length)
        self.compacted: StepSource | None = None
        """The last step that an agent's summary has replaced."""

    def run(self, segment: Segment, report: Report) -> Iterator[tuple[list[Node], StepSource, bool]]:
        """Yield each converted step of a segment, its source, and whether it is in the context or compacted away."""
        destination = self._destination
        branch = segment.branch if segment.native else segment.branch.as_sent()  # An agent reorders its own records.
        environment = branch.session.head.environment
        subfolder = environment.git.subfolder if environment.git else None
        paths = PathMap(environment.cwd, destination.target.cwd, subfolder)
        translator = Translator(destination.adapter, destination.target, paths)
        discarded = Report()
        if segment.notice:
            self._open_work.pass_notice(segment.notice)
        for position, indexes in enumerate(branch.steps):
            step = branch.load(indexes)
            if step[0].ours and step[0].role == "context":
                if step[0].text.startswith(NOTICE_PREFIX):
                    self._open_work.pass_notice(step[0].text)
                continue  # What we told the model in an earlier restore is out of date.

            # What was compacted away is converted too, so that the user can still scroll through it. The model is not
            # sent it, so the changes to it are not reported.
            in_context = position >= branch.start
            step_report = report if in_context else discarded
            source = StepSource(segment.archive, indexes, self._call_ids.original)
            self.compacted = self.compacted if in_context else source

            # Every later pass relies on each call having exactly one result. The notice and the summary tell of the
            # whole history, so `OpenWork` also sees the steps that are dropped next.
            step = pair_calls(step, step_report)
            self._open_work.observe(step, paths)
            if not in_context and "compaction" not in destination.capabilities:
                if step and step[0].role in ("user", "assistant"):
                    report.count(_COMPACTED_LEFT_OUT)
                continue

            # Remove what must not arrive: the settings in a received snapshot, and what a provider would refuse.
            if segment.received:
                step = conversation_only(step, report)
            if destination.strip_thinking:
                step = strip_thinking(step, step_report)

            # An agent's own records change as little as possible. Those of another agent are rewritten.
            if segment.native:
                step = self._convert_native(step, segment, paths, step_report)
            else:
                step = self._convert_foreign(step, segment, source, translator, step_report)
            if step:
                yield step, source, in_context

    def _convert_native(self, step: list[Node], segment: Segment, paths: PathMap, report: Report) -> list[Node]:
        """Convert a step that the target's own agent recorded."""
        adapter, target = self._destination.adapter, self._destination.target
        step = sanitize(step, target.verifies, report)
        step = self._spills.relocate(step, segment.streams, segment.branch.session.head.session_id)
        step = paths.remap_native_step(step)
        note_missing_tools(step, adapter, target, report)
        step = self._call_ids.assign(step)
        # This comes after every pass that may take a node's record, since only such nodes are stripped.
        step = strip_agent_content(step, report)
        return drop_dangling_reasoning(step)

    def _convert_foreign(
        self, step: list[Node], segment: Segment, source: StepSource, translator: Translator, report: Report
    ) -> list[Node]:
        """Convert a step that has no native records for the target, using only the target's capabilities."""
        capabilities = self._destination.capabilities
        step = sanitize(step, lambda _signer: False, report)  # A signature is in the native record, and is not sent.
        step = unfold_scripts(step, report)
        step = self._spills.relocate(step, segment.streams, segment.branch.session.head.session_id)
        step = strip_agent_content(step, report)
        if "images" not in capabilities:
            step = drop_images(step, report)
        if "compaction" not in capabilities:
            step = [structs.replace(node, role="context") if node.role == "compaction" else node for node in step]
        if "tools" not in capabilities:
            return calls_as_text(step, report)
        # Translation can turn one call into several, so the ids are checked after it.
        step = self._call_ids.assign(translator.translate(step, report))
        max_length = self._destination.target.result_length
        return step if max_length is None else clip_results(step, max_length, report, source)
