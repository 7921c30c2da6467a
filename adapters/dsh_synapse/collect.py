"""A thread in a database, or exported from one: how it is described, and its streams."""

import io
import re
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from dsh_resume.ir import Report
from dsh_resume.sdk import Source, Stream, Summary, dump_line, parse_time, shaped, title_from
from dsh_synapse import exported, history, rows, spills
from dsh_synapse.database import reading
from dsh_synapse.messages import MARK, section
from dsh_synapse.nodes import Nodes
from dsh_synapse.read import FACTS, MAIN, SUBGRAPHS
from dsh_synapse.records import Checkpoint, Facts, Record, Unsupported
from dsh_synapse.replay import Replay
from dsh_synapse.spool import Spool
from dsh_synapse.values import MALFORMED


def describe(source: Source, known: Facts) -> Summary | None:
    """A source without a thread is an exported file."""
    if source.thread is None:
        ends = exported.ends(source.path)
        return _summary(str(source.path), exported.facts(source.path, ends), ends, exported.records(source.path))
    with reading(source.path) as db:
        thread = known.thread_id
        return _summary(f"{source.path}#{thread}", known, rows.ends(db, thread), rows.records(db, thread))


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
        if not (ends := rows.ends(db, thread)):
            raise rows.no_thread(source.path, thread)
        named: dict[str, None] = {}
        streams = [
            _stream(MAIN, rows.records(db, thread), named),
            Stream(FACTS, partial(io.BytesIO, dump_line(_completed(known, ends)))),
            *_subgraphs(db, thread, named),
        ]
    return streams + (spills.streams_of(named, Path(known.cwd)) if known.cwd else [])


def _exported(path: Path) -> list[Stream]:
    ends, subgraphs = exported.ends(path), exported.subgraphs(path)
    facts = Stream(FACTS, partial(io.BytesIO, dump_line(_completed(exported.facts(path, ends), ends))))
    main = Stream.of_file(MAIN, path)
    named: dict[str, None] = {}
    for stream in (main, *subgraphs):
        with stream.open() as file:
            for line in file:
                named.update(_files_in(line))
    return [main, facts, *subgraphs, *spills.streams_of(named, path.parent)]


def _files_in(line: bytes) -> dict[str, None]:
    results = spills.named_in(line.decode(errors="replace")) if spills.FOLDER.encode() in line else []
    return dict.fromkeys(results + history.named_in(line))


def _subgraphs(db: sqlite3.Connection, thread: str, named: dict[str, None]) -> list[Stream]:
    names: dict[str, str] = {}
    for namespace in rows.subgraphs(db, thread):
        name = re.sub(r"[^\w-]", "_", namespace)[-200:]
        names[f"{len(names)}-{name}" if name in names else name] = namespace
    return [_stream(f"{SUBGRAPHS}{name}.jsonl", rows.records(db, thread, ns), named) for name, ns in names.items()]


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
        spool.add(line)
    return Stream(name, spool.open)
