"""Defines `dsh verify`, and prints its findings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dsh_resume.cli.common import PROBLEMS, command
from dsh_resume.term.wording import counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.verify import Verified


@command("dsh verify", "dsh verify --json")
def verify(runtime: Runtime, console: Console) -> int:
    """Check every snapshot for damage.

    It exits with 3 if there is any. The next capture of a damaged session saves it again.
    """
    from dsh_resume.ops import verify as ops

    verified = ops.verify(runtime=runtime)
    console.result(verified, _verified_lines(verified))
    return PROBLEMS if verified.findings else 0


def _verified_lines(verified: Verified) -> Iterator[str]:
    yield from (finding.message for finding in verified.findings)
    kinds = [finding.kind for finding in verified.findings]
    checked = f"Checked {counted(verified.snapshots, 'snapshot')}"
    if "store-damaged" in kinds:
        yield f"{checked}; there may be more that cannot be read."
        yield "Restore the store from a backup, or move its folder aside and run `dsh capture --all`."
    elif damaged_count := kinds.count("snapshot-damaged"):
        yield f"{checked}: {damaged_count} damaged."
        yield "Run `dsh capture --all`: that repairs those whose bytes the agent still has."
    else:
        yield f"{checked}: nothing is lost." if kinds else f"{checked}: no damage."
