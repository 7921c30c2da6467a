"""Runs the browser's work away from the event loop.

Textual waits for its own thread workers at exit, so a long indexing would delay quitting. Nothing waits for these OS
threads. Whatever they write is a transaction, which may be cut off at any moment.
"""

import os
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from textual.message import Message
from textual.widget import Widget

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ops.runtime import Runtime

_T = TypeVar("_T")

_Callback = Callable[[], None]

_Work = Callable[[Runtime, Callable[[_Callback], None]], _Callback]
"""Runs in the OS thread. It may post callbacks to the event loop, and returns the last one."""


class JobWarning(Message):
    """A warning about the set-up, which did not stop the job."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text


class _Superseded(BaseException):
    """Stops a job that another has replaced. An `Exception` would be taken for an adapter's failure."""


class JobRunner:
    """Runs one job at a time. A new job replaces the last, which stops at its next step and delivers no result."""

    def __init__(self, owner: Widget, on_error: Callable[[DshError], None]) -> None:
        self._owner, self._on_error = owner, on_error
        self._lock = threading.Lock()
        self._last_number = 0
        self._current: int | None = None  # The number of the job whose result is awaited.

    @property
    def busy(self) -> bool:
        return self._current is not None

    def start(self, job: Callable[[Runtime], _T], on_result: Callable[[_T], None]) -> None:
        """Run `job` in an OS thread. `on_result`, or else `on_error`, is then called on the event loop."""
        self._start(lambda runtime, _post: partial(on_result, job(runtime)))

    def start_stages(
        self, job: Callable[[Runtime], Iterable[_T]], on_stage: Callable[[_T], None], on_end: Callable[[], None]
    ) -> None:
        """Run a job that yields results as it goes. `on_stage` gets each, and then `on_end` or `on_error` is called."""

        def work(runtime: Runtime, post: Callable[[_Callback], None]) -> _Callback:
            for stage in job(runtime):
                post(partial(on_stage, stage))
            return on_end

        self._start(work)

    def cancel(self) -> None:
        self._current = None

    def _start(self, work: _Work) -> None:
        self._last_number += 1
        self._current = self._last_number
        threading.Thread(target=self._run, args=(self._last_number, work), daemon=True).start()

    def _run(self, number: int, work: _Work) -> None:
        def stop_if_superseded(*_progress: object) -> None:
            if self._current != number:
                raise _Superseded

        def post(callback: _Callback, *, is_last: bool = False) -> None:
            if self._current == number:
                self._owner.call_later(self._deliver, number, callback, is_last)

        try:
            # Each job has a runtime of its own, since a store belongs to one OS thread.
            with self._lock, os_errors("finish this"), Runtime(progress=stop_if_superseded) as runtime:
                stop_if_superseded()
                callback = work(runtime, post)
            for note in runtime.warnings.notes:
                self._owner.post_message(JobWarning(note.message))
        except _Superseded:
            return
        except DshError as error:
            callback = partial(self._on_error, error)
        except Exception as error:  # noqa: BLE001 (a bug in one job must not end the browser)
            callback = partial(self._on_crash, error)
        post(callback, is_last=True)

    def _deliver(self, number: int, callback: _Callback, is_last: bool) -> None:
        if self._current == number:
            if is_last:
                self._current = None
            callback()

    def _on_crash(self, error: Exception) -> None:
        if os.environ.get("DSH_RESUME_DEBUG"):
            raise error
        hint = "Run it again with DSH_RESUME_DEBUG=1, and report the traceback."
        self._on_error(DshError(f"This failed unexpectedly: {type(error).__name__}: {error}.", hint=hint))
