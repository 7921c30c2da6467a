"""`diff`: where two snapshots diverge, and the turns that lead from one to the other."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from dsh_resume.convert.pairing import pair_calls, pairs_of
from dsh_resume.convert.paths import PathMap
from dsh_resume.convert.round_trip import shared_length
from dsh_resume.errors import DshError
from dsh_resume.ir import Branch, Delete, Edit, Move, Node, Note, Patch, Report, Write, branch_of, turns_of
from dsh_resume.ir.actions import FileChange
from dsh_resume.ir.branch import Step
from dsh_resume.ops.diff_files import FileDiff, edit_changes, tree_changes
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import Ancestor, SnapshotReader, saved_workspace
from dsh_resume.store import Snapshot
from dsh_resume.term.wording import shortened


class ComparableStep(NamedTuple):
    """A prompt, or a response with its results, in the session where it happened."""

    branch: Branch
    step: Step

    @property
    def nodes(self) -> list[Node]:
        return self.branch.load(self.step)

    def content(self) -> list[object]:
        """Without ids and times. What a call returned counts only as success or failure."""
        return [
            (
                node.role,
                node.text,
                [(call.name, call.arguments) for call in node.calls],
                [result.is_error for result in node.results],
            )
            for node in self.nodes
            if node.text or node.calls or node.results
        ]

    def changes(self) -> Iterator[FileChange]:
        """Those that succeeded, with paths relative to the session's folder."""
        if not any(self.branch.session.log.outline[index].calls for index in self.step):
            return
        paths = PathMap(self.branch.session.head.environment.cwd, Path())
        for call, answer in pairs_of(pair_calls(self.nodes, Report())):
            result = answer.results[0]
            for made, failed in ((call, result.is_error), *((each.call, each.is_error) for each in result.nested)):
                action = None if failed or made.action is None else paths.action(made.action)
                if isinstance(action, Patch):
                    yield from action.changes
                elif isinstance(action, Edit) and made is call and result.hunks:
                    yield structs.replace(action, hunks=result.hunks)
                elif isinstance(action, Write | Edit | Delete | Move):
                    yield action


class ComparableTurn(NamedTuple):
    """A turn. It has no `number` if a restore left it out. `copy` says that its original is out of reach."""

    number: int | None
    acts: list[ComparableStep]
    copy: bool = False

    def words(self) -> str:
        """What survives every translation."""
        return "".join("".join(node.text.split()) for act in self.acts for node in act.nodes)


def comparable_turns(
    kept: SnapshotReader, leaf: str | None = None, ancestors: Iterator[Ancestor] | None = None
) -> list[ComparableTurn]:
    """The turns of the branch that ends at `leaf`, by default the live one."""
    session = kept.session()
    outline, branch = session.log.outline, branch_of(session, leaf=leaf, undo=lambda _: True)
    shared = shared_length(branch if leaf is None else branch_of(session)) or 0
    originals = _originals(ancestors or kept.ancestors()) if shared else []
    left_out = len(originals) - sum(turn.prompt < shared for turn in turns_of(session))
    if left_out < 0:
        originals, left_out = [], 0
    found = [each._replace(number=None) for each in originals[:left_out]]
    for turn in turns_of(session, leaf):
        acts = [ComparableStep(branch, step) for step in turn.steps if outline[step[0]].role in ("user", "assistant")]
        if turn.prompt < shared and len(found) < len(originals):
            original = originals[len(found)]
            found.append(
                ComparableTurn(
                    turn.number, original.acts + [act for act in acts if act.step[0] >= shared], original.copy
                )
            )
        else:
            found.append(
                ComparableTurn(turn.number, acts, session.head.origin is not None and not 0 < shared <= turn.prompt)
            )
    return found


def _originals(ancestors: Iterator[Ancestor]) -> list[ComparableTurn]:
    """Return the origin's turns; none if it is gone or unreadable, and the copies are then compared by their words."""
    try:
        origin, reader = next(ancestors, (None, None))
        return comparable_turns(reader, origin.leaf, ancestors) if origin and reader else []
    except DshError:
        return []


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
    old, new, report = (
        comparable_turns(SnapshotReader(runtime, a)),
        comparable_turns(SnapshotReader(runtime, b)),
        Report(),
    )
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


def _same(old: ComparableTurn, new: ComparableTurn) -> bool:
    if old.copy or new.copy:
        return old.words() == new.words()
    return [act.content() for act in old.acts] == [act.content() for act in new.acts]


def _acts(turns: Sequence[ComparableTurn]) -> list[ComparableStep]:
    return [act for turn in turns for act in turn.acts]


def _changes(acts: Iterable[ComparableStep]) -> Iterator[FileChange]:
    return (change for act in acts for change in act.changes())


def _side(snapshot: Snapshot, turns: Sequence[ComparableTurn]) -> Side:
    return Side(snapshot.id, snapshot.adapter, snapshot.session_id, sum(turn.number is not None for turn in turns))


def _described(turns: Sequence[ComparableTurn], shared_acts: int) -> Iterator[TurnDiff]:
    for at, turn in enumerate(turns):
        skipped = 0 if at else shared_acts
        if nodes := [node for act in turn.acts[skipped:] for node in act.nodes]:
            answer = next((node.text for node in reversed(nodes) if node.role == "assistant" and node.text), "")
            prompt, calls = turn.acts[0].nodes[0].text, sum(len(node.calls) for node in nodes)
            yield TurnDiff(turn.number, shortened(prompt, _OPENING), shortened(answer, _OPENING), calls, skipped > 0)


def _from_workspaces(runtime: Runtime, a: Snapshot, b: Snapshot, report: Report) -> list[FileDiff] | None:
    found = Report()
    try:
        old, new = saved_workspace(runtime, a), saved_workspace(runtime, b)
        files = tree_changes(runtime, old, new, found) if old and new else None
    except DshError as error:
        message = f"The kept workspaces cannot be compared, which may need their repository. {error.message}"
        report.add(Note("workspaces-unusable", message, "warning"))
        return None
    report.add(*found.notes)
    return files
