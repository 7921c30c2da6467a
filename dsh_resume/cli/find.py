"""Defines `dsh find`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import adapter_option, command
from dsh_resume.errors import DshError, with_hint
from dsh_resume.term.table import cut
from dsh_resume.term.text import joined, one_line, styled
from dsh_resume.term.wording import ago, counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.find import FoundConversation
    from dsh_resume.ops.runtime import Runtime

_PLACES = {"user": "you", "assistant": "reply", "file": "changed"}


@command(
    "dsh find rounding bug in checkout", "dsh find flaky login test --here --since 2w", "dsh find --file src/cart.py"
)
@click.argument("words", nargs=-1)
@click.option("--here", is_flag=True, help="Only this project's conversations.")
@click.option("--since", metavar="AGE", help="Only those active since then: 12h, 30d, 2w, 6m, 1y or YYYY-MM-DD.")
@adapter_option("Only those with a session in this agent.")
@click.option("--file", metavar="PATH", help="Only those that changed this file, or one in this folder.")
@click.option("--limit", type=click.IntRange(1, 2**62), default=10, metavar="N", help="Show at most N (default: 10).")
@click.option("--wait", is_flag=True, help="On a first run, answer only when tool output is indexed too.")
def find(
    runtime: Runtime,
    console: Console,
    *,
    words: tuple[str, ...],
    here: bool,
    since: str | None,
    adapter: str | None,
    file: str | None,
    limit: int,
    wait: bool,
) -> None:
    """Find a conversation by what it was about, the best match first.

    It looks in every agent and project, and in the deleted sessions that the store has. The WORDS are plain text, and
    may lie in different messages, in another form or with a typo. Nothing has to be captured first.
    """
    from dsh_resume.ops import find as ops

    if not "".join(words).strip() and not file:
        raise click.UsageError("Give the WORDS to find, or --file.")
    try:
        start = None if since is None else ops.start_of(since, runtime.now())
    except DshError as error:
        raise click.UsageError(one_line(with_hint(error))) from error
    # One more than the limit tells whether there are others.
    found = ops.find(
        words, here=here, since=start, adapter=adapter, file=file, limit=limit + 1, wait=wait, runtime=runtime
    )
    is_filtered = bool(here or since or adapter or (file and words))
    lines = _lines(found[:limit], runtime.now(), console.width) if found else _nothing(bool(file), is_filtered)
    console.result(found[:limit], lines, verbatim=bool(found))
    if found[limit:]:
        console.aside("There are more. Add a word, or raise --limit.")
    if ops.OUTPUT_TO_COME in runtime.warnings.notes:
        _finish_in_background(runtime)


def _finish_in_background(runtime: Runtime) -> None:
    """Index the tool output in a detached process. Where there can be none, the next command does it."""
    from dsh_resume.ops.find_index import is_being_finished
    from dsh_resume.system.detach import call_detached

    if not is_being_finished(runtime):
        runtime.store.close()  # A connection must not cross a fork.
        with suppress(OSError):
            call_detached(f"{__name__}:finish_detached")


def finish_detached(_data: bytes) -> None:
    from dsh_resume.ops.find_index import finish_index
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.system.detach import lower_priority

    lower_priority()
    with Runtime() as runtime:
        finish_index(runtime)


def _nothing(by_file: bool, is_filtered: bool) -> Iterator[str]:
    yield "No conversation matches." + (" Try it with fewer options." if is_filtered else "")
    if by_file:
        yield "What a shell command wrote is not known: try the file's name as a word."


def _lines(found: Sequence[FoundConversation], now: datetime, width: int) -> Iterator[str]:
    for position, row in enumerate(found):
        if position:
            yield ""
        yield styled(cut(row.title or "Untitled", width), "bold")
        head = row.heads[0]
        facts = [
            PureWindowsPath(row.cwd or "").name,  # It splits at either slash.
            ago(now - row.updated),
            "+".join(dict.fromkeys(each.adapter for each in row.heads)),
            counted(row.turns, "turn"),
            f"{len(row.heads)} heads" if row.heads[1:] else "" if head.in_agent else "in store",
            f"lacks: {' '.join(row.missing)}" if row.missing else "",
        ]
        yield styled("  " + cut(" · ".join(filter(None, facts)), width - 2), "dim")
        if row.match.kind != "title":
            yield _excerpt_line(row, width)
        yield joined("  ", styled(row.command, "cyan"))


def _excerpt_line(row: FoundConversation, width: int) -> str:
    """Return where the excerpt is from, and as much of it as fits, with the matching words marked."""
    match = row.match
    where = [f"dead branch {match.branch}" if match.branch else "", f"turn {row.turn}" if row.turn else ""]
    label = f"  {', '.join(filter(None, [*where, _PLACES.get(match.kind, match.kind)]))}: "
    room, text = width - len(label), one_line(row.excerpt)
    pattern = "|".join(re.escape(word) for word in sorted(match.words, key=len, reverse=True)) or "(?!)"
    first = re.search(pattern, text)
    excess = min(first.start() - room // 4, len(text) - room + 1) if first else len(text) - room + 1
    if excess > 1 and (first or match.kind == "file"):
        text = f"…{text[excess:]}"
    pieces = re.split(f"({pattern})", cut(text, room))
    return joined(
        styled(label, "dim"), *(styled(piece, "yellow") if at % 2 else piece for at, piece in enumerate(pieces))
    )
