"""Diff: where two snapshots diverge, and the turns and file changes that lead from one to the other."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from dsh_resume.errors import DshError
from dsh_resume.ir import Note, Report
from dsh_resume.ir.actions import FileChange
from dsh_resume.ops.comparing.descent import Act, Told, told
from dsh_resume.ops.comparing.edit_changes import edit_changes
from dsh_resume.ops.comparing.patches import FileDiff
from dsh_resume.ops.comparing.tree_changes import tree_changes
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.workspaces import kept_workspace
from dsh_resume.passes.wording import shortened
from dsh_resume.store import Snapshot

_OPENING = 200


class Side(Struct, frozen=True):
    """One of the two snapshots."""

    id: str
    adapter: str
    session_id: str
    turns: int


class TurnDiff(Struct, frozen=True):
    """`prompt` and `answer` are openings. Of a `partial` turn both have the start, and `calls` counts the rest's."""

    number: int | None
    prompt: str
    answer: str
    calls: int
    partial: bool


class Comparison(Struct, frozen=True):
    """`shared_turns` counts the whole turns that both begin with. `files_from` says what `files` rests on."""

    a: Side
    b: Side
    shared_turns: int
    removed: tuple[TurnDiff, ...]
    added: tuple[TurnDiff, ...]
    files_from: Literal["workspaces", "edits"]
    files: tuple[FileDiff, ...]
    notes: tuple[Note, ...]


def diff(runtime: Runtime, a: Snapshot, b: Snapshot) -> Comparison:
    old, new, report = told(runtime, Kept(runtime, a)), told(runtime, Kept(runtime, b)), Report()
    turns = _common(_same(*pair) for pair in zip(old, new, strict=False))
    acts = 0
    if turns < min(len(old), len(new)):
        acts = _common(x.content() == y.content() for x, y in zip(old[turns].acts, new[turns].acts, strict=False))
    files = _from_workspaces(runtime, a, b, report)
    source: Literal["workspaces", "edits"] = "edits" if files is None else "workspaces"
    if files is None:
        start = sum(len(turn.acts) for turn in old[:turns]) + acts
        removed, added = (list(_changes(_acts(side[turns:])[acts:])) for side in (old, new))
        files = edit_changes(_changes(_acts(old)[:start]), removed, added) if removed or added else []
    return Comparison(
        a=_side(a, old),
        b=_side(b, new),
        shared_turns=turns,
        removed=tuple(_described(old[turns:], acts)),
        added=tuple(_described(new[turns:], acts)),
        files_from=source,
        files=tuple(files),
        notes=report.notes,
    )


def _common(equal: Iterable[bool]) -> int:
    count = 0
    for each in equal:
        if not each:
            break
        count += 1
    return count


def _same(old: Told, new: Told) -> bool:
    if old.copy or new.copy:
        return old.words() == new.words()
    return [act.content() for act in old.acts] == [act.content() for act in new.acts]


def _acts(turns: Sequence[Told]) -> list[Act]:
    return [act for turn in turns for act in turn.acts]


def _changes(acts: Iterable[Act]) -> Iterator[FileChange]:
    return (change for act in acts for change in act.changes())


def _side(snapshot: Snapshot, turns: Sequence[Told]) -> Side:
    return Side(snapshot.id, snapshot.adapter, snapshot.session_id, sum(turn.number is not None for turn in turns))


def _described(turns: Sequence[Told], shared_acts: int) -> Iterator[TurnDiff]:
    for at, turn in enumerate(turns):
        skipped = 0 if at else shared_acts
        if nodes := [node for act in turn.acts[skipped:] for node in act.nodes]:
            answer = next((node.text for node in reversed(nodes) if node.role == "assistant" and node.text), "")
            prompt, calls = turn.acts[0].nodes[0].text, sum(len(node.calls) for node in nodes)
            yield TurnDiff(turn.number, shortened(prompt, _OPENING), shortened(answer, _OPENING), calls, skipped > 0)


def _from_workspaces(runtime: Runtime, a: Snapshot, b: Snapshot, report: Report) -> list[FileDiff] | None:
    found = Report()
    try:
        old, new = kept_workspace(runtime, a), kept_workspace(runtime, b)
        files = tree_changes(runtime, old, new, found) if old and new else None
    except DshError as error:
        message = f"The kept workspaces cannot be compared, which may need their repository. {error.message}"
        report.add(Note("workspaces-unusable", message, "warning"))
        return None
    report.add(*found.notes)
    return files
