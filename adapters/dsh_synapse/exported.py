"""A thread's rows in a file, as `dsh export --format native` writes them."""

from collections.abc import Iterator
from pathlib import Path

from dsh_resume.ir import Report
from dsh_resume.sdk import Stream
from dsh_synapse import spills
from dsh_synapse.read import FACTS, LINES, MAIN, SUBGRAPHS, facts_in
from dsh_synapse.records import Checkpoint, Facts, Record

_SNIFFED = 1 << 16


def records(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        yield from (record for _, _, record in LINES.read(file, path.name, Report()))


def ends(path: Path) -> list[Checkpoint]:
    """The first checkpoint and the last, or nothing if it is another kind of file."""
    with path.open("rb") as file:
        if b'"checkpoint_id"' not in file.read(_SNIFFED):
            return []
    found: list[Checkpoint] = []
    for record in records(path):
        if isinstance(record, Checkpoint):
            found = [found[0] if found else record, record]
    return found


def facts(path: Path, ends: list[Checkpoint]) -> Facts:
    """No row has the thread's id, so a file that lies alone goes by that of its first checkpoint."""
    known = facts_in(next(iter(_beside(path, FACTS)), None))
    known.thread_id = known.thread_id or (ends[0].checkpoint_id if ends else "")
    return known


def subgraphs(path: Path) -> list[Stream]:
    return _beside(path, f"{SUBGRAPHS}*.jsonl")


def _beside(path: Path, pattern: str) -> list[Stream]:
    """A file of another name may lie in another thread's folder."""
    found = sorted(path.parent.glob(pattern)) if path.name == MAIN else []
    return spills.streams_of((each.relative_to(path.parent).as_posix() for each in found), path.parent)
