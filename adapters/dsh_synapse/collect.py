"""Describes a thread, in a database or exported from one, and collects its streams."""

import io
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from dsh_resume.ir import Report
from dsh_resume.sdk import Source, Spool, Stream, Summary, dump_line, parse_time, shaped, title_from
from dsh_synapse import database, side_files
from dsh_synapse.database import reading
from dsh_synapse.messages import MARK, section
from dsh_synapse.read import FACTS, LINES, MAIN, SUBGRAPHS, Nodes, facts_in
from dsh_synapse.records import MALFORMED, Checkpoint, Facts, Record, Unsupported
from dsh_synapse.replay import BRANCH_TO, Replay


def describe(source: Source, known: Facts) -> Summary | None:
    """A source without a thread is an exported file."""
    if source.thread is None:
        ends = exported_ends(source.path)
        return _summary(str(source.path), exported_facts(source.path, ends), ends, exported_records(source.path))
    with reading(source.path) as db:
        thread = known.thread_id
        return _summary(f"{source.path}#{thread}", known, database.ends(db, thread), database.records(db, thread))


def _summary(place: str, known: Facts, ends: list[Checkpoint], records: Iterable[Record]) -> Summary | None:
    """Replays only as far as the first message."""
    nodes = map(Nodes(None, ()), Replay(Report()).links(records))
    try:
        first = next((node for node in nodes if node.role in ("user", "assistant", "compaction")), None)
        if first is None:
            return None
        created, updated = map(_time, ends)
    except Unsupported as error:
        raise Unsupported(f"Cannot read {place}. {error.message}", hint=error.hint) from None
    facts = _completed(known, ends)
    return Summary(facts.thread_id, facts.title or title_from(first.text), facts.cwd, created, updated)


def collect(source: Source, known: Facts) -> list[Stream]:
    """Offloaded results are looked for only if `known` has the workspace."""
    if source.thread is None:
        return _exported(source.path)
    thread = known.thread_id
    with reading(source.path) as db:
        if not (ends := database.ends(db, thread)):
            raise database.no_thread(source.path, thread)
        named: dict[str, None] = {}
        streams = [
            _stream(MAIN, database.records(db, thread), named),
            Stream(FACTS, partial(io.BytesIO, dump_line(_completed(known, ends)))),
            *_subgraphs(db, thread, named),
        ]
    return streams + (side_files.spill_streams(named, Path(known.cwd)) if known.cwd else [])


def _exported(path: Path) -> list[Stream]:
    ends, subgraphs = exported_ends(path), exported_subgraphs(path)
    facts = Stream(FACTS, partial(io.BytesIO, dump_line(_completed(exported_facts(path, ends), ends))))
    main = Stream.of_file(MAIN, path)
    named: dict[str, None] = {}
    for stream in (main, *subgraphs):
        with stream.open() as file:
            for line in file:
                named.update(_files_in(line))
    return [main, facts, *subgraphs, *side_files.spill_streams(named, path.parent)]


def _files_in(line: bytes) -> dict[str, None]:
    results = side_files.spills_named_in(line.decode(errors="replace")) if side_files.FOLDER.encode() in line else []
    return dict.fromkeys(results + side_files.history_named_in(line))


def _subgraphs(db: sqlite3.Connection, thread: str, named: dict[str, None]) -> list[Stream]:
    names: dict[str, str] = {}
    for namespace in database.subgraphs(db, thread):
        name = re.sub(r"[^\w-]", "_", namespace)[-200:]
        names[f"{len(names)}-{name}" if name in names else name] = namespace
    return [_stream(f"{SUBGRAPHS}{name}.jsonl", database.records(db, thread, ns), named) for name, ns in names.items()]


def _completed(known: Facts, ends: list[Checkpoint]) -> Facts:
    """LangGraph records no folder and no title. deepagents-code adds the one, and we add both."""
    metadata = {key: value for checkpoint in ends for key, value in checkpoint.metadata.items()}
    ours = section(metadata, MARK)
    title = known.title or shaped(ours.get("title"), str) or ""
    return Facts(known.thread_id, title, known.cwd or shaped(metadata.get("cwd") or ours.get("cwd"), str), known.model)


def _time(checkpoint: Checkpoint) -> datetime | None:
    with suppress(*MALFORMED):
        match checkpoint.content():
            case {"ts": time}:
                return parse_time(time)
    return None


def _stream(name: str, records: Iterable[Record], named: dict[str, None]) -> Stream:
    """Adds the files that the records name to `named`."""
    spool = Spool()
    for line in map(dump_line, records):
        named.update(_files_in(line))
        spool.append(line)
    return Stream(name, spool.open)


_SNIFFED = 1 << 16


def exported_records(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        yield from (record for _, _, record in LINES.read(file, path.name, Report()))


def exported_ends(path: Path) -> list[Checkpoint]:
    """The first checkpoint and the last, or nothing if it is another kind of file."""
    with path.open("rb") as file:
        if b'"checkpoint_id"' not in file.read(_SNIFFED):
            return []
    found: list[Checkpoint] = []
    for record in exported_records(path):
        if isinstance(record, Checkpoint):
            found = [found[0] if found else record, record]
    return found


def exported_facts(path: Path, ends: list[Checkpoint]) -> Facts:
    """No row has the thread's id, so a file that lies alone goes by that of its first checkpoint."""
    known = facts_in(next(iter(_beside(path, FACTS)), None))
    known.thread_id = known.thread_id or (ends[0].checkpoint_id if ends else "")
    return known


def exported_subgraphs(path: Path) -> list[Stream]:
    return _beside(path, f"{SUBGRAPHS}*.jsonl")


def _beside(path: Path, pattern: str) -> list[Stream]:
    """A file of another name may lie in another thread's folder."""
    found = sorted(path.parent.glob(pattern)) if path.name == MAIN else []
    return side_files.spill_streams((each.relative_to(path.parent).as_posix() for each in found), path.parent)


def turn_finished(source: Source) -> bool:
    """A graph has run to its end when its head leaves no node due."""
    if source.thread is None:
        return False
    with reading(source.path) as db:
        ends = database.ends(db, source.thread)
    match ends[-1].content() if ends else None:
        case {"channel_values": dict(channels)}:
            due = any(name == "__start__" or name.startswith(BRANCH_TO) for name in channels)
            return not due and not channels.get("__pregel_tasks")
    return False
