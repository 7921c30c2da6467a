"""Counts the sessions, turns, tokens and tool calls in the store. docs/stats.md defines each figure."""

import os
import sqlite3
from contextlib import closing

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Report, Tally
from dsh_resume.ops.gc import collector_of
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.stats_charts import stats_page
from dsh_resume.ops.stats_facts import read_facts
from dsh_resume.ops.stats_model import Stats, StoreSpace
from dsh_resume.ops.stats_table import FactTable
from dsh_resume.store import Snapshot
from dsh_resume.system.files import write_new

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


def stats(*, html: StrPath | None = None, runtime: Runtime | None = None) -> Stats:
    """Count the sessions, turns, tokens and tool calls in the store.

    What snapshots, forks and restored copies share is counted once. With `html`, a page with plots is also written to
    that file, which must not exist yet.
    """
    with using(runtime) as runtime:
        if html is None:
            return _count(runtime)
        path = runtime.path(html)
        with os_errors(f"write {path}"):
            if os.path.lexists(path):  # Refuse before the counting, which can take long.
                raise DshError(f"{path} exists already.", hint="Name a new file, or remove that one.")
            figures = _count(runtime)
            write_new(path, (piece.encode() for piece in stats_page(figures, runtime.now())))
        return figures


def _count(runtime: Runtime) -> Stats:
    try:
        with closing(FactTable()) as table:
            return _count_in(runtime, table)
    except sqlite3.OperationalError as error:
        hint = "Make room in the folder for temporary files, or name another in TMPDIR."
        raise DshError(f"Could not count in a temporary file: {error}.", hint=hint) from error


def _count_in(runtime: Runtime, table: FactTable) -> Stats:
    sessions, report = _snapshots_by_session(runtime), Report()
    plain_bytes = 0
    for number, snapshots in enumerate(sessions):
        runtime.progress("Counting", number, len(sessions))
        plain_bytes += read_facts(runtime, number, snapshots, table, report)
    table.deduplicate()
    totals, stored_bytes = table.totals(), collector_of(runtime).size()
    report.count(_USAGE_UNKNOWN, n=totals.turns_without_usage)
    report.count(_COUNTED_FROM_COPY, n=table.turns_from_copies())
    return Stats(
        totals=totals,
        agents=table.groups("agent"),
        models=table.groups("model"),
        projects=table.groups("project"),
        weeks=table.groups("week"),
        session_turns=table.session_turns(),
        session_minutes=table.session_minutes(),
        actions=table.actions(),
        tools=table.tools(),
        files=table.files(),
        space=StoreSpace(sum(map(len, sessions)), plain_bytes, stored_bytes, plain_bytes - stored_bytes),
        notes=report.notes,
    )


def _snapshots_by_session(runtime: Runtime) -> list[list[Snapshot]]:
    """Return each session's snapshots, starting with the session that was active first.

    A past that several sessions share is counted for the first of them.
    """
    sessions: dict[tuple[str, str], list[Snapshot]] = {}
    for snapshot in runtime.store.snapshots():
        sessions.setdefault((snapshot.adapter, snapshot.session_id), []).append(snapshot)
    return sorted(sessions.values(), key=_activity_order)


def _activity_order(snapshots: list[Snapshot]) -> tuple[int, int, str]:
    times = [snapshot.updated or 0 for snapshot in snapshots]
    return min(times), max(times), snapshots[0].session_id
