"""Decides, from sizes alone, what of a context gives way so that it fits a model's window."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from dsh_resume.passes.sizes import IMAGE_TOKENS, Size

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
