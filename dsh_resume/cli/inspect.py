"""Defines `dsh inspect`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

import click

from dsh_resume.cli.common import ask_if_ambiguous, command, ref_argument
from dsh_resume.term.notes import note_lines
from dsh_resume.term.table import cut, fields, table
from dsh_resume.term.text import one_line, size, styled
from dsh_resume.term.wording import SHORT_ID, counted, local_time

if TYPE_CHECKING:
    from dsh_resume.cli.console import Console
    from dsh_resume.ir import Git
    from dsh_resume.ops.inspect import Inspection, Outline
    from dsh_resume.ops.runtime import Runtime

T = TypeVar("T")

_MAX_LISTED = 20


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

    inspection = ask_if_ambiguous(console, lambda selector: ops.inspect(selector, whole=whole, runtime=runtime), ref)
    lines = _inspection_lines(inspection, console.width, whole=whole)
    if not transcript:
        console.result(inspection, lines)
        return
    if console.as_json:
        nodes = [entry.node for entry in ops.transcript(inspection.id, runtime=runtime)]
        console.result({**structs.asdict(inspection), "transcript": nodes}, (), verbatim=True)
        return
    from dsh_resume.ops.show import read_state
    from dsh_resume.transcript_view.terminal import turn_lines

    reading = read_state(runtime, inspection.id)
    console.result(
        None, chain(lines, turn_lines(reading.view, reading.turns(None), reading.call_command)), verbatim=True
    )


def _inspection_lines(inspection: Inspection, width: int, *, whole: bool) -> Iterator[str]:
    environment, origin = inspection.environment, inspection.origin
    workspace_text = "not read"
    if workspace := inspection.workspace:
        workspace_text = f"read {local_time(workspace.read_at)}, with {counted(workspace.changes, 'changed file')}"
    yield from fields(
        [
            ("snapshot", inspection.id),
            ("name", inspection.name),
            ("title", inspection.title),
            ("session", f"{inspection.adapter} {inspection.session_id}"),
            ("saved", local_time(inspection.created)),
            ("trigger", inspection.trigger),
            ("parent", inspection.parent[:SHORT_ID] if inspection.parent else None),
            ("restored from", f"{origin.snapshot[:SHORT_ID]} ({origin.adapter})" if origin else None),
            ("holds", f"{counted(inspection.messages, 'message')} in {counted(inspection.turns, 'turn')}"),
            ("files", f"{len(inspection.files)}, {size(sum(file.size for file in inspection.files))}"),
            ("folder", environment.cwd),
            ("git", _git_text(environment.git) if environment.git else None),
            ("workspace", workspace_text),
            ("platform", environment.platform),
            ("agent version", environment.agent_version),
            ("model", environment.model),
        ]
    )
    yield from note_lines(inspection.notes, width)
    if inspection.outline:
        yield from _outline_lines(inspection.outline, width, whole=whole)
    else:
        yield "The session is huge, so its turns are listed only with --all."


def _git_text(git: Git) -> str:
    commit = git.commit[:SHORT_ID] if git.commit else None
    return " ".join(filter(None, (git.branch, commit, git.remote)))


def _outline_lines(outline: Outline, width: int, *, whole: bool) -> Iterator[str]:
    """Yield a section for each part of the outline. Unless `whole`, only the end of a long list is shown."""
    from dsh_resume.convert.call_text import plan_text
    from dsh_resume.ir import Plan

    def shown(items: Sequence[T]) -> Sequence[T]:
        return items if whole else items[-_MAX_LISTED:]

    def heading(title: str, items: Sequence[object]) -> Iterator[str]:
        if len(items) > _MAX_LISTED and not whole:
            title += f" (the last {_MAX_LISTED} of {len(items):,}; --all shows all)"
        yield ""
        yield styled(title, "bold")

    if outline.turns:
        yield from heading("Turns", outline.turns)
        rows = [
            (str(turn.number), local_time(turn.time), turn.prompt, str(turn.calls or ""), ", ".join(turn.files))
            for turn in shown(outline.turns)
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
            (str(branch.number), local_time(branch.time), str(branch.shared), str(branch.turns), branch.opening)
            for branch in shown(outline.dead_branches)
        ]
        yield from table(
            ("BRANCH", "STARTED", "FROM TURN", "TO TURN", "OPENS WITH"), rows, width, elastic=("OPENS WITH",)
        )
