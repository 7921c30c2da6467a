"""Defines `dsh verify`, and prints its findings and what a repair did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import PROBLEMS, command
from dsh_resume.term.wording import counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.verify import Verified
    from dsh_resume.ops.verify_repair import StoreRepair

_SOURCES = {"pages": "what was left in the file", "agent": "the agents' files", "remote": "the remotes"}


@command("dsh verify", "dsh verify --repair", "dsh verify --json")
@click.option(
    "--repair",
    is_flag=True,
    help="Rebuild a damaged store from its readable pages, the agents' files and the remotes. Its file is kept.",
)
def verify(runtime: Runtime, console: Console, repair: bool) -> int:
    """Check every snapshot for damage.

    It exits with 3 if there is any. With --repair, it does so only if something is gone, or may be.
    """
    from dsh_resume.ops import verify as ops

    verified = ops.verify(repair=repair, runtime=runtime)
    lines = _repair_lines(verified, verified.repair, console.width) if verified.repair else _verified_lines(verified)
    console.result(verified, lines)
    return PROBLEMS if any(not repair or finding.kind != "ir-damaged" for finding in verified.findings) else 0


def _verified_lines(verified: Verified) -> Iterator[str]:
    from dsh_resume.store.db import REPAIR_HINT

    yield from (finding.message for finding in verified.findings)
    kinds = [finding.kind for finding in verified.findings]
    checked = f"Checked {counted(verified.snapshots, 'snapshot')}"
    if "store-damaged" in kinds:
        yield f"{checked}; there may be more that cannot be read."
        yield REPAIR_HINT
    elif damaged_count := kinds.count("snapshot-damaged"):
        yield f"{checked}: {damaged_count} damaged."
        yield REPAIR_HINT
    else:
        yield f"{checked}: nothing is lost." if kinds else f"{checked}: no damage."


def _repair_lines(verified: Verified, repair: StoreRepair, width: int) -> Iterator[str]:
    from dsh_resume.term.notes import note_lines

    yield f"Rebuilt the store, and found {counted(repair.intact, 'snapshot')} intact."
    for source, count in Counter(each.source for each in repair.recovered).items():
        yield f"{counted(count, 'snapshot')} came back from {_SOURCES[source]}."
    yield from note_lines(repair.notes, width)
    yield from (finding.message for finding in verified.findings)
    if repair.kept:
        yield f"What was left of the damaged store is kept in {repair.kept}"
    outcome = "Nothing is lost."
    if repair.lost:
        sessions = len({(lost.adapter, lost.session_id) for lost in repair.lost if not lost.intact})
        whole = f", with {counted(sessions, 'whole session')}" if sessions else ", but no whole session"
        at_least = "at least " if repair.may_lack_snapshots else ""
        outcome = f"Gone: {at_least}{counted(len(repair.lost), 'snapshot')}{whole}."
    elif any(finding.kind != "ir-damaged" for finding in verified.findings):
        outcome = "Something may be lost: see above."
    yield f"The store has {counted(verified.snapshots, 'snapshot')} now. {outcome}"
