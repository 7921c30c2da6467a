"""Defines the widgets that the screens share. Text reaches them as `Text`, so none of it is read as markup."""

from collections.abc import Callable
from typing import ClassVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Input, Static

from dsh_resume.errors import DshError
from dsh_resume.system.shell import with_own_command
from dsh_resume.term.text import one_line, safe

THEME = "tokyo-night"

BRIGHT, DIM, BLUE, CYAN = "#dde3fb", "#7f88b0", "#7aa2f7", "#7dcfff"

GREEN, YELLOW, RED, PURPLE = "#9ece6a", "#e0af68", "#f7768e", "#bb9af7"

_CURSOR, _UNFOCUSED_CURSOR = Style(bgcolor="#2f3a5f"), Style(bgcolor="#262b40")


def cell(text: str, width: int, style: str = "") -> Text:
    """Return the text as one line of exactly `width` cells."""
    line = Text(one_line(text[: 4 * width + 200]), style)
    line.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return line


def error_text(error: DshError) -> Text:
    """Return an error's message in red, followed by its hint."""
    return Text.assemble((safe(error.message), RED), " ", safe(with_own_command(error.hint)))


class CommandLine(Static):
    """Shows the shell command that does what the screen does."""

    def show(self, command: str) -> None:
        self.update(Text.assemble(("$ ", DIM), (safe(command), CYAN)))


class Field(Input):
    """A text input that leaves Enter and the scroll keys to its screen, which gets them after the earlier typing."""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("submit", "scroll_up", "scroll_down", "page_up", "page_down")


class Rows(ScrollView, can_focus=True):
    """Shows any number of lines, with a cursor. Only those in view are drawn, by `draw(index, width)`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "step(-1)", show=False),
        Binding("down,j", "step(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home,g", "first", show=False),
        Binding("end,G", "last", show=False),
    ]

    class Moved(Message):
        """The user has put the cursor on another line."""

    class Clicked(Message):
        """The line under the cursor was double-clicked."""

    class Resized(Message):
        """The width of the lines has changed."""

    def __init__(self, draw: Callable[[int, int], Text], *, name: str, focusable: bool = True) -> None:
        super().__init__(id=name)
        self._draw, self.can_focus = draw, focusable
        self.count = self.cursor = 0

    @property
    def line_width(self) -> int:
        """The width of a line, without the cursor's column."""
        return max(self.scrollable_content_region.width - 2, 8)

    def reset(self, count: int, cursor: int = 0, below: int = 0) -> None:
        """Show `count` lines, and scroll to the cursor and to as many of the `below` lines after it as fit."""
        self.count, self.virtual_size = count, Size(0, count)
        self.cursor = max(min(cursor, count - 1), 0)
        self.refresh()
        self.call_after_refresh(self._reveal, below)

    def move_to(self, index: int) -> None:
        index = max(min(index, self.count - 1), 0)
        if index != self.cursor:
            self.cursor = index
            self.refresh()
            self.post_message(self.Moved())
        self._reveal()

    def _reveal(self, below: int = 0) -> None:
        lines = max(min(1 + below, self.size.height), 1)
        self.scroll_to_region(Region(0, self.cursor, 1, lines), animate=False, immediate=True, x_axis=False)

    def action_step(self, lines: int) -> None:
        self.move_to(self.cursor + lines)

    def action_page(self, pages: int) -> None:
        lines = pages * max(self.size.height - 1, 1)
        self.scroll_to(y=self.scroll_y + lines, animate=False)
        self.action_step(lines)

    def action_first(self) -> None:
        self.move_to(0)

    def action_last(self) -> None:
        self.move_to(self.count - 1)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if not offset:
            return
        index = offset.y + self.scroll_offset.y
        if index < self.count:
            self.move_to(index)
            if event.chain == 2:
                self.post_message(self.Clicked())

    def on_resize(self) -> None:
        self.post_message(self.Resized())
        self.call_after_refresh(self._reveal)

    def render_line(self, y: int) -> Strip:
        index, width, style = y + self.scroll_offset.y, self.scrollable_content_region.width, self.rich_style
        if index >= self.count:
            return Strip.blank(width, style)
        active = self.has_focus or not self.can_focus
        if index == self.cursor:
            style += _CURSOR if active else _UNFOCUSED_CURSOR
        line = Text.assemble(
            ("▌" if index == self.cursor and active else " ", BLUE), self._draw(index, self.line_width)
        )
        return Strip(line.render(self.app.console)).apply_style(style).adjust_cell_length(width, style)


class Picker(Static, can_focus=True):
    """Lets the user pick one of a few labels, which stand side by side."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "step(-1)", "Choose", key_display="←→"),
        Binding("right,space", "step(1)", show=False),
    ]

    class Changed(Message):
        """The user has picked another label."""

        def __init__(self, picker: "Picker") -> None:
            super().__init__()
            self.picker = picker

    def __init__(self, labels: list[str], index: int, *, name: str) -> None:
        super().__init__(id=name)
        self._labels, self.index = [Text(f" {one_line(label)} ") for label in labels], index

    def render(self) -> Text:
        line = Text(no_wrap=True, overflow="ellipsis")
        for index, label in self._shown():
            line.append(label.plain, f"bold reverse {BLUE}" if index == self.index else "").append(" ")
        return line

    def _shown(self) -> list[tuple[int, Text]]:
        """Return the numbered labels, without as many of the first as keep the picked one from the screen."""
        first = 0
        while first < self.index and self.size.width < sum(
            label.cell_len + 1 for label in self._labels[first : self.index + 1]
        ):
            first += 1
        return list(enumerate(self._labels))[first:]

    def action_step(self, steps: int) -> None:
        self.index = (self.index + steps) % len(self._labels)
        self.refresh()
        self.post_message(self.Changed(self))

    def on_click(self, event: events.Click) -> None:
        right_edge = 0
        for index, label in self._shown():
            right_edge += label.cell_len + 1
            if event.x < right_edge:
                self.action_step(index - self.index)
                return
