"""What gc and forget tell a person."""

from collections.abc import Iterator

from dsh_resume.ops.upkeep.cleanup import Collected
from dsh_resume.ops.upkeep.forgetting import Forgotten, Plan
from dsh_resume.passes.wording import counted
from dsh_resume.render.notes import note_lines
from dsh_resume.render.table import cut
from dsh_resume.render.text import size


def collected_lines(collected: Collected, width: int) -> Iterator[str]:
    if not collected.bytes_before:
        yield "There is no store yet."
        return
    before, after = size(collected.bytes_before), size(collected.bytes_after)
    change = f"stays at {after}" if before == after else f"went from {before} to {after}"
    yield f"Pruned {counted(collected.pruned, 'snapshot')}. The store {change}."
    yield from note_lines(collected.notes, width)


def plan_lines(plan: Plan, width: int) -> Iterator[str]:
    count = counted(len(plan.snapshots), "snapshot")
    yield f"This erases a session and its {count}:" if plan.session else f"This erases {count}:"
    yield from (f"  {cut(label, width - 2)}" for label in plan.labels)


def forgotten_lines(forgotten: Forgotten, plan: Plan, width: int) -> Iterator[str]:
    count = counted(len(forgotten.snapshots), "snapshot")
    if plan.session:
        yield f"Forgot {plan.session.adapter} session {plan.session.session_id} and its {count}."
        yield "Only `dsh capture` or `dsh switch` will keep it again."
    else:
        yield f"Forgot {count}."
    yield from note_lines(forgotten.notes, width)
