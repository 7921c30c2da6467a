"""Finds Claude Code's sessions and the files of each, describes them, and tells which are open."""

import os
import re
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from msgspec import Raw, Struct

from dsh_cc.nodes import WRONG_SHAPE, NodeMaker
from dsh_cc.read import SessionMetadata, is_subagent
from dsh_cc.records import RECORDS, Ending, Record
from dsh_cc.settings import load_json
from dsh_resume.ir import Node, Text
from dsh_resume.sdk import Owner, Source, Stream, Summary, modified_at, parse_time, shaped
from dsh_resume.sdk.host import composed

SUBAGENT_BESIDE = re.compile(r"agent-[\w-]+\.jsonl")

_NAME_LIMIT = 200
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_RECOGNISE_WITHIN = 8 << 20
_WHOLE_FILE = sys.maxsize
_MOVES = ("relocated", "worktree-state")
_FIXED_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[\w-]{1,64}", re.ASCII | re.IGNORECASE)
_SELF = Path("/proc/self")


class _Process(Struct, rename="camel"):
    """A file in Claude Code's registry of its running processes."""

    pid: int
    session_id: str
    proc_start: str | None = None
    pid_domain: str | None = None
    started_at: float | None = None
    status: object = None


def locate(projects: Path, cwd: Path | None, fixed_name: str | None, *, subagents: bool = False) -> Iterator[Source]:
    """Yield all sessions or, given `cwd`, those of that project, of the projects below it and in `fixed_name`.

    A subagent that lies beside its session is part of that, and is yielded by itself only with `subagents`.
    """
    prefixes = ("",) if cwd is None else tuple(folder_name(str(path))[:_NAME_LIMIT] for path in (cwd, cwd.resolve()))
    prefixes = tuple(map(os.path.normcase, prefixes))  # On Windows, VS Code has the drive in lower case.
    names_of_project = (
        name for name in _names_in(projects) if os.path.normcase(name).startswith(prefixes) or name == fixed_name
    )
    for folder in (projects, *(projects / name for name in sorted(names_of_project))):
        entries = {}
        with suppress(OSError), os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
        beside = _subagents_by_session(entries.values())
        owners = (owner for owner in beside if f"{owner}.jsonl" in entries and _is_used(folder / f"{owner}.jsonl"))
        owned = {file.name for owner in owners for file in beside[owner]}
        for name in sorted(name for name in entries if name.endswith(".jsonl") and (subagents or name not in owned)):
            path = folder / name
            with suppress(FileNotFoundError):  # Claude Code may be cleaning up.
                if path.is_file() if entries[name].is_symlink() else entries[name].is_file():
                    stem = name.removesuffix(".jsonl")
                    has_side_files = stem in entries or stem in beside
                    yield source_of(path, beside.get(stem, ())) if has_side_files else Source.of_file(path)


def source_of(path: Path, beside: Iterable[Path] | None = None) -> Source:
    """Return a session's source, with the size of its subagents in the marker.

    A subagent in the background can grow while the transcript does not change. `beside` is for a caller that has
    the result of `subagents_beside` already.
    """
    subagent_bytes = 0
    beside = subagents_beside(path) if beside is None else beside
    for file in (*_files_below(path.with_suffix("") / "subagents"), *beside):
        with suppress(FileNotFoundError):
            subagent_bytes += file.stat().st_size
    return Source.of_file(path, f":{subagent_bytes}" if subagent_bytes else "")


def subagents_beside(path: Path) -> list[Path]:
    """Return the transcripts of a session's subagents that lie in its own folder, as Claude Code 2.0 wrote them."""
    with suppress(OSError), os.scandir(path.parent) as listing:
        return _subagents_by_session(listing).get(path.stem, [])
    return []


def parent_session(records: Iterable[Record]) -> str | None:
    """Return the id of the session whose subagent wrote these records."""
    first = next((record for record in records if record.is_message), None)
    return first.session_id if first and first.is_sidechain else None


def recognise(path: Path) -> bool:
    """Return whether a file holds records of Claude Code.

    Other agents also have a `type`, but only Qwen Code has these together with a `uuid`. Its messages have `parts`.
    """
    messages = (record.message for record in RECORDS.first(path, _RECOGNISE_WITHIN) if record.type == "user")
    if any("parts" in (shaped(message, dict[str, Raw]) or ()) for message in islice(messages, 1)):
        return False
    for record in RECORDS.first(path, _RECOGNISE_WITHIN):
        if record.type in ("user", "assistant", "attachment", "system", "progress") and record.uuid:
            return True
        if record.type in ("summary", "last-prompt") and record.leaf_uuid:
            return True
        if record.type in ("file-history-snapshot", "queue-operation", "permission-mode", "custom-title"):
            return not isinstance(record.timestamp, int)  # CodeBuddy has some of these, with a number for the time.
    return False


def describe(path: Path) -> Summary | None:
    """Summarize a session from its lines up to the first prompt, and from its end, where titles are repeated."""
    metadata = SessionMetadata(path.name, subagent=is_subagent(RECORDS.first(path, _WHOLE_FILE)))
    maker = NodeMaker({})
    created, has_conversation = None, False
    for record in RECORDS.first(path, _WHOLE_FILE):
        metadata.add_record(record)
        if (record.is_message or record.type == "attachment") and metadata.is_main(record):
            created = created or parse_time(record.timestamp)
            with suppress(*WRONG_SHAPE):
                for node in maker.nodes(record):
                    metadata.add_node(node)
                    has_conversation = has_conversation or _is_conversation(node)
        if metadata.prompt:
            break
    if not has_conversation:
        return None
    updated, last_records = None, RECORDS.last(path)
    if _may_have_moved(path, metadata.cwd, last_records):
        last_records = [
            *(record for record in RECORDS.first(path, _WHOLE_FILE) if record.type in _MOVES),
            *last_records,
        ]
    for record in last_records:
        metadata.add_record(record)
        if record.is_message:
            updated = parse_time(record.timestamp) or updated
    updated = updated or modified_at(path)
    return Summary(metadata.session_id, metadata.title, metadata.cwd, created, updated, metadata.subagent)


def collect(path: Path, tasks_dir: Path | None) -> Iterator[Stream]:
    """Yield the streams of the transcript, its subagents, spills and title, and its task list from `tasks_dir`."""
    yield Stream.of_file(path.name, path)
    side_dir = path.with_suffix("")
    files = [*_files_below(side_dir / "subagents"), *_files_below(side_dir / "tool-results")]
    title = side_dir / "custom-title.json"
    if _is_plain_file(title):
        files.append(title)
    for file in (*files, *subagents_beside(path)):
        yield Stream.of_file(file.relative_to(path.parent).as_posix(), file)
    if tasks_dir:
        for file in filter(_is_plain_file, sorted((tasks_dir / path.stem).glob("*.json"))):
            yield Stream.of_file(f"{path.stem}/tasks/{file.name}", file)


def tasks_dir_of(path: Path) -> Path | None:
    """Return the folder of task lists that belongs to a transcript, if that lies in a config folder."""
    projects = path.absolute().parent.parent
    return projects.with_name("tasks") if projects.name == "projects" else None


def turn_finished(path: Path) -> bool:
    """Return whether the last turn has ended.

    Older releases record no stop reason on a streamed answer, but add a record for the end of the turn after it.
    """
    for record in reversed(RECORDS.last(path)):
        if record.subtype in ("turn_duration", "stop_hook_summary"):
            return True
        if record.is_message and not record.is_sidechain:
            ending = shaped(record.message, Ending)
            return ending is not None and ending.stop_reason in ("end_turn", "stop_sequence", "refusal")
    return False


def owners(registry: Path, session_ids: Iterable[str]) -> dict[str, Owner]:
    """Return the process that has each session loaded, leaving out those for which that is unknown.

    Old releases have no registry, and a process in another container cannot be seen.
    """
    from dsh_resume.sdk.liveness import by_pid

    if not registry.is_dir():
        return {}
    processes = _registered(registry)
    unseen = {process.session_id for process in processes if _is_elsewhere(process)}
    claims = (claim for process in processes if not _is_elsewhere(process) and (claim := _claim(process)))
    return {key: owner for key, owner in by_pid(session_ids, claims).items() if owner.is_open or key not in unseen}


def process_of(registry: Path, session_id: str) -> _Process | None:
    """Return the running process that has this session loaded."""
    pid = owners(registry, [session_id]).get(session_id, Owner(None)).pid
    return next((each for each in _registered(registry) if (each.pid, each.session_id) == (pid, session_id)), None)


def fixed_folder_name(env: Mapping[str, str]) -> str | None:
    """Return the one name that the user has given the session folder of every project, if Claude Code heeds it."""
    name = env.get("CLAUDE_CODE_PROJECT_DIR_NAME", "")
    return name if env.get("CLAUDE_CONFIG_DIR") and _FIXED_NAME.fullmatch(name) else None


def folder_name(cwd: str) -> str:
    """Return the name of a project's session folder, computed over UTF-16 code units as JavaScript does."""
    units = [unit for (unit,) in struct.iter_unpack("<H", composed(cwd).encode("utf-16-le", "surrogatepass"))]
    name = re.sub("[^A-Za-z0-9]", "-", "".join(map(chr, units)))
    if len(name) <= _NAME_LIMIT:
        return name
    digest = 0
    for unit in units:
        digest = (digest * 31 + unit) % 2**32
    digest = min(digest, 2**32 - digest)  # This is its magnitude as a signed 32-bit integer.
    suffix = ""
    while digest:
        digest, digit = divmod(digest, 36)
        suffix = _DIGITS[digit] + suffix
    return f"{name[:_NAME_LIMIT]}-{suffix or 0}"


def _is_conversation(node: Node) -> bool:
    """Return whether a node is more than the context that a hook or a local command leaves in an unused session."""
    has_own_text = any(
        isinstance(part, Text) and part.text and not (part.injected or part.supplied) for part in node.parts
    )
    return node.role in ("user", "tool") or has_own_text or bool(node.calls)


def _is_used(path: Path) -> bool:
    """Return whether a session holds a conversation. One that does not is never captured, and so keeps no subagent."""
    maker = NodeMaker({})
    with suppress(OSError, *WRONG_SHAPE):
        messages = (record for record in RECORDS.first(path, _WHOLE_FILE) if record.is_message)
        return any(_is_conversation(node) for record in messages for node in maker.nodes(record))
    return False


def _may_have_moved(path: Path, cwd: str | None, last_records: list[Record]) -> bool:
    """Return whether a session may have left `cwd` by a record that is in neither end of its file."""
    if cwd is None or any(record.type in _MOVES for record in last_records):
        return False
    last_cwd = next((record.cwd for record in reversed(last_records) if record.cwd), None)
    return last_cwd != cwd and (path.parent.name != folder_name(cwd) or "worktrees" in (last_cwd or ""))


def _subagents_by_session(entries: Iterable[os.DirEntry[str]]) -> dict[str, list[Path]]:
    """Return the subagents' transcripts among a folder's entries. Only their records say whose they are."""
    files: dict[str, list[Path]] = {}
    for entry in sorted((entry for entry in entries if SUBAGENT_BESIDE.fullmatch(entry.name)), key=os.fspath):
        with suppress(OSError, LookupError):
            if entry.is_file(follow_symlinks=False):
                session_id, path = _owned_file(entry.path, entry.inode())
                files.setdefault(session_id, []).append(path)
    return files


@lru_cache(maxsize=1 << 16)
def _owned_file(file: str, _inode: int) -> tuple[str, Path]:
    """Return a subagent's session and its path. A file that names none yet raises, so that this is not remembered."""
    path = Path(file)
    session_id = parent_session(RECORDS.first(path))
    if session_id is None or session_id == path.stem:
        raise LookupError(file)
    return session_id, path


def _names_in(folder: Path) -> set[str]:
    with suppress(OSError):
        return set(os.listdir(folder))  # noqa: PTH208 (a path for each name would cost as much as the listing)
    return set()


def _files_below(folder: Path) -> list[Path]:
    """Return the plain files below a folder. Links are not followed, since they could lead anywhere."""
    if folder.is_symlink():
        return []
    return sorted(filter(_is_plain_file, (Path(root, name) for root, _, names in os.walk(folder) for name in names)))


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.suffix != ".key"


def _is_elsewhere(process: _Process) -> bool:
    """Return whether a process is in another pid namespace, where it cannot be seen."""
    with suppress(OSError):
        return bool(process.pid_domain and not process.pid_domain.endswith(str((_SELF / "ns/pid").readlink())))
    return False


def _registered(registry: Path) -> list[_Process]:
    return [process for path in registry.glob("*.json") if (process := load_json(path, _Process))]


def _claim(process: _Process) -> tuple[str, int, float | None] | None:
    """Return a process's claim to its session, or `None` if the kernel shows that another process has its pid now."""
    if not (process.proc_start and _SELF.exists()):
        return process.session_id, process.pid, None if process.started_at is None else process.started_at / 1000
    with suppress(OSError):
        # The start time is field 22. Field 2, the name, may hold spaces.
        fields = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()
        if fields[19].decode() == process.proc_start:
            return process.session_id, process.pid, None
    return None
