"""Tidy: find the sessions that a restore wrote and nobody continued, and remove them."""

import shutil
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dsh_resume.convert.round_trip import shared_length
from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Head, Log, Report, Session, branch_of
from dsh_resume.ops.guard import read_streams
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import Adapter, Source
from dsh_resume.store import Written


class Leftover(Struct, frozen=True):
    """A session that restoring the snapshot `origin` would write again."""

    adapter: str
    session_id: str
    title: str
    path: str
    origin: str
    created: datetime
    removed: bool


class Unused(NamedTuple):
    written: Written
    title: str

    def describe(self, *, removed: bool) -> Leftover:
        each = self.written
        created = datetime.fromtimestamp(each.created / 1000, UTC)
        return Leftover(each.adapter, each.session_id, self.title, each.path, each.origin, created, removed)


def find_unused(runtime: Runtime) -> list[Unused]:
    """Oldest first. A session that cannot be judged stays, with a warning."""
    unused, records = [], runtime.store.written()
    able = {each.name: each for each in runtime.adapters.chosen(None) if "remove" in each.capabilities}
    for done, written in enumerate(records):
        runtime.progress("Looking at restored sessions", done, len(records))
        with runtime.warn_on_error():
            if written.adapter in able and (found := _unused(runtime, able[written.adapter], written)):
                unused.append(Unused(written, found[1]))
    return unused


def remove_unused(runtime: Runtime, unused: Iterable[Unused]) -> tuple[list[Leftover], list[DshError]]:
    """Each is judged again first: the user may have taken a while to confirm."""
    done, failures = [], []
    for each in unused:
        try:
            _remove(runtime, each.written)
        except DshError as error:
            failures.append(error)
            done.append(each.describe(removed=False))
        else:
            done.append(each.describe(removed=True))
    return done, failures


def _remove(runtime: Runtime, written: Written) -> None:
    adapter = runtime.adapters.get(written.adapter)
    found = _unused(runtime, adapter, written)
    if found is None:
        raise DshError(f"Session {written.session_id} is no longer unused, and stays.", hint="Run `dsh tidy` again.")
    adapter.remove(found[0], written.session_id, runtime.warnings)
    outputs = runtime.outputs_path(written.session_id)
    if outputs.is_dir():
        with os_errors(f"remove {outputs}"):
            shutil.rmtree(outputs)
    runtime.store.drop_written(written)


def _unused(runtime: Runtime, adapter: Adapter, written: Written) -> tuple[Source, str] | None:
    """Where it is and its title, if removing it loses nothing."""
    path, session_id = Path(written.path), written.session_id
    if not path.is_file():
        return None
    source = adapter.recognise(path, session_id) or adapter.recognise(path, None)
    summary = adapter.describe(source) if source else None
    if source is None or summary is None or summary.session_id != session_id:
        return None
    head, log = read_streams(adapter, adapter.collect(source), path)
    if not _as_written(head, log, written) or adapter.in_use(source, session_id):
        return None
    return (source, summary.title) if _restorable(runtime, written.origin) else None


def _as_written(head: Head, log: Log, written: Written) -> bool:
    """The same content, and nothing but events after our message, on any branch. An unread line may be a prompt."""
    if head.origin is None or head.origin.digest != written.digest or any(n.level != "info" for n in head.notes):
        return False
    shared = shared_length(branch_of(Session(head, log), Report()))
    return shared is not None and all(node.role == "event" or node.thread for node in log.outline[shared:])


def _restorable(runtime: Runtime, origin: str) -> bool:
    """Read to the end: beside a damaged origin, the copy may be all that is left."""
    store = runtime.store
    if store.get(origin) is None:
        return False
    for chunks in [store.chunks(origin, name) for name, _, _ in store.files(origin)] or [store.ir_nodes(origin)]:
        for _ in chunks:
            pass
    return True
