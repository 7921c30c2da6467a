"""Writes the `dsh show` commands with which a restored session's model reads what its context lacks."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from dsh_resume.convert.look_back import TurnPlace
from dsh_resume.ir import Session, dead_branches, turns_of
from dsh_resume.ir.branch import Step
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.transcript_view.model import TranscriptView
from dsh_resume.transcript_view.terminal import call_command


class SnapshotArchive:
    """Numbers turns and labels calls as `dsh show` does. `leaf` ends the branch that is restored.

    Nothing is computed until it is asked for: most restores shorten nothing.
    """

    def __init__(self, snapshot_id: str, session: Session, leaf: str | None) -> None:
        self._ref, self._session, self._leaf = snapshot_id[:SHORT_ID], session, leaf

    def turn(self, step: Step) -> TurnPlace | None:
        if self._branch is None:
            return None
        number, _, turns = self._branch
        command = command_line(["dsh", "show", self._ref, *(["--branch", str(number)] if number else []), "--turn"])
        if self._session.log.outline[step[0]].role == "compaction":  # It is shown in the turn in which it happened.
            return TurnPlace(command, max((turn for index, turn in turns.items() if index < step[0]), default=0))
        return TurnPlace(command, max(turns.get(index, 0) for index in step))

    def call(self, step: Step, call_id: str, rank: int) -> str | None:
        outline = self._session.log.outline
        ids = [call.id for index in step if outline[index].role == "assistant" for call in outline[index].calls]
        positions = [at for at, each in enumerate(ids) if each == call_id]
        positions = positions or [at for at, each in enumerate(ids) if call_id.startswith(f"{each}_")]
        if not positions:
            return None
        position = positions[min(rank, len(positions) - 1)]
        if ids[position] and self._calls_by_id[ids[position]] == 1:
            return call_command(self._ref, ids[position])
        label = self._view.label_at(step, position) if self._branch else None
        return call_command(self._ref, label, self._branch[0]) if label and self._branch else None

    @cached_property
    def _calls_by_id(self) -> Counter[str]:
        return Counter(call.id for node in self._session.log.outline if node.role == "assistant" for call in node.calls)

    @cached_property
    def _view(self) -> TranscriptView:
        return TranscriptView(self._session, self._branch[1] if self._branch else None)

    @cached_property
    def _branch(self) -> tuple[int | None, str | None, dict[int, int]] | None:
        """The number and the leaf of the first branch that has all that is restored, and the turn of each node."""
        session, wanted = self._session, None
        if self._leaf not in (None, session.head.leaf) and (restored := turns_of(session, self._leaf)):
            wanted = restored[-1].steps[-1][0]
        for number, leaf in self._leaves():
            turns = {index: turn.number for turn in turns_of(session, leaf) for step in turn.steps for index in step}
            if wanted is None or wanted in turns:
                return number, leaf, turns
        return None

    def _leaves(self) -> Iterator[tuple[int | None, str | None]]:
        yield None, None
        yield from enumerate((branch.leaf for branch in dead_branches(self._session)), 1)
