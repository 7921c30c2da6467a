"""Defines `dsh gc`, and prints its result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dsh_resume.cli.common import PROBLEMS, command
from dsh_resume.term.text import size
from dsh_resume.term.wording import counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.gc import Collected
    from dsh_resume.ops.runtime import Runtime


@command("dsh gc")
def gc(runtime: Runtime, console: Console) -> int:
    """Prune automatic snapshots, repack, and give the space back.

    Each session keeps storage.max_snapshots automatic snapshots. Manual and named ones are never pruned. It is safe to
    run this beside captures and restores, and to interrupt it.
    """
    from dsh_resume.ops import gc as ops

    collected = ops.gc(runtime=runtime)
    console.result(collected, _collected_lines(collected, console.width))
    return PROBLEMS if collected.notes else 0


def _collected_lines(collected: Collected, width: int) -> Iterator[str]:
    from dsh_resume.term.notes import note_lines

    if not collected.bytes_before:
        yield "There is no store yet."
        return
    before, after = size(collected.bytes_before), size(collected.bytes_after)
    change = f"stays at {after}" if before == after else f"went from {before} to {after}"
    yield f"Pruned {counted(collected.pruned, 'snapshot')}. The store {change}."
    yield from note_lines(collected.notes, width)
