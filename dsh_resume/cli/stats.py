"""`dsh stats`, and its charts as lines of text."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.cells import cell_len

from dsh_resume.cli.common import command
from dsh_resume.cli.stats_charts import EMPTY, Chart, charts, headline
from dsh_resume.errors import DshError, os_errors
from dsh_resume.ops.stats_model import Stats
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut, fields
from dsh_resume.term.text import joined, one_line, styled

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh stats", "dsh stats --html stats.html")
@click.option(
    "--html", metavar="FILE", type=click.Path(path_type=Path), help="Write a page with plots to this new file."
)
def stats(runtime: "Runtime", console: "Console", html: Path | None) -> None:
    """Count the sessions, turns, tokens and tool calls in the store.

    What snapshots, forks and restored copies share is counted once. `dsh capture --all` brings the store up to date.
    """
    from dsh_resume.cli.stats_charts import stats_page
    from dsh_resume.ops.stats import stats as count
    from dsh_resume.system.files import write_new

    if html is None:
        found = count(runtime)
        console.result(found, stats_lines(found, console.width))
        return
    with os_errors(f"write {html}"):
        path = runtime.path(html)
        if os.path.lexists(path):
            raise DshError(f"{path} exists already.", hint="Name a new file, or remove that one.")
        found = count(runtime)
        write_new(path, (piece.encode() for piece in stats_page(found, runtime.now())))
    runtime.warnings.add(*(note for note in found.notes if note.level != "info"))
    console.result(found, [f"Wrote {path}"])


_MOST = 10

_WIDEST, _NARROWEST = 100, 50

_CELL = 9

_EIGHTHS = " ▏▎▍▌▋▊▉"


def stats_lines(stats: Stats, width: int) -> Iterator[str]:
    width = max(_NARROWEST, min(width, _WIDEST))
    if stats.agents:
        yield from fields(headline(stats.totals))
        for chart in charts(stats, _MOST):
            yield ""
            yield from _chart(chart, width)
    else:
        yield EMPTY
    if stats.notes:
        yield ""
        yield from note_lines(stats.notes, width)


def _chart(chart: Chart, width: int) -> Iterator[str]:
    """Each bar stands beside its number, and the bars of all charts start in one column."""
    length = width // 4
    room = width - length - 1 - _CELL * len(chart.columns)
    heading = cut(f"{chart.title}: {chart.remark}" if chart.remark else chart.title, room).ljust(room)
    title = heading[: len(chart.title)]
    yield joined(styled(title, "bold"), styled(heading[len(title) :] + _cells(chart.columns), "dim"))
    top = max(bar.value or 0 for bar in chart.bars)
    for bar in chart.bars:
        label = _end_of(bar.label, room - 2) if chart.paths else cut(bar.label, room - 2)
        line = f"  {label}{' ' * (room - 2 - cell_len(label))}{_cells(bar.cells)}"
        yield joined(line, " ", styled(_bar(bar.value / top, length), "cyan")) if bar.value else line


def _cells(cells: tuple[str, ...]) -> str:
    return "".join(f" {cell}".rjust(_CELL) for cell in cells)


def _bar(share: float, length: int) -> str:
    whole, rest = divmod(max(1, round(share * length * 8)), 8)
    return ("█" * whole + _EIGHTHS[rest]).rstrip()


def _end_of(path: str, room: int) -> str:
    text = one_line(path)
    if cell_len(text) <= room:
        return text
    text = text[-room:]
    while text and cell_len(text) >= room:
        text = text[1:]
    return f"…{text}"
