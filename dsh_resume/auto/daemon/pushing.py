"""Runs `dsh push` for the remotes with `auto_push`, in a process of its own: a slow network must not delay keeping."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import IO, NamedTuple

from dsh_resume.config import Settings

_AT_REST = 30


class _Job(NamedTuple):
    remote: str
    process: subprocess.Popen[bytes]
    result: IO[bytes]


class AutoPush:
    """At the start, soon after a snapshot, and once in each interval, for what hooks and commands have kept."""

    def __init__(self, settings: Settings, complain: Callable[[str], None]) -> None:
        self._interval, self._complain = settings.storage.auto_snapshot_interval, complain
        self._due = {name: 0.0 for name, remote in settings.remotes.items() if remote.auto_push}
        self._job: _Job | None = None

    def soon(self) -> None:
        self._due = {name: min(due, time.monotonic() + _AT_REST) for name, due in self._due.items()}

    def step(self) -> None:
        """Never waits."""
        if self._job and self._job.process.poll() is not None:
            self._collect(self._job)
        if self._job or not self._due:
            return
        remote = min(self._due, key=self._due.__getitem__)
        if self._due[remote] <= time.monotonic():
            self._due[remote] = time.monotonic() + self._interval
            try:
                self._job = _start(remote)
            except OSError as error:
                self._complain(f"Cannot start the push to `{remote}`: {error}.")

    def close(self) -> None:
        """A push may be ended at any moment."""
        if self._job:
            self._job.process.kill()
            self._job.process.wait()
            self._job.result.close()

    def _collect(self, job: _Job) -> None:
        self._job = None
        with job.result as file:
            file.seek(0)
            try:
                result = json.load(file)
            except ValueError:
                self._complain(f"The push to `{job.remote}` ended with code {job.process.returncode}.")
                return
        if (error := result.get("error")) and error["kind"] != "secrets":  # those have a place of their own in `status`
            self._complain(f"The push to `{job.remote}` failed. {error['message']} {error['hint']}")
        for note in result.get("notes", ()):
            self._complain(note["message"])


def _start(remote: str) -> _Job:
    result = tempfile.TemporaryFile()  # noqa: SIM115 (it is the job's)
    command = [sys.executable, "-P", "-m", "dsh_resume", "push", "--json", "--", remote]
    return _Job(
        remote, subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=result, stderr=subprocess.DEVNULL), result
    )
