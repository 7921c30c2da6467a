"""The charts as one HTML page, with plots in SVG."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from dsh_resume.display.page import escape, page
from dsh_resume.ops.stats.model import Stats
from dsh_resume.ops.times import local_time
from dsh_resume.render.stats.charts import EMPTY, Bar, Chart, charts, every_week, headline, short, tokens_of

_TITLE = "Session statistics"
_MOST = 20
_WEEKS = 104
_STYLE = """
main { max-width: 76rem; }
h2 { margin: 0 0 .5rem; font-size: 1rem; }
h2 span { margin-left: .5rem; font-weight: normal; font-size: .85rem; }
dl, .charts { display: grid; gap: 1rem; margin: 1rem 0; }
dl { grid-template-columns: repeat(auto-fit, minmax(9rem, 1fr)); }
.charts { grid-template-columns: repeat(auto-fit, minmax(min(30rem, 100%), 1fr)); }
.tables { columns: 30rem; column-gap: 1rem; }
.tables section { margin-bottom: 1rem; }
dl div, section { padding: .8rem 1rem; border-radius: .5rem; background: var(--panel); break-inside: avoid; }
dd { margin: 0; font-size: 1.8rem; font-weight: 600; line-height: 1.2; }
table { width: 100%; font-size: .87rem; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem 0 .2rem .7rem; font-weight: normal; text-align: right; white-space: nowrap; }
thead th { color: var(--muted); }
tr > :first-child { width: 100%; padding: 0; text-align: left; white-space: normal; overflow-wrap: anywhere; }
tbody tr:last-child > * { border: 0; }
svg { display: block; fill: var(--accent); }
td svg { width: clamp(2rem, 9vw, 7rem); max-width: none; height: .7rem; }
svg text { fill: var(--muted); font-size: 12px; }
svg line { stroke: var(--line); }
svg .unknown { fill: none; stroke: var(--muted); stroke-dasharray: 2 3; }
"""


def stats_page(stats: Stats, now: datetime) -> Iterator[str]:
    return page(_TITLE, _body(stats, now), _STYLE)


def _body(stats: Stats, now: datetime) -> Iterator[str]:
    yield f"<main>\n<h1>{_TITLE}</h1>\n"
    yield f'<p class="muted">As of {local_time(now)}. What snapshots, forks and copies share is counted once.</p>\n'
    yield from (f"<p>{escape(note.message)}</p>\n" for note in stats.notes)
    if not stats.agents:
        yield f"<p>{escape(EMPTY)}</p>\n</main>\n"
        return
    yield "<dl>"
    yield from (f'<div><dt class="muted">{key}</dt><dd>{value}</dd></div>' for key, value in headline(stats.totals))
    yield '</dl>\n<div class="charts">\n'
    if weeks := every_week(stats.weeks, _WEEKS):
        yield from _columns("Turns each week", [Bar(w.name or "", (f"{w.turns:,}",), w.turns) for w in weeks])
        tokens = [Bar(w.name or "", (tokens_of(w),), w.tokens.total if w.tokens else None) for w in weeks]
        if stats.totals.tokens:
            yield from _columns("Tokens each week", tokens)
    yield '</div>\n<div class="tables">\n'
    for chart in charts(stats, _MOST):
        yield from _table(chart)
    yield "</div>\n</main>\n"


def _table(chart: Chart) -> Iterator[str]:
    yield f'<section><h2>{chart.title} <span class="muted">{chart.remark}</span></h2>\n<table><thead><tr><td></td>'
    yield from (f'<th scope="col">{column}</th>' for column in chart.columns)
    yield "<td></td></tr></thead>\n<tbody>\n"
    top = max(bar.value or 0 for bar in chart.bars)
    for bar in chart.bars:
        cells = "".join(f"<td>{cell}</td>" for cell in bar.cells)
        share = max(bar.value / top, 0.005) if bar.value else 0
        plot = f'<svg aria-hidden="true"><rect width="{share:.1%}" height="100%" rx="2"/></svg>'
        label = escape(bar.label).replace("/", "/<wbr>")
        yield f'<tr><th scope="row">{label}</th>{cells}<td>{plot}</td></tr>\n'
    yield "</tbody></table></section>\n"


def _columns(title: str, bars: Sequence[Bar]) -> Iterator[str]:
    """A column for each bar, over an axis that starts at zero. An unknown value is a dotted outline."""
    left, width, upper, height = 52, 500, 10, 140
    step, top = width / len(bars), _round_up(max(bar.value or 0 for bar in bars))
    yield f'<section><h2>{title}</h2>\n<svg viewBox="0 0 560 175" role="img" aria-label="{title}">\n'
    for share in (0, 0.5, 1):
        y = upper + height * (1 - share)
        yield f'<line x1="{left}" x2="{left + width}" y1="{y}" y2="{y}"/>'
        yield f'<text x="{left - 6}" y="{y + 4}" text-anchor="end">{short(top * share)}</text>\n'
    for at, bar in enumerate(bars):
        tall = height if bar.value is None else bar.value and max(1, height * bar.value / top)
        wide, middle = min(step * 0.8, 48), left + step * (at + 0.5)
        box = f'x="{middle - wide / 2:.1f}" y="{upper + height - tall:.1f}" width="{wide:.1f}" height="{tall:.1f}"'
        kind = ' class="unknown"' if bar.value is None else ""
        yield f"<rect {box}{kind}><title>Week of {bar.label}: {bar.cells[0]}</title></rect>\n"
        if at % -(-len(bars) // 5) == 0:
            yield f'<text x="{min(middle, 520):.1f}" y="170" text-anchor="middle">{bar.label}</text>\n'
    yield "</svg></section>\n"


def _round_up(value: float) -> int:
    """To a round number whose half is whole."""
    unit = 10 ** (len(str(int(value))) - 1)
    return int(next(unit * times for times in (2, 4, 6, 8, 10) if unit * times >= value))
