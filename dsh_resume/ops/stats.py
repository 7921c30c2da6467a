"""Counts the sessions, turns, tokens, cost and tool calls in the store. docs/api.md defines each figure."""

import os
import sqlite3
from typing import get_args

from msgspec import structs

from dsh_resume.errors import DshError, os_errors, suggestion
from dsh_resume.ir import Report, Tally
from dsh_resume.ops.gc import collector_of
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.stats_cache import StatsCache
from dsh_resume.ops.stats_charts import stats_page
from dsh_resume.ops.stats_model import Period, Stats, StoreSpace, TotalCost
from dsh_resume.ops.stats_prices import price_table
from dsh_resume.ops.stats_sums import Totals
from dsh_resume.system.files import write_new
from dsh_resume.term.wording import SHORT_ID

_UNREADABLE = Tally(
    "unreadable",
    "warning",
    "Snapshot {which} cannot be read, so what only it holds is not counted. `dsh inspect` says why.",
    "{n} snapshots ({which}) cannot be read, so what only they hold is not counted. `dsh inspect` says why.",
)

_SUBAGENTS_UNREAD = Tally(
    "subagents-unread",
    "info",
    "1 subagent's transcript is missing from a snapshot ({which}) or cannot be read; it adds nothing.",
    "{n} subagents' transcripts are missing from snapshots ({which}) or cannot be read; they add nothing.",
)

_UNPRICED = Tally(
    "model-unpriced",
    "info",
    "The cost leaves out tokens of 1 model ({which}) that have no price. Add it under `prices` in the config.",
    "The cost leaves out tokens of {n} models ({which}) that have no price. Add them under `prices` in the config.",
)

_SURCHARGE_UNKNOWN = Tally(
    "surcharge-unknown",
    "info",
    "1 fast or priority request is counted at the standard price, since its surcharge is not known.",
    "{n} fast or priority requests are counted at the standard price, since their surcharge is not known.",
)

_USAGE_UNKNOWN = Tally(
    "usage-unknown",
    "info",
    "1 answered turn has no recorded usage, so the token counts are lower bounds.",
    "{n} answered turns have no recorded usage, so the token counts are lower bounds.",
)

_COUNTED_FROM_COPY = Tally(
    "counted-from-copy",
    "info",
    "1 turn is known only from a restored or redacted copy, and is counted there.",
    "{n} turns are known only from restored or redacted copies, and are counted there.",
)


def stats(*, html: StrPath | None = None, runtime: Runtime | None = None, by: Period = "week") -> Stats:
    """Count the sessions, turns, tokens, cost and tool calls in the store.

    What snapshots, forks and restored copies share is counted once. With `html`, a page with plots is also written to
    that file, which must not exist yet. `by` is the period of the plots; the result has days, weeks and months.
    """
    if by not in get_args(Period):
        raise DshError(f"`by` cannot be {by!r}.", hint=suggestion(str(by), get_args(Period)))
    with using(runtime) as runtime:
        if html is None:
            return _count(runtime)
        path = runtime.path(html)
        with os_errors(f"write {path}"):
            if os.path.lexists(path):  # Refuse before the counting, which can take long.
                raise DshError(f"{path} exists already.", hint="Name a new file, or remove that one.")
            figures = _count(runtime)
            write_new(path, (piece.encode() for piece in stats_page(figures, runtime.now(), by)))
        return figures


def _count(runtime: Runtime) -> Stats:
    try:
        sessions, groups = StatsCache(runtime).count()
    except sqlite3.OperationalError as error:
        hint = "Make room in the folder for temporary files, or name another in TMPDIR."
        raise DshError(f"Could not count in a temporary file: {error}.", hint=hint) from error
    totals, report, table = Totals(groups, runtime.settings.prices), Report(), price_table()
    activity, models = totals.activity(), totals.ranking("model")
    unpriced = tuple(model.name for model in models if model.cost.unpriced_tokens)
    for kind, snapshot_id in (failure for session in sessions for failure in session.unread):
        report.count(_UNREADABLE if kind == _UNREADABLE.kind else _SUBAGENTS_UNREAD, snapshot_id[:SHORT_ID])
    report.count(_USAGE_UNKNOWN, n=activity.turns_without_usage)
    report.count(_COUNTED_FROM_COPY, n=totals.turns_from_copies)
    for name in unpriced:
        report.count(_UNPRICED, name or "not recorded")
    report.count(_SURCHARGE_UNKNOWN, n=totals.without_surcharge)
    plain_bytes, stored_bytes = sum(session.plain_bytes for session in sessions), collector_of(runtime).size()
    snapshots = sum(session.snapshots for session in sessions)
    return Stats(
        totals=activity,
        agents=totals.ranking("agent"),
        models=models,
        projects=totals.ranking("project"),
        weeks=totals.periods("week"),
        session_turns=totals.session_turns(),
        session_minutes=totals.session_minutes(),
        actions=totals.actions(),
        tools=totals.tools(),
        files=totals.files(),
        space=StoreSpace(snapshots, plain_bytes, stored_bytes, plain_bytes - stored_bytes),
        notes=report.notes,
        days=totals.periods("day"),
        months=totals.periods("month"),
        cost=TotalCost(
            **structs.asdict(activity.cost),
            unpriced_models=unpriced,
            prices_source=table.source,
            prices_date=table.date,
        ),
    )
