"""Defines `dsh search`, and prints its hits."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import adapter_option, ask_if_ambiguous, command
from dsh_resume.term.table import cut
from dsh_resume.term.text import one_line, styled
from dsh_resume.term.wording import SHORT_ID, SHORT_SESSION_ID, local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.search import SearchHit, SearchHitFile
    from dsh_resume.ops.search_folder import FolderHit
    from dsh_resume.search_index.passages import PassageKind

_DAY, _FOLDER = click.DateTime(["%Y-%m-%d"]), click.Path(path_type=Path)

_KINDS = click.Choice(["user", "assistant", "reasoning", "tool"])

_NO_HITS = "No snapshot contains that. `dsh find` also looks in unsaved sessions, and `--in DIR` for other traces."

_MAX_FILES = 8

_MISSING_FILE_STATES = {
    "workspace": "missing, saved in a workspace",
    "write": "missing, saved as written",
    "write-before-edits": "missing, saved as written before later edits",
    None: "missing, no copy found",
}


@command("dsh search parse_config timeout", "dsh search 'rate limit' --project . --kind user", "dsh search todo --in ~")
@click.argument("words", nargs=-1)
@adapter_option("Search only this agent's sessions.")
@click.option("--project", type=_FOLDER, metavar="DIR", help="Search only this project's sessions.")
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="Search only from this day on.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="Search only up to the end of this day.")
@click.option("--kind", "kinds", type=_KINDS, multiple=True, help="Search only this kind of text. May be repeated.")
@click.option(
    "--limit", type=click.IntRange(1, 2**62), default=20, metavar="N", help="Show at most N hits (default: 20)."
)
@click.option(
    "--in", "folder", type=_FOLDER, metavar="DIR", help="Search the memory files and file names in DIR instead."
)
@click.option(
    "--depth", type=click.IntRange(0), default=6, metavar="N", help="With --in, go N folders deep (default: 6)."
)
@click.option("--files", is_flag=True, help="List the files that each session wrote, and how to get one back.")
@click.option("--recover", nargs=2, metavar="REF PATH", help="Print a missing file that --files lists as saved.")
def search(
    runtime: Runtime,
    console: Console,
    *,
    words: tuple[str, ...],
    adapter: str | None,
    project: Path | None,
    since: datetime | None,
    until: datetime | None,
    kinds: tuple[PassageKind, ...],
    limit: int,
    folder: Path | None,
    depth: int,
    files: bool,
    recover: tuple[str, str] | None,
) -> None:
    """Find words in all snapshots, deleted sessions included.

    A hit is one message or title that contains all WORDS, in any case. They are plain text: quote several to find them
    as a phrase. `dsh find` ranks whole conversations instead.
    """
    from dsh_resume.ops import search as ops
    from dsh_resume.ops.search_folder import search_folder

    if (folder or recover) and (project or since or until or kinds):
        raise click.UsageError("--project, --since, --until and --kind cannot be used with --in or --recover.")
    if recover:
        if words or folder:
            raise click.UsageError("--recover cannot be used with WORDS or --in.")
        _print_file(runtime, console, *recover)
        return
    if not "".join(words).strip():
        raise click.UsageError("Give the WORDS to search for.")
    if any(day and not 1970 <= day.year < 9999 for day in (since, until)):
        raise click.UsageError("Give a year from 1970 to 9998.")
    # One hit more than the limit tells whether there are others.
    if folder:
        folder_hits = search_folder(words, folder, adapter=adapter, depth=depth, limit=limit + 1, runtime=runtime)
        console.result(folder_hits[:limit], _folder_hit_lines(folder_hits[:limit]), verbatim=bool(folder_hits))
        has_more = len(folder_hits) > limit
    else:
        hits = ops.search(
            words,
            adapter=adapter,
            project=project,
            since=since.date() if since else None,
            until=until.date() if until else None,
            kinds=kinds,
            limit=limit + 1,
            files=files or console.as_json,
            runtime=runtime,
        )
        console.result(hits[:limit], _hit_lines(hits[:limit], console.width), verbatim=bool(hits))
        has_more = len(hits) > limit
    if has_more:
        console.aside("There are more hits. Raise --limit to see them.")


def _print_file(runtime: Runtime, console: Console, ref: str, path: str) -> None:
    """Print a recovered file: its exact bytes into a pipe or a file, and safe text on a terminal."""
    from base64 import b64encode

    from dsh_resume.cli.console import output_errors
    from dsh_resume.ops.search import recover_file

    content = ask_if_ambiguous(console, lambda selector: recover_file(selector, path, runtime=runtime), ref)
    if console.as_json or sys.stdout.isatty():
        console.result(
            {"path": path, "base64": b64encode(content).decode()}, [content.decode(errors="replace")], verbatim=True
        )
    else:
        with output_errors(sys.stdout):
            sys.stdout.buffer.write(content)
            sys.stdout.flush()


def _hit_lines(hits: Sequence[SearchHit], width: int) -> Iterator[str]:
    if not hits:
        yield _NO_HITS
    hits_by_session: dict[tuple[str, str], list[SearchHit]] = {}
    for hit in hits:
        hits_by_session.setdefault((hit.adapter, hit.session_id), []).append(hit)
    for position, session_hits in enumerate(hits_by_session.values()):
        first = session_hits[0]
        if position > 0:
            yield ""
        yield styled(cut(f"{first.adapter} {first.session_id[:SHORT_SESSION_ID]}  {first.title}", width), "bold")
        for hit in session_hits:
            branch = f"dead branch {hit.branch}" if hit.branch else ""
            turn = f"turn {hit.turn}" if hit.turn else ""
            details = filter(None, [hit.id[:SHORT_ID], branch, turn, hit.kind, local_time(hit.time)])
            yield styled("  " + "  ".join(details), "dim")
            yield f"    {one_line(hit.excerpt)}"
        yield from _file_lines(first.files)


def _file_lines(files: Sequence[SearchHitFile]) -> Iterator[str]:
    """List the files that can be recovered first, then those that are lost, then those that exist."""
    if files:
        yield "  Files that it wrote:"
    for file in sorted(files, key=lambda file: (file.command is None, file.exists))[:_MAX_FILES]:
        yield f"    {one_line(file.path)}: {'exists' if file.exists else _MISSING_FILE_STATES[file.source]}"
        if file.command:
            yield f"      {file.command}"
    if len(files) > _MAX_FILES:
        yield f"    … and {len(files) - _MAX_FILES:,} more, which --json lists"


def _folder_hit_lines(hits: Sequence[FolderHit]) -> Iterator[str]:
    if not hits:
        yield "Nothing was found."
    for hit in hits:
        yield one_line(hit.path if hit.line is None else f"{hit.path}:{hit.line}: {hit.excerpt}")
