"""Standard output, standard error and the terminal behind them."""

import os
import re
import shutil
import sys
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, TextIO

from dsh_resume.errors import Ambiguous, DshError
from dsh_resume.render.text import Styled, joined, one_line, safe, styled

if TYPE_CHECKING:
    from rich.progress import Progress

_COLOUR = re.compile("\x1b\\[\\d+m")
_RAW_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_PATIENCE = 0.4  # seconds before progress is shown
_CANDIDATES = 20


class Console:
    """With `as_json`, standard output gets one JSON value and nobody is asked anything."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.width = shutil.get_terminal_size((100, 24)).columns
        self._started = time.monotonic()
        self._shows_progress = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._bar: Progress | None = None

    def result(self, value: object, lines: Iterable[str]) -> None:
        """`value` for a program, or `lines` for a person."""
        if self.as_json:
            self._json(value)
        else:
            self._write(sys.stdout, lines)

    def aside(self, *lines: str) -> None:
        self._write(sys.stderr, lines)

    def warn(self, message: str) -> None:
        self.aside(joined(styled("Warning: ", "yellow"), message))

    def fail(self, error: DshError, *, as_result: bool = True) -> None:
        candidates = error.candidates if isinstance(error, Ambiguous) else []
        self.aside(joined(styled("Error: ", "red"), error.message))
        self.aside(*(f"  {key}  {one_line(about)[:100]}" for key, about in candidates[:_CANDIDATES]))
        self.aside(*filter(None, [error.hint]))
        if self.as_json and as_result:
            listed = [{"id": _encodable(key), "description": about} for key, about in candidates]
            message, hint = _encodable(error.message), _encodable(error.hint)
            self._json({"error": {"kind": error.kind, "message": message, "hint": hint, "candidates": listed}})

    def choose(self, doubt: Ambiguous) -> str:
        """The candidate that the user picks. Without a terminal to ask on, the doubt is the error."""
        if self.as_json or not (sys.stdin.isatty() and sys.stderr.isatty()):
            raise doubt
        import click

        shown = doubt.candidates[:_CANDIDATES]
        self.aside(doubt.message)
        self.aside(*(f"  {n}. {key}  {one_line(about)[:100]}" for n, (key, about) in enumerate(shown, 1)))
        return shown[int(click.prompt("Which one?", type=click.IntRange(1, len(shown)), err=True)) - 1][0]

    def progress(self, doing: str, done: int, total: int) -> None:
        """Shown on a terminal, once the work has taken a noticeable time."""
        if not self._shows_progress or time.monotonic() - self._started < _PATIENCE:
            return
        if self._bar is None:
            import rich.console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
            self._bar = Progress(
                *columns, console=rich.console.Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bar.start()
        if not self._bar.tasks or self._bar.tasks[0].description != doing:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(doing, total=total or None)
        self._bar.update(self._bar.task_ids[0], completed=done)

    def end_progress(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _json(self, value: object) -> None:
        from msgspec import json

        self.end_progress()
        text = json.format(json.encode(value), indent=2).decode()
        if not text.isascii() or "\x7f" in text:
            text = _RAW_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
        sys.stdout.buffer.write(text.encode() + b"\n")
        sys.stdout.flush()

    def _write(self, stream: TextIO, lines: Iterable[str]) -> None:
        colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        for line in lines:
            self.end_progress()
            text = line if isinstance(line, Styled) else safe(line)
            stream.write((text if colour else _COLOUR.sub("", text)) + "\n")
        stream.flush()


def _encodable(text: str) -> str:
    """A file name that is not UTF-8 holds surrogates."""
    return text.encode(errors="backslashreplace").decode()
