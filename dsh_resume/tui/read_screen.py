"""Shows a transcript, with the list of its turns on the left and one turn on the right."""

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

from dsh_resume.errors import DshError
from dsh_resume.ir import Image
from dsh_resume.ops.runtime import Runtime
from dsh_resume.term.text import one_line, safe
from dsh_resume.term.wording import local_time
from dsh_resume.transcript_view.model import Block, CallBlock, Heading, TextBlock, TranscriptView
from dsh_resume.tui.choice import Choice
from dsh_resume.tui.jobs import JobRunner
from dsh_resume.tui.restore_screen import RestoreScreen
from dsh_resume.tui.widgets import (
    BLUE,
    BRIGHT,
    CYAN,
    DIM,
    GREEN,
    PURPLE,
    RED,
    YELLOW,
    CommandLine,
    Rows,
    cell,
    error_text,
)

_COLLAPSED_LABELS = {"thinking": "Thinking", "context": "Context", "compaction": "Compacted"}
"""The kinds of text that start collapsed, as calls do."""

_DIFF_STYLES = {"+": f"{GREEN} on #1f2d27", "-": f"{RED} on #33212c", "@": CYAN}

_MAX_WRAP_LENGTH = 4000  # A longer line is wrapped in pieces, since one huge call would stall the event loop.

_INDENT = "  │ "

_CODE_SPAN = re.compile("`[^`]+`")


class _Line(NamedTuple):
    """A line on the screen, of the turn's block with the index `block`.

    `text` is truncated if need be, so that `prefix` and `remark` always show.
    """

    block: int
    prefix: str = ""
    prefix_style: str = DIM
    text: str = ""
    style: str = ""
    remark: str = ""
    remark_style: str = ""


class _CachedLines(NamedTuple):
    width: int
    expanded: bool
    lines: list[_Line]


class _Layout:
    """Lays out the blocks of a turn as lines. It caches each block's, so that expanding one costs only that one."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks
        self.collapsible = frozenset(index for index, block in enumerate(blocks) if _is_collapsible(block))
        self._cache: dict[int, _CachedLines] = {}

    def lines(self, width: int, expanded: Set[int]) -> list[_Line]:
        """Return all the lines, with an empty one between two blocks unless both are collapsible."""
        lines: list[_Line] = []
        for index in range(len(self._blocks)):
            if index > 0 and not {index - 1, index} <= self.collapsible:
                lines.append(_Line(index - 1))
            lines += self._lines_of(index, width, index in expanded)
        return lines

    def best_match(self, words: Sequence[str]) -> int | None:
        """Return the index of the first block that holds the most of these words, or `None` if none holds any."""
        if not words:
            return None
        texts = (_all_text(block).casefold() for block in self._blocks)
        counts = [len([word for word in words if word.casefold() in text]) for text in texts]
        return counts.index(max(counts)) if any(counts) else None

    def _lines_of(self, index: int, width: int, expanded: bool) -> list[_Line]:
        cached = self._cache.get(index)
        if cached is None or cached.width != width or cached.expanded != expanded:
            cached = _CachedLines(width, expanded, list(_block_lines(index, self._blocks[index], width, expanded)))
            self._cache[index] = cached
        return cached.lines


class _Page(NamedTuple):
    """A turn as it is shown. `start` is the index of the line that the cursor goes to."""

    layout: _Layout
    expanded: frozenset[int]
    width: int
    lines: list[_Line]
    start: int


class ReadScreen(Screen[None], inherit_bindings=False):
    """Shows a choice's transcript. It opens at the choice's turn, or else the last, at the `words` of a search."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "turn(-1)", "Turn", key_display="←→", priority=True),
        Binding("right,l", "turn(1)", show=False, priority=True),
        Binding("enter,space", "toggle_block", "Unfold", key_display="enter"),
        Binding("a", "toggle_all", "All"),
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
        self._turn: int | None = None  # The turn that is shown, or is being laid out.
        self._page: _Page | None = None
        self._working = Static(Text(" working…", YELLOW), id="working")
        self._was_busy = False
        self._turns = Rows(self._draw_turn, name="turns")
        self._text = Rows(self._draw_line, name="transcript")
        # All jobs share one runner, since a session's log serves one OS thread at a time.
        self._jobs = JobRunner(self, self._show_error)

    @property
    def busy(self) -> bool:
        return self._jobs.busy or (self._transcript is not None and self._turn is None)

    def compose(self) -> ComposeResult:
        entry = self._choice.entry
        with Horizontal(classes="bar"):
            yield Static(Text(one_line(entry.key.adapter)), classes="badge")
            yield Static(Text(one_line(entry.title[:400]), f"bold {BRIGHT}"), id="title")
            yield self._working
            yield Static(id="count")
        yield Static("Reading the conversation…", id="message")
        yield Horizontal(self._turns, self._text, id="panes")
        yield CommandLine()
        yield Footer()

    def on_mount(self) -> None:
        self.query_one(CommandLine).show(self._choice.command())
        self._jobs.start(self._choice.transcript, self._show_transcript)
        self.set_interval(0.3, self._update_working_label)  # Shown at once, it would flash at every key.

    def _update_working_label(self) -> None:
        self._working.display = self._was_busy and self.busy
        self._was_busy = self.busy

    def on_unmount(self) -> None:
        self._jobs.cancel()

    def _show_error(self, error: DshError) -> None:
        self.query_one("#message", Static).update(error_text(error))
        self.query_one("#message").display = True
        self.query_one("#panes").display = False

    def _show_transcript(self, transcript: TranscriptView) -> None:
        self._transcript, self._headings = transcript, transcript.headings
        numbers = [heading.number for heading in self._headings]
        cursor = numbers.index(self._choice.turn) if self._choice.turn in numbers else len(numbers) - 1
        self._turns.reset(len(numbers), cursor)
        self.query_one("#message").display = False
        self.query_one("#panes").display = True
        self._text.focus()

    @property
    def _current_choice(self) -> Choice:
        """The choice up to the selected turn. The last turn means the whole session, even if that grows meanwhile."""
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
        self.query_one(CommandLine).show(self._current_choice.command())
        words = () if self._page else self._words
        self._jobs.start(
            partial(_first_page, self._transcript, heading.number, self._text.line_width, words), self._show_page
        )

    def _show_page(self, page: _Page) -> None:
        """Show the page, scrolled so that as much as fits of the cursor's block is in view."""
        self._page = page
        self._was_busy = False
        following = page.lines[page.start + 1 : page.start + self.size.height]
        rest_of_block = [line for line in following if line.block == page.lines[page.start].block]
        self._text.reset(len(page.lines), page.start, len(rest_of_block))
        self.call_after_refresh(self.on_rows_resized)

    def _lay_out(self, page: _Page, expanded: frozenset[int], words: Sequence[str] = ()) -> None:
        """Lay out the page again, with these blocks expanded. The cursor stays in its block."""
        block = page.lines[self._text.cursor].block if page.lines else 0
        width = self._text.line_width
        self._jobs.start(lambda _runtime: _make_page(page.layout, expanded, width, block, words), self._show_page)

    def on_rows_resized(self) -> None:
        """Lay out the turn for the new width. The first turn waits for this, since only now is the width known."""
        if self._turn is None and self._text.size.width:
            self._show_turn()
        elif self._page and not self.busy and self._page.width != self._text.line_width:
            self._lay_out(self._page, self._page.expanded, self._words)

    def on_rows_moved(self) -> None:
        if self._headings and self._turn != self._headings[self._turns.cursor].number:
            self._show_turn()

    def on_rows_clicked(self) -> None:
        self.action_toggle_block()

    def action_turn(self, steps: int) -> None:
        self._turns.action_step(steps)

    def action_toggle_block(self) -> None:
        if self._turns.has_focus:
            self._text.focus()
        elif (page := self._page) and page.lines and not self.busy:
            block = page.lines[self._text.cursor].block
            if block in page.layout.collapsible:
                self._lay_out(page, page.expanded ^ {block})

    def action_toggle_all(self) -> None:
        if (page := self._page) and not self.busy:
            all_expanded = page.expanded == page.layout.collapsible
            self._lay_out(page, frozenset() if all_expanded else page.layout.collapsible)

    def action_restore(self) -> None:
        self.app.push_screen(RestoreScreen(self._current_choice))

    def _draw_turn(self, index: int, width: int) -> Text:
        heading, digits = self._headings[index], len(str(self._headings[-1].number))
        number = f"{heading.number or '':>{digits}} "
        return Text.assemble((number, DIM), cell(heading.preview, width - len(number)))

    def _draw_line(self, index: int, width: int) -> Text:
        assert self._page
        line = self._page.lines[index]
        text = Text(line.text, line.style)
        has_background = " on " in line.style
        text.truncate(max(width - cell_len(line.prefix + line.remark), 1), overflow="ellipsis", pad=has_background)
        if line.style == BRIGHT:
            text.highlight_regex(_CODE_SPAN, CYAN)
        if self._words:
            text.highlight_words(self._words, f"reverse {YELLOW}", case_sensitive=False)
        return Text.assemble((line.prefix, line.prefix_style), text, (line.remark, line.remark_style))


def _first_page(transcript: TranscriptView, turn: int, width: int, words: Sequence[str], runtime: Runtime) -> _Page:
    """Load a turn and lay it out, with only the block expanded that best matches the words."""
    blocks = []
    for block in transcript.blocks(turn):
        runtime.progress("Reading the turn", 0, 0)  # The job stops here if the user has moved on.
        blocks.append(block)
    layout = _Layout(blocks)
    match = layout.best_match(words)
    return _make_page(layout, layout.collapsible & {match}, width, match or 0, words)


def _make_page(layout: _Layout, expanded: frozenset[int], width: int, block: int, words: Sequence[str]) -> _Page:
    """Lay out a page that starts at the block's first line with one of the words, or else at its very first."""
    lines = layout.lines(width, expanded)
    in_block = [index for index, line in enumerate(lines) if line.block == block]
    matching = (index for index in in_block if any(word.casefold() in lines[index].text.casefold() for word in words))
    start = next(matching, in_block[0] if in_block else 0)
    return _Page(layout, expanded, width, lines, start)


def _is_collapsible(block: Block) -> bool:
    return isinstance(block, CallBlock) or (isinstance(block, TextBlock) and block.kind in _COLLAPSED_LABELS)


def _all_text(block: Block) -> str:
    if isinstance(block, CallBlock):
        diff_lines = (line for diff in block.diffs for line in diff.lines)
        return "\n".join([block.headline, block.input, block.output, *diff_lines, *map(_all_text, block.nested)])
    return block.text if isinstance(block, TextBlock) else ""


def _block_lines(index: int, block: Block, width: int, expanded: bool) -> Iterator[_Line]:
    arrow = "▾" if expanded else "▸"
    match block:
        case Image():
            yield _image_line(index, block, "")
        case CallBlock():
            yield _call_headline(index, block, f"{arrow} ")
            if expanded:
                yield from _call_body(index, block, width, _INDENT)
        case TextBlock(kind="prompt"):
            yield from _wrap(_Line(index, "┃ ", PURPLE, style=f"bold {BRIGHT}"), block.text, width, prose=True)
        case TextBlock(kind="answer"):
            yield from _wrap(_Line(index, style=BRIGHT), block.text, width, prose=True)
        case TextBlock(kind="error"):
            yield from _wrap(_Line(index, style=RED), block.text, width, prose=True)
        case TextBlock():
            preview = "" if expanded else one_line(block.text[:400])
            yield _Line(index, f"{arrow} {_COLLAPSED_LABELS[block.kind]} ", f"bold {DIM}", text=preview, style=DIM)
            if expanded:
                yield from _wrap(_Line(index, _INDENT, style="italic"), block.text, width, prose=True)


def _call_headline(index: int, call: CallBlock, prefix: str) -> _Line:
    colour = {"ok": RED if call.exit_code else GREEN, "failed": RED, "unknown": YELLOW}[call.status]
    name = f"{prefix}{one_line(call.name)} "
    return _Line(index, name, f"bold {BLUE}", text=one_line(call.subject), remark=call.remark, remark_style=colour)


def _call_body(index: int, call: CallBlock, width: int, prefix: str) -> Iterator[_Line]:
    yield from _wrap(_Line(index, prefix, style=CYAN), call.input, width)
    for diff in call.diffs:
        if len(call.diffs) > 1 or not diff.lines:
            yield from _wrap(_Line(index, prefix, style="bold"), f"{diff.verb} {diff.path}", width)
        for line in diff.lines:
            yield from _wrap(_Line(index, prefix, style=_DIFF_STYLES.get(line[:1], "")), line, width)
    for inner in call.nested:
        yield _call_headline(index, inner, prefix)
        yield from _call_body(index, inner, width, prefix + _INDENT)
    yield from _wrap(_Line(index, prefix, style=DIM if call.diffs else ""), call.output, width)
    yield from (_image_line(index, image, prefix) for image in call.images)


def _image_line(index: int, image: Image, prefix: str) -> _Line:
    return _Line(index, prefix, text=f"[{one_line(image.media_type)}]", style=DIM)


def _wrap(template: _Line, text: str, width: int, *, prose: bool = False) -> Iterator[_Line]:
    """Yield the text as lines like `template`. Only prose is broken between words."""
    if not text:
        return
    text_width = max(width - len(template.prefix), 4)
    for line in text.strip("\n").split("\n"):
        for start in range(0, len(line) or 1, _MAX_WRAP_LENGTH):
            piece = safe(line[start : start + _MAX_WRAP_LENGTH].removesuffix("\r")).expandtabs(4)
            yield from (template._replace(text=row) for row in _break_line(piece, text_width, prose))


def _break_line(line: str, width: int, prose: bool) -> list[str]:
    if cell_len(line) <= width:
        return [line]
    parts = textwrap.wrap(line, width, break_on_hyphens=False) if prose else [line]
    return [row for part in parts for row in chop_cells(part, width)] or [""]
