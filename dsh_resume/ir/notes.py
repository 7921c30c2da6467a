"""Defines notes, which are typed records of what was skipped, changed, invented or lost."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from msgspec import Struct

Level = Literal["loss", "warning", "info"]

_MAX_EXAMPLES = 5


class Note(Struct, frozen=True):
    """A typed record of something that was skipped, changed, invented or lost.

    The level `loss` means that some of the conversation is missing, which fails `--strict`. A `warning` is worth a
    look, and `info` describes what happens by design.

    `data` holds the facts of the message for programs, which must not parse its English. A counted note has `which`,
    its first examples, and `line` if the first of them has a line number.
    """

    kind: str
    message: str
    level: Level = "info"
    count: int = 1
    data: dict[str, Any] = {}

    def __eq__(self, other: object) -> bool:
        """Compare without `data`, which only restates the message."""
        if not isinstance(other, Note):
            return False
        return all(getattr(self, field) == getattr(other, field) for field in ("kind", "message", "level", "count"))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.kind, self.message))


class Tally(NamedTuple):
    """A kind of note that is counted: the sentence for one, and for `{n}` of them. `{which}` lists examples."""

    kind: str
    level: Level
    one: str
    many: str


class Report:
    """Collects notes, so that a thousand events of one kind make one sentence."""

    def __init__(self, notes: Iterable[Note] = ()) -> None:
        self._notes = dict.fromkeys(notes)
        self._counts: Counter[Tally] = Counter()
        self._examples: dict[Tally, dict[str, None]] = {}
        self._lines: dict[Tally, int] = {}

    def add(self, *notes: Note) -> None:
        """Add notes as they are. A note that is already there is not added again."""
        self._notes.update(dict.fromkeys(notes))

    def count(self, tally: Tally, which: str = "", *, n: int = 1, line: int | None = None) -> None:
        """Count `n` events of a kind. `which` names this one, and `line` is its line number in its file."""
        if not n:
            return
        if line is not None:
            self._lines.setdefault(tally, line)
        self._counts[tally] += n
        examples = self._examples.setdefault(tally, {})
        if which and len(examples) <= _MAX_EXAMPLES:
            examples[which] = None

    @property
    def notes(self) -> tuple[Note, ...]:
        """The added notes, and then one note for each kind that was counted."""
        return (*self._notes, *(self._note(tally, n) for tally, n in self._counts.items()))

    def _note(self, tally: Tally, n: int) -> Note:
        examples = list(self._examples[tally])
        which = ", ".join(examples[:_MAX_EXAMPLES]) + (", …" if len(examples) > _MAX_EXAMPLES else "")
        message = (tally.one if n == 1 else tally.many).format(n=f"{n:,}", which=which)
        data: dict[str, Any] = {"which": examples[:_MAX_EXAMPLES]} if examples else {}
        if tally in self._lines:
            data["line"] = self._lines[tally]
        return Note(tally.kind, message, tally.level, n, data)
