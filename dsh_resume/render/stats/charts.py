"""The figures as charts of labelled bars, in no medium."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from dsh_resume.ops.stats.model import Activity, Bucket, Group, Lengths, Outcomes, Space, Stats, Tokens
from dsh_resume.passes.wording import counted
from dsh_resume.render.text import size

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
