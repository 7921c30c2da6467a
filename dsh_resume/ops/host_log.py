"""Asks the adapters what an agent host's log shows, and renames a log that is full and that its host cannot rotate."""

import os
from itertools import count
from pathlib import Path

from msgspec import Struct

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.sdk.host_log import HostLogDiagnosis


class HostLogRename(Struct, frozen=True):
    """The old and the new path of a log file."""

    old: str
    new: str


class HostLogRepair(Struct, frozen=True):
    """The result of `repair_log`. In a dry run, `renamed` is the plan and `changed` is false."""

    log: str
    changed: bool
    renamed: list[HostLogRename]


def diagnose_log(log: StrPath, *, runtime: Runtime | None = None) -> HostLogDiagnosis:
    """Look for known causes of stuck sessions in the last 2 MiB of an agent host's log, as `dsh doctor --log` does."""
    with using(runtime) as runtime:
        path = runtime.path(log)
        with os_errors(f"read {path}"):
            path.stat()  # This raises the real cause if the file cannot be reached.
            if not path.is_file():
                raise DshError(f"{path} is not a file.", hint="Name the host's log file itself.")
        for agent in runtime.adapters.select_including_disabled(None):
            if diagnosis := agent.health().diagnose_log(path, Path(log)):
                return diagnosis
        hint = "Name a log whose lines begin like `[2026/9/29 22:53:00.208] [Info] [pid=1]`."
        raise DshError(f"{path} does not look like an agent host's log.", hint=hint)


def repair_log(log: StrPath, *, dry_run: bool = False, runtime: Runtime | None = None) -> HostLogRepair:
    """Rename a full log that its host fails to rotate, and its older part, as `dsh repair --log` does.

    Nothing is deleted, and any other log is left alone.
    """
    with using(runtime) as runtime:
        diagnosis = diagnose_log(log, runtime=runtime)
        if not any(finding.kind == "log-capped" for finding in diagnosis.findings):
            return HostLogRepair(diagnosis.log, changed=False, renamed=[])
        return HostLogRepair(diagnosis.log, not dry_run, _rename(runtime.path(log), diagnosis.log, dry_run=dry_run))


def _rename(path: Path, typed: str, *, dry_run: bool) -> list[HostLogRename]:
    """Give the log and its older part the first suffix `.capped-N` that is free for both."""
    # The older part goes first: if the host holds the log open, that alone lets it rotate again.
    parts = (".1", "")
    suffixes = (f".capped-{number}" for number in count(1))
    with os_errors(f"rename {path}"):
        suffix = next(end for end in suffixes if not any(os.path.lexists(f"{path}{part}{end}") for part in parts))
    renames: list[HostLogRename] = []
    for part in parts:
        if not dry_run:
            so_far = "".join(f" ({rename.old} is now {rename.new})" for rename in renames)
            with os_errors(f"rename {path}{part} to {path}{part}{suffix}{so_far}"):
                Path(f"{path}{part}").rename(f"{path}{part}{suffix}")
        renames.append(HostLogRename(f"{typed}{part}", f"{typed}{part}{suffix}"))
    return renames
