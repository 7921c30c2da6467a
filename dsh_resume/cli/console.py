"""Writes to standard output and standard error, asks the user, and draws the progress bar."""

import errno
import os
import re
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import TYPE_CHECKING, TextIO

from dsh_resume.errors import Ambiguous, DshError
from dsh_resume.ir import Report
from dsh_resume.system.host import is_closed_pipe
from dsh_resume.system.shell import with_own_command
from dsh_resume.term.table import cut
from dsh_resume.term.text import joined, styled, uncoloured

if TYPE_CHECKING:
    from rich.progress import Progress


# JSON allows these raw, but a terminal would act on them.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")

_ADVICE_IN_JSON = re.compile(r'^( *"(?:hint|message|next|command)": )(".*dsh.*")', re.MULTILINE)

_MAX_CANDIDATES = 10

_PROGRESS_DELAY = 0.4  # seconds


class Console:
    """Talks to the user. With `as_json`, standard output gets one JSON value and nobody is asked anything."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.width = shutil.get_terminal_size((100, 24)).columns
        self.warnings = Report()
        self._shown_warnings: set[str] = set()
        self._shows_progress = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._bar = ProgressBar()

    @property
    def can_ask(self) -> bool:
        return not self.as_json and sys.stdin.isatty() and sys.stderr.isatty()

    def result(self, value: object, lines: Iterable[str], *, verbatim: bool = False) -> None:
        """Print `value` as JSON, or else `lines`. Warnings come first, so that the result ends the output.

        Our commands get the name that runs us here. A result that quotes a session is `verbatim`, and left as it is.
        """
        self.show_warnings()
        if self.as_json:
            self._print_json(value, verbatim=verbatim)
        else:
            self._print_lines(sys.stdout, lines if verbatim else map(_runnable, lines))

    def page(self, value: object, lines: Iterable[str], *, use_pager: bool = True) -> None:
        """Print as `result` does, but on a terminal through the user's pager. The reader may stop at any line."""
        try:
            if use_pager and self.can_ask and sys.stdout.isatty() and os.environ.get("PAGER") != "":
                warnings = list(map(_runnable, self._new_warnings()))  # It would hide what came before it.
                self._print_to_pager(chain(warnings, lines))
            else:
                self.result(value, lines, verbatim=True)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit.

    def aside(self, *lines: str) -> None:
        """Print lines to standard error."""
        self._print_lines(sys.stderr, map(_runnable, lines))

    def show_warnings(self) -> None:
        """Print the warnings that have not been printed yet."""
        for line in self._new_warnings():
            self.aside(line)

    def fail(self, error: DshError, *, as_result: bool = True) -> None:
        """Print an error to standard error. With `as_json` and `as_result`, it is the JSON value too."""
        candidates = error.candidates if isinstance(error, Ambiguous) else []
        self.aside(joined(styled("Error: ", "red"), error.message))
        self._print_candidates(candidates)
        if error.hint:
            self.aside(error.hint)
        if self.as_json and as_result:
            listed = [{"id": selector, "description": description} for selector, description in candidates]
            message, hint = error.message, error.hint
            fields = {"kind": error.kind, "message": message, "hint": hint, "candidates": listed}
            with suppress(DshError):  # Standard error has said it.
                self._print_json({"error": fields | error.data})

    def choose(self, ambiguity: Ambiguous) -> str:
        """Return the selector of the candidate that the user picks. Without a terminal to ask on, raise the error."""
        if not self.can_ask:
            raise ambiguity
        import click

        shown = ambiguity.candidates[:_MAX_CANDIDATES]
        self.aside(ambiguity.message)
        numbered = enumerate(ambiguity.candidates, 1)
        self._print_candidates([(f"{number}. {selector}", description) for number, (selector, description) in numbered])
        number = click.prompt("Which one?", type=click.IntRange(1, len(shown)), prompt_suffix=" ", err=True)
        selector, _ = shown[int(number) - 1]
        return selector

    def confirm(self, question: str, *, default: bool = False) -> bool:
        """Return whether the user answers yes. Without a terminal to ask on, the answer is no."""
        if not self.can_ask:
            return False
        import click

        return click.confirm(question, default, err=True)

    def progress(self, doing: str, done: int, total: int) -> None:
        if self._shows_progress:
            self._bar.update(doing, done, total)

    def end_progress(self) -> None:
        self._bar.end()

    def _new_warnings(self) -> Iterator[str]:
        for note in self.warnings.notes:
            if note.message not in self._shown_warnings:
                self._shown_warnings.add(note.message)
                yield joined(styled("Warning: ", "yellow"), note.message)

    def _print_to_pager(self, lines: Iterable[str]) -> None:
        import shlex

        import click

        try:
            shlex.split(os.environ.get("PAGER", ""))
        except ValueError as error:
            raise DshError(f"The variable PAGER is no command: {error}.", hint="Correct it, or unset it.") from error
        self.end_progress()
        os.environ.setdefault("LESS", "-FRX")  # As in git: colours, and no paging of what fits the screen.
        click.echo_via_pager(_printable(lines, sys.stdout))

    def _print_candidates(self, candidates: Sequence[tuple[str, str]]) -> None:
        for selector, description in candidates[:_MAX_CANDIDATES]:
            self.aside(f"  {selector}", styled(f"      {cut(description, self.width - 6)}", "dim"))
        if len(candidates) > _MAX_CANDIDATES:
            self.aside(f"  … and {len(candidates) - _MAX_CANDIDATES} more")

    def _print_json(self, value: object, *, verbatim: bool = False) -> None:
        from json import dumps

        from msgspec import json, to_builtins

        self.end_progress()
        try:
            text = json.format(json.encode(value), indent=2).decode()
        except UnicodeEncodeError:  # A file name that is not UTF-8 holds surrogates, which JSON can escape.
            text = dumps(to_builtins(value), indent=2)
        if not verbatim and "dsh" in text:
            text = _ADVICE_IN_JSON.sub(lambda match: match[1] + _json_runnable(match[2]), text)
        if not text.isascii() or "\x7f" in text:
            text = _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
        with output_errors(sys.stdout):
            sys.stdout.buffer.write(text.encode() + b"\n")
            sys.stdout.flush()

    def _print_lines(self, stream: TextIO, lines: Iterable[str]) -> None:
        for line in _printable(lines, stream):
            self.end_progress()
            with output_errors(stream):
                stream.write(line)
        with output_errors(stream):
            stream.flush()


@contextmanager
def output_errors(stream: TextIO) -> Iterator[None]:
    """Turn a failure to write to a standard stream into a `DshError`, and discard all that is written to it later."""
    try:
        yield
    except OSError as error:
        if is_closed_pipe(error):
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Python flushes it again at exit.
        if stream is not sys.stderr:
            hint = "The command has run. Send its output to a file on a disk with free space."
            raise DshError(f"Cannot write the output: {error.strerror}.", hint=hint) from error


def _runnable(line: str) -> str:
    return type(line)(with_own_command(line))  # A styled line stays so.


def _json_runnable(literal: str) -> str:
    from json import dumps, loads

    text = loads(literal)
    return literal if with_own_command(text) == text else dumps(with_own_command(text))


def _printable(lines: Iterable[str], stream: TextIO) -> Iterator[str]:
    """Yield each line made safe, with its line end, and with our colours only if the stream shows them."""
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for line in lines:
        yield (joined(line) if colour else uncoloured(line)) + "\n"


class ProgressBar:
    """Shows progress on standard error. A timer starts it, because one long step may report nothing but its start."""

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
            self._timer = threading.Timer(_PROGRESS_DELAY, self._show)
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
