"""One turn as lines of a given width. Calls, thinking and what the agent added are folded to a line each."""

import textwrap
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from dsh_resume.browse.widgets import BLUE, BRIGHT, CYAN, DIM, GREEN, PURPLE, RED, YELLOW
from dsh_resume.display.transcript import Block, Call, Said
from dsh_resume.ir import Image
from dsh_resume.render.text import one_line, safe

_FOLDED = {"thinking": "Thinking", "context": "Context", "compaction": "Compacted"}
_DIFF_STYLES = {"+": f"{GREEN} on #1f2d27", "-": f"{RED} on #33212c", "@": CYAN}
_LONGEST = 4000  # A longer line is wrapped in pieces: one huge call would keep the interpreter from the event loop.
_INSIDE = "  │ "


class Line(NamedTuple):
    """`block` is its block's index in the turn. `text` is cut if need be, so that `lead` and `remark` always show."""

    block: int
    lead: str = ""
    lead_style: str = DIM
    text: str = ""
    style: str = ""
    remark: str = ""
    remark_style: str = ""


class Layout:
    """It remembers each block's lines, so that unfolding one costs only that one."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.foldable = frozenset(at for at, block in enumerate(self.blocks) if _folds(block))
        self._made: dict[int, tuple[tuple[int, bool], list[Line]]] = {}

    def lines(self, width: int, unfolded: Set[int]) -> list[Line]:
        lines: list[Line] = []
        for at, block in enumerate(self.blocks):
            shape = (width, at in unfolded)
            if at not in self._made or self._made[at][0] != shape:
                self._made[at] = shape, list(_lines(at, block, *shape))
            if at and not {at - 1, at} <= self.foldable:
                lines.append(Line(at - 1))
            lines += self._made[at][1]
        return lines

    def holding(self, words: Sequence[str]) -> int | None:
        """The first of the blocks that hold the most of these words."""
        texts = (_all_text(block).casefold() for block in self.blocks) if words else ()
        counts = [sum(word.casefold() in text for word in words) for text in texts]
        return counts.index(max(counts)) if any(counts) else None


def _folds(block: Block) -> bool:
    return isinstance(block, Call) or (isinstance(block, Said) and block.kind in _FOLDED)


def _all_text(block: Block) -> str:
    if isinstance(block, Call):
        changed = (line for diff in block.diffs for line in diff.lines)
        return "\n".join([block.summary, block.input, block.output, *changed, *map(_all_text, block.nested)])
    return block.text if isinstance(block, Said) else ""


def _lines(at: int, block: Block, width: int, unfolded: bool) -> Iterator[Line]:
    arrow = "▾" if unfolded else "▸"
    match block:
        case Image():
            yield _image(at, block, "")
        case Call():
            yield _heading(at, block, f"{arrow} ")
            if unfolded:
                yield from _inside(at, block, width, _INSIDE)
        case Said(kind="prompt"):
            yield from _wrapped(Line(at, "┃ ", PURPLE, style=f"bold {BRIGHT}"), block.text, width, prose=True)
        case Said(kind="answer" | "error"):
            yield from _wrapped(Line(at, style=RED if block.kind == "error" else BRIGHT), block.text, width, prose=True)
        case Said():
            yield Line(
                at,
                f"{arrow} {_FOLDED[block.kind]} ",
                f"bold {DIM}",
                "" if unfolded else one_line(block.text[:400]),
                DIM,
            )
            if unfolded:
                yield from _wrapped(Line(at, _INSIDE, style="italic"), block.text, width, prose=True)


def _heading(at: int, call: Call, lead: str) -> Line:
    style = {"ok": RED if call.exit_code else GREEN, "failed": RED, "unknown": YELLOW}[call.status]
    return Line(at, f"{lead}{one_line(call.name)} ", f"bold {BLUE}", one_line(call.subject), "", call.remark, style)


def _inside(at: int, call: Call, width: int, lead: str) -> Iterator[Line]:
    yield from _wrapped(Line(at, lead, style=CYAN), call.input, width)
    for diff in call.diffs:
        if len(call.diffs) > 1 or not diff.lines:
            yield from _wrapped(Line(at, lead, style="bold"), f"{diff.verb} {diff.path}", width)
        for line in diff.lines:
            yield from _wrapped(Line(at, lead, style=_DIFF_STYLES.get(line[:1], "")), line, width)
    for inner in call.nested:
        yield _heading(at, inner, lead)
        yield from _inside(at, inner, width, lead + _INSIDE)
    yield from _wrapped(Line(at, lead, style=DIM if call.diffs else ""), call.output, width)
    yield from (_image(at, image, lead) for image in call.images)


def _image(at: int, image: Image, lead: str) -> Line:
    return Line(at, lead, text=f"[{one_line(image.media_type)}]", style=DIM)


def _wrapped(model: Line, text: str, width: int, *, prose: bool = False) -> Iterator[Line]:
    """Lines like `model`. Only prose is broken between words."""
    room = max(width - len(model.lead), 4)
    for line in text.strip("\n").split("\n") if text else ():
        for start in range(0, len(line) or 1, _LONGEST):
            piece = safe(line[start : start + _LONGEST].removesuffix("\r")).expandtabs(4)
            yield from (model._replace(text=each) for each in _broken(piece, room, prose))


def _broken(line: str, room: int, prose: bool) -> list[str]:
    if cell_len(line) <= room:
        return [line]
    parts = textwrap.wrap(line, room, break_on_hyphens=False) if prose else [line]
    return [each for part in parts for each in chop_cells(part, room)] or [""]
