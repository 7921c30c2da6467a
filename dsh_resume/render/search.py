"""What search tells a person."""

from collections.abc import Iterator, Sequence

from dsh_resume.ops import SHORT_ID, SHORT_SESSION_ID
from dsh_resume.ops.searching.recovery import SessionFile
from dsh_resume.ops.searching.search import Hit
from dsh_resume.ops.searching.traces import Trace
from dsh_resume.ops.times import local_time
from dsh_resume.render.table import cut
from dsh_resume.render.text import one_line, styled

_FILES = 8
_SOURCES = {
    "workspace": "gone, kept in a workspace",
    "write": "gone, kept as written",
    "write-before-edits": "gone, kept as written before later edits",
    None: "gone, no copy found",
}


def hit_lines(hits: Sequence[Hit], width: int) -> Iterator[str]:
    sessions: dict[tuple[str, str], list[Hit]] = {}
    for hit in hits:
        sessions.setdefault((hit.adapter, hit.session_id), []).append(hit)
    for number, found in enumerate(sessions.values()):
        first = found[0]
        if number:
            yield ""
        yield styled(cut(f"{first.adapter} {first.session_id[:SHORT_SESSION_ID]}  {first.title}", width), "bold")
        for hit in found:
            where = [f"dead branch {hit.branch}" if hit.branch else "", f"turn {hit.turn}" if hit.turn else ""]
            yield styled(
                "  " + "  ".join(filter(None, [hit.id[:SHORT_ID], *where, hit.kind, local_time(hit.time)])), "dim"
            )
            yield f"    {one_line(hit.excerpt)}"
        yield from _file_lines(first.files)


def _file_lines(files: Sequence[SessionFile]) -> Iterator[str]:
    if files:
        yield "  Files that it wrote:"
    for file in sorted(files, key=lambda each: (each.command is None, each.exists))[:_FILES]:
        yield f"    {one_line(file.path)}: {'exists' if file.exists else _SOURCES[file.source]}"
        if file.command:
            yield f"      {file.command}"
    if len(files) > _FILES:
        yield f"    … and {len(files) - _FILES:,} more, which --json lists"


def trace_lines(traces: Sequence[Trace]) -> Iterator[str]:
    for trace in traces:
        yield one_line(trace.path if trace.line is None else f"{trace.path}:{trace.line}: {trace.excerpt}")
