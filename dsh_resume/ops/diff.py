"""Implements `dsh diff`: finds where two snapshots diverge, and the turns that lead from one to the other."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct, structs

from dsh_resume.convert.pairing import pair_calls, pairs_of
from dsh_resume.convert.paths import PathMap
from dsh_resume.convert.round_trip import shared_length
from dsh_resume.errors import DshError
from dsh_resume.ir import Action, Branch, Delete, Edit, Move, Node, Note, Patch, Report, Write, branch_of, turns_of
from dsh_resume.ir.actions import FileChange
from dsh_resume.ir.branch import Step
from dsh_resume.ops.diff_files import FileDiff, diffs_from_edits, diffs_from_workspaces
from dsh_resume.ops.refs import continuation_notes, resolve
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.snapshot_reader import Ancestor, SnapshotReader, saved_workspace
from dsh_resume.store import Snapshot
from dsh_resume.term.wording import shortened

T = TypeVar("T")

FilesFrom = Literal["workspaces", "edits"]

_EXCERPT_LENGTH = 200


class Side(Struct, frozen=True):
    """One of the two snapshots."""

    id: str
    adapter: str
    session_id: str
    turns: int


class TurnDiff(Struct, frozen=True):
    """A turn that only one side has. `prompt` and `answer` are excerpts.

    Both sides have the start of a `partial` turn, and `calls` counts only those in the remainder.
    """

    number: int | None
    prompt: str
    answer: str
    calls: int
    partial: bool


class Comparison(Struct, frozen=True):
    """The difference between two snapshots.

    `shared_turns` counts the whole turns that both begin with. `files_from` says what `files` was computed from.
    """

    a: Side
    b: Side
    shared_turns: int
    removed: tuple[TurnDiff, ...]
    added: tuple[TurnDiff, ...]
    files_from: FilesFrom
    files: tuple[FileDiff, ...]
    notes: tuple[Note, ...]


class _ComparableStep(NamedTuple):
    """A prompt, or a response with its results, in the session where it happened."""

    branch: Branch
    indexes: Step

    @property
    def nodes(self) -> list[Node]:
        return self.branch.load(self.indexes)

    def content(self) -> list[object]:
        """Return what is compared, without ids and times. A call's result counts only as a success or a failure."""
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
        """Yield the file changes that succeeded, with paths relative to the session's folder."""
        if not any(self.branch.session.log.outline[index].calls for index in self.indexes):
            return
        paths = PathMap(self.branch.session.head.environment.cwd, Path())
        for call, answer in pairs_of(pair_calls(self.nodes, Report())):
            result = answer.results[0]
            if call.action is not None and not result.is_error:
                action = paths.remap_action(call.action)
                if isinstance(action, Edit) and result.hunks:
                    action = structs.replace(action, hunks=result.hunks)
                yield from _file_changes_of(action)
            for nested in result.nested:
                if nested.call.action is not None and not nested.is_error:
                    yield from _file_changes_of(paths.remap_action(nested.call.action))


class _ComparableTurn(NamedTuple):
    """A turn. It has no `number` if a restore left it out. `is_copy` says that its original is not available."""

    number: int | None
    steps: list[_ComparableStep]
    is_copy: bool = False

    def words(self) -> str:
        """Return its text without white space, which is what survives every translation."""
        return "".join("".join(node.text.split()) for step in self.steps for node in step.nodes)


def diff(a: str, b: str, *, runtime: Runtime | None = None) -> Comparison:
    """Return the turns and the file changes that lead from snapshot `a` to snapshot `b`.

    Each is an id, a unique prefix, a name or `latest`. They may be of different sessions and agents.
    """
    with using(runtime) as runtime:
        old, new = resolve(runtime, a), resolve(runtime, b)
        # One side is meant to be old. A head that neither of them is, is news.
        if of_new := continuation_notes(runtime, new):
            beyond_old = [note.data["id"] for note in continuation_notes(runtime, old)]
            runtime.warnings.add(*(note for note in of_new if note.data["id"] in beyond_old))
        return _compare(runtime, old, new)


def _compare(runtime: Runtime, a: Snapshot, b: Snapshot) -> Comparison:
    old = _comparable_turns(SnapshotReader(runtime, a))
    new = _comparable_turns(SnapshotReader(runtime, b))
    shared_turns = _common_prefix_length(old, new, _is_same_turn)
    shared_steps = 0  # These are in the first turn that differs.
    if shared_turns < min(len(old), len(new)):
        shared_steps = _common_prefix_length(old[shared_turns].steps, new[shared_turns].steps, _is_same_step)
    report = Report()
    files_from: FilesFrom = "workspaces"
    files = _compare_workspaces(runtime, a, b, report)
    if files is None:
        files_from, files = "edits", _compare_edits(old, new, shared_turns, shared_steps)
    return Comparison(
        a=_side(a, old),
        b=_side(b, new),
        shared_turns=shared_turns,
        removed=tuple(_turn_diffs(old[shared_turns:], shared_steps)),
        added=tuple(_turn_diffs(new[shared_turns:], shared_steps)),
        files_from=files_from,
        files=tuple(files),
        notes=report.notes,
    )


def _comparable_turns(
    reader: SnapshotReader, leaf: str | None = None, ancestors: Iterator[Ancestor] | None = None
) -> list[_ComparableTurn]:
    """Return the turns of the branch that ends at `leaf`, by default the live one.

    Turns that a restore wrote are taken from the ancestor in which they happened, so that a translation is no change.
    """
    session = reader.session()
    outline, branch = session.log.outline, branch_of(session, leaf=leaf, undo=lambda _: True)
    restored_nodes = shared_length(branch if leaf is None else branch_of(session)) or 0
    originals = _original_turns(ancestors or reader.ancestors()) if restored_nodes else []
    left_out = len(originals) - len([turn for turn in turns_of(session) if turn.prompt < restored_nodes])
    if left_out < 0:
        originals, left_out = [], 0
    turns = [original._replace(number=None) for original in originals[:left_out]]
    for turn in turns_of(session, leaf):
        steps = [_ComparableStep(branch, step) for step in turn.steps if outline[step[0]].role in ("user", "assistant")]
        if turn.prompt < restored_nodes and len(turns) < len(originals):
            original = originals[len(turns)]
            added_steps = [step for step in steps if step.indexes[0] >= restored_nodes]
            turns.append(_ComparableTurn(turn.number, original.steps + added_steps, original.is_copy))
        else:
            follows_restore = 0 < restored_nodes <= turn.prompt
            is_copy = session.head.origin is not None and not follows_restore
            turns.append(_ComparableTurn(turn.number, steps, is_copy))
    return turns


def _original_turns(ancestors: Iterator[Ancestor]) -> list[_ComparableTurn]:
    """Return the origin's turns; none if it is gone or unreadable, and the copies are then compared by their words."""
    try:
        origin, reader = next(ancestors, (None, None))
        return _comparable_turns(reader, origin.leaf, ancestors) if origin and reader else []
    except DshError:
        return []


def _common_prefix_length(old: Sequence[T], new: Sequence[T], is_same: Callable[[T, T], bool]) -> int:
    for index, (old_item, new_item) in enumerate(zip(old, new, strict=False)):
        if not is_same(old_item, new_item):
            return index
    return min(len(old), len(new))


def _is_same_turn(old: _ComparableTurn, new: _ComparableTurn) -> bool:
    if old.is_copy or new.is_copy:
        return old.words() == new.words()
    return [step.content() for step in old.steps] == [step.content() for step in new.steps]


def _is_same_step(old: _ComparableStep, new: _ComparableStep) -> bool:
    return old.content() == new.content()


def _compare_workspaces(runtime: Runtime, a: Snapshot, b: Snapshot, report: Report) -> list[FileDiff] | None:
    """Return the changes between the saved workspaces, or `None` if one is missing or they cannot be compared."""
    comparison_report = Report()
    try:
        old, new = saved_workspace(runtime, a), saved_workspace(runtime, b)
        files = diffs_from_workspaces(runtime, old, new, comparison_report) if old and new else None
    except DshError as error:
        message = f"The stored workspaces cannot be compared, which may need their repository. {error.message}"
        report.add(Note("workspaces-unusable", message, "warning"))
        return None
    report.add(*comparison_report.notes)
    return files


def _compare_edits(
    old: Sequence[_ComparableTurn], new: Sequence[_ComparableTurn], shared_turns: int, shared_steps: int
) -> list[FileDiff]:
    """Return the file changes that the recorded edits imply, from where the two sides diverge."""
    old_steps, new_steps = _steps_of(old[shared_turns:]), _steps_of(new[shared_turns:])
    removed, added = list(_file_changes(old_steps[shared_steps:])), list(_file_changes(new_steps[shared_steps:]))
    if not (removed or added):
        return []
    shared = _file_changes([*_steps_of(old[:shared_turns]), *old_steps[:shared_steps]])
    return diffs_from_edits(shared, removed, added)


def _steps_of(turns: Sequence[_ComparableTurn]) -> list[_ComparableStep]:
    return [step for turn in turns for step in turn.steps]


def _file_changes(steps: Iterable[_ComparableStep]) -> Iterator[FileChange]:
    return (change for step in steps for change in step.changes())


def _file_changes_of(action: Action | None) -> Sequence[FileChange]:
    if isinstance(action, Patch):
        return action.changes
    return [action] if isinstance(action, Write | Edit | Delete | Move) else []


def _side(snapshot: Snapshot, turns: Sequence[_ComparableTurn]) -> Side:
    own_turns = [turn for turn in turns if turn.number is not None]
    return Side(snapshot.id, snapshot.adapter, snapshot.session_id, len(own_turns))


def _turn_diffs(turns: Sequence[_ComparableTurn], shared_steps: int) -> Iterator[TurnDiff]:
    """Describe the turns that only one side has. Both sides have the first `shared_steps` of the first of them."""
    for index, turn in enumerate(turns):
        skipped = shared_steps if index == 0 else 0
        if nodes := [node for step in turn.steps[skipped:] for node in step.nodes]:
            answer = next((node.text for node in reversed(nodes) if node.role == "assistant" and node.text), "")
            yield TurnDiff(
                number=turn.number,
                prompt=shortened(turn.steps[0].nodes[0].text, _EXCERPT_LENGTH),
                answer=shortened(answer, _EXCERPT_LENGTH),
                calls=sum(len(node.calls) for node in nodes),
                partial=skipped > 0,
            )
