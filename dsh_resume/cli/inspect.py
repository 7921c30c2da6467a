"""`dsh inspect`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

import click

from dsh_resume.cli.common import asking, command, ref_argument
from dsh_resume.convert.call_text import call_line, plan_text
from dsh_resume.ir import Git, Image, Node, Opaque, Part, Plan, Reasoning, Text, ToolCall, ToolResult
from dsh_resume.ops.inspect import Inspection, Outline
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut, fields, table
from dsh_resume.term.text import joined, one_line, size, styled
from dsh_resume.term.wording import SHORT_ID, counted, local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ops.runtime import Runtime


@command("dsh inspect latest", "dsh inspect before-refactor --transcript")
@ref_argument
@click.option("--transcript", is_flag=True, help="Show the conversation too.")
@click.option("--all", "whole", is_flag=True, help="List every turn, file and dead branch, however many.")
def inspect(runtime: Runtime, console: Console, ref: str, transcript: bool, whole: bool) -> None:
    """Show what a snapshot holds.

    REF is a snapshot's id, a unique prefix, its name, or `latest` for this project's newest.
    """
    from msgspec import structs

    from dsh_resume.ops import inspect as ops

    found = asking(console, lambda which: ops.inspect(runtime, which, whole=whole), ref)
    lines = inspection_lines(found, console.width, whole=whole)
    if not transcript:
        console.result(found, lines)
    elif console.as_json:
        nodes = [node for _, node in ops.transcript(runtime, found.id)]
        console.result({**structs.asdict(found), "transcript": nodes}, ())
    else:
        console.result(None, chain(lines, transcript_lines(ops.transcript(runtime, found.id), console.width)))


_RESULT_LINES = 12

_SPEAKERS = {"assistant": "Assistant", "context": "Context", "compaction": "Summary of all above"}


def inspection_lines(found: Inspection, width: int, *, whole: bool) -> Iterator[str]:
    env, git, origin = found.environment, found.environment.git or Git(), found.origin
    read = "not read"
    if kept := found.workspace:
        read = f"read {local_time(kept.read_at)}, with {counted(kept.changes, 'changed file')}"
    yield from fields(
        [
            ("snapshot", found.id),
            ("name", found.name),
            ("title", found.title),
            ("session", f"{found.adapter} {found.session_id}"),
            ("kept", local_time(found.created)),
            ("trigger", found.trigger),
            ("parent", found.parent and found.parent[:SHORT_ID]),
            ("restored from", f"{origin.snapshot[:SHORT_ID]} ({origin.adapter})" if origin else None),
            ("holds", f"{counted(found.messages, 'message')} in {counted(found.turns, 'turn')}"),
            ("files", f"{len(found.files)}, {size(sum(file.size for file in found.files))}"),
            ("folder", env.cwd),
            ("git", " ".join(filter(None, (git.branch, git.commit and git.commit[:SHORT_ID], git.remote)))),
            ("workspace", read),
            ("platform", env.platform),
            ("agent version", env.agent_version),
            ("model", env.model),
        ]
    )
    yield from note_lines(found.notes, width)
    if found.outline:
        yield from outline_lines(found.outline, width, whole=whole)
    else:
        yield "The session is huge, so its turns are listed only with --all."


def transcript_lines(nodes: Iterable[tuple[int | None, Node]], width: int) -> Iterator[str]:
    """Without what the agent injected. Long results are cut; the IR has them whole."""
    speaker = ""
    for turn, node in nodes:
        if node.error:
            yield styled(f"  Error: {one_line(node.error)}", "red")
        lines = [] if node.role == "event" else [line for part in node.parts for line in _part_lines(part, width)]
        if lines and node.role == "user":
            yield ""
            title = f"User, turn {turn}" if turn else "User"
            yield joined(styled(title, "green"), styled(f"  {local_time(node.time)}", "dim"))
        elif lines and node.role not in ("tool", speaker):
            yield ""
            yield styled(_SPEAKERS[node.role], "cyan")
        speaker = node.role if lines and node.role != "tool" else speaker
        yield from lines


def _part_lines(part: Part, width: int) -> Iterator[str]:
    match part:
        case Text(injected=False):
            yield from (f"  {line}" for line in part.text.strip("\n").split("\n") if part.text)
        case Reasoning(text=text) if text:
            yield from (styled(f"  {line}", "dim") for line in f"(thinking) {text}".split("\n"))
        case Image(media_type=kind) | Opaque(kind=kind):
            yield styled(f"  [{kind}]", "dim")
        case ToolCall():
            yield styled(f"  > {call_line(part, max(width - 4, 20))}", "bold")
        case ToolResult():
            yield from _result_lines(part, width)


def _result_lines(result: ToolResult, width: int) -> Iterator[str]:
    lines = [line for part in result.content for line in _part_lines(part, width)]
    if result.is_error:
        yield styled("    failed:", "red")
    yield from (joined("  ", line) for line in lines[:_RESULT_LINES])
    if len(lines) > _RESULT_LINES:
        yield styled(f"    … {counted(len(lines) - _RESULT_LINES, 'more line')}", "dim")


_SHOWN = 20

T = TypeVar("T")


def outline_lines(outline: Outline, width: int, *, whole: bool) -> Iterator[str]:
    """Unless `whole`, only the end of each long list."""

    def shown(items: Sequence[T]) -> Sequence[T]:
        return items if whole else items[-_SHOWN:]

    def heading(title: str, items: Sequence[object]) -> Iterator[str]:
        part = f" (the last {_SHOWN} of {len(items):,}; --all shows all)" if len(items) > _SHOWN and not whole else ""
        yield ""
        yield styled(title + part, "bold")

    if outline.turns:
        yield from heading("Turns", outline.turns)
        rows = [
            (str(each.number), local_time(each.time), each.prompt, str(each.calls or ""), ", ".join(each.files))
            for each in shown(outline.turns)
        ]
        yield from table(("TURN", "STARTED", "PROMPT", "CALLS", "FILES"), rows, width, elastic=("PROMPT", "FILES"))
    if outline.touched:
        yield from heading("Files touched", outline.touched)
        yield from (f"  {one_line(path)}" for path in shown(outline.touched))
    if outline.plan:
        title, *items = plan_text(Plan(outline.plan)).split("\n")
        yield ""
        yield styled(title.rstrip(":"), "bold")
        yield from (f"  {cut(item.removeprefix('- '), width - 2)}" for item in items)
    if outline.dead_branches:
        yield from heading("Dead branches", outline.dead_branches)
        rows = [
            (str(each.number), local_time(each.time), str(each.shared), str(each.turns), each.opening)
            for each in shown(outline.dead_branches)
        ]
        yield from table(
            ("BRANCH", "STARTED", "FROM TURN", "TO TURN", "OPENS WITH"), rows, width, elastic=("OPENS WITH",)
        )
