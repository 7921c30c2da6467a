"""`dsh search`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import adapter_option, asking, command
from dsh_resume.ops.search import Hit, SessionFile
from dsh_resume.ops.search_folder import Trace
from dsh_resume.term.table import cut
from dsh_resume.term.text import one_line, styled
from dsh_resume.term.wording import SHORT_ID, SHORT_SESSION_ID, local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.search_index.passages import Kind

_DAY, _FOLDER = click.DateTime(["%Y-%m-%d"]), click.Path(path_type=Path)

_KINDS = click.Choice(["user", "assistant", "reasoning", "tool"])


@command("dsh search parse_config timeout", "dsh search 'rate limit' --project . --kind user", "dsh search todo --in ~")
@click.argument("words", nargs=-1)
@adapter_option("Only this agent's.")
@click.option("--project", type=_FOLDER, metavar="DIR", help="Only sessions of this project.")
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="Only from this day on.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="Only up to the end of this day.")
@click.option("--kind", "kinds", type=_KINDS, multiple=True, help="Only this kind of text; may be repeated.")
@click.option("--limit", type=click.IntRange(1, 2**62), default=20, metavar="N", help="At most N hits (default: 20).")
@click.option("--in", "folder", type=_FOLDER, metavar="DIR", help="Look in memory files and file names here instead.")
@click.option("--depth", type=click.IntRange(0), default=6, metavar="N", help="Folders below --in (default: 6).")
@click.option("--recover", nargs=2, metavar="REF PATH", help="Print a file that a hit lists as kept.")
def search(
    runtime: Runtime,
    console: Console,
    *,
    words: tuple[str, ...],
    adapter: str | None,
    project: Path | None,
    since: datetime | None,
    until: datetime | None,
    kinds: tuple[Kind, ...],
    limit: int,
    folder: Path | None,
    depth: int,
    recover: tuple[str, str] | None,
) -> None:
    """Find words in all snapshots, deleted sessions included.

    A hit holds all WORDS, in any case. They are plain text: quote several to find them side by side.
    """
    from dsh_resume.ops import search as ops
    from dsh_resume.ops.search_folder import search_folder

    if (folder or recover) and (project or since or until or kinds):
        raise click.UsageError("--project, --since, --until and --kind go with neither --in nor --recover.")
    if recover:
        if words or folder:
            raise click.UsageError("--recover takes neither WORDS nor --in.")
        _print_file(runtime, console, *recover)
        return
    if not "".join(words).strip():
        raise click.UsageError("Give the WORDS to look for.")
    if any(day and not 1970 <= day.year < 9999 for day in (since, until)):
        raise click.UsageError("Give a year from 1970 to 9998.")
    if folder:
        traces = search_folder(runtime, folder, words, adapter=adapter, depth=depth, limit=limit + 1)
        console.result(traces[:limit], trace_lines(traces[:limit]) if traces else ["Nothing found."])
        more = len(traces) > limit
    else:
        before = until + timedelta(days=1) if until else None
        hits = ops.search(runtime, ops.Query(words, adapter, project, since, before, kinds, limit + 1))
        nothing = "No snapshot holds that. `dsh capture --all` keeps new sessions; `--in DIR` looks for other traces."
        console.result(hits[:limit], hit_lines(hits[:limit], console.width) if hits else [nothing])
        more = len(hits) > limit
    if more:
        console.aside("There are more: raise --limit.")


def _print_file(runtime: Runtime, console: Console, ref: str, path: str) -> None:
    from base64 import b64encode

    from dsh_resume.ops.search import recover

    content = asking(console, lambda which: recover(runtime, which, path), ref)
    if console.as_json or sys.stdout.isatty():
        console.result({"path": path, "base64": b64encode(content).decode()}, [content.decode(errors="replace")])
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()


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
