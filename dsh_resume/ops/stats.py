"""`stats`: what the store's sessions add up to. docs/stats.md defines each figure."""

import sqlite3
from contextlib import closing

from dsh_resume.errors import DshError
from dsh_resume.ir import Report, Tally
from dsh_resume.ops.gc import collector_of
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.stats_facts import FactTable, read_facts
from dsh_resume.ops.stats_model import Space, Stats
from dsh_resume.store import Snapshot

_UNMETERED = Tally(
    "usage-unknown",
    "info",
    "1 answered turn has no recorded usage, so the token counts are lower bounds.",
    "{n} answered turns have no recorded usage, so the token counts are lower bounds.",
)

_STAND_INS = Tally(
    "counted-from-copy",
    "info",
    "1 turn is known only from a restored or redacted copy, and is counted there.",
    "{n} turns are known only from restored or redacted copies, and are counted there.",
)


def stats(runtime: Runtime) -> Stats:
    try:
        with closing(FactTable()) as ledger:
            return _summed(runtime, ledger)
    except sqlite3.OperationalError as error:
        hint = "Make room in the folder for temporary files, or name another in TMPDIR."
        raise DshError(f"Could not count in a temporary file: {error}.", hint=hint) from error


def _summed(runtime: Runtime, ledger: FactTable) -> Stats:
    sessions, report, plain = _sessions(runtime), Report(), 0
    for number, snapshots in enumerate(sessions):
        runtime.progress("Counting", number, len(sessions))
        plain += read_facts(runtime, number, snapshots, ledger, report)
    ledger.settle()
    totals, stored = ledger.totals(), collector_of(runtime).size()
    report.count(_UNMETERED, n=totals.turns_without_usage)
    report.count(_STAND_INS, n=ledger.stand_ins())
    return Stats(
        totals=totals,
        agents=ledger.groups("agent"),
        models=ledger.groups("model"),
        projects=ledger.groups("project"),
        weeks=ledger.groups("week"),
        session_turns=ledger.session_turns(),
        session_minutes=ledger.session_minutes(),
        actions=ledger.actions(),
        tools=ledger.tools(),
        files=ledger.files(),
        space=Space(sum(map(len, sessions)), plain, stored, plain - stored),
        notes=report.notes,
    )


def _sessions(runtime: Runtime) -> list[list[Snapshot]]:
    """The snapshots of each. A past that several share goes to the first, so the one that was active first leads."""
    found: dict[tuple[str, str], list[Snapshot]] = {}
    for snapshot in runtime.store.snapshots():
        found.setdefault((snapshot.adapter, snapshot.session_id), []).append(snapshot)
    return sorted(found.values(), key=_seniority)


def _seniority(snapshots: list[Snapshot]) -> tuple[int, int, str]:
    active = [each.updated or 0 for each in snapshots]
    return min(active), max(active), snapshots[0].session_id
