"""Turns the statistics into charts of labelled bars, and draws them as an HTML page with plots in SVG."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from math import ceil
from typing import NamedTuple

from dsh_resume.ops.stats_model import (
    Activity,
    ActivityGroup,
    CallOutcomes,
    Cost,
    EditedFile,
    Period,
    SessionLengthBucket,
    SessionLengths,
    Stats,
    StoreSpace,
    TokenCounts,
    ToolOutcomes,
)
from dsh_resume.term.text import size
from dsh_resume.term.wording import counted, local_time
from dsh_resume.transcript_view.page import escape, page, stylesheet

NOTHING_TO_COUNT = "Nothing to count yet. `dsh capture --all` saves the agents' sessions."

_UNKNOWN = "unknown"

_PAGE_TITLE = "Session statistics"

_PAGE_BARS = 20

_PAGE_PERIODS = 104


class Bar(NamedTuple):
    """One row of a chart. `value` is the number that the last of the `cells` shows, or `None` if that is unknown."""

    label: str
    cells: tuple[str, ...]
    value: float | None


class Chart(NamedTuple):
    """A table of bars. If the labels are `paths`, their ends matter most."""

    title: str
    columns: tuple[str, ...]
    bars: Sequence[Bar]
    remark: str = ""
    paths: bool = False


def headline(totals: Activity) -> list[tuple[str, str]]:
    """Return the label and the formatted value of each of the five main figures."""
    return [
        ("Sessions", f"{totals.sessions:,}"),
        ("Turns", f"{totals.turns:,}"),
        ("Tool calls", f"{totals.calls:,}"),
        ("Tokens", _token_total(totals)),
        ("Cost", _dollars(totals.cost)),
    ]


def price_remark(stats: Stats) -> str:
    """Return the sentence that says what kind of figure the cost is."""
    as_of = f" as known on {stats.cost.prices_date}" if stats.cost else ""
    return f"Cost is at API list prices{as_of}, and is not what a subscription bills."


def period_chart(stats: Stats, by: Period) -> Chart:
    """Return the chart of every day, week or month, whose bars show the cost."""
    bars = [
        Bar(group.name or _UNKNOWN, (*_group_cells(group), _dollars(group.cost)), group.cost.usd)
        for group in stats.periods(by)
    ]
    return Chart(f"By {by}", ("sessions", "turns", "tokens", "cost"), bars)


def charts(stats: Stats, limit: int, by: Period = "week") -> list[Chart]:
    """Return the charts that have any bars. A ranking is cut to its first `limit` bars, and periods to their last."""
    failing = sorted((tool for tool in stats.tools if tool.failed), key=lambda tool: -tool.failed)
    tool_bars = [_failure_bar(tool) for tool in failing[:limit]]
    action_bars = [Bar(action.name, (_rate(action), f"{action.calls:,}"), action.calls) for action in stats.actions]
    file_bars = [
        Bar(_file_label(file), (f"{file.sessions:,}", f"{file.edits:,}"), file.edits) for file in stats.files[:limit]
    ]
    candidates = (
        _ranking("By agent", stats.agents, limit),
        _ranking("By model", stats.models, limit),
        _ranking("By project", stats.projects, limit)._replace(paths=True),
        _group_chart(f"By {by}", stats.periods(by)[-limit:], _cut_remark("last", limit, stats.periods(by))),
        Chart("Tokens by kind", ("tokens",), _token_bars(stats.totals.tokens)),
        _length_chart("Turns in a session", stats.session_turns, integers=True),
        _length_chart("Active minutes", stats.session_minutes, integers=False),
        Chart("Actions", ("failed", "calls"), action_bars),
        Chart("Tool failures", ("calls", "failed", "rate"), tool_bars, _cut_remark("first", limit, failing)),
        Chart("Most edited files", ("sessions", "edits"), file_bars, paths=True),
        _space_chart(stats.space),
    )
    return [chart for chart in candidates if chart.bars]


def stats_page(stats: Stats, now: datetime, by: Period) -> Iterator[str]:
    """Yield the pieces of the HTML page."""
    return page(_PAGE_TITLE, _page_body(stats, now, by), stylesheet("stats.css"))


def _ranking(title: str, groups: Sequence[ActivityGroup], limit: int) -> Chart:
    return _group_chart(title, groups[:limit], _cut_remark("first", limit, groups))


def _group_chart(title: str, groups: Iterable[ActivityGroup], remark: str) -> Chart:
    bars = []
    for group in groups:
        sessions, turns, tokens = _group_cells(group)
        bars.append(Bar(group.name or _UNKNOWN, (sessions, tokens, _dollars(group.cost), turns), group.turns))
    return Chart(title, ("sessions", "tokens", "cost", "turns"), bars, remark)


def _group_cells(group: Activity) -> tuple[str, str, str]:
    return f"{group.sessions:,}", f"{group.turns:,}", _token_total(group)


def _length_chart(title: str, lengths: SessionLengths | None, *, integers: bool) -> Chart:
    if lengths is None:
        return Chart(title, (), [])
    bars = [
        Bar(_bucket_label(bucket, integers=integers), (f"{bucket.sessions:,}",), bucket.sessions)
        for bucket in lengths.buckets
    ]
    return Chart(title, ("sessions",), bars, f"median {lengths.median:g}, longest {lengths.longest:g}")


def _space_chart(space: StoreSpace) -> Chart:
    sizes = {"as full copies": space.plain_bytes, "in the store": space.stored_bytes}
    saving = space.saved_bytes
    remark = f"{size(saving)} saved ({saving / space.plain_bytes:.0%})" if saving > 0 else "no space saved yet"
    bars = [Bar(label, (size(count),), count) for label, count in sizes.items()]
    return Chart("Space", ("size",), bars, f"{counted(space.snapshots, 'snapshot')}, {remark}")


def _token_bars(tokens: TokenCounts | None) -> list[Bar]:
    if tokens is None:
        return []
    counts = {
        "input": tokens.input,
        "output": tokens.output,
        "cache read": tokens.cache_read,
        "cache write": tokens.cache_write,
    }
    return [Bar(label, (_abbreviated(count),), count) for label, count in counts.items()]


def _failure_bar(tool: ToolOutcomes) -> Bar:
    return Bar(f"{tool.name} ({tool.adapter})", (f"{tool.calls:,}", f"{tool.failed:,}", _rate(tool)), tool.failure_rate)


def _cut_remark(end: str, limit: int, items: Sequence[object]) -> str:
    return f"{end} {limit} of {len(items):,}" if len(items) > limit else ""


def _bucket_label(bucket: SessionLengthBucket, *, integers: bool) -> str:
    if bucket.end is None:
        return f"{bucket.start} or more"
    last = bucket.end - 1 if integers else bucket.end
    return f"{bucket.start} to {last}" if last > bucket.start else str(last)


def _file_label(file: EditedFile) -> str:
    """Return the file's path, and before a relative one the name of its project's folder."""
    is_absolute = file.path.startswith(("/", "~")) or file.path[1:3] == ":/"
    if not file.project or is_absolute:
        return file.path
    folder_name = file.project.replace("\\", "/").rstrip("/").rpartition("/")[2]
    return f"{folder_name}/{file.path}"


def _rate(outcomes: CallOutcomes) -> str:
    return _UNKNOWN if outcomes.failure_rate is None else f"{outcomes.failure_rate:.1%}"


def _token_total(activity: Activity) -> str:
    if activity.tokens is None:
        return _UNKNOWN
    total = _abbreviated(activity.tokens.total)
    return f"≥{total}" if activity.turns_without_usage else total


def _dollars(cost: Cost) -> str:
    """Format a cost in at most eight characters. An amount that is not zero never looks like it."""
    if cost.usd is None:
        return "unpriced" if cost.unpriced_tokens else _UNKNOWN
    if 0 < cost.usd < 0.005:
        return ">$0.00" if cost.is_lower_bound else "<$0.01"
    amount = f"{cost.usd:.2f}" if cost.usd < 999.995 else f"{cost.usd:,.0f}"
    amount = amount if len(amount) <= 6 else _abbreviated(cost.usd)
    return f"≥${amount}" if cost.is_lower_bound else f"${amount}"


def _abbreviated(count: float) -> str:
    """Format a number like `950` or `34.6k`."""
    for unit in ("", "k", "M", "G"):
        if count < 999.95:
            return f"{count:.1f}{unit}" if unit else f"{count:.0f}"
        count /= 1000
    return f"{count:,.1f}T"


def _page_body(stats: Stats, now: datetime, by: Period) -> Iterator[str]:
    yield f"<main>\n<h1>{_PAGE_TITLE}</h1>\n"
    yield f'<p class="muted">As of {local_time(now)}. What snapshots, forks and copies share is counted once.</p>\n'
    yield from (f"<p>{escape(note.message)}</p>\n" for note in stats.notes)
    if not stats.agents:
        yield f"<p>{escape(NOTHING_TO_COUNT)}</p>\n</main>\n"
        return
    yield "<dl>"
    yield from (f'<div><dt class="muted">{label}</dt><dd>{value}</dd></div>' for label, value in headline(stats.totals))
    yield f'</dl>\n<p class="muted">{price_remark(stats)}</p>\n<div class="charts">\n'
    if periods := _consecutive(stats.periods(by), by):
        yield from _column_plot("Turns", by, [Bar(name, (f"{each.turns:,}",), each.turns) for name, each in periods])
        if stats.totals.tokens:
            bars = [
                Bar(name, (_token_total(each),), each.tokens.total if each.tokens else None) for name, each in periods
            ]
            yield from _column_plot("Tokens", by, bars)
        if stats.totals.cost.usd:
            bars = [Bar(name, (_dollars(each.cost),), each.cost.usd) for name, each in periods]
            yield from _column_plot("Dollars", by, bars)
    yield '</div>\n<div class="tables">\n'
    for chart in charts(stats, _PAGE_BARS, by):
        yield from _table(chart)
    yield "</div>\n</main>\n"


def _consecutive(groups: Sequence[ActivityGroup], by: Period) -> list[tuple[str, Activity]]:
    """Return the name and the activity of the last periods, including those in which nothing happened."""
    by_name = {group.name: group for group in groups if group.name}
    names = sorted(by_name)[-1:]
    while names and names[-1] > min(by_name) and len(names) < _PAGE_PERIODS:
        start = date.fromisoformat(f"{names[-1]}-01" if by == "month" else names[-1])
        names.append((start - timedelta(7 if by == "week" else 1)).isoformat()[: len(names[-1])])
    idle = Activity(tokens=TokenCounts(0, 0, 0, 0, 0), cost=Cost(0))
    return [(name, by_name.get(name, idle)) for name in reversed(names)]


def _table(chart: Chart) -> Iterator[str]:
    yield f'<section><h2>{chart.title} <span class="muted">{chart.remark}</span></h2>\n<table><thead><tr><td></td>'
    yield from (f'<th scope="col">{column}</th>' for column in chart.columns)
    yield "<td></td></tr></thead>\n<tbody>\n"
    maximum = max(bar.value or 0 for bar in chart.bars)
    for bar in chart.bars:
        cells = "".join(f"<td>{cell}</td>" for cell in bar.cells)
        share = max(bar.value / maximum, 0.005) if bar.value else 0
        plot = f'<svg aria-hidden="true"><rect width="{share:.1%}" height="100%" rx="2"/></svg>'
        label = escape(bar.label).replace("/", "/<wbr>")
        yield f'<tr><th scope="row">{label}</th>{cells}<td>{plot}</td></tr>\n'
    yield "</tbody></table></section>\n"


def _column_plot(subject: str, by: Period, bars: Sequence[Bar]) -> Iterator[str]:
    """Draw a column for each bar, over an axis that starts at zero. An unknown value is a dotted outline."""
    title, caption = f"{subject} each {by}", "Week of " if by == "week" else ""
    left, top, plot_width, plot_height = 52, 10, 500, 140
    spacing = plot_width / len(bars)
    width = min(spacing * 0.8, 48)
    maximum = _round_up(max(bar.value or 0 for bar in bars))
    columns_per_label = ceil(len(bars) / 5)
    yield f'<section><h2>{title}</h2>\n<svg viewBox="0 0 560 175" role="img" aria-label="{title}">\n'
    for share in (0, 0.5, 1):
        y = top + plot_height * (1 - share)
        yield f'<line x1="{left}" x2="{left + plot_width}" y1="{y}" y2="{y}"/>'
        yield f'<text x="{left - 6}" y="{y + 4}" text-anchor="end">{_abbreviated(maximum * share)}</text>\n'
    for position, bar in enumerate(bars):
        height = _column_height(bar.value, maximum, plot_height)
        middle = left + spacing * (position + 0.5)
        x, y = middle - width / 2, top + plot_height - height
        box = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
        css_class = ' class="unknown"' if bar.value is None else ""
        yield f"<rect {box}{css_class}><title>{caption}{bar.label}: {bar.cells[0]}</title></rect>\n"
        if position % columns_per_label == 0:
            yield f'<text x="{min(middle, 520):.1f}" y="170" text-anchor="middle">{bar.label}</text>\n'
    yield "</svg></section>\n"


def _column_height(value: float | None, maximum: int, plot_height: int) -> float:
    """Return a height that is visible for any value above zero, and the whole plot's for an unknown value."""
    if value is None:
        return plot_height
    return max(1, plot_height * value / maximum) if value else 0


def _round_up(value: float) -> int:
    """Round up to a round number whose half is an integer."""
    unit = 10 ** (len(str(int(value))) - 1)
    return int(next(unit * factor for factor in (2, 4, 6, 8, 10) if unit * factor >= value))
