"""The screen that shows a transcript: its turns on the left, and one of them on the right."""

import re
import textwrap
from collections.abc import Iterator, Sequence, Set
from functools import partial
from typing import ClassVar, NamedTuple

from rich.cells import cell_len, chop_cells
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widgets import Footer, Static

from dsh_resume.errors import DshError, NoConversation
from dsh_resume.ir import Image
from dsh_resume.ops.restore_history import dead_leaf
from dsh_resume.ops.runtime import Runtime
from dsh_resume.term.text import one_line, safe
from dsh_resume.term.wording import local_time
from dsh_resume.transcript_view.model import Block, Call, Heading, Said, TranscriptView
from dsh_resume.tui.choice import Choice
from dsh_resume.tui.jobs import Lane
from dsh_resume.tui.restore_screen import RestoreScreen
from dsh_resume.tui.widgets import BLUE, BRIGHT, CYAN, DIM, GREEN, PURPLE, RED, YELLOW, CommandLine, Rows, cell, failure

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


_CODE = re.compile("`[^`]+`")


class _Page(NamedTuple):
    """A turn as it is shown."""

    layout: Layout
    unfolded: frozenset[int]
    width: int
    lines: list[Line]


class ReadScreen(Screen[None], inherit_bindings=False):
    """It opens at the choice's turn, or else the last, and there at the `words` that a search found."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "turn(-1)", "Turn", key_display="←→", priority=True),
        Binding("right,l", "turn(1)", show=False, priority=True),
        Binding("enter,space", "fold", "Unfold", key_display="enter"),
        Binding("a", "fold_all", "All"),
        Binding("tab", "app.focus_next", "Pane"),
        Binding("r,ctrl+r", "restore", "Restore from here"),
        Binding("escape,q", "dismiss", "Back"),
    ]
    AUTO_FOCUS = ""

    def __init__(self, choice: Choice, words: Sequence[str]) -> None:
        super().__init__()
        self._choice, self._words = choice, words
        self._transcript: TranscriptView | None = None
        self._headings: list[Heading] = []
        self._turn: int | None = None  # The one that is shown, or on its way.
        self._page: _Page | None = None
        self._working = Static(Text(" working…", YELLOW), id="working")
        self._was_busy = False
        self._turns, self._text = Rows(self._draw_turn, name="turns"), Rows(self._draw_line, name="transcript")
        self._lane = Lane(self, self._failed)  # One for all, since a session's log serves one thread at a time.

    @property
    def busy(self) -> bool:
        return self._lane.busy or (self._transcript is not None and self._turn is None)

    def compose(self) -> ComposeResult:
        entry = self._choice.entry
        with Horizontal(classes="bar"):
            yield Static(Text(one_line(entry.adapter)), classes="badge")
            yield Static(Text(one_line(entry.title[:400]), f"bold {BRIGHT}"), id="title")
            yield self._working
            yield Static(id="count")
        yield Static("Reading the conversation…", id="message")
        yield Horizontal(self._turns, self._text, id="panes")
        yield CommandLine()
        yield Footer()

    def on_mount(self) -> None:
        self.query_one(CommandLine).show(self._choice.command())
        self._lane.start(partial(_transcript, self._choice), self._opened)
        self.set_interval(0.3, self._show_work)  # Not at once: it would flash at every key.

    def _show_work(self) -> None:
        self._working.display = self._was_busy and self.busy
        self._was_busy = self.busy

    def on_unmount(self) -> None:
        self._lane.cancel()

    def _failed(self, error: DshError) -> None:
        self.query_one("#message", Static).update(failure(error))
        self.query_one("#message").display, self.query_one("#panes").display = True, False

    def _opened(self, transcript: TranscriptView) -> None:
        self._transcript, self._headings = transcript, transcript.headings
        wanted = (at for at, heading in enumerate(self._headings) if heading.number == self._choice.turn)
        self._turns.reset(len(self._headings), next(wanted, len(self._headings)))
        self.query_one("#message").display, self.query_one("#panes").display = False, True
        self._text.focus()

    @property
    def _picked(self) -> Choice:
        """The last turn means the whole session, even if that grows meanwhile."""
        if not self._headings:
            return self._choice
        turn = max(self._headings[self._turns.cursor].number, 1)
        return self._choice._replace(turn=turn if turn < self._headings[-1].number else None)

    def _show_turn(self) -> None:
        if self._transcript is None:
            return
        heading, branch = self._headings[self._turns.cursor], self._choice.branch
        self._turn = heading.number
        facts = [f"dead branch {branch}" if branch else "", f"turn {heading.number:,} of {self._headings[-1].number:,}"]
        self.query_one("#count", Static).update(" · ".join(filter(None, [*facts, local_time(heading.time)])))
        self.query_one(CommandLine).show(self._picked.command())
        words = () if self._page else self._words
        self._lane.start(partial(_first_page, self._transcript, heading.number, self._text.room, words), self._shown)

    def _shown(self, laid_out: tuple[_Page, int]) -> None:
        self._page, cursor = laid_out
        self._was_busy = False
        lines = self._page.lines
        below = sum(line.block == lines[cursor].block for line in lines[cursor + 1 : cursor + self.size.height])
        self._text.reset(len(lines), cursor, below)
        self.call_after_refresh(self.on_rows_resized)

    def _lay_out(self, page: _Page, unfolded: frozenset[int], words: Sequence[str] = ()) -> None:
        """The cursor stays in its block."""
        block = page.lines[self._text.cursor].block if page.lines else 0
        wanted = page._replace(unfolded=unfolded, width=self._text.room)
        self._lane.start(lambda _: _laid_out(wanted, block, words), self._shown)

    def on_rows_resized(self) -> None:
        """The first turn waits for this, since only then is its width known."""
        if self._turn is None and self._text.size.width:
            self._show_turn()
        elif (page := self._page) and not self.busy and page.width != self._text.room:
            self._lay_out(page, page.unfolded, self._words)

    def on_rows_moved(self) -> None:
        if self._headings and self._turn != self._headings[self._turns.cursor].number:
            self._show_turn()

    def on_rows_clicked(self) -> None:
        self.action_fold()

    def action_turn(self, by: int) -> None:
        self._turns.action_step(by)

    def action_fold(self) -> None:
        if self._turns.has_focus:
            self._text.focus()
        elif (page := self._page) and page.lines and not self.busy:
            block = page.lines[self._text.cursor].block
            if block in page.layout.foldable:
                self._lay_out(page, page.unfolded ^ {block})

    def action_fold_all(self) -> None:
        if (page := self._page) and not self.busy:
            self._lay_out(page, frozenset() if page.unfolded == page.layout.foldable else page.layout.foldable)

    def action_restore(self) -> None:
        self.app.push_screen(RestoreScreen(self._picked))

    def _draw_turn(self, index: int, width: int) -> Text:
        heading, digits = self._headings[index], len(str(self._headings[-1].number))
        number = f"{heading.number or '':>{digits}} "
        return Text.assemble((number, DIM), cell(heading.opening, width - len(number)))

    def _draw_line(self, index: int, width: int) -> Text:
        assert self._page
        line = self._page.lines[index]
        text = Text(line.text, line.style)
        text.truncate(max(width - cell_len(line.lead + line.remark), 1), overflow="ellipsis", pad=" on " in line.style)
        if line.style == BRIGHT:
            text.highlight_regex(_CODE, CYAN)
        if self._words:
            text.highlight_words(self._words, f"reverse {YELLOW}", case_sensitive=False)
        return Text.assemble((line.lead, line.lead_style), text, (line.remark, line.remark_style))


def _transcript(choice: Choice, runtime: Runtime) -> TranscriptView:
    session = choice.read(runtime)
    transcript = TranscriptView(
        session, dead_leaf(session, choice.snapshot or "", choice.branch) if choice.branch else None
    )
    if not transcript.headings:
        raise NoConversation("This session holds no conversation.", hint="`dsh doctor` tells whether it is damaged.")
    return transcript


def _first_page(
    transcript: TranscriptView, turn: int, width: int, words: Sequence[str], runtime: Runtime
) -> tuple[_Page, int]:
    blocks = []
    for block in transcript.blocks(turn):
        runtime.progress("Reading the turn", 0, 0)  # Here it stops if the user has moved on.
        blocks.append(block)
    layout = Layout(blocks)
    found = layout.holding(words)
    return _laid_out(_Page(layout, layout.foldable & {found}, width, []), found or 0, words)


def _laid_out(page: _Page, block: int, words: Sequence[str]) -> tuple[_Page, int]:
    """The page with its lines, and the block's first line with one of the words, or else its very first."""
    lines = page.layout.lines(page.width, page.unfolded)
    own = [at for at, line in enumerate(lines) if line.block == block]
    found = (at for at in own if any(word.casefold() in lines[at].text.casefold() for word in words))
    return page._replace(lines=lines), next(found, own[0] if own else 0)
