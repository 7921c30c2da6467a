"""Turns the statistics into charts of labelled bars, and draws them as an HTML page with plots in SVG."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import NamedTuple

from dsh_resume.ops.stats_model import Activity, Bucket, Group, Lengths, Outcomes, Space, Stats, Tokens
from dsh_resume.term.text import size
from dsh_resume.term.wording import counted, local_time
from dsh_resume.transcript_view.page import escape, page

UNKNOWN = "unknown"

EMPTY = "Nothing to count yet. `dsh capture --all` keeps the agents' sessions."

_GROUP_COLUMNS = ("sessions", "tokens", "turns")


class Bar(NamedTuple):
    """`value` is what the last of the `cells` says. `None` is unknown."""

    label: str
    cells: tuple[str, ...]
    value: float | None


class Chart(NamedTuple):
    """With `paths`, the end of a label matters most."""

    title: str
    columns: tuple[str, ...]
    bars: Sequence[Bar]
    remark: str = ""
    paths: bool = False


def short(count: float) -> str:
    for unit in ("", "k", "M", "G"):
        if count < 999.95:
            return f"{count:.{1 if unit else 0}f}{unit}"
        count /= 1000
    return f"{count:,.1f}T"


def tokens_of(activity: Activity) -> str:
    if activity.tokens is None:
        return UNKNOWN
    return f"{'≥' if activity.turns_without_usage else ''}{short(activity.tokens.total)}"


def headline(totals: Activity) -> list[tuple[str, str]]:
    counts = {"Sessions": totals.sessions, "Turns": totals.turns, "Tool calls": totals.calls}
    return [*((label, f"{count:,}") for label, count in counts.items()), ("Tokens", tokens_of(totals))]


def charts(stats: Stats, most: int) -> Iterator[Chart]:
    """Those that have something to show. A ranking is cut to its first `most` bars, the weeks to their last."""
    weeks = _groups("By week", stats.weeks[-most:])._replace(remark=_part("last", most, stats.weeks))
    failing = sorted((tool for tool in stats.tools if tool.failed), key=lambda tool: -tool.failed)
    tools = [_failures(f"{tool.name} ({tool.adapter})", tool) for tool in failing[:most]]
    actions = [Bar(each.name, (_rate(each), f"{each.calls:,}"), each.calls) for each in stats.actions]
    files = [
        Bar(_file(each.project, each.path), (f"{each.sessions:,}", f"{each.edits:,}"), each.edits)
        for each in stats.files[:most]
    ]
    made = (
        _ranked("By agent", stats.agents, most),
        _ranked("By model", stats.models, most),
        _ranked("By project", stats.projects, most)._replace(paths=True),
        weeks,
        Chart("Tokens by kind", ("tokens",), _kinds(stats.totals.tokens)),
        _lengths("Turns in a session", stats.session_turns, whole=True),
        _lengths("Active minutes", stats.session_minutes, whole=False),
        Chart("Actions", ("failed", "calls"), actions),
        Chart("Tool failures", ("calls", "failed", "rate"), tools, _part("first", most, failing)),
        Chart("Most edited files", ("sessions", "edits"), files, paths=True),
        _space(stats.space),
    )
    return (chart for chart in made if chart.bars)


def every_week(weeks: Sequence[Group], most: int) -> list[Group]:
    """The last `most`, with the idle ones among them."""
    known = {date.fromisoformat(week.name): week for week in weeks if week.name}
    if not known:
        return []
    last = max(known)
    days = [last - timedelta(weeks=back) for back in reversed(range(min(most, (last - min(known)).days // 7 + 1)))]
    return [known.get(day) or Group(tokens=Tokens(0, 0, 0, 0, 0), name=day.isoformat()) for day in days]


def _part(end: str, most: int, whole: Sequence[object]) -> str:
    return f"{end} {most} of {len(whole):,}" if len(whole) > most else ""


def _ranked(title: str, groups: Sequence[Group], most: int) -> Chart:
    return _groups(title, groups[:most])._replace(remark=_part("first", most, groups))


def _groups(title: str, groups: Iterable[Group]) -> Chart:
    bars = [
        Bar(each.name or UNKNOWN, (f"{each.sessions:,}", tokens_of(each), f"{each.turns:,}"), each.turns)
        for each in groups
    ]
    return Chart(title, _GROUP_COLUMNS, bars)


def _kinds(tokens: Tokens | None) -> list[Bar]:
    if tokens is None:
        return []
    kinds = {"input": tokens.input, "output": tokens.output}
    kinds |= {"cache read": tokens.cache_read, "cache write": tokens.cache_write}
    return [Bar(label, (short(count),), count) for label, count in kinds.items()]


def _lengths(title: str, lengths: Lengths | None, *, whole: bool) -> Chart:
    if lengths is None:
        return Chart(title, (), [])
    bars = [Bar(_span(each, whole), (f"{each.sessions:,}",), each.sessions) for each in lengths.buckets]
    return Chart(title, ("sessions",), bars, f"median {lengths.median:g}, longest {lengths.longest:g}")


def _span(bucket: Bucket, whole: bool) -> str:
    if bucket.end is None:
        return f"{bucket.start} or more"
    last = bucket.end - whole
    return f"{bucket.start} to {last}" if last > bucket.start else str(last)


def _rate(outcomes: Outcomes) -> str:
    return UNKNOWN if outcomes.failure_rate is None else f"{outcomes.failure_rate:.1%}"


def _failures(label: str, outcomes: Outcomes) -> Bar:
    return Bar(label, (f"{outcomes.calls:,}", f"{outcomes.failed:,}", _rate(outcomes)), outcomes.failure_rate)


def _file(project: str | None, path: str) -> str:
    """Below the last part of its project's folder."""
    if not project or path.startswith(("/", "~")) or path[1:3] == ":/":
        return path
    return "/".join((project.replace("\\", "/").rstrip("/").rpartition("/")[2], path))


def _space(space: Space) -> Chart:
    sizes = {"as full copies": space.plain_bytes, "in the store": space.stored_bytes}
    saved = space.saved_bytes
    remark = f"{size(saved)} saved ({saved / space.plain_bytes:.0%})" if saved > 0 else "nothing saved yet"
    bars = [Bar(label, (size(count),), count) for label, count in sizes.items()]
    return Chart("Space", ("size",), bars, f"{counted(space.snapshots, 'snapshot')}, {remark}")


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
