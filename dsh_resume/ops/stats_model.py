"""The figures. `None` is a value that no agent recorded, and never a zero."""

from msgspec import Struct

from dsh_resume.ir import Note


class Tokens(Struct, frozen=True):
    """The four parts do not overlap: `input` leaves out what was read from or written to the cache."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    total: int


class Activity(Struct, frozen=True):
    """`turns_without_usage` were answered, but their tokens are not recorded, and so not in `tokens`."""

    sessions: int = 0
    turns: int = 0
    calls: int = 0
    tokens: Tokens | None = None
    turns_without_usage: int = 0


class Group(Activity, frozen=True, kw_only=True):
    """`name` is an adapter, a model, a project's folder, or the Monday of a week."""

    name: str | None


class Bucket(Struct, frozen=True):
    """The sessions with a length from `start` up to, but without, `end`."""

    start: int
    end: int | None
    sessions: int


class Lengths(Struct, frozen=True):
    median: float
    longest: float
    buckets: tuple[Bucket, ...]


class Outcomes(Struct, frozen=True):
    """`unknown` calls have no result. `failure_rate` is the share that failed, of those that have one."""

    name: str
    calls: int
    failed: int
    unknown: int
    failure_rate: float | None


class Tool(Outcomes, frozen=True):
    adapter: str


class EditedFile(Struct, frozen=True):
    project: str | None
    path: str
    edits: int
    sessions: int


class Space(Struct, frozen=True):
    """`plain_bytes` is what a full copy of each snapshot's files would take. `saved_bytes` can be negative."""

    snapshots: int
    plain_bytes: int
    stored_bytes: int
    saved_bytes: int


class Stats(Struct, frozen=True):
    totals: Activity
    agents: tuple[Group, ...]
    models: tuple[Group, ...]
    projects: tuple[Group, ...]
    weeks: tuple[Group, ...]
    session_turns: Lengths | None
    session_minutes: Lengths | None
    actions: tuple[Outcomes, ...]
    tools: tuple[Tool, ...]
    files: tuple[EditedFile, ...]
    space: Space
    notes: tuple[Note, ...]
