"""Defines `dsh status`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING

import click

from dsh_resume.cli.common import command
from dsh_resume.term.table import table
from dsh_resume.term.text import joined, one_line, styled
from dsh_resume.term.wording import SHORT_ID, ago, counted

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.conversations import ConversationInfo
    from dsh_resume.ops.runtime import Runtime
    from dsh_resume.ops.status import Status

_ROWS = 20


@command("dsh status", "dsh status --all")
@click.option("--all", "everywhere", is_flag=True, help="List every conversation of every project.")
def status(runtime: Runtime, console: Console, everywhere: bool) -> None:
    """Show this project's conversations, and what to do next.

    It also says whether autosave works, and what is unsynced or about to be deleted. It contacts no remote.
    """
    from dsh_resume.ops import status as ops

    result = ops.status(everywhere=everywhere, runtime=runtime)
    console.result(result, _lines(result, runtime.now(), console.width, everywhere=everywhere))


def _lines(result: Status, now: datetime, width: int, *, everywhere: bool) -> Iterator[str]:
    shown = result.conversations if everywhere else result.conversations[:_ROWS]
    if shown:
        yield from _table(shown, now, width, with_projects=everywhere)
    else:
        yield "There are no conversations." if everywhere else "This project has no conversations."
    if older := len(result.conversations) - len(shown):
        yield styled(f"… and {older:,} older, which --all lists", "dim")
    yield ""
    if result.autosave:
        hooks = [name for name in result.autosave if name != "daemon"]
        ways = ["the daemon runs"] if "daemon" in result.autosave else []
        ways += [f"hooks in {', '.join(hooks)}"] if hooks else []
        yield f"Autosave: {'; '.join(ways)}."
    if result.unsaved:
        withheld = f", {result.withheld:,} of them forgotten or excluded" if result.withheld else ""
        has_only_hooks = result.autosave and "daemon" not in result.autosave and not result.withheld
        advice = " `dsh capture --all` saves what the hooks did not." if has_only_hooks else ""
        yield f"Not saved yet: {counted(result.unsaved, 'session')}{withheld}.{advice}"
    for remote, count in result.unsynced.items() if shown else ():
        command = f"dsh sync {remote}" if len(result.unsynced) > 1 else "dsh sync"
        advice = (
            f" Run `{command}`." if count > result.staying[remote] else " Sync skips what is forgotten or excluded."
        )
        yield (
            f"Not yet on {remote}: {counted(count, 'session')}.{advice}" if count else f"All of these are on {remote}."
        )
    for finding in result.findings:
        colour = "red" if finding.level == "problem" else "yellow"
        yield joined(styled(one_line(finding.message), colour), f" Run `{finding.next}`." if finding.next else "")
    if result.next:
        yield joined("Next: ", styled(result.next, "cyan"))


def _table(
    conversations: Sequence[ConversationInfo], now: datetime, width: int, *, with_projects: bool
) -> Iterator[str]:
    rows = [
        (
            conversation.id[:SHORT_ID],
            ago(now - conversation.updated),
            "+".join(dict.fromkeys(head.adapter for head in conversation.heads)),
            str(conversation.turns),
            _state(conversation),
            PureWindowsPath(conversation.cwd or "").name if with_projects else "",  # It splits at either slash.
            conversation.title,
        )
        for conversation in conversations
    ]
    header = ("ID", "LAST ACTIVE", "AGENT", "TURNS", "STATE", "PROJECT", "TITLE")
    return table(header, rows, width, elastic=["PROJECT", "TITLE"])


def _state(conversation: ConversationInfo) -> str:
    head, *others = conversation.heads
    if others:
        return f"{len(conversation.heads)} heads"
    if head.hit_limit:
        return "usage limit"
    return "" if head.in_agent else "in store"
