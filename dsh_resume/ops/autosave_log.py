"""What autosave leaves for `daemon status`: its log, which many processes write at once, and the pushes held back."""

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

LIMIT = 256 << 10
"""Bytes in the log before it replaces the one earlier file."""

_LONGEST = 2000

_RECENT = 24 * 3600

_ERROR = "error"


class LogEntry(NamedTuple):
    """One line. `time` is ISO 8601 in UTC, and `source` says who wrote it."""

    time: str
    source: str
    level: str
    message: str


class AutosaveLog:
    """In the data folder. Writing never fails: a full disk is among the things that get logged."""

    def __init__(self, data: Path, source: str) -> None:
        self.file = data / "auto.log"
        self._earlier = data / "auto.log.1"
        self._source = source

    def info(self, message: str) -> None:
        self._write("info", message)

    def error(self, problem: str | BaseException) -> None:
        if isinstance(problem, DshError):
            problem = with_hint(problem)
        elif isinstance(problem, BaseException):
            problem = f"{type(problem).__name__}: {problem}"
        self._write(_ERROR, problem)

    def recent_errors(self, limit: int = 5) -> list[LogEntry]:
        """This source's, of the last day, oldest first. Of a repeated message, only the last."""
        since, found = _stamp(time.time() - _RECENT), dict[str, LogEntry]()
        for file in (self._earlier, self.file):
            with suppress(OSError):
                for entry in filter(None, map(_entry, file.read_bytes().splitlines())):
                    if (entry.source, entry.level) == (self._source, _ERROR) and entry.time >= since:
                        found.pop(entry.message, None)
                        found[entry.message] = entry
        return list(found.values())[-limit:]

    def _write(self, level: str, message: str) -> None:
        line = json.dumps(LogEntry(_stamp(time.time()), self._source, level, message[:_LONGEST])._asdict())
        with suppress(OSError):
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # One appending write for each line, so that processes do not interleave.
            with open(self.file, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(line.encode() + b"\n")
                mine = os.fstat(file.fileno())
            if mine.st_size > LIMIT and os.path.samestat(mine, self.file.stat()):  # else another has moved it
                self.file.replace(self._earlier)


def hook_log(adapter: str) -> AutosaveLog:
    """It needs no `Runtime`, since a config with a mistake is among the things that get logged."""
    return AutosaveLog(Folders.find(User.of()).data, f"hook {adapter}")


def _stamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _entry(line: bytes) -> LogEntry | None:
    """A full disk can leave half a line."""
    with suppress(ValueError, TypeError):
        return LogEntry._make(map(str, LogEntry(**json.loads(line))))
    return None


class HeldBack(Struct, frozen=True):
    """`message` says where the likely secrets are."""

    remote: str
    message: str


def _file(runtime: Runtime, remote: str) -> Path:
    """In the cache: the next push finds the same again, and `forget` erases it with the file names that it quotes."""
    return runtime.folders.cache / f"held-back-{hashlib.sha256(ascii(remote).encode()).hexdigest()[:16]}"


def remember(runtime: Runtime, remote: str, message: str | None) -> None:
    """A failure is let pass: the push itself has said it."""
    file = _file(runtime, remote)
    if message is None:
        with suppress(OSError):
            file.unlink()
    else:
        write_cache(file, message.encode(errors="replace"))


def held_back(runtime: Runtime) -> tuple[HeldBack, ...]:
    found = []
    for remote in runtime.settings.remotes:
        with suppress(OSError):
            found.append(HeldBack(remote, _file(runtime, remote).read_bytes().decode(errors="replace")))
    return tuple(found)
