"""A snapshot's turns in a form that compares between agents: a restored turn is the one that it was copied from."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from dsh_resume.errors import DshError
from dsh_resume.ir import Branch, Delete, Edit, Move, Node, Patch, Report, Write, branch_of, turns_of
from dsh_resume.ir.actions import FileChange
from dsh_resume.ir.steps import Step
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.runtime import Runtime
from dsh_resume.passes.pairs import pair_calls, pairs_of
from dsh_resume.passes.paths import PathMap
from dsh_resume.passes.splice import shared_length


class Act(NamedTuple):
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


class Told(NamedTuple):
    """A turn. It has no `number` if a restore left it out. `copy` says that its original is out of reach."""

    number: int | None
    acts: list[Act]
    copy: bool = False

    def words(self) -> str:
        """What survives every translation."""
        return "".join("".join(node.text.split()) for act in self.acts for node in act.nodes)


def told(runtime: Runtime, kept: Kept, leaf: str | None = None, seen: Sequence[str] = ()) -> list[Told]:
    """The turns of the branch that ends at `leaf`, by default the live one."""
    session = kept.session()
    outline, branch = session.log.outline, branch_of(session, leaf=leaf, undo=lambda _: True)
    shared = shared_length(branch if leaf is None else branch_of(session)) or 0
    originals = _originals(runtime, kept, seen) if shared else []
    left_out = len(originals) - sum(turn.prompt < shared for turn in turns_of(session))
    if left_out < 0:
        originals, left_out = [], 0
    found = [each._replace(number=None) for each in originals[:left_out]]
    for turn in turns_of(session, leaf):
        acts = [Act(branch, step) for step in turn.steps if outline[step[0]].role in ("user", "assistant")]
        if turn.prompt < shared and len(found) < len(originals):
            original = originals[len(found)]
            found.append(
                Told(turn.number, original.acts + [act for act in acts if act.step[0] >= shared], original.copy)
            )
        else:
            found.append(Told(turn.number, acts, session.head.origin is not None and not 0 < shared <= turn.prompt))
    return found


def _originals(runtime: Runtime, kept: Kept, seen: Sequence[str]) -> list[Told]:
    """None if the origin is gone or unreadable; the copies are then compared by their words."""
    origin = kept.head.origin
    if origin is None or origin.snapshot in seen:
        return []
    try:
        source = runtime.store.get(origin.snapshot)
        return told(runtime, Kept(runtime, source), origin.leaf, (*seen, origin.snapshot)) if source else []
    except DshError:
        return []
