"""Finds Claude Code's sessions and the files of each, describes them, and tells which are open."""

import os
import re
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from dsh_cc.facts import Facts
from dsh_cc.read import WRONG_SHAPE, NodeMaker, is_subagent
from dsh_cc.records import RECORDS, Ending
from dsh_cc.settings import load
from dsh_resume.sdk import Source, Stream, Summary, parse_time, shaped

_NAME_LIMIT = 200

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"

_RECOGNISE_WITHIN = 8 << 20

_WHOLE = sys.maxsize


def folder_name(cwd: str) -> str:
    """The name of a project's folder, computed over UTF-16 code units as JavaScript does."""
    units = [unit for (unit,) in struct.iter_unpack("<H", cwd.encode("utf-16-le", "surrogatepass"))]
    name = re.sub("[^A-Za-z0-9]", "-", "".join(map(chr, units)))
    if len(name) <= _NAME_LIMIT:
        return name
    digest = 0
    for unit in units:
        digest = (digest * 31 + unit) % 2**32
    digest, suffix = min(digest, 2**32 - digest), ""  # The magnitude of a signed 32-bit integer.
    while digest:
        digest, digit = divmod(digest, 36)
        suffix = _DIGITS[digit] + suffix
    return f"{name[:_NAME_LIMIT]}-{suffix or 0}"


def locate(projects: Path, cwd: Path | None) -> Iterator[Source]:
    """With `cwd`, the folders of that project and of those below it."""
    prefixes = ("",) if cwd is None else tuple(folder_name(str(path))[:_NAME_LIMIT] for path in (cwd, cwd.resolve()))
    for folder in (projects, *(path for path in projects.glob("*") if path.name.startswith(prefixes))):
        names = _names_in(folder)
        for name in sorted(name for name in names if name.endswith(".jsonl")):
            path = folder / name
            with suppress(FileNotFoundError):  # Claude Code may be cleaning up.
                if path.is_file():
                    yield source_of(path) if name.removesuffix(".jsonl") in names else Source.of_file(path)


def _names_in(folder: Path) -> set[str]:
    with suppress(OSError):
        return set(os.listdir(folder))  # noqa: PTH208 (a path for each name would cost as much as the listing)
    return set()


def source_of(path: Path) -> Source:
    """A subagent in the background can grow while the transcript rests."""
    side = 0
    for file in _files_below(path.with_suffix("") / "subagents"):
        with suppress(FileNotFoundError):
            side += file.stat().st_size
    return Source.of_file(path, f":{side}" if side else "")


def recognise(path: Path) -> bool:
    """Other agents also have a `type`, but none has these together with a `uuid` or a `sessionId`."""
    for record in RECORDS.first(path, _RECOGNISE_WITHIN):
        if record.type in ("user", "assistant", "attachment", "system", "progress") and record.uuid:
            return True
        if record.type in ("summary", "last-prompt") and record.leaf_uuid:
            return True
        if record.type in ("file-history-snapshot", "queue-operation", "permission-mode", "custom-title"):
            return True
    return False


def describe(path: Path) -> Summary | None:
    """Reads up to the first prompt, and the end of the file, where titles are repeated."""
    facts = Facts(path.name, subagent=is_subagent(RECORDS.first(path, _WHOLE)))
    maker = NodeMaker({})
    created, spoken = None, False
    for record in RECORDS.first(path, _WHOLE):
        facts.see(record)
        if (record.is_message or record.type == "attachment") and facts.is_main(record):
            created = created or parse_time(record.timestamp)
            with suppress(*WRONG_SHAPE):
                for node in maker.nodes(record):
                    facts.see_node(node)
                    spoken = spoken or node.role in ("user", "tool") or bool(node.text or node.calls)
        if facts.prompt:
            break
    if not spoken:
        return None
    updated = None
    for record in RECORDS.last(path):
        facts.see(record)
        updated = (parse_time(record.timestamp) if record.is_message else None) or updated
    updated = updated or datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return Summary(facts.session_id, facts.title, facts.cwd, created, updated, facts.subagent)


def turn_finished(path: Path) -> bool:
    """Older releases record no reason on a streamed answer, but mark the end of the turn after it."""
    for record in reversed(RECORDS.last(path)):
        if record.subtype in ("turn_duration", "stop_hook_summary"):
            return True
        if record.is_message and not record.is_sidechain:
            ending = shaped(record.message, Ending)
            return ending is not None and ending.stop_reason in ("end_turn", "stop_sequence", "refusal")
    return False


def collect(path: Path, tasks: Path | None) -> Iterator[Stream]:
    """The transcript, its subagents, saved outputs and title, and its list from the folder `tasks`."""
    yield Stream.of_file(path.name, path)
    side = path.with_suffix("")
    files = [*_files_below(side / "subagents"), *_files_below(side / "tool-results")]
    if _is_plain_file(title := side / "custom-title.json"):
        files.append(title)
    for file in files:
        yield Stream.of_file(file.relative_to(path.parent).as_posix(), file)
    if tasks:
        for file in filter(_is_plain_file, sorted((tasks / path.stem).glob("*.json"))):
            yield Stream.of_file(f"{path.stem}/tasks/{file.name}", file)


def _files_below(folder: Path) -> list[Path]:
    """Links are not followed: they could lead to anything."""
    if folder.is_symlink():
        return []
    return sorted(filter(_is_plain_file, (Path(root, name) for root, _, names in os.walk(folder) for name in names)))


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.suffix != ".key"


_SELF = Path("/proc/self")

_START_SLACK = 5  # seconds


class _Process(Struct, rename="camel"):
    pid: int
    session_id: str
    proc_start: str | None = None
    pid_domain: str | None = None
    started_at: float | None = None
    status: object = None


def live(registry: Path, session_ids: Iterable[str]) -> dict[str, bool]:
    """Old releases keep no registry, and a process in another container cannot be seen: then nothing is known."""
    if not registry.is_dir():
        return {}
    processes = [process for path in registry.glob("*.json") if (process := load(path, _Process))]
    unseen = {process.session_id for process in processes if _is_elsewhere(process)}
    running = {process.session_id for process in processes if not _is_elsewhere(process) and _is_running(process)}
    return {key: key in running for key in session_ids if key in running or key not in unseen}


def process_of(registry: Path, session_id: str) -> _Process | None:
    """The running process that has this session loaded."""
    processes = (load(path, _Process) for path in registry.glob("*.json"))
    named = (process for process in processes if process and process.session_id == session_id)
    return next((process for process in named if not _is_elsewhere(process) and _is_running(process)), None)


def _is_elsewhere(process: _Process) -> bool:
    with suppress(OSError):
        return bool(process.pid_domain and not process.pid_domain.endswith(str((_SELF / "ns/pid").readlink())))
    return False


def _is_running(process: _Process) -> bool:
    """A killed process leaves its file behind, and its pid may be given to another."""
    import psutil  # Slow to load, and often there is no process to look at.

    try:
        found = psutil.Process(process.pid)
        if found.status() == psutil.STATUS_ZOMBIE:
            return False
        if process.proc_start and _SELF.exists():
            # The start time is field 22. Field 2, the name, may hold spaces.
            fields = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()
            return fields[19].decode() == process.proc_start
        return process.started_at is None or found.create_time() <= process.started_at / 1000 + _START_SLACK
    except (psutil.Error, OSError, ValueError, OverflowError):
        return False
