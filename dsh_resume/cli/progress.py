"""A progress bar on standard error, for work that takes a noticeable time."""

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE = 0.4  # seconds


class ProgressBar:
    """A timer brings it up, since one long step may report nothing but its start."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state: tuple[str, int, int] | None = None
        self._timer: threading.Timer | None = None
        self._bar: Progress | None = None

    def update(self, doing: str, done: int, total: int) -> None:
        with self._lock:
            self._state = doing, done, total
            self._draw()
        if self._timer is None:
            self._timer = threading.Timer(_PATIENCE, self._show)
            self._timer.daemon = True
            self._timer.start()

    def end(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer.join()
        if self._bar is not None:
            self._bar.stop()
        self._timer = self._bar = None

    def _show(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        with self._lock:
            self._bar = Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._draw()
            self._bar.start()

    def _draw(self) -> None:
        if self._bar is None or self._state is None:
            return
        doing, done, total = self._state
        if not self._bar.tasks or self._bar.tasks[0].description != doing:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(doing, total=total or None)
        self._bar.update(self._bar.task_ids[0], completed=done)
