"""Defines the browser's application, which holds the screens."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType

from dsh_resume.term.text import one_line
from dsh_resume.tui.choice import Choice, Resume
from dsh_resume.tui.jobs import JobWarning
from dsh_resume.tui.list_screen import ListScreen
from dsh_resume.tui.widgets import THEME


class Browser(App[Choice | Resume]):
    """Runs the browser, and returns what the user chose to resume or restore, or `None`."""

    TITLE = "dsh browse"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", show=False, priority=True)]

    def __init__(self) -> None:
        super().__init__()
        self.theme = THEME
        self._shown_warnings: set[str] = set()

    def get_default_screen(self) -> ListScreen:
        return ListScreen()

    @property
    def busy(self) -> bool:
        """Whether the current screen is waiting for a job."""
        return getattr(self.screen, "busy", False)

    def on_job_warning(self, warning: JobWarning) -> None:
        if warning.text not in self._shown_warnings:
            self._shown_warnings.add(warning.text)
            self.notify(one_line(warning.text), severity="warning", timeout=10, markup=False)


@contextmanager
def responsive() -> Iterator[None]:
    """Keep the event loop responsive while a job is busy, by shortening the interpreter's switch interval.

    After each system call, the event loop waits that long for the job to hand the interpreter back.
    """
    previous = sys.getswitchinterval()
    sys.setswitchinterval(0.0005)
    try:
        yield
    finally:
        sys.setswitchinterval(previous)
