"""Hands sessions that have come to rest to `worker`: in a process of its own, whose memory ends with it."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import IO, NamedTuple

_Session = tuple[str, str]
_AT_REST = 30


class _Job(NamedTuple):
    process: subprocess.Popen[bytes]
    sessions: list[_Session]
    finished: IO[bytes]


class IdleWork:
    """`interval` is the longest that a session waits, and the pause before another try."""

    def __init__(self, interval: float, complain: Callable[[str], None]) -> None:
        self._interval, self._complain = interval, complain
        self._waiting: dict[_Session, tuple[float, float]] = {}  # when it is due, and when at the latest
        self._job: _Job | None = None
        self._not_before = 0.0

    def add(self, sessions: Iterable[_Session], delay: float = _AT_REST) -> None:
        now = time.monotonic()
        for session in sessions:
            _, latest = self._waiting.get(session, (now, now + self._interval))
            self._waiting[session] = min(now + delay, latest), latest

    def step(self) -> None:
        """Never waits."""
        now = time.monotonic()
        if self._job and self._job.process.poll() is not None:
            self._collect(self._job)
        if self._job or now < self._not_before:
            return
        self._not_before = now + min(self._interval, _AT_REST / 3)
        if due := [session for session, (when, _) in self._waiting.items() if when <= now]:
            try:
                self._job = _start(due)
            except OSError as error:
                self._complain(f"Cannot start the upkeep of the store: {error}.")
                return
            for session in due:
                del self._waiting[session]

    def close(self) -> None:
        """Upkeep may be ended at any moment."""
        if self._job:
            self._job.process.kill()
            self._job.process.wait()
            self._job.finished.close()

    def _collect(self, job: _Job) -> None:
        with job.finished as file:
            file.seek(0)
            finished = set(file.read().split())
        left = [session for number, session in enumerate(job.sessions) if b"%d" % number not in finished]
        if job.process.returncode:
            self._complain(f"The upkeep of the store ended with code {job.process.returncode}, and is tried again.")
        self.add(left[1:] + left[:1], self._interval)  # the one that may have ended it goes last
        self._job = None


def _start(sessions: list[_Session]) -> _Job:
    with tempfile.TemporaryFile() as listed:
        listed.write(json.dumps(sessions).encode())
        listed.seek(0)
        finished = tempfile.TemporaryFile()  # noqa: SIM115 (it is the job's)
        command = [sys.executable, "-P", "-m", "dsh_resume.auto.daemon.worker"]
        return _Job(subprocess.Popen(command, stdin=listed, stdout=finished), sessions, finished)
