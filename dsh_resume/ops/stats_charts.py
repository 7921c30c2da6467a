"""Turns the statistics into charts of labelled bars, and draws them as an HTML page with plots in SVG."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from math import ceil
from typing import NamedTuple

from dsh_resume.ops.stats_model import (
    Activity,
    ActivityGroup,
    CallOutcomes,
    EditedFile,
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

_PAGE_WEEKS = 104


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
    """Return the label and the formatted value of each of the four main figures."""
    return [
        ("Sessions", f"{totals.sessions:,}"),
        ("Turns", f"{totals.turns:,}"),
        ("Tool calls", f"{totals.calls:,}"),
        ("Tokens", _token_total(totals)),
    ]


def charts(stats: Stats, limit: int) -> list[Chart]:
    """Return the charts that have any bars. A ranking is cut to its first `limit` bars, and the weeks to their last."""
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
        _group_chart("By week", stats.weeks[-limit:], _cut_remark("last", limit, stats.weeks)),
        Chart("Tokens by kind", ("tokens",), _token_bars(stats.totals.tokens)),
        _length_chart("Turns in a session", stats.session_turns, integers=True),
        _length_chart("Active minutes", stats.session_minutes, integers=False),
        Chart("Actions", ("failed", "calls"), action_bars),
        Chart("Tool failures", ("calls", "failed", "rate"), tool_bars, _cut_remark("first", limit, failing)),
        Chart("Most edited files", ("sessions", "edits"), file_bars, paths=True),
        _space_chart(stats.space),
    )
    return [chart for chart in candidates if chart.bars]


def stats_page(stats: Stats, now: datetime) -> Iterator[str]:
    """Yield the pieces of the HTML page."""
    return page(_PAGE_TITLE, _page_body(stats, now), stylesheet("stats.css"))


def _ranking(title: str, groups: Sequence[ActivityGroup], limit: int) -> Chart:
    return _group_chart(title, groups[:limit], _cut_remark("first", limit, groups))


def _group_chart(title: str, groups: Iterable[ActivityGroup], remark: str) -> Chart:
    bars = [
        Bar(group.name or _UNKNOWN, (f"{group.sessions:,}", _token_total(group), f"{group.turns:,}"), group.turns)
        for group in groups
    ]
    return Chart(title, ("sessions", "tokens", "turns"), bars, remark)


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


def _abbreviated(count: float) -> str:
    """Format a number like `950` or `34.6k`."""
    for unit in ("", "k", "M", "G"):
        if count < 999.95:
            return f"{count:.1f}{unit}" if unit else f"{count:.0f}"
        count /= 1000
    return f"{count:,.1f}T"


def _page_body(stats: Stats, now: datetime) -> Iterator[str]:
    yield f"<main>\n<h1>{_PAGE_TITLE}</h1>\n"
    yield f'<p class="muted">As of {local_time(now)}. What snapshots, forks and copies share is counted once.</p>\n'
    yield from (f"<p>{escape(note.message)}</p>\n" for note in stats.notes)
    if not stats.agents:
        yield f"<p>{escape(NOTHING_TO_COUNT)}</p>\n</main>\n"
        return
    yield "<dl>"
    yield from (f'<div><dt class="muted">{label}</dt><dd>{value}</dd></div>' for label, value in headline(stats.totals))
    yield '</dl>\n<div class="charts">\n'
    if weeks := _consecutive_weeks(stats.weeks, _PAGE_WEEKS):
        turn_bars = [Bar(week.name or "", (f"{week.turns:,}",), week.turns) for week in weeks]
        yield from _column_plot("Turns each week", turn_bars)
        if stats.totals.tokens:
            token_bars = [
                Bar(week.name or "", (_token_total(week),), week.tokens.total if week.tokens else None)
                for week in weeks
            ]
            yield from _column_plot("Tokens each week", token_bars)
    yield '</div>\n<div class="tables">\n'
    for chart in charts(stats, _PAGE_BARS):
        yield from _table(chart)
    yield "</div>\n</main>\n"


def _consecutive_weeks(weeks: Sequence[ActivityGroup], limit: int) -> list[ActivityGroup]:
    """Return the last `limit` weeks, including those in which nothing happened."""
    by_monday = {date.fromisoformat(week.name): week for week in weeks if week.name}
    if not by_monday:
        return []
    first, last = min(by_monday), max(by_monday)
    count = min(limit, (last - first).days // 7 + 1)
    mondays = [last - timedelta(weeks=back) for back in reversed(range(count))]
    no_tokens = TokenCounts(0, 0, 0, 0, 0)
    return [by_monday.get(monday) or ActivityGroup(tokens=no_tokens, name=monday.isoformat()) for monday in mondays]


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


def _column_plot(title: str, bars: Sequence[Bar]) -> Iterator[str]:
    """Draw a column for each bar, over an axis that starts at zero. An unknown value is a dotted outline."""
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
        yield f"<rect {box}{css_class}><title>Week of {bar.label}: {bar.cells[0]}</title></rect>\n"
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
