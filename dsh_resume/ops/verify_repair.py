"""Repairs a damaged store from its readable pages, the agents' files and the remotes, and says what came back."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from dsh_resume.errors import DshError, os_errors, with_hint
from dsh_resume.ir import Note, Report
from dsh_resume.ops.discovery import DiscoveredSession, find_sessions
from dsh_resume.ops.guard import adapter_errors
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_writer import save_snapshot, trigger_of
from dsh_resume.ops.withheld import is_excluded
from dsh_resume.sdk.registry import registered_adapters
from dsh_resume.store.events import Forgotten
from dsh_resume.store.gc import SessionName
from dsh_resume.store.model import Gaps, Verification
from dsh_resume.store.verify import UNFINISHED_REPAIR
from dsh_resume.system.paths import is_nameable

if TYPE_CHECKING:
    from dsh_resume.store.repair import Removed, Repairer

RepairSource = Literal["pages", "agent", "remote"]


class RecoveredSnapshot(Struct, frozen=True):
    """A snapshot that was damaged or missing in the rebuilt store, and where its bytes came from."""

    id: str
    adapter: str
    session_id: str
    title: str
    source: RepairSource


class LostSnapshot(Struct, frozen=True):
    """A snapshot that is gone, with as much as is known of it. Without an `id`, only its session is known.

    `partial` is a new snapshot with its main file and its other intact files. `intact` is the session's newest one.
    """

    id: str | None
    adapter: str | None = None
    session_id: str | None = None
    title: str | None = None
    names: tuple[str, ...] = ()
    partial: str | None = None
    intact: str | None = None


class StoreRepair(Struct, frozen=True):
    """What a repair did. `kept` is the folder with the damaged file, and `intact` counts what was read from that.

    The two flags say that the damage has hidden what else is gone. `notes` name the sources that could not be used.
    """

    kept: str | None
    intact: int
    recovered: tuple[RecoveredSnapshot, ...]
    lost: tuple[LostSnapshot, ...]
    may_lack_snapshots: bool
    may_lack_deletions: bool
    notes: tuple[Note, ...]


def repair_store(runtime: Runtime) -> StoreRepair | None:
    """Repair the store, or return None if it needs no repair. A repair that was interrupted is continued."""
    repairer = runtime.store.repairer()
    if not runtime.store_path.is_dir():
        return None
    with repairer.exclusively():
        found = repairer.check(partial(runtime.progress, "Checking the store"))
        if not found.structure and all(damaged.ir_only for damaged in found.damaged):
            return None
        if found.structure == [UNFINISHED_REPAIR]:
            kept = max(runtime.store.folders_set_aside(), key=lambda folder: folder.stat().st_mtime, default=None)
        else:
            kept = repairer.rebuild(list(registered_adapters()), partial(runtime.progress, "Rebuilding the store"))
        return _Healer(runtime, repairer, runtime.store.verify(partial(runtime.progress, "Checking"))).run(kept)


class _Healer:
    """Brings back what a rebuilt store lacks, from each source in turn."""

    def __init__(self, runtime: Runtime, repairer: "Repairer", checked: Verification) -> None:
        self._runtime, self._store, self._repairer = runtime, runtime.store, repairer
        self._gaps, self._known = repairer.gaps(), repairer.known_sessions()
        self._names = {each.id: SessionName(each.adapter or "", each.session_id or "") for each in checked.damaged}
        self._damaged = self._store.damaged_ids()
        self._intact = self._store.sharing().ids() - self._damaged
        self._sources: dict[str, RepairSource] = {}
        self._report = Report()

    def run(self, kept: Path | None) -> StoreRepair:
        """Heal, and then remove what is still damaged.

        The remotes are asked before any session is captured anew, since they may know that it was forgotten.
        """
        intact_count = len(self._intact)
        with self._healing_from("pages"):
            self._repairer.heal_from_remains()
        with self._healing_from("agent"):
            for session in self._agents_sessions(everything=False):
                self._heal_from(session)
        with self._healing_from("remote"):
            self._pull()
        with self._healing_from("agent"):
            for session in self._agents_sessions(everything=Gaps.CATALOG in self._gaps):
                self._save(session)
        if Gaps.CATALOG in self._gaps:
            with self._healing_from("pages"):
                self._save_unlisted()
        self._want_from_remotes()
        lost = tuple(self._lost(self._repairer.finish()))
        return StoreRepair(
            kept=str(kept) if kept else None,
            intact=intact_count,
            recovered=tuple(self._recovered()),
            lost=lost,
            may_lack_snapshots=Gaps.CATALOG in self._gaps,
            may_lack_deletions=Gaps.DELETIONS in self._gaps,
            notes=self._report.notes,
        )

    @contextmanager
    def _healing_from(self, source: RepairSource) -> Iterator[None]:
        """Put down to `source` every snapshot that the block makes intact."""
        yield
        self._damaged = self._store.verify_damaged()
        intact = self._store.sharing().ids() - self._damaged
        self._sources |= dict.fromkeys(sorted(intact - self._intact), source)
        self._intact = intact

    @contextmanager
    def _noting_failure(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except DshError as error:
            self._report.add(Note("source-unusable", f"{consequence} {with_hint(error)}", "warning"))

    def _damaged_sessions(self) -> set[SessionName]:
        return {self._names[snapshot_id] for snapshot_id in self._damaged & self._names.keys()}

    def _agents_sessions(self, *, everything: bool) -> Iterator[DiscoveredSession]:
        """Yield the agents' sessions that have a damaged snapshot, or else all that autosave would take too."""
        wanted = self._damaged_sessions()
        if not wanted and not everything:
            return
        sessions: list[DiscoveredSession] = []
        with self._noting_failure("The agents' sessions could not be listed."):
            sessions, failures = find_sessions(self._runtime, None, everywhere=True)
            self._report.add(*(Note("source-unusable", with_hint(error), "warning") for error in failures))
        for index, session in enumerate(reversed(sessions)):
            self._runtime.progress("Reading the agents' sessions", index, len(sessions))
            name = SessionName(session.adapter.name, session.summary.session_id)
            is_allowed = name in self._known or not is_excluded(session.summary.cwd, self._runtime.settings.exclude)
            if name in wanted or (everything and is_allowed):
                yield session

    def _heal_from(self, session: DiscoveredSession) -> None:
        adapter, source, summary = session
        with self._noting_failure("A session could not be used."), adapter_errors(adapter.name, f"read {source.path}"):
            for stream in adapter.collect(source):
                self._repairer.heal(SessionName(adapter.name, summary.session_id), stream.open)

    def _save(self, session: DiscoveredSession) -> None:
        """Save a session as autosave does, which never brings back one that was forgotten."""
        with self._noting_failure("A session could not be saved."), suppress(Forgotten):
            save_snapshot(self._runtime, session, trigger=trigger_of(session), as_latest=False)

    def _pull(self) -> None:
        """Pull the damaged sessions from each remote, or everything if it is not known what is missing."""
        from dsh_resume.ops.pull import pull, pull_sessions

        for name in self._runtime.settings.remotes:
            with self._noting_failure(f"The remote `{name}` could not be used. A later pull may bring more back."):
                if self._gaps:
                    self._report.add(*pull(name, again=True, runtime=self._runtime).notes)
                elif self._store.damaged_ids():
                    self._report.add(*pull_sessions(self._runtime, name, self._damaged_sessions()))

    def _want_from_remotes(self) -> None:
        """Keep later pulls from taking what is gone for something that was pruned."""
        from dsh_resume.transfer.sync_state import want_again

        with self._noting_failure("What is gone comes back from a remote only with `dsh pull --again`."):
            if Gaps.CATALOG in self._gaps:
                want_again(self._runtime.store_path, lambda snapshot_id: snapshot_id not in self._intact)
            elif self._damaged:
                want_again(self._runtime.store_path, self._damaged.__contains__)

    def _save_unlisted(self) -> None:
        """Save each intact stream whose rows are lost, if an adapter takes it for more of a session than is stored."""
        for file, name in self._repairer.unlisted():
            with os_errors("examine a stored file"), TemporaryDirectory(dir=self._runtime.store_path) as folder:
                path = Path(folder, "session.jsonl")
                with path.open("wb") as copy:
                    shutil.copyfileobj(file, copy)
                if not (session := self._session_in(path)):
                    continue
                name = Path(name or f"{session.summary.session_id}.jsonl").name
                with suppress(OSError, ValueError):  # A session's id may not do as a file's name.
                    path = path.rename(path.with_name(name)) if is_nameable(name) else path
                if (session := self._session_in(path)) and path.stat().st_size > self._longest(session):
                    self._save(session)

    def _session_in(self, path: Path) -> DiscoveredSession | None:
        for adapter in self._runtime.adapters.select(None):
            with suppress(DshError):
                for source in adapter.sessions_in(path)[:1]:
                    if (summary := adapter.describe(source)) and not summary.subagent:
                        return DiscoveredSession(adapter, source, summary)
        return None

    def _longest(self, session: DiscoveredSession) -> int:
        """Return the length of the longest main file in a session's snapshots that are not damaged."""
        shapes = self._store.shapes(session.adapter.name, session.summary.session_id)
        return max((shape.length for each, shape in shapes.items() if each not in self._damaged), default=0)

    def _recovered(self) -> Iterator[RecoveredSnapshot]:
        for snapshot_id, source in self._sources.items():
            if snapshot := self._store.get(snapshot_id):
                yield RecoveredSnapshot(snapshot.id, snapshot.adapter, snapshot.session_id, snapshot.title, source)

    def _lost(self, removed: Collection["Removed"]) -> Iterator[LostSnapshot]:
        """Yield the snapshots that were removed, and the sessions of which only the name was left."""
        newest = {SessionName(*name): stored.newest for name, stored in self._store.stored_sessions().items()}
        vanished = self._known - newest.keys()
        is_forgotten = self._store.forgotten_test()
        for snapshot_id, snapshot, partial_id in removed:
            name = self._names.get(snapshot_id, SessionName("", ""))
            title, names = (snapshot.title, snapshot.names) if snapshot else (None, ())
            adapter, session_id = name.adapter or None, name.session_id or None
            yield LostSnapshot(snapshot_id, adapter, session_id, title, names, partial_id, newest.get(name))
            vanished.discard(name)
        yield from (LostSnapshot(None, *name) for name in sorted(vanished) if not is_forgotten(*name))
