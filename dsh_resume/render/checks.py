"""What `verify` and `tidy` found."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.times import local_time
from dsh_resume.passes.wording import counted
from dsh_resume.render.table import table

if TYPE_CHECKING:
    from dsh_resume.ops.upkeep.tidy import Leftover
    from dsh_resume.ops.upkeep.verify import Verified


def verified_lines(verified: Verified) -> Iterator[str]:
    yield from (finding.message for finding in verified.findings)
    kinds = [finding.kind for finding in verified.findings]
    checked = f"Checked {counted(verified.snapshots, 'snapshot')}"
    if "store-damaged" in kinds:
        yield f"{checked}; there may be more that cannot be read."
        yield "Put back a backup of the store, or move its folder aside and run `dsh capture --all`."
    elif damaged := kinds.count("snapshot-damaged"):
        yield f"{checked}: {damaged} damaged."
        yield "Run `dsh capture --all`: that heals those whose bytes the agent still has."
    else:
        yield f"{checked}: nothing is lost." if kinds else f"{checked}: no damage."


def leftover_lines(leftovers: Sequence[Leftover], width: int) -> Iterator[str]:
    rows = [(e.adapter, e.session_id, local_time(e.created), e.origin[:SHORT_ID], e.title) for e in leftovers]
    if rows:
        yield from table(("AGENT", "SESSION", "WRITTEN", "FROM", "TITLE"), rows, width, elastic=("TITLE", "SESSION"))


def tidied_line(leftovers: Sequence[Leftover], *, attempted: bool) -> str:
    if not leftovers:
        return "No restored session is left unused."
    if not attempted:
        return f"Nothing was removed. `dsh tidy --yes` removes {counted(len(leftovers), 'session')}."
    return f"Removed {counted(sum(each.removed for each in leftovers), 'session')}. The snapshots stay."
