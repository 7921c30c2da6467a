"""The turns, files, plan and dead branches that `inspect` shows."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from dsh_resume.ir import Plan
from dsh_resume.ops.outline import Outline
from dsh_resume.ops.times import local_time
from dsh_resume.passes.wording import plan_text
from dsh_resume.render.table import cut, table
from dsh_resume.render.text import one_line, styled

_SHOWN = 20
T = TypeVar("T")


def outline_lines(outline: Outline, width: int, *, whole: bool) -> Iterator[str]:
    """Unless `whole`, only the end of each long list."""

    def shown(items: Sequence[T]) -> Sequence[T]:
        return items if whole else items[-_SHOWN:]

    def heading(title: str, items: Sequence[object]) -> Iterator[str]:
        part = f" (the last {_SHOWN} of {len(items):,}; --all shows all)" if len(items) > _SHOWN and not whole else ""
        yield ""
        yield styled(title + part, "bold")

    if outline.turns:
        yield from heading("Turns", outline.turns)
        rows = [
            (str(each.number), local_time(each.time), each.prompt, str(each.calls or ""), ", ".join(each.files))
            for each in shown(outline.turns)
        ]
        yield from table(("TURN", "STARTED", "PROMPT", "CALLS", "FILES"), rows, width, elastic=("PROMPT", "FILES"))
    if outline.touched:
        yield from heading("Files touched", outline.touched)
        yield from (f"  {one_line(path)}" for path in shown(outline.touched))
    if outline.plan:
        title, *items = plan_text(Plan(outline.plan)).split("\n")
        yield ""
        yield styled(title.rstrip(":"), "bold")
        yield from (f"  {cut(item.removeprefix('- '), width - 2)}" for item in items)
    if outline.dead_branches:
        yield from heading("Dead branches", outline.dead_branches)
        rows = [
            (str(each.number), local_time(each.time), str(each.shared), str(each.turns), each.opening)
            for each in shown(outline.dead_branches)
        ]
        yield from table(
            ("BRANCH", "STARTED", "FROM TURN", "TO TURN", "OPENS WITH"), rows, width, elastic=("OPENS WITH",)
        )
