"""Defines the sums of a group of related sessions, and adds up those of all groups to the figures of `stats`."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import lru_cache
from heapq import nsmallest
from statistics import median
from typing import Any, NamedTuple

from msgspec import Struct

from dsh_resume.config.settings import PriceSettings
from dsh_resume.ops.stats_model import (
    Activity,
    ActivityGroup,
    CallOutcomes,
    Cost,
    EditedFile,
    Period,
    SessionLengthBucket,
    SessionLengths,
    TokenCounts,
    ToolOutcomes,
)
from dsh_resume.ops.stats_prices import Tokens, configured_cost

SLOT = 15 * 60
"""The seconds that one row of sums covers. In every time zone, a day begins where a slot does."""

_MAX_FILES = 20

_TURN_BUCKETS = (1, 2, 3, 6, 11, 21, 51)

_MINUTE_BUCKETS = (0, 1, 5, 15, 30, 60, 120)


class Row(NamedTuple):
    """What one session did with one model in one slot. `usd` is by the price table, if that has the model."""

    session: int | None
    agent: bytes
    project: bytes | None
    model: bytes | None
    slot: int | None
    turns: int
    calls: int
    turns_without_usage: int
    usd: float | None
    without_surcharge: int
    tokens: Tokens | None


class Sums(Struct, array_like=True):
    """The sums of sessions that share nothing with any other. They depend neither on the config nor on the time zone.

    Names are `encoded`. An outcome is a name, an agent, and the numbers of calls, failed ones and unknown ones.
    A file is a project, a path, and the numbers of edits and sessions.
    """

    rows: list[Row]
    session_turns: list[int]
    session_minutes: list[float]
    actions: list[tuple[bytes, bytes, int, int, int]]
    tools: list[tuple[bytes, bytes, int, int, int]]
    files: list[tuple[bytes | None, bytes, int, int]]
    turns_from_copies: int


def encoded(text: str | None) -> Any:
    """Return the text as bytes, since a folder's name need not be valid Unicode."""
    return None if text is None else text.encode(errors="surrogatepass")


def _decoded(name: bytes | None) -> Any:
    return None if name is None else name.decode(errors="surrogatepass")


@dataclass(slots=True)
class _Total:
    """An `Activity` while it is summed. A session is known by the number of its group, and its own in that."""

    sessions: set[tuple[int, int]] = field(default_factory=set)
    turns: int = 0
    calls: int = 0
    turns_without_usage: int = 0
    tokens: Tokens | None = None
    usd: float | None = None
    unpriced_tokens: int = 0
    without_surcharge: int = 0

    def add(self, other: "_Total") -> None:
        self.sessions |= other.sessions
        self.turns += other.turns
        self.calls += other.calls
        self.turns_without_usage += other.turns_without_usage
        self.unpriced_tokens += other.unpriced_tokens
        self.without_surcharge += other.without_surcharge
        if other.tokens:
            self.tokens = Tokens(*map(int.__add__, self.tokens, other.tokens)) if self.tokens else other.tokens
        if other.usd is not None:
            self.usd = (self.usd or 0) + other.usd

    def fields(self) -> dict[str, Any]:
        counts = None
        if tokens := self.tokens:
            written = tokens.cache_write + tokens.cache_write_1h
            counts = TokenCounts(tokens.input, tokens.output, tokens.cache_read, written, sum(tokens))
        is_lower_bound = bool(self.unpriced_tokens or self.without_surcharge or self.turns_without_usage)
        return {
            "sessions": len(self.sessions),
            "turns": self.turns,
            "calls": self.calls,
            "tokens": counts,
            "turns_without_usage": self.turns_without_usage,
            "cost": Cost(None if self.usd is None else round(self.usd, 6), self.unpriced_tokens, is_lower_bound),
        }


class _Cell(NamedTuple):
    """The finest division of the activity that is shown."""

    agent: bytes
    project: bytes | None
    model: bytes | None
    day: date | None


_PERIOD_NAMES: dict[Period, Callable[[date], str]] = {
    "day": date.isoformat,
    "week": lambda day: (day - timedelta(day.weekday())).isoformat(),
    "month": lambda day: day.isoformat()[:7],
}


class Totals:
    """Adds up the `Sums` of all groups, in local time and at the config's `prices`."""

    def __init__(self, groups: Sequence[Sums], prices: Mapping[str, PriceSettings]) -> None:
        self._groups, self._cells, self._all = groups, dict[_Cell, _Total](), _Total()
        day_of = lru_cache(maxsize=None)(_day_of)
        for number, group in enumerate(groups):
            for row in group.rows:
                total, cell = _total_of(number, row, prices), _Cell(row.agent, row.project, row.model, day_of(row.slot))
                if cell in self._cells:
                    self._cells[cell].add(total)
                else:
                    self._cells[cell] = total
        for total in self._cells.values():
            self._all.add(total)
        self.without_surcharge = self._all.without_surcharge
        self.turns_from_copies = sum(group.turns_from_copies for group in groups)

    def activity(self) -> Activity:
        return Activity(**self._all.fields())

    def ranking(self, by: str) -> tuple[ActivityGroup, ...]:
        """Return the activity of each `agent`, `project` or `model`, with the most turns first."""
        groups = self._grouped(lambda cell: _decoded(getattr(cell, by)))
        return tuple(sorted(groups, key=lambda group: (-group.turns, -group.sessions, group.name or "")))

    def periods(self, period: Period) -> tuple[ActivityGroup, ...]:
        """Return the activity of each day, week or month in their order, and last that of an unknown time."""
        groups = self._grouped(lambda cell: _PERIOD_NAMES[period](cell.day) if cell.day else None)
        return tuple(sorted(groups, key=lambda group: (group.name is None, group.name)))

    def session_turns(self) -> SessionLengths | None:
        return _distribution([turns for group in self._groups for turns in group.session_turns], _TURN_BUCKETS)

    def session_minutes(self) -> SessionLengths | None:
        return _distribution([length for group in self._groups for length in group.session_minutes], _MINUTE_BUCKETS)

    def actions(self) -> tuple[CallOutcomes, ...]:
        """Return the outcomes of each action, the most frequent first."""
        rows = ((name, b"", *counts) for group in self._groups for name, _, *counts in group.actions)
        return tuple(CallOutcomes(*outcome[:-1]) for outcome in _outcomes(rows))

    def tools(self) -> tuple[ToolOutcomes, ...]:
        """Return the outcomes of each agent's tools, the most frequent first."""
        return tuple(ToolOutcomes(*each) for each in _outcomes(row for group in self._groups for row in group.tools))

    def files(self) -> tuple[EditedFile, ...]:
        """Return the files that were edited most often."""
        edits, sessions = Counter[tuple[bytes | None, bytes]](), Counter[tuple[bytes | None, bytes]]()
        for group in self._groups:
            for project, path, edit_count, session_count in group.files:
                edits[project, path] += edit_count
                sessions[project, path] += session_count
        files = nsmallest(_MAX_FILES, edits, key=lambda file: (-edits[file], file[0] or b"", file[1]))
        return tuple(EditedFile(_decoded(file[0]), _decoded(file[1]), edits[file], sessions[file]) for file in files)

    def _grouped(self, name_of: Callable[[_Cell], str | None]) -> list[ActivityGroup]:
        totals: dict[str | None, _Total] = {}
        for cell, total in self._cells.items():
            if (name := name_of(cell)) not in totals:
                totals[name] = _Total()
            totals[name].add(total)
        return [ActivityGroup(name=name, **total.fields()) for name, total in totals.items()]


def _total_of(group: int, row: Row, prices: Mapping[str, PriceSettings]) -> _Total:
    sessions = set() if row.session is None else {(group, row.session)}
    total = _Total(sessions, row.turns, row.calls, row.turns_without_usage, row.tokens)
    if row.tokens is None:
        return total
    if configured := configured_cost(prices, _decoded(row.model), row.tokens):
        usd, total.unpriced_tokens = configured
        total.usd = usd if total.unpriced_tokens < sum(row.tokens) else None
    elif row.usd is None:
        total.unpriced_tokens = sum(row.tokens)
    else:
        total.usd, total.without_surcharge = row.usd, row.without_surcharge
    return total


def _day_of(slot: int | None) -> date | None:
    """Return a slot's day in local time."""
    try:
        return None if slot is None else date.fromtimestamp(slot * SLOT)  # noqa: DTZ012 (the local zone is meant)
    except (OverflowError, ValueError, OSError):
        return None


def _outcomes(rows: Iterable[tuple[Any, ...]]) -> list[tuple[str, int, int, int, float | None, str]]:
    """Return the fields of a `ToolOutcomes` for each name and agent in the rows, the most frequent first."""
    sums: dict[tuple[bytes, bytes], tuple[int, ...]] = {}
    for name, agent, *counts in rows:
        sums[name, agent] = tuple(map(int.__add__, sums.get((name, agent), (0, 0, 0)), counts))
    ordered = sorted(sums.items(), key=lambda item: (-item[1][0], item[0]))
    return [
        (
            _decoded(name),
            calls,
            failed,
            unknown,
            failed / (calls - unknown) if calls > unknown else None,
            _decoded(agent),
        )
        for (name, agent), (calls, failed, unknown) in ordered
    ]


def _distribution(lengths: Sequence[float], starts: Sequence[int]) -> SessionLengths | None:
    if not lengths:
        return None
    buckets = []
    for start, end in zip(starts, (*starts[1:], None), strict=True):
        inside = [length for length in lengths if start <= length and (end is None or length < end)]
        buckets.append(SessionLengthBucket(start, end, len(inside)))
    return SessionLengths(round(median(lengths), 1), round(max(lengths), 1), tuple(buckets))
