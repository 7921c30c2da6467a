"""Tells a model how to read again what its context lacks. The commands name snapshots, which are the same anywhere."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Protocol

from dsh_resume.ir import Node
from dsh_resume.ir.branch import Step


class TurnPlace(NamedTuple):
    """`command`, followed by `number`, prints a turn. Turn 0 is what came before the first prompt."""

    command: str
    number: int


class Archive(Protocol):
    """The snapshot that holds the whole of some steps."""

    def turn(self, step: Step) -> TurnPlace | None:
        """Return where a step is, unless no command can show it."""

    def call(self, step: Step, call_id: str, rank: int) -> str | None:
        """Return the command that prints a call of the step, after `rank` others there with the same id.

        The id may also be one that translation derived from the call's.
        """


class StepSource(NamedTuple):
    """Where a converted step came from. `original_id` gives the id that a call had before it was renamed."""

    archive: Archive
    step: Step
    original_id: Callable[[str], str]

    def turn(self) -> TurnPlace | None:
        return self.archive.turn(self.step)

    def turn_command(self) -> str | None:
        place = self.turn()
        return None if place is None else f"{place.command} {place.number or ':1'}"

    def call_command(self, converted: list[Node], call_id: str) -> str | None:
        """Return the command that prints the original of a call of the converted step, with its whole result."""
        earlier = Counter[str]()
        for call in (call for node in converted for call in node.calls):
            original = self.original_id(call.id)
            if call.id == call_id:
                return self.archive.call(self.step, original, earlier[original])
            earlier[original] += 1
        return None
