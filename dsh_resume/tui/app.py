"""The browser as a whole."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType

from dsh_resume.term.text import one_line
from dsh_resume.tui.choice import Choice
from dsh_resume.tui.jobs import Warned
from dsh_resume.tui.list_screen import ListScreen
from dsh_resume.tui.widgets import THEME


class Browser(App[Choice]):
    """It ends with what to restore, or with `None`."""

    TITLE = "dsh browse"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", show=False, priority=True)]

    def __init__(self) -> None:
        super().__init__()
        self.theme = THEME
        self._warned: set[str] = set()

    def get_default_screen(self) -> ListScreen:
        return ListScreen()

    @property
    def busy(self) -> bool:
        """Whether the screen in front waits for a job."""
        return getattr(self.screen, "busy", False)

    def on_warned(self, warned: Warned) -> None:
        if warned.text not in self._warned:
            self._warned.add(warned.text)
            self.notify(one_line(warned.text), severity="warning", timeout=10, markup=False)


@contextmanager
def responsive() -> Iterator[None]:
    """After each system call, the event loop waits this long for a busy job to hand the interpreter back."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(0.0005)
    try:
        yield
    finally:
        sys.setswitchinterval(before)
