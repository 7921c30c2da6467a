"""Describes a thread, in a database or exported from one, and collects its streams."""

import io
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from msgspec import structs

from dsh_resume.ir import Report
from dsh_resume.sdk import Source, Spool, Stream, Summary, dump_line, parse_time, shaped, title_from
from dsh_resume.sdk.sqlite import reading
from dsh_synapse import database, side_files
from dsh_synapse.messages import OUR_KEY, section
from dsh_synapse.prompts import real_title
from dsh_synapse.read import INFO_STREAM, LINES, MAIN_STREAM, SUBGRAPH_PREFIX, NodeMaker, read_info
from dsh_synapse.records import MALFORMED, Checkpoint, Record, ThreadInfo, Unsupported
from dsh_synapse.replay import BRANCH_TO, Replay

_RECOGNISE_WITHIN = 1 << 16

_Names = dict[str, None]
"""The names of side files, as an ordered set."""


def describe(source: Source, known: ThreadInfo) -> Summary | None:
    """Summarize a thread. A source without a thread is an exported file."""
    if source.thread is None:
        ends = exported_ends(source.path)
        return _summary(str(source.path), exported_info(source.path, ends), ends, _exported_records(source.path))
    with reading(source.path) as db:
        thread = known.thread_id
        return _summary(f"{source.path}#{thread}", known, database.ends(db, thread), database.records(db, thread))


def collect(source: Source, known: ThreadInfo) -> list[Stream]:
    """Return the streams of a thread. Its side files are looked for only if `known` has the workspace."""
    if source.thread is None:
        return _exported_streams(source.path)
    thread = known.thread_id
    with reading(source.path) as db:
        if not (ends := database.ends(db, thread)):
            raise database.no_such_thread(source.path, thread)
        named: _Names = {}
        streams = [
            _stream(MAIN_STREAM, database.records(db, thread), named),
            _info_stream(known, ends),
            *_subgraphs(db, thread, named),
        ]
    if known.cwd:
        streams += side_files.existing_streams(named, Path(known.cwd))
    return streams


def turn_finished(source: Source) -> bool:
    """Return whether the graph has run to its end, which is when its head leaves no node due."""
    if source.thread is None:
        return False
    with reading(source.path) as db:
        ends = database.ends(db, source.thread)
    match ends[-1].content() if ends else None:
        case {"channel_values": dict(channels)}:
            due = any(name == "__start__" or name.startswith(BRANCH_TO) for name in channels)
            return not due and not channels.get("__pregel_tasks")
    return False


def exported_ends(path: Path) -> list[Checkpoint]:
    """Return the first and the last checkpoint of an exported thread, or nothing for another kind of file."""
    with path.open("rb") as file:
        if b'"checkpoint_id"' not in file.read(_RECOGNISE_WITHIN):
            return []
    first = last = None
    for record in _exported_records(path):
        if isinstance(record, Checkpoint):
            first = first or record
            last = record
    return [first, last] if first and last else []


def exported_info(path: Path, ends: list[Checkpoint]) -> ThreadInfo:
    """Return the id, title and folder of an exported thread.

    No row has the thread's id, so a file that was moved alone goes by the id of its first checkpoint.
    """
    info = read_info(next(iter(_beside(path, INFO_STREAM)), None))
    if ends and not info.thread_id:
        info.thread_id = ends[0].checkpoint_id
    return info


def _summary(location: str, known: ThreadInfo, ends: list[Checkpoint], records: Iterable[Record]) -> Summary | None:
    """Summarize a thread, replaying it only as far as its first prompt."""
    nodes = map(NodeMaker(None, ()), Replay(Report()).nodes(records))
    try:
        first = next((node for node in nodes if node.role in ("user", "assistant", "compaction")), None)
        if first is None:
            return None
        if first.role != "user" and not real_title(known.title):
            first = next((node for node in nodes if node.role == "user"), first)
        created, updated = map(time_of, ends)
    except Unsupported as error:
        raise Unsupported(f"Cannot read {location}. {error.message}", hint=error.hint) from None
    info = _completed(known, ends)
    return Summary(info.thread_id, real_title(info.title) or title_from(first.text), info.cwd, created, updated)


def _exported_streams(path: Path) -> list[Stream]:
    ends, subgraphs = exported_ends(path), _exported_subgraphs(path)
    info = _info_stream(exported_info(path, ends), ends)
    main = Stream.of_file(MAIN_STREAM, path)
    named: _Names = {}
    for stream in (main, *subgraphs):
        with stream.open() as file:
            for line in file:
                named.update(_files_in(line))
    return [main, info, *subgraphs, *side_files.existing_streams(named, path.parent)]


def _info_stream(known: ThreadInfo, ends: list[Checkpoint]) -> Stream:
    return Stream(INFO_STREAM, partial(io.BytesIO, dump_line(_completed(known, ends))))


def _files_in(line: bytes) -> _Names:
    """Return the side files that a row names."""
    spills = side_files.spills_named_in(line.decode(errors="replace")) if side_files.FOLDER.encode() in line else []
    return dict.fromkeys(spills + side_files.history_named_in(line))


def _subgraphs(db: sqlite3.Connection, thread: str, named: _Names) -> list[Stream]:
    names: dict[str, str] = {}
    for namespace in database.subgraphs(db, thread):
        name = re.sub(r"[^\w-]", "_", namespace)[-200:]
        names[f"{len(names)}-{name}" if name in names else name] = namespace
    return [
        _stream(f"{SUBGRAPH_PREFIX}{name}.jsonl", database.records(db, thread, namespace), named)
        for name, namespace in names.items()
    ]


def _completed(known: ThreadInfo, ends: list[Checkpoint]) -> ThreadInfo:
    """Fill in a thread's title and folder from the metadata of its checkpoints.

    LangGraph itself records neither. deepagents-code adds the folder, and we add both.
    """
    metadata = {key: value for checkpoint in ends for key, value in checkpoint.metadata.items()}
    our_fields = section(metadata, OUR_KEY)
    title = known.title or shaped(our_fields.get("title"), str) or ""
    cwd = known.cwd or shaped(metadata.get("cwd") or our_fields.get("cwd"), str)
    return structs.replace(known, title=title, cwd=cwd)


def time_of(checkpoint: Checkpoint) -> datetime | None:
    """Return when a checkpoint was saved, if it says."""
    with suppress(*MALFORMED, Unsupported):
        match checkpoint.content():
            case {"ts": time}:
                return parse_time(time)
    return None


def _stream(name: str, records: Iterable[Record], named: _Names) -> Stream:
    """Spool records as a stream, and add the side files that they name to `named`."""
    spool = Spool()
    for line in map(dump_line, records):
        named.update(_files_in(line))
        spool.append(line)
    return Stream(name, spool.open)


def _exported_records(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        yield from (record for _, _, record in LINES.read(file, path.name, Report()))


def _exported_subgraphs(path: Path) -> list[Stream]:
    return _beside(path, f"{SUBGRAPH_PREFIX}*.jsonl")


def _beside(path: Path, pattern: str) -> list[Stream]:
    """Return the matching streams beside an exported `thread.jsonl`.

    A file of any other name gets none, since it may be in another thread's folder.
    """
    files = sorted(path.parent.glob(pattern)) if path.name == MAIN_STREAM else []
    return side_files.existing_streams((file.relative_to(path.parent).as_posix() for file in files), path.parent)
