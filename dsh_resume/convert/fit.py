"""Fits a context into a model's window: clips long output and text, leaves out images, and summarizes old turns.

`OutputLog.fit` is the entry point. It calls `plan_fit`, which takes the first of these that is enough:

1. The context fits. Only images over the providers' limits are left out.
2. Long tool output is clipped, except in the last few steps. All old outputs get the same limit: the largest that fits,
   from `_MIN_OUTPUT_TOKENS` up to `_MAX_TEXT_SHARE` of the goal.
3. Old outputs are clipped to that minimum, and a summary replaces the oldest turns.

`_clip_step` applies the plan to a step, and `clip_text` cuts each text. All sizes are estimates, from tokens.py.
Each cut and the summary give the command that prints the whole, from look_back.py.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import accumulate, groupby, pairwise, repeat
from math import inf
from typing import Any, NamedTuple

from msgspec import structs

from dsh_resume.convert.call_text import plan_text
from dsh_resume.convert.look_back import StepSource, TurnPlace
from dsh_resume.convert.notice import OpenWork
from dsh_resume.convert.sanitize import strip_agent_content
from dsh_resume.convert.tokens import Size, size_of, tokens_in
from dsh_resume.ir import OURS, Content, Image, Log, Node, Note, Part, Report, Tally, Text, ToolCall, ToolResult
from dsh_resume.ir.codec import encode_node
from dsh_resume.ir.node import SUMMARY_OPENING
from dsh_resume.sdk.providers import ANY_PROVIDER, Provider
from dsh_resume.term.wording import counted


class _Share(NamedTuple):
    numerator: int
    denominator: int

    def of(self, total: int) -> int:
        return total * self.numerator // self.denominator


# The room: how much of the window the history may take.
SMALLEST_WINDOW = 1000
_DEFAULT_WINDOW = 128_000  # If the agent's config has none: the smallest among the models that agents commonly use.
_USABLE_WINDOW_SHARE = _Share(85, 100)  # Agents compact near the end of a window, and need space left to do so.
_AGENT_PROMPT_TOKENS = 25_000  # Set aside for the agent's system prompt, tools and project instructions,
_MAX_AGENT_PROMPT_SHARE = _Share(60, 100)  # but no more than this of a small window.

# The goal: what a context that must shrink goes down to, so that the work can continue for a while.
_GOAL_SHARE = _Share(3, 4)  # Of the room, and of the provider's items.

# How long output and text are clipped. Shares are of the goal, unless they say otherwise.
_MIN_OUTPUT_TOKENS = 300  # Rather than clip old tool output shorter than this, old turns are summarized.
_MAX_TEXT_SHARE = _Share(1, 3)  # The most that one old output, message or argument may take.
_RECENT_STEPS_SHARE = _Share(1, 4)  # The last steps are not clipped as long as they take no more than this together.
_LAST_STEP_SHARE = _Share(1, 2)  # If the very last step alone takes more than that, it is clipped to this,
_MIN_TEXT_TOKENS = 30  # but none of its texts below this. An image's placeholder is also counted as this much.
_END_SHARE = _Share(1, 3)  # Of what stays of a clipped text, this comes from its end, and the rest from its start.
_CLIP_NOTICE_TOKENS = 12  # The line that stands for the middle, without a command.

# The summary of old turns.
_SUMMARY_BASE_SHARE = _Share(1, 6)  # It gets this much of the goal besides what its requests need,
_SUMMARY_RESERVE_SHARE = _Share(1, 2)  # but no more turns are summarized to give it more than this.
_SECTION_SHARE = _Share(1, 12)  # Of the summary, for each of the changed files, the plan and the last answer.
_MAX_REQUEST_TOKENS = 1000
_MIN_REQUEST_TOKENS = 40
_LINE_TOKENS = 4  # A request's number and line end.

_IMAGES_SHARE = _Share(1, 4)  # Of the goal, in a context that must shrink.

# Restored sessions hold these, and `is_shortened` must go on knowing them.
_CLIP_NOTICE = re.compile(r"\[… [\d,]+ characters clipped")
_IMAGE_PLACEHOLDER = "[An image that is left out, to keep the request within its limits]"

_OUTPUT_CLIPPED = Tally(
    "result-clipped",
    "loss",
    "1 long tool result is clipped in the middle, to fit the model's window.",
    "{n} long tool results are clipped in the middle, to fit the model's window.",
)
_TEXT_CLIPPED = Tally(
    "text-clipped",
    "loss",
    "1 very long message or argument is clipped in the middle, to fit the model's window.",
    "{n} very long messages or arguments are clipped in the middle, to fit the model's window.",
)
_RESULT_OVER_LIMIT = Tally(
    "result-clipped",
    "loss",
    "1 tool result is longer than the agent sends, and is clipped in the middle.",
    "{n} tool results are longer than the agent sends, and are clipped in the middle.",
)
_IMAGE_LEFT_OUT = Tally(
    "image-over-limit",
    "loss",
    "1 image is over the limits on the number and size of a request's images; a placeholder stands for it.",
    "{n} images are over the limits on the number and size of a request's images; placeholders stand for them.",
)
_SUMMARIZED = Tally(
    "messages-folded",
    "loss",
    "1 old message is not sent to the model: a summary of the requests, changed files and plan stands for it.",
    "{n} old messages are not sent to the model: a summary of the requests, changed files and plan stands for them.",
)
_ARCHIVE_CUT = Tally(
    "archive-cut",
    "info",
    "1 old message, which the model is not sent, stays in the snapshot only: the agent cannot hold so much.",
    "{n} old messages, which the model is not sent, stay in the snapshot only: the agent cannot hold so much.",
)


class StepLimits(NamedTuple):
    """The most tokens in each text and in each tool output of one step, and whether each of its images stays."""

    text: int
    output: int
    images: tuple[bool, ...]

    def tokens(self, size: Size) -> int:
        """Return the most tokens that a step of this size takes once it is clipped."""
        texts = sum(min(tokens, self.text) for tokens in size.texts)
        outputs = sum(min(tokens, self.output) for tokens in size.outputs)
        images = size.image_tokens(self.images) + _MIN_TEXT_TOKENS * len(self.images)
        return size.fixed + texts + outputs + images

    def exceeded_by(self, size: Size) -> bool:
        return (
            not all(self.images) or max(size.texts, default=0) > self.text or max(size.outputs, default=0) > self.output
        )


class FitPlan(NamedTuple):
    """A summary of at most `summary_tokens` replaces the first `summarized` steps. Each later step has `limits`."""

    limits: list[StepLimits]
    summarized: int = 0
    summary_tokens: int = 0


_UNMEASURED = size_of([])


class _ContextStep(NamedTuple):
    """A step that the model is sent, by its range in the log."""

    start: int
    end: int
    source: StepSource | None


class _Request(NamedTuple):
    text: str
    place: TurnPlace | None


class _ProviderCount(NamedTuple):
    """The provider counted `tokens` in the request to which the context's step at `position` is the response."""

    position: int
    tokens: int


class OutputLog:
    """Collects the converted steps, and shortens them to fit. `log` is what would be written now."""

    def __init__(self, now: datetime, provider: Provider = ANY_PROVIDER, log: Log | None = None) -> None:
        self._provider = provider
        self.log = Log() if log is None else log
        self._last_time = now
        self._context: list[_ContextStep] = []
        self._provider_count: _ProviderCount | None = None

    def add(
        self, step: list[Node], source: StepSource | None = None, *, in_context: bool = True, intact: bool = False
    ) -> None:
        """Append a step. `intact` says that the context up to it is the very one that its provider was sent."""
        if in_context:
            for node in step:
                # A compaction is passed over: its usage is that of the request that wrote the summary.
                if intact and node.role in ("assistant", "event") and (usage := node.usage):
                    tokens = usage.input + usage.cache_read + usage.cache_write
                    self._provider_count = _ProviderCount(len(self._context), tokens)
            self._context.append(_ContextStep(len(self.log), len(self.log) + len(step), source))
        self._append(step)

    def fit(self, window: int | None, reserved: int, open_work: OpenWork, report: Report, *, compacts: bool) -> bool:
        """Make the context fit `window` with `reserved` tokens to spare, and return whether text was cut. Call it once.

        If the target `compacts`, the summarized steps stay in the log, whole, before the summary.
        """
        window_tokens = window or _DEFAULT_WINDOW
        sizes = self._sizes(window_tokens)
        plan = plan_fit(sizes, self._room(window_tokens, sizes) - reserved, self._provider)
        remaining = list(zip(plan.limits, sizes[plan.summarized :], strict=True))
        if not plan.summarized and not any(limits.exceeded_by(size) for limits, size in remaining):
            return False
        is_cut = bool(plan.summarized) or any(limits.tokens(size) < size.tokens for limits, size in remaining)
        if is_cut:
            report.add(_window_note(window_tokens, assumed=not window))

        sources = (step.source for step in self._context[plan.summarized :])
        steps = [
            _clip_step(step, source, limits, report) if limits.exceeded_by(size) else step
            for step, source, (limits, size) in zip(self._steps_from(plan.summarized), sources, remaining, strict=True)
        ]
        if plan.summarized:
            steps.insert(0, [self._summary(plan, open_work, report, compacts=compacts)])
        # Take the old form of those steps out of the log, and append the new one.
        if plan.summarized and not compacts:
            self.log = Log()
        elif remaining:
            self.log.truncate(self._context[plan.summarized].start)
        for step in steps:
            self._append(step)
        return is_cut

    def limit_archive(self, max_bytes: int, report: Report) -> None:
        """Drop the oldest turns until the history before the last compaction fits `max_bytes`. Call it after `fit`."""
        log = self.log
        roles = [node.role for node in log.outline]
        compaction = max((index for index, role in enumerate(roles) if role == "compaction"), default=0)
        first, bytes_left = compaction, max_bytes
        for index in reversed(range(compaction)):
            node = log[index]
            bytes_left -= max(len(encode_node(node)), len(node.native or b""))
            if bytes_left < 0:
                break
            if node.role == "user":
                first = index
        if bytes_left >= 0:
            return
        report.count(_ARCHIVE_CUT, n=_count_messages(roles[:first]))
        nodes = [log[index] for index in range(first, len(log))]
        # With our marker, a later restore would undo the summary, and find the turns that it stands for gone.
        if (summary := log[compaction]).ours:
            parts = (Text(_without_marker(summary.text)),)
            nodes[compaction - first] = structs.replace(summary.with_parts(parts), ours=False)
        self.log = Log()
        self._append(nodes)

    def _append(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._last_time = node.time or self._last_time
            self.log.append(node if node.time else structs.replace(node, time=self._last_time))

    def _sizes(self, window: int) -> list[Size]:
        """Return the size of each step of the context.

        Once the newer steps overflow the window however they are clipped, all older ones are summarized. Of those, only
        the prompts matter to the plan, so the others are not measured.
        """
        may_all_stay = self._provider_count is not None and self._provider_count.tokens <= window
        outline, tightest = self.log.outline, StepLimits(_MIN_TEXT_TOKENS, _MIN_TEXT_TOKENS, ())
        newest_first, least = [], 0
        for start, end, _ in reversed(self._context):
            if may_all_stay or least <= window or "user" in [node.role for node in outline[start:end]]:
                newest_first.append(size_of([self.log[index] for index in range(start, end)]))
                least += tightest.tokens(newest_first[-1])
            else:
                newest_first.append(_UNMEASURED)
        return newest_first[::-1]

    def _room(self, window: int, sizes: Sequence[Size]) -> int:
        """Return how many tokens the context may take.

        A context that its own provider has counted, and found to fit, is not shortened for our cautious estimate.
        """
        usable = _USABLE_WINDOW_SHARE.of(window)
        room = usable - min(_AGENT_PROMPT_TOKENS, _MAX_AGENT_PROMPT_SHARE.of(window))
        count, ample = self._provider_count, 0
        if count is not None:
            estimates = [size.tokens + size.image_tokens(repeat(True)) for size in sizes]
            credible = count.tokens * 10 >= sum(estimates[: count.position]) * 7  # At least 70% of our estimate.
            if credible and count.tokens + sum(estimates[count.position :]) <= usable:
                ample = 2 * sum(estimates)
        return max(room, ample)

    def _steps_from(self, position: int) -> Iterator[list[Node]]:
        starts = [step.start for step in self._context[position:]]
        for start, end in zip(starts, [*starts[1:], len(self.log)], strict=False):
            yield [self.log[index] for index in range(start, end)]

    def _role_of(self, start: int, end: int) -> str:
        """Return the role of the step in this part of the log. Supplied context may come before a prompt."""
        roles = [node.role for node in self.log.outline[start:end]]
        return "user" if "user" in roles else roles[0]

    def _summary(self, plan: FitPlan, open_work: OpenWork, report: Report, *, compacts: bool) -> Node:
        """Return the node that stands for the summarized steps."""
        outline = self.log.outline
        starts = [step.start for step in self._context[: plan.summarized]]
        end = self._context[plan.summarized].start if plan.limits else len(self.log)
        report.count(
            _SUMMARIZED, n=_count_messages(self._role_of(start, end) for start, end in pairwise([*starts, end]))
        )
        indexes = (at for at in range(starts[0], end) if outline[at].role in ("user", "compaction", "assistant"))
        nodes = ((self.log[at], self._context[bisect_right(starts, at) - 1].source) for at in indexes)
        text = _summary_text(nodes, open_work, plan.summary_tokens)
        time = outline[end - 1].time
        if compacts:
            return Node("compaction", (Text(text),), time, ours=True)
        # Without our marker, a later restore treats it as any message. It is all that this session has of those turns.
        return Node("context", (Text(_without_marker(text)),), time)


def _window_note(window: int, *, assumed: bool) -> Note:
    caveat = " That is an assumption: the agent's config does not state the window." if assumed else ""
    message = f"The context is shortened for a window of {window:,} tokens.{caveat} --max-tokens sets another."
    return Note("window-fitted", message)


def _count_messages(roles: Iterable[str]) -> int:
    return sum(1 for role in roles if role in ("user", "assistant"))


def _without_marker(text: str) -> str:
    return text.removeprefix(OURS).lstrip()


def plan_fit(sizes: Sequence[Size], room: int, provider: Provider = ANY_PROVIDER) -> FitPlan:
    """Decide, from the sizes of its steps alone, how a context is shortened to fit `room` tokens."""
    too_many_items = sum(size.items for size in sizes) > provider.items
    images = _choose_images(sizes, provider)
    tokens = sum(size.tokens + size.image_tokens(stays) for size, stays in zip(sizes, images, strict=True))
    if tokens <= room and not too_many_items:
        return FitPlan([StepLimits(room, room, stays) for stays in images])

    goal = max(_GOAL_SHARE.of(room), 4 * _MIN_TEXT_TOKENS)
    images = _choose_images(sizes, provider, _IMAGES_SHARE.of(goal))
    recent = _recent_limits(sizes, images, goal)
    max_text = _MAX_TEXT_SHARE.of(goal)
    min_output = min(_MIN_OUTPUT_TOKENS, max_text)

    def limits_for(output: int) -> list[StepLimits]:
        """Return every step's limits if each old tool output may take `output` tokens."""
        return [*(StepLimits(max_text, output, stays) for stays in images[: len(sizes) - len(recent)]), *recent]

    def fits(output: int) -> bool:
        return sum(map(StepLimits.tokens, limits_for(output), sizes)) <= goal

    tightest = limits_for(min_output)
    costs = [limits.tokens(size) for limits, size in zip(tightest, sizes, strict=True)]
    if sum(costs) <= goal and not too_many_items:
        return FitPlan(limits_for(_largest(min_output, max_text, fits)))
    summarized = _steps_to_summarize(sizes, costs, goal, provider.items)
    return FitPlan(tightest[summarized:], summarized, summary_tokens=goal - sum(costs[summarized:]))


def _recent_limits(sizes: Sequence[Size], images: Sequence[tuple[bool, ...]], goal: int) -> list[StepLimits]:
    """Return the limits of the last steps, which stay whole. If even the very last is too large, it is clipped."""
    newest_first, total = [], 0
    for size, stays in zip(reversed(sizes), reversed(images), strict=True):
        whole = StepLimits(goal, goal, stays)
        total += whole.tokens(size)
        if total > _RECENT_STEPS_SHARE.of(goal):
            break
        newest_first.append(whole)
    if newest_first:
        return newest_first[::-1]

    def fits(limit: int) -> bool:
        return StepLimits(limit, limit, images[-1]).tokens(sizes[-1]) <= _LAST_STEP_SHARE.of(goal)

    limit = _largest(_MIN_TEXT_TOKENS, goal, fits)
    return [StepLimits(limit, limit, images[-1])]


def _largest(low: int, high: int, fits: Callable[[int], bool]) -> int:
    """Return the largest number up to `high` that `fits`, but at least `low`. All smaller numbers must fit too."""
    return low + bisect_left(range(low + 1, high + 1), True, key=lambda number: not fits(number))


def _steps_to_summarize(sizes: Sequence[Size], costs: Sequence[int], goal: int, max_items: int) -> int:
    """Return how many steps the summary replaces: whole turns, unless that would leave little but the summary."""
    tokens_from = list(accumulate(reversed(costs), initial=0))[::-1]
    items_from = list(accumulate((size.items for size in reversed(sizes)), initial=0))[::-1]
    requests = (min(size.tokens, _MAX_REQUEST_TOKENS) if size.is_prompt else 0 for size in sizes)
    requests_before = list(accumulate(requests, initial=0))

    def is_enough(count: int) -> bool:
        summary = min(_SUMMARY_BASE_SHARE.of(goal) + requests_before[count], _SUMMARY_RESERVE_SHARE.of(goal))
        return summary + tokens_from[count] <= goal and items_from[count] <= _GOAL_SHARE.of(max_items)

    fewest = next(filter(is_enough, range(1, len(sizes) + 1)))
    next_turn = next((position for position in range(fewest, len(sizes)) if sizes[position].is_prompt), None)
    if next_turn is None or tokens_from[next_turn] * 4 < tokens_from[fewest]:
        return fewest
    return next_turn


def _choose_images(sizes: Sequence[Size], provider: Provider, max_tokens: float = inf) -> list[tuple[bool, ...]]:
    """Return for each step whether each of its images stays. The newest that one request can hold do."""
    newest_first, count, total_bytes, total_tokens, any_large = [], 0, 0, 0, False
    for size in reversed(sizes):
        choices = []
        for image in reversed(size.images):
            large = any_large or image.side > provider.large_image_pixels
            stays = (
                image.side <= provider.image_pixels
                and image.length <= min(provider.image_bytes, provider.total_image_bytes - total_bytes)
                and image.tokens <= max_tokens - total_tokens
                and count < (provider.images_with_a_large_one if large else provider.images)
            )
            if stays:
                count, total_bytes, any_large = count + 1, total_bytes + image.length, large
                total_tokens += image.tokens
            choices.append(stays)
        newest_first.append(tuple(choices[::-1]))
    return newest_first[::-1]


def clip_text(text: str, max_tokens: int, command: str | None = None) -> str:
    """Return the text with so much of its middle cut out that it takes about `max_tokens` at most.

    The cut names the `command` that prints the whole, if there is room for that.
    """
    notice_tokens = tokens_in(_clip_notice(len(text), command)) if command else _CLIP_NOTICE_TOKENS
    if notice_tokens >= max_tokens:
        command, notice_tokens = None, _CLIP_NOTICE_TOKENS
    clipped, length = text, len(text)
    while length and (tokens := tokens_in(clipped)) > max_tokens:  # Again, if its ends are denser than the whole.
        length = min(length * max(max_tokens - notice_tokens, 0) // tokens, length - 1)
        clipped = _without_middle(text, length, command)
    return clipped


def _without_middle(text: str, length: int, command: str | None) -> str:
    end = _END_SHARE.of(length)
    return text[: length - end] + _clip_notice(len(text) - length, command) + text[len(text) - end :]


def _clip_notice(count: int, command: str | None) -> str:
    way_back = f"; `{command}` prints it all" if command else ""
    return f"\n[… {count:,} characters clipped{way_back} …]\n"


def clip_results(step: list[Node], max_length: int, report: Report, source: StepSource | None = None) -> list[Node]:
    """Clip each result of a paired step to `max_length` characters, where the agent would cut it without a word."""
    nodes = []
    for node in step:
        content = node.results[0].content if node.role == "tool" else ()
        text = "\n".join(part.text for part in content if isinstance(part, Text))
        if len(text) > max_length:
            report.count(_RESULT_OVER_LIMIT)
            command = source.call_command(step, node.results[0].call_id) if source else None
            command = command if len(_clip_notice(len(text), command)) < max_length else None
            clipped = Text(_without_middle(text, max(max_length - len(_clip_notice(len(text), command)), 0), command))
            others = (part for part in content if not isinstance(part, Text))
            node = node.with_parts([structs.replace(node.results[0], content=(clipped, *others))])
        nodes.append(node)
    return nodes


def is_shortened(text: str) -> bool:
    """Return whether the text shows that a restore clipped it, or left an image out of it."""
    return bool(_CLIP_NOTICE.search(text)) or _IMAGE_PLACEHOLDER in text


def _clip_step(step: list[Node], source: StepSource | None, limits: StepLimits, report: Report) -> list[Node]:
    """Apply the limits to a step that has been through all passes. The result is still fit for a writer."""
    clipper = _Clipper(step, source, limits, report)
    nodes, response_changed = [], False
    for node in step:
        parts = node.parts if node.role == "event" else tuple(map(clipper.clip_part, node.parts))
        if parts != node.parts:
            node = node.with_parts(parts)
            response_changed |= node.role == "assistant"
        nodes.append(node)
    if response_changed:  # Thinking is accepted only beside the very calls that it led to, so all lose their records.
        nodes = [node.with_parts(node.parts) if node.role == "assistant" else node for node in nodes]
    return strip_agent_content(nodes, report)


class _Clipper:
    """Clips the parts of one step, which it must be given in order."""

    def __init__(self, step: list[Node], source: StepSource | None, limits: StepLimits, report: Report) -> None:
        self._step, self._source, self._limits, self._report = step, source, limits, report
        self._call_id: str | None = None  # Of the part that is being clipped.
        self._image_stays = iter(limits.images)

    def clip_part(self, part: Part) -> Part:
        self._call_id = (
            part.call_id if isinstance(part, ToolResult) else part.id if isinstance(part, ToolCall) else None
        )
        if isinstance(part, ToolResult):
            content = tuple(self._content(piece, self._limits.output, _OUTPUT_CLIPPED) for piece in part.content)
            return structs.replace(part, content=content)
        if isinstance(part, ToolCall):
            return structs.replace(part, arguments=self._argument(part.arguments))
        return self._content(part, self._limits.text, _TEXT_CLIPPED) if isinstance(part, Text | Image) else part

    def _content(self, part: Content, max_tokens: int, tally: Tally) -> Content:
        if isinstance(part, Text):
            return structs.replace(part, text=self._text(part.text, max_tokens, tally))
        if isinstance(part, Image) and not next(self._image_stays):
            self._report.count(_IMAGE_LEFT_OUT)
            return Text(_IMAGE_PLACEHOLDER)
        return part

    def _argument(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._argument(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._argument(item) for item in value]
        return self._text(value, self._limits.text, _TEXT_CLIPPED) if isinstance(value, str) else value

    def _text(self, text: str, max_tokens: int, tally: Tally) -> str:
        if not text or tokens_in(text) <= max_tokens:
            return text
        self._report.count(tally)
        return clip_text(text, max_tokens, self._command())

    def _command(self) -> str | None:
        if self._source is None:
            return None
        command = None if self._call_id is None else self._source.call_command(self._step, self._call_id)
        return command or self._source.turn_command()


def _summary_text(nodes: Iterable[tuple[Node, StepSource | None]], open_work: OpenWork, max_tokens: int) -> str:
    """Summarize old turns without a model. The user's requests matter most, and get all that the rest leaves."""
    earlier_summary = last_answer = ""
    requests = []
    for node, source in nodes:
        if node.role == "compaction":
            earlier_summary = node.text.removeprefix(SUMMARY_OPENING).strip()
        elif node.role == "user":
            text = clip_text(node.text, _MAX_REQUEST_TOKENS) or "[An image]"
            requests.append(_Request(text, source.turn() if source else None))
        elif node.role == "assistant":
            last_answer = node.text or last_answer
    section_tokens = _SECTION_SHARE.of(max_tokens)
    files = "\n".join(f"- {path}" for path in open_work.files)
    closing = [
        _section("Files changed in this session:", files, section_tokens),
        clip_text(plan_text(open_work.plan), section_tokens) if open_work.plan and open_work.plan.items else "",
        _section("The last thing that the assistant said in that part:", last_answer, section_tokens),
    ]
    headings = map(_requests_heading, {_command_of(request) for request in requests})
    tokens_left = max_tokens - sum(map(tokens_in, [SUMMARY_OPENING, *headings, *closing])) - 3 * _MIN_REQUEST_TOKENS
    request_tokens = sum(tokens_in(request.text) + _LINE_TOKENS for request in requests)
    earlier_tokens = max(tokens_left - request_tokens, tokens_left // 3)
    earlier = _section("The summary that it began with:", earlier_summary, earlier_tokens)
    listing = "\n".join(_numbered_requests(requests, tokens_left - tokens_in(earlier)))
    return "\n\n".join(filter(None, [SUMMARY_OPENING, earlier, listing, *closing]))


def _section(heading: str, text: str, max_tokens: int) -> str:
    return f"{heading}\n{clip_text(text, max(max_tokens, 0))}" if text else ""


def _command_of(request: _Request) -> str | None:
    return request.place.command if request.place else None


def _requests_heading(command: str | None) -> str:
    way_back = f" (`{command} N` prints turn N, with its calls and answers)" if command else ""
    return f"The user's requests, in order{way_back}:"


def _numbered_requests(requests: Sequence[_Request], max_tokens: int) -> Iterator[str]:
    """Yield a line for each request. The longest are clipped first; then those after the first are left out.

    Each has its turn's number in the snapshot that the heading above it names. After a round trip, there are several.
    """
    sizes = [tokens_in(request.text) + _LINE_TOKENS for request in requests]
    limit = _MAX_REQUEST_TOKENS + _LINE_TOKENS
    while limit > _MIN_REQUEST_TOKENS and sum(min(size, limit) for size in sizes) > max_tokens:
        limit = max(limit * 4 // 5, _MIN_REQUEST_TOKENS)
    omitted, total = 0, sum(min(size, limit) for size in sizes)
    while total > max_tokens and omitted < len(requests) - 2:
        omitted += 1
        total -= min(sizes[omitted], limit)
    for command, group in groupby(enumerate(requests), lambda numbered: _command_of(numbered[1])):
        yield _requests_heading(command)
        for index, (text, place) in group:
            if index == 0 or index > omitted:
                yield f"{place.number if place else index + 1}. {clip_text(text, limit - _LINE_TOKENS)}"
            elif index == 1:
                yield f"[{counted(omitted, 'request')} left out]"
