"""Puts the rows of a saved thread back into a database, and for Synapse its files, its listing and its transcript."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec import structs

from dsh_resume.ir import Note, Report
from dsh_resume.sdk import DshError, SideFile, Source, Stream, Target
from dsh_resume.sdk.original import Original, Placement, chunks_of
from dsh_synapse import database, register, side_files
from dsh_synapse.collect import time_of
from dsh_synapse.messages import OUR_KEY, section
from dsh_synapse.read import INFO_STREAM, LINES, MAIN_STREAM, SUBGRAPH_PREFIX, read_info
from dsh_synapse.records import Checkpoint, Record, ticks_at, ticks_in
from dsh_synapse.repair import whole_head
from dsh_synapse.settings import Settings

# A stream's name has `_` for the `:` before each task's id in a namespace, and for the `|` after it.
_TASK = re.compile(r"_([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?:_(\d+)(?=_|$))?(_|$)")

_RECEIVED = Note(
    "received-objects",
    "LangGraph builds the Python objects that a thread's rows name, which can run code when the thread is opened.",
    "warning",
)


class SavedThread:
    """A thread that is to be put back."""

    def __init__(self, original: Original, report: Report) -> None:
        self._original, self._id = original, original.session_id
        main, *others = original.streams
        self._info = read_info(next((stream for stream in others if stream.name == INFO_STREAM), None))
        self._graphs = {"": main}
        self._side_files = [stream for stream in others if side_files.is_side_file(stream.name)]
        for stream in original.streams:
            if match := re.fullmatch(rf"{SUBGRAPH_PREFIX}([\w-]+)\.jsonl", stream.name):
                self._graphs[_namespace(match[1])] = stream
            elif stream.name not in (MAIN_STREAM, INFO_STREAM) and stream not in self._side_files:
                raise original.refusal(f"a thread has no file named {stream.name!r}")
        first = head = None
        for row in self._rows(main):
            if isinstance(row, Checkpoint):
                first = first or row
                head = row if head is None or row.checkpoint_id > head.checkpoint_id else head
        if first is None or head is None:
            raise original.refusal("it has no checkpoint")
        self._created = time_of(first) or original.updated
        self.is_of_deepagents_code = head.metadata.get("ls_integration") == "deepagents-code"
        if _ticks(head) > ticks_at(original.now):  # The greatest id is the head, and later turns would get lesser ones.
            raise original.refusal("its last step has a time that is still to come here, so no later turn would count")
        if original.received:
            report.add(_RECEIVED)

    def in_database(self, path: Path) -> Placement:
        """Place the thread in an application's database."""
        return Placement(path, (), lambda _report: self._saving(path))

    def in_synapse(self, settings: Settings) -> Placement:
        """Place the thread in a workspace of Synapse."""
        files = [SideFile(settings.workspace / stream.name, chunks_of(stream)) for stream in self._side_files]
        for file in files:
            if os.path.realpath(file.path.parent) != str(file.path.parent):
                raise self._original.refusal(f"{file.path.parent} is reached through a link")
        return Placement(settings.checkpoints, files, partial(self._saving_and_listing, settings))

    @contextmanager
    def _saving(self, path: Path) -> Iterator[sqlite3.Connection]:
        with database.saving(path) as db:
            if database.has_thread(db, self._id):
                raise self._original.refusal(f"{path} still has some of its rows")
            for namespace, stream in self._graphs.items():
                database.add_records(db, self._id, namespace, map(self._moved, self._rows(stream)))
            yield db

    @contextmanager
    def _saving_and_listing(self, settings: Settings, report: Report) -> Iterator[None]:
        """Save the thread, its listing and its transcript. The thread commits first, as nothing shows without it."""
        path = settings.checkpoints
        target = Target(session_id=self._id, path=path, cwd=settings.workspace, now=self._original.updated)
        info = structs.replace(self._info, title=self._info.title or self._original.title)
        with ExitStack() as later, self._saving(path) as db:
            later.enter_context(register.listing_again(settings, info, self._created, target, report))
            head = whole_head(db, Source(path, "", self._id))
            later.enter_context(register.writing_transcript(settings.sessions, self._id, report, head))
            yield

    def _rows(self, stream: Stream) -> Iterator[Record]:
        damage = Report()
        with stream.open() as file:
            yield from (row for _, _, row in LINES.read(file, stream.name, damage))
        if damage.notes:
            raise self._original.refusal(f"{stream.name} has a line that is no row")

    def _moved(self, row: Record) -> Record:
        """Return a row with the new folder, if it has moved and the row records one."""
        if not self._original.moved or not isinstance(row, Checkpoint):
            return row
        cwd, metadata = {"cwd": str(self._original.project)}, row.metadata
        if "cwd" in (ours := section(metadata, OUR_KEY)):
            metadata = metadata | {OUR_KEY: ours | cwd}
        return structs.replace(row, metadata=metadata | cwd if "cwd" in metadata else metadata)


def _namespace(name: str) -> str:
    """Return the namespace that a subgraph's stream is named after: `NODE:TASK`, or several joined with bars."""
    return _TASK.sub(lambda task: f":{task[1]}{'|' + task[2] if task[2] else ''}{task[3] and '|'}", name)


def _ticks(checkpoint: Checkpoint) -> int:
    """Return the time in a checkpoint's id, or 0 if the application makes ids of its own."""
    with suppress(DshError):
        return ticks_in(checkpoint.checkpoint_id)
    return 0
