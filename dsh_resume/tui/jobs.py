"""Work that happens away from the event loop.

Textual's own thread workers are waited for at exit, so a long indexing would hold up quitting. These threads are not.
Whatever they write is a transaction, which may be cut off at any moment.
"""

import os
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from textual.message import Message
from textual.widget import Widget

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ops.runtime import Runtime

T = TypeVar("T")


class Warned(Message):
    """Something about the set-up, which did not stop the job."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text


class _Superseded(BaseException):
    """No `Exception`, or it would be taken for an adapter's failure."""


class Lane:
    """Runs one job at a time. A new job replaces the last, which stops at its next step and is not heard of again."""

    def __init__(self, owner: Widget, failed: Callable[[DshError], None]) -> None:
        self._owner, self._failed = owner, failed
        self._turn = threading.Lock()
        self._wanted: object | None = None

    @property
    def busy(self) -> bool:
        return self._wanted is not None

    def start(self, job: Callable[[Runtime], T], done: Callable[[T], None]) -> None:
        """`done` is called on the event loop, as `failed` is."""
        self._wanted = ticket = object()
        threading.Thread(target=self._work, args=(ticket, job, done), daemon=True).start()

    def cancel(self) -> None:
        self._wanted = None

    def _work(self, ticket: object, job: Callable[[Runtime], T], done: Callable[[T], None]) -> None:
        def check(*_progress: object) -> None:
            if self._wanted is not ticket:
                raise _Superseded

        try:
            with (
                self._turn,
                os_errors("finish this"),
                Runtime(progress=check) as runtime,
            ):  # A store belongs to one thread.
                check()
                outcome = partial(done, job(runtime))
            for note in runtime.warnings.notes:
                self._owner.post_message(Warned(note.message))
        except _Superseded:
            return
        except DshError as error:
            outcome = partial(self._failed, error)
        except Exception as error:  # noqa: BLE001 (a bug in one job must not end the browser)
            outcome = partial(self._crashed, error)
        if self._wanted is ticket:
            self._owner.call_later(self._deliver, ticket, outcome)

    def _deliver(self, ticket: object, outcome: Callable[[], None]) -> None:
        if self._wanted is ticket:
            self._wanted = None
            outcome()

    def _crashed(self, error: Exception) -> None:
        if os.environ.get("DSH_RESUME_DEBUG"):
            raise error
        hint = "Run it again with DSH_RESUME_DEBUG=1, and report the traceback."
        self._failed(DshError(f"This failed unexpectedly: {type(error).__name__}: {error}.", hint=hint))
