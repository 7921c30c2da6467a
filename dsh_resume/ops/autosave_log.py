"""Records what the status commands tell of autosave: its log, and the pushes that were held back."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dsh_resume.config import Folders
from dsh_resume.errors import DshError, with_hint
from dsh_resume.ops.runtime import Runtime
from dsh_resume.system.files import write_cache
from dsh_resume.system.user import User

MAX_LOG_BYTES = 256 << 10
"""The size at which the log is rotated. One earlier file stays."""

_MAX_MESSAGE_LENGTH = 2000
_RECENT_SECONDS = 24 * 3600
_MAX_RECENT_ERRORS = 5
_ERROR = "error"


class LogEntry(NamedTuple):
    """One line of the log. `time` is ISO 8601 in UTC, and `source` says who wrote it."""

    time: str
    source: str
    level: str
    message: str


class HeldBackPush(Struct, frozen=True):
    """A remote whose last push left out sessions with likely secrets. `message` says where those are."""

    remote: str
    message: str


class AutosaveLog:
    """Writes and reads one source's lines in the log, which many processes append to at once.

    Writing never fails, since a full disk is among the things that get logged.
    """

    def __init__(self, data_folder: Path, source: str) -> None:
        self.file = data_folder / "auto.log"
        self._rotated_file = data_folder / "auto.log.1"
        self._source = source

    def info(self, message: str) -> None:
        self._write("info", message)

    def error(self, problem: str | BaseException) -> None:
        if isinstance(problem, DshError):
            problem = with_hint(problem)
        elif isinstance(problem, BaseException):
            problem = f"{type(problem).__name__}: {problem}"
        self._write(_ERROR, problem)

    def recent_errors(self) -> list[LogEntry]:
        """Return this source's latest errors of the last day, oldest first. A repeated message counts once."""
        since = _timestamp(time.time() - _RECENT_SECONDS)
        by_message: dict[str, LogEntry] = {}
        for file in (self._rotated_file, self.file):
            with suppress(OSError):
                for entry in filter(None, map(_parse_entry, file.read_bytes().splitlines())):
                    if entry.source == self._source and entry.level == _ERROR and entry.time >= since:
                        by_message.pop(entry.message, None)  # A repeated message moves to the end.
                        by_message[entry.message] = entry
        return list(by_message.values())[-_MAX_RECENT_ERRORS:]

    def _write(self, level: str, message: str) -> None:
        entry = LogEntry(_timestamp(time.time()), self._source, level, message[:_MAX_MESSAGE_LENGTH])
        with suppress(OSError):
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Each line is one appending write, so that the lines of two processes do not interleave.
            with open(self.file, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(json.dumps(entry._asdict()).encode() + b"\n")
                status = os.fstat(file.fileno())
            # If the name leads to another file by now, another process has already rotated the log.
            if status.st_size > MAX_LOG_BYTES and os.path.samestat(status, self.file.stat()):
                self.file.replace(self._rotated_file)


def daemon_log(runtime: Runtime) -> AutosaveLog:
    """Return the log of the daemon and its worker."""
    return AutosaveLog(runtime.folders.data, "daemon")


def hook_log(adapter: str, user: User | None = None) -> AutosaveLog:
    """Return the log of an adapter's hooks, by default for this process's user.

    It needs no `Runtime`, since a config with a mistake is among the things that get logged.
    """
    return AutosaveLog(Folders.find(user or User.of()).data, f"hook {adapter}")


def record_held_back(runtime: Runtime, remote: str, message: str | None) -> None:
    """Record why the push to a remote held sessions back, or with `None` that it held back none.

    A failure to record it is ignored, since the push itself has told the user.
    """
    file = _held_back_file(runtime, remote)
    if message is None:
        with suppress(OSError):
            file.unlink()
    else:
        write_cache(file, message.encode(errors="replace"))


def held_back_pushes(runtime: Runtime) -> tuple[HeldBackPush, ...]:
    """Return the remotes whose last push held sessions back."""
    pushes = []
    for remote in runtime.settings.remotes:
        with suppress(OSError):
            pushes.append(HeldBackPush(remote, _held_back_file(runtime, remote).read_bytes().decode(errors="replace")))
    return tuple(pushes)


def _held_back_file(runtime: Runtime, remote: str) -> Path:
    """Return a file in the cache: the next push writes it again, and `forget` erases it with the names it quotes."""
    return runtime.folders.cache / f"held-back-{hashlib.sha256(ascii(remote).encode()).hexdigest()[:16]}"


def _timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _parse_entry(line: bytes) -> LogEntry | None:
    """Return the entry, or `None` for a damaged line: a full disk can leave half of one."""
    with suppress(ValueError, TypeError):
        return LogEntry._make(map(str, LogEntry(**json.loads(line))))
    return None
