"""Notes: typed records of what was skipped, changed, invented or lost."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

Level = Literal["loss", "warning", "info"]


class Note(Struct, frozen=True):
    """`loss`: some conversation is missing, which fails `--strict`. `warning`: worth a look. `info`: by design."""

    kind: str
    message: str
    level: Level = "info"
    count: int = 1


class Tally(NamedTuple):
    """A kind of note that is counted: the sentence for one, and for `{n}` of them. `{which}` lists examples."""

    kind: str
    level: Level
    one: str
    many: str


_EXAMPLES = 5


class Report:
    """Collects notes, so that a thousand events of one kind make one sentence."""

    def __init__(self, notes: Iterable[Note] = ()) -> None:
        self._notes = dict.fromkeys(notes)
        self._counts: Counter[Tally] = Counter()
        self._examples: dict[Tally, dict[str, None]] = {}

    def add(self, *notes: Note) -> None:
        self._notes.update(dict.fromkeys(notes))

    def count(self, tally: Tally, which: str = "", *, n: int = 1) -> None:
        if not n:
            return
        self._counts[tally] += n
        examples = self._examples.setdefault(tally, {})
        if which and len(examples) <= _EXAMPLES:
            examples[which] = None

    @property
    def notes(self) -> tuple[Note, ...]:
        return (*self._notes, *(self._note(tally, n) for tally, n in self._counts.items()))

    def _note(self, tally: Tally, n: int) -> Note:
        examples = list(self._examples[tally])
        which = ", ".join(examples[:_EXAMPLES]) + (", …" if len(examples) > _EXAMPLES else "")
        return Note(tally.kind, (tally.one if n == 1 else tally.many).format(n=f"{n:,}", which=which), tally.level, n)
