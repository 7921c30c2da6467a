"""Defines the figures that `stats` returns. `None` stands for a value that no agent recorded, and never for zero."""

from datetime import date
from typing import Literal

from msgspec import Struct

from dsh_resume.ir import Note

Period = Literal["day", "week", "month"]


class TokenCounts(Struct, frozen=True):
    """Tokens in four parts that do not overlap: `input` leaves out what was read from or written to the cache."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    total: int


class Cost(Struct, frozen=True):
    """What the tokens cost in US dollars at list prices. `usd` leaves out `unpriced_tokens`, and is `None` if all are.

    It `is_lower_bound` if a price, a surcharge or a turn's usage is unknown.
    """

    usd: float | None = None
    unpriced_tokens: int = 0
    is_lower_bound: bool = False


class TotalCost(Cost, frozen=True, kw_only=True):
    """The cost of everything, with the models that lack a price, and the source and date of the price table."""

    unpriced_models: tuple[str | None, ...]
    prices_source: str
    prices_date: date


class Activity(Struct, frozen=True):
    """Counts of work. `turns_without_usage` were answered, but their tokens are not recorded, and not in `tokens`."""

    sessions: int = 0
    turns: int = 0
    calls: int = 0
    tokens: TokenCounts | None = None
    turns_without_usage: int = 0
    cost: Cost = Cost()


class ActivityGroup(Activity, frozen=True, kw_only=True):
    """The activity of one group. `name` is an adapter, a model, a project's folder, or a period.

    A day is named like `2026-01-07`, a week by its Monday, and a month like `2026-01`.
    """

    name: str | None


class SessionLengthBucket(Struct, frozen=True):
    """The number of sessions whose length is at least `start` and less than `end`."""

    start: int
    end: int | None
    sessions: int


class SessionLengths(Struct, frozen=True):
    """The distribution of the sessions' lengths, in turns or in minutes."""

    median: float
    longest: float
    buckets: tuple[SessionLengthBucket, ...]


class CallOutcomes(Struct, frozen=True):
    """How the calls of one kind ended. `unknown` ones have no result, and do not count towards `failure_rate`."""

    name: str
    calls: int
    failed: int
    unknown: int
    failure_rate: float | None


class ToolOutcomes(CallOutcomes, frozen=True):
    """How the calls of one agent's tool ended."""

    adapter: str


class EditedFile(Struct, frozen=True):
    """How often a file was edited, and in how many sessions."""

    project: str | None
    path: str
    edits: int
    sessions: int


class StoreSpace(Struct, frozen=True):
    """The store's size, and in `plain_bytes` that of a full copy of each snapshot. `saved_bytes` can be negative."""

    snapshots: int
    plain_bytes: int
    stored_bytes: int
    saved_bytes: int


class Stats(Struct, frozen=True):
    """The result of `stats`."""

    totals: Activity
    agents: tuple[ActivityGroup, ...]
    models: tuple[ActivityGroup, ...]
    projects: tuple[ActivityGroup, ...]
    weeks: tuple[ActivityGroup, ...]
    session_turns: SessionLengths | None
    session_minutes: SessionLengths | None
    actions: tuple[CallOutcomes, ...]
    tools: tuple[ToolOutcomes, ...]
    files: tuple[EditedFile, ...]
    space: StoreSpace
    notes: tuple[Note, ...]
    days: tuple[ActivityGroup, ...] = ()
    months: tuple[ActivityGroup, ...] = ()
    cost: TotalCost | None = None

    def periods(self, by: Period) -> tuple[ActivityGroup, ...]:
        """Return `days`, `weeks` or `months`."""
        return {"day": self.days, "week": self.weeks, "month": self.months}[by]
