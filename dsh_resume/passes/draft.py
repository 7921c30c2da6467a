"""Collects the finished steps of a history, and shortens its context where that does not fit."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec import structs

from dsh_resume.ir import Log, Node, Note, Report, Tally, Text
from dsh_resume.ir.codec import encode_node
from dsh_resume.passes.clip import clip
from dsh_resume.passes.digest import ContentDigest
from dsh_resume.passes.fit import DEFAULT_WINDOW, Fit, fit, room_in
from dsh_resume.passes.fold import digest_text
from dsh_resume.passes.notice import Pending
from dsh_resume.passes.sizes import IMAGE_TOKENS, Size, size_of

FOLDED = Tally(
    "messages-folded",
    "loss",
    "1 old message is not sent to the model: a digest of the requests, changed files and plan stands for it.",
    "{n} old messages are not sent to the model: a digest of the requests, changed files and plan stands for them.",
)
ARCHIVE_CUT = Tally(
    "archive-cut",
    "info",
    "1 old message, which the model is not sent, stays in the snapshot only: the agent cannot hold so much.",
    "{n} old messages, which the model is not sent, stay in the snapshot only: the agent cannot hold so much.",
)


class _Mark(NamedTuple):
    """Where a step starts in the log, and the digest of all before it."""

    start: int
    digest: ContentDigest


class Draft:
    """`log` and `digest` are what would be written now."""

    def __init__(self, now: datetime) -> None:
        self.log, self.digest = Log(), ContentDigest()
        self._time = now
        self._marks: list[_Mark] = []  # These two are of the context's steps only.
        self._sizes: list[Size] = []
        self._counted: tuple[int, int] | None = None

    def add(self, step: list[Node], *, sent: bool = True, as_counted: bool = False) -> None:
        """`as_counted`: the context up to here is the one for which the provider counted the step's usage."""
        if sent:
            self._marks.append(_Mark(len(self.log), self.digest.copy()))
            self._sizes.append(size_of(step))
        for node in step:
            # The usage of a summary is that of the request that wrote it.
            if as_counted and sent and node.role in ("assistant", "event") and (usage := node.usage):
                self._counted = len(self._sizes), usage.input + usage.cache_read + usage.cache_write
            self._time = node.time or self._time
            self.digest.add(node)
            self.log.append(node if node.time else structs.replace(node, time=self._time))

    def fit(self, window: int | None, reserved: int, pending: Pending, report: Report, *, compacts: bool) -> None:
        """If the target `compacts`, folded steps stay in the log, whole, before the digest."""
        sizes, tokens = self._sizes, window or DEFAULT_WINDOW
        plan = fit(sizes, max(room_in(tokens), self._room_as_counted(tokens)) - reserved)
        changed = [cut.changes(size) for cut, size in zip(plan.cuts, sizes[plan.folded :], strict=True)]
        if not plan.folded and not any(changed):
            return
        if plan.folded or any(cut.tokens(size) < size.tokens for cut, size in zip(plan.cuts, sizes, strict=True)):
            source = "" if window else " That is an assumption: the agent's config does not tell."
            message = f"The context is shortened for a window of {tokens:,} tokens.{source} --max-tokens sets another."
            report.add(Note("window-fitted", message))
        steps = self._steps(plan.folded)
        tail = [clip(s, cut, report) if new else s for s, cut, new in zip(steps, plan.cuts, changed, strict=True)]
        digest = [self._folded(plan, pending, report, compacts)] if plan.folded else []
        if plan.folded and not compacts:
            self.log, self.digest = Log(), ContentDigest()
        elif plan.cuts:
            start, self.digest = self._marks[plan.folded]
            self.log.truncate(start)
        for step in filter(None, [digest, *tail]):
            self.add(step, sent=False)

    def limit_archive(self, room: int, report: Report) -> None:
        """After `fit`. Of the history before the last compaction, the newest turns stay that take `room` bytes."""
        log, roles = self.log, [node.role for node in self.log.outline]
        first = last = max((at for at, role in enumerate(roles) if role == "compaction"), default=0)
        for at in reversed(range(first)):
            node = log[at]
            room -= max(len(encode_node(node)), len(node.native or b""))
            if room < 0:
                break
            if node.role == "user":
                first = at
        if room < 0:
            report.count(ARCHIVE_CUT, n=sum(role in ("user", "assistant") for role in roles[:first]))
            self.log, self.digest = Log(), ContentDigest()
            nodes = [log[at] for at in range(first, len(log))]
            if (summary := log[last]).ours:  # Marked, a later restore would undo it, and find those turns gone.
                parts = (Text(summary.text.partition(" ")[2]),)
                nodes[last - first] = structs.replace(summary, parts=parts, ours=False, native=None)
            self.add(nodes, sent=False)

    def _room_as_counted(self, window: int) -> int:
        """A context that its own provider has counted, and found to fit, is not shortened for a cautious estimate."""
        if self._counted is None:
            return 0
        steps, counted = self._counted
        estimates = [size.tokens + IMAGE_TOKENS * len(size.pictures) for size in self._sizes]
        credible = counted * 10 >= sum(estimates[: steps - 1]) * 7
        return sum(estimates) * 2 if credible and counted + sum(estimates[steps - 1 :]) <= window * 85 // 100 else 0

    def _steps(self, first: int) -> Iterator[list[Node]]:
        starts = [mark.start for mark in self._marks[first:]]
        for start, end in zip(starts, [*starts[1:], len(self.log)], strict=False):
            yield [self.log[at] for at in range(start, end)]

    def _folded(self, plan: Fit, pending: Pending, report: Report, compacts: bool) -> Node:
        starts = [mark.start for mark in self._marks[: plan.folded]]
        roles = [self.log.outline[start].role for start in starts]
        report.count(FOLDED, n=sum(role in ("user", "assistant") for role in roles))
        end = self._marks[plan.folded].start if plan.cuts else len(self.log)
        told = (at for at in range(starts[0], end) if self.log.outline[at].role in ("user", "compaction", "assistant"))
        text = digest_text((self.log[at] for at in told), pending, plan.digest)
        time = self.log.outline[end - 1].time
        if compacts:
            return Node("compaction", (Text(text),), time, ours=True)
        # Unmarked, it travels on like any message: it is all that this session has of those turns.
        return Node("context", (Text(text.partition(" ")[2]),), time)
