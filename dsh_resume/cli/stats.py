"""Defines `dsh stats`, and draws its charts as lines of text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import command
from dsh_resume.term.table import cut, fields
from dsh_resume.term.text import joined, one_line, styled

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.stats_charts import Chart
    from dsh_resume.ops.stats_model import Period, Stats

_MAX_BARS = 10

_MIN_WIDTH, _MAX_WIDTH = 50, 100

_CELL_WIDTH = 9

_MIN_TABLE_WIDTH = 4 * _CELL_WIDTH + 30  # The bars give way to the four figures and a model's name.

_EIGHTHS = " ▏▎▍▌▋▊▉"


@command("dsh stats", "dsh stats --by day", "dsh stats --html stats.html")
@click.option("--by", type=click.Choice(["day", "week", "month"]), help="Show the cost of every such period.")
@click.option(
    "--html", metavar="FILE", type=click.Path(path_type=Path), help="Write a page with plots to this new file."
)
def stats(runtime: Runtime, console: Console, by: Period | None, html: Path | None) -> None:
    """Count the sessions, turns, tokens, cost and tool calls in the store.

    What snapshots, forks and restored copies share is counted once. `dsh capture --all` brings the store up to date.
    """
    from dsh_resume.ops import stats as ops

    figures = ops.stats(html=html, runtime=runtime, by=by or "week")
    if html is None:
        console.result(figures, _stats_lines(figures, by, console.width))
    else:
        runtime.warnings.add(*(note for note in figures.notes if note.level != "info"))
        console.result(figures, [f"Wrote {runtime.path(html)}"])


def _stats_lines(figures: Stats, by: Period | None, width: int) -> Iterator[str]:
    from dsh_resume.ops.stats_charts import NOTHING_TO_COUNT, charts, headline, period_chart, price_remark
    from dsh_resume.term.notes import note_lines

    width = max(_MIN_WIDTH, min(width, _MAX_WIDTH))
    if figures.agents:
        yield from fields(headline(figures.totals))
        for chart in [period_chart(figures, by)] if by else charts(figures, _MAX_BARS):
            yield ""
            yield from _chart_lines(chart, width)
        yield ""
        yield from (styled(line, "dim") for line in textwrap.wrap(price_remark(figures), width))
    else:
        yield NOTHING_TO_COUNT
    if figures.notes:
        yield ""
        yield from note_lines(figures.notes, width)


def _chart_lines(chart: Chart, width: int) -> Iterator[str]:
    """Draw a chart so that each bar stands beside its number, and the bars of all charts start in one column."""
    from rich.cells import cell_len

    bar_width = max(0, min(width // 4, width - _MIN_TABLE_WIDTH))
    heading_width = width - bar_width - 1 - _CELL_WIDTH * len(chart.columns)
    label_width = heading_width - 2
    heading = cut(f"{chart.title}: {chart.remark}" if chart.remark else chart.title, heading_width).ljust(heading_width)
    title, remark = heading[: len(chart.title)], heading[len(chart.title) :]
    yield joined(styled(title, "bold"), styled(remark + _cells(chart.columns), "dim"))
    maximum = max(bar.value or 0 for bar in chart.bars)
    for bar in chart.bars:
        blocks = _blocks(bar.value / maximum, bar_width) if bar.value and bar_width else ""
        label = _cut_start(bar.label, label_width) if chart.paths else cut(bar.label, label_width)
        line = f"  {label}{' ' * (label_width - cell_len(label))}{_cells(bar.cells)}"
        yield joined(line, " ", styled(blocks, "cyan")) if blocks else line


def _cells(cells: tuple[str, ...]) -> str:
    return "".join(f" {cell}".rjust(_CELL_WIDTH) for cell in cells)


def _blocks(share: float, width: int) -> str:
    full_blocks, eighths = divmod(max(1, round(share * width * 8)), 8)
    return ("█" * full_blocks + _EIGHTHS[eighths]).rstrip()


def _cut_start(path: str, width: int) -> str:
    """Shorten a path to `width` terminal cells by cutting off its start."""
    from rich.cells import cell_len

    text = one_line(path)
    if cell_len(text) <= width:
        return text
    text = text[-width:]
    while text and cell_len(text) >= width:
        text = text[1:]
    return f"…{text}"
