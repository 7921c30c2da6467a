"""Fits a context into a model's window: clips long output and text, leaves out images, and summarizes old turns."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any, NamedTuple

from msgspec import structs

from dsh_resume.convert.call_text import plan_text
from dsh_resume.convert.notice import OpenWork
from dsh_resume.convert.round_trip import ContentDigest
from dsh_resume.convert.sanitize import strip_agent_content
from dsh_resume.convert.tokens import IMAGE_TOKENS, Size, size_of, tokens_in
from dsh_resume.ir import OURS, Content, Image, Log, Node, Note, Part, Report, Tally, Text, ToolCall, ToolResult
from dsh_resume.ir.codec import encode_node
from dsh_resume.term.wording import counted

DEFAULT_WINDOW = 128_000
"""For an agent whose config does not tell: the smallest window among the models that coding agents commonly use."""

SMALLEST_WINDOW = 1000

REQUEST_TOKENS = 1000
"""The most that a digest spends on one request."""

_OWN_PROMPT = 25_000  # An agent's system prompt, tools and project instructions.

_SHORTEST_OUTPUT = 300

_SHORTEST_TEXT = 30

_MOST_ITEMS = 8000  # Half of what Codex's provider takes.

# The strictest among the providers, less room for a few more: a restored session may go on with any of them.
_MOST_IMAGES = 90

_MOST_IMAGES_WITH_A_LARGE_ONE = 18

_LARGE_SIDE = 2000

_LONGEST_SIDE = 8000

_LONGEST_IMAGE = 5 << 20

_ALL_IMAGES = 20 << 20


class Cut(NamedTuple):
    """For one step: the most tokens in each text and each output, and for each image whether it stays."""

    text: int
    output: int
    images: tuple[bool, ...]

    def tokens(self, size: Size) -> int:
        texts = sum(min(each, self.text) for each in size.texts)
        outputs = sum(min(each, self.output) for each in size.outputs)
        return size.fixed + texts + outputs + IMAGE_TOKENS * sum(self.images) + _SHORTEST_TEXT * len(self.images)

    def changes(self, size: Size) -> bool:
        return not all(self.images) or (
            max(size.texts, default=0) > self.text or max(size.outputs, default=0) > self.output
        )


class Fit(NamedTuple):
    """The first `folded` steps give way to a digest of at most `digest` tokens. Each later one has a cut."""

    folded: int
    digest: int
    cuts: list[Cut]


def room_in(window: int) -> int:
    """Agents compact by themselves near the end of a window, and must have room left to do so."""
    return window * 85 // 100 - min(_OWN_PROMPT, window * 60 // 100)


def fit(sizes: Sequence[Size], room: int) -> Fit:
    """A context that must shrink goes down to three quarters of `room`, so that the work can go on for a while."""
    whole = [Cut(room, room, images) for images in _images_kept(sizes, _MOST_IMAGES)]
    tokens = sum(size.tokens + IMAGE_TOKENS * sum(cut.images) for size, cut in zip(sizes, whole, strict=True))
    if tokens <= room and sum(size.items for size in sizes) <= _MOST_ITEMS:
        return Fit(0, 0, whole)
    goal = max(room * 3 // 4, 4 * _SHORTEST_TEXT)
    images = _images_kept(sizes, min(_MOST_IMAGES, goal // 4 // IMAGE_TOKENS))
    longest = goal // 3
    recent = _recent(sizes, images, goal)
    old = len(sizes) - len(recent)

    def cuts(output: int) -> list[Cut]:
        return [*(Cut(longest, output, images[at]) for at in range(old)), *recent]

    shortest = min(_SHORTEST_OUTPUT, longest)
    tightest = cuts(shortest)
    costs = [cut.tokens(size) for size, cut in zip(sizes, tightest, strict=True)]
    if sum(costs) <= goal and sum(size.items for size in sizes) <= _MOST_ITEMS:
        return Fit(0, 0, cuts(_largest(shortest, longest, lambda cap: sum(map(Cut.tokens, cuts(cap), sizes)) <= goal)))
    folded = _fold_point(sizes, costs, goal)
    return Fit(folded, goal - sum(costs[folded:]), tightest[folded:])


def _largest(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """The largest number up to `high` for which `holds`, which is true of all smaller ones; at least `low`."""
    return low + bisect_left(range(low + 1, high + 1), True, key=lambda number: not holds(number))


def _recent(sizes: Sequence[Size], images: Sequence[tuple[bool, ...]], goal: int) -> list[Cut]:
    """The cuts of the last steps, which stay whole. If the very last is too large for that, it keeps what it can."""
    cuts, spent = [], 0
    for size, kept in zip(reversed(sizes), reversed(images), strict=True):
        cut = Cut(goal, goal, kept)
        spent += cut.tokens(size)
        if spent > goal // 4:
            break
        cuts.append(cut)
    if not cuts:
        cap = _largest(_SHORTEST_TEXT, goal, lambda cap: Cut(cap, cap, images[-1]).tokens(sizes[-1]) <= goal // 2)
        cuts.append(Cut(cap, cap, images[-1]))
    return cuts[::-1]


def _fold_point(sizes: Sequence[Size], costs: Sequence[int], goal: int) -> int:
    """The first step that stays: the start of a turn, unless that would leave little but the digest."""
    tail = list(accumulate(reversed(costs), initial=0))[::-1]
    items = list(accumulate((size.items for size in reversed(sizes)), initial=0))[::-1]
    asked = accumulate((min(size.tokens, REQUEST_TOKENS) * size.is_prompt for size in sizes), initial=0)
    needed = (left + min(goal // 2, goal // 6 + requests) for left, requests in zip(tail, asked, strict=True))
    first = next(at for at, total in enumerate(needed) if at and total <= goal and items[at] <= _MOST_ITEMS * 3 // 4)
    turn = next((at for at in range(first, len(sizes)) if sizes[at].is_prompt), None)
    return first if turn is None or tail[turn] * 4 < tail[first] else turn


def _images_kept(sizes: Sequence[Size], most: int) -> list[tuple[bool, ...]]:
    """The newest images that one request can hold."""
    kept, count, length, any_large = [], 0, 0, False
    for size in reversed(sizes):
        stays = []
        for picture in reversed(size.pictures):
            large = any_large or picture.side > _LARGE_SIDE
            stays.append(
                picture.side <= _LONGEST_SIDE
                and picture.length <= min(_LONGEST_IMAGE, _ALL_IMAGES - length)
                and count < (min(most, _MOST_IMAGES_WITH_A_LARGE_ONE) if large else most)
            )
            if stays[-1]:
                count, length, any_large = count + 1, length + picture.length, large
        kept.append(tuple(stays[::-1]))
    return kept[::-1]


OUTPUT_CLIPPED = Tally(
    "result-clipped",
    "loss",
    "1 long tool result is clipped in the middle, to fit the model's window.",
    "{n} long tool results are clipped in the middle, to fit the model's window.",
)

TEXT_CLIPPED = Tally(
    "text-clipped",
    "loss",
    "1 very long message or argument is clipped in the middle, to fit the model's window.",
    "{n} very long messages or arguments are clipped in the middle, to fit the model's window.",
)

IMAGE_LEFT_OUT = Tally(
    "image-over-limit",
    "loss",
    "1 image is over the limits on the number and size of a request's images; a placeholder stands for it.",
    "{n} images are over the limits on the number and size of a request's images; placeholders stand for them.",
)

_MARK_TOKENS = 12


def clipped(text: str, tokens: int) -> str:
    """In at most about this many tokens."""
    short, kept = text, len(text)
    while kept and (size := tokens_in(short)) > tokens:  # Its ends may be denser than the whole.
        kept = min(kept * max(tokens - _MARK_TOKENS, 0) // size, kept - 1)
        end = kept // 3
        short = f"{text[: kept - end]}\n[… {len(text) - kept:,} characters clipped …]\n{text[len(text) - end :]}"
    return short


def clip(step: list[Node], cut: Cut, report: Report) -> list[Node]:
    """Takes a finished step, and gives one."""
    clipper = _Clipper(cut, report)
    nodes = []
    for node in step:
        parts = node.parts if node.role == "event" else tuple(map(clipper.part, node.parts))
        nodes.append(node if parts == node.parts else node.with_parts(parts))
    if any(new is not old for new, old in zip(nodes, step, strict=True) if new.role == "assistant"):
        # Thinking is accepted only beside the very calls that it led to.
        nodes = [node.with_parts(node.parts) if node.role == "assistant" else node for node in nodes]
    return strip_agent_content(nodes, report)


class _Clipper:
    def __init__(self, cut: Cut, report: Report) -> None:
        self._cut, self._report = cut, report
        self._stays = iter(cut.images)

    def part(self, part: Part) -> Part:
        if isinstance(part, ToolCall):
            return structs.replace(part, arguments=self._argument(part.arguments))
        if isinstance(part, ToolResult):
            content = tuple(self._content(each, self._cut.output, OUTPUT_CLIPPED) for each in part.content)
            return structs.replace(part, content=content)
        return self._content(part, self._cut.text, TEXT_CLIPPED) if isinstance(part, Text | Image) else part

    def _content(self, part: Content, tokens: int, tally: Tally) -> Content:
        if isinstance(part, Text):
            return Text(self._text(part.text, tokens, tally), part.injected)
        if isinstance(part, Image) and not next(self._stays):
            self._report.count(IMAGE_LEFT_OUT)
            return Text("[An image that is left out, to keep the request within its limits]")
        return part

    def _argument(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._argument(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._argument(each) for each in value]
        return self._text(value, self._cut.text, TEXT_CLIPPED) if isinstance(value, str) else value

    def _text(self, text: str, tokens: int, tally: Tally) -> str:
        short = clipped(text, tokens)
        self._report.count(tally, n=short is not text)
        return short


_OPENING = f"{OURS} The earlier part of this session does not fit the context window. This digest stands for it."

_SHORTEST_REQUEST = 40

_LINE_TOKENS = 4


def summary_text(folded: Iterable[Node], pending: OpenWork, tokens: int) -> str:
    """The requests come first in worth: they get all of `tokens` that the short sections leave."""
    summary = answer = ""
    requests = []
    for node in folded:
        if node.role == "compaction":
            summary = node.text.removeprefix(_OPENING).strip()
        elif node.role == "user":
            requests.append(clipped(node.text, REQUEST_TOKENS) or "[An image]")
        elif node.role == "assistant":
            answer = node.text or answer
    share = tokens // 12
    after = [
        _section("Files changed in this session:", "\n".join(f"- {path}" for path in pending.files), share),
        clipped(plan_text(pending.plan), share) if pending.plan and pending.plan.items else "",
        _section("The last thing that the assistant said in that part:", answer, share),
    ]
    left = tokens - sum(map(tokens_in, [_OPENING, *after])) - 3 * _SHORTEST_REQUEST
    asked = sum(tokens_in(each) + _LINE_TOKENS for each in requests)
    before = _section("The summary that it began with:", summary, max(left - asked, left // 3))
    listed = "\n".join(_numbered(requests, left - tokens_in(before)))
    return "\n\n".join(filter(None, [_OPENING, before, listed and f"The user's requests, in order:\n{listed}", *after]))


def _section(heading: str, text: str, tokens: int) -> str:
    return text and f"{heading}\n{clipped(text, max(tokens, 0))}"


def _numbered(requests: Sequence[str], tokens: int) -> list[str]:
    """The longest are clipped first. If there are still too many, the first stays, and the newest."""
    sizes = [tokens_in(each) + _LINE_TOKENS for each in requests]
    cap = REQUEST_TOKENS + _LINE_TOKENS
    while cap > _SHORTEST_REQUEST and sum(min(size, cap) for size in sizes) > tokens:
        cap = max(cap * 4 // 5, _SHORTEST_REQUEST)
    resumes, spent = 1, sum(min(size, cap) for size in sizes)
    while spent > tokens and resumes < len(requests) - 1:
        spent -= min(sizes[resumes], cap)
        resumes += 1
    shown = (at for at in range(len(requests)) if at == 0 or at >= resumes)
    lines = [f"{at + 1}. {clipped(requests[at], cap - _LINE_TOKENS)}" for at in shown]
    if resumes > 1:
        lines.insert(1, f"[{counted(resumes - 1, 'request')} left out]")
    return lines


SUMMARIZED = Tally(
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


class OutputLog:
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

    def fit(self, window: int | None, reserved: int, pending: OpenWork, report: Report, *, compacts: bool) -> None:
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

    def _folded(self, plan: Fit, pending: OpenWork, report: Report, compacts: bool) -> Node:
        starts = [mark.start for mark in self._marks[: plan.folded]]
        roles = [self.log.outline[start].role for start in starts]
        report.count(SUMMARIZED, n=sum(role in ("user", "assistant") for role in roles))
        end = self._marks[plan.folded].start if plan.cuts else len(self.log)
        told = (at for at in range(starts[0], end) if self.log.outline[at].role in ("user", "compaction", "assistant"))
        text = summary_text((self.log[at] for at in told), pending, plan.digest)
        time = self.log.outline[end - 1].time
        if compacts:
            return Node("compaction", (Text(text),), time, ours=True)
        # Unmarked, it travels on like any message: it is all that this session has of those turns.
        return Node("context", (Text(text.partition(" ")[2]),), time)
