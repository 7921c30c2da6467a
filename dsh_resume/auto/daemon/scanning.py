"""Keeps what has changed in one agent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dsh_resume.auto.daemon.markers import Markers
from dsh_resume.auto.keeping import MID_TURN, TURN_END, keep_automatically
from dsh_resume.errors import DshError, with_hint
from dsh_resume.ops.agents import guarded
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.sessions import Found
from dsh_resume.ops.summaries import summary_of
from dsh_resume.sdk import Adapter
from dsh_resume.store import Snapshot


class Scanner:
    """A failure costs only its own session, which stays changed. `failing` names the adapters that had one."""

    def __init__(self, runtime: Runtime, markers: Markers, complain: Callable[[str], None]) -> None:
        self._runtime, self._markers, self._complain = runtime, markers, complain
        self.failing: set[str] = set()
        self.folders: dict[str, list[Path]] = {}

    def look_for_folders(self, adapter: Adapter) -> None:
        self.folders.setdefault(adapter.name, [])
        with self._tolerated(adapter, f"find the folders of {adapter.title}"):
            self.folders[adapter.name] = [Path(folder) for folder in adapter.watched_folders()]

    def changed(self, adapter: Adapter, is_busy: Callable[[Path], bool]) -> Iterator[Found | None]:
        """`None` for a source with nothing to keep, so that the caller can stop after any."""
        self.failing.discard(adapter.name)
        self.look_for_folders(adapter)
        sources = []
        with self._tolerated(adapter, f"list the sessions of {adapter.title}"):
            self._runtime.agents.check_session_dir(adapter)
            sources = self._markers.changed(adapter.name, adapter.locate(None))
        for source in sources:
            found = None
            with self._tolerated(adapter, f"read {source.path}"):
                if is_busy(source.path):
                    continue
                if summary := summary_of(adapter, source):
                    found = Found(adapter, source, summary)
                else:
                    self._markers.record(adapter.name, source, None)
            yield found

    def keep(self, found: Found) -> Snapshot | None:
        with self._tolerated(found.adapter, f"capture {found.selector}"):
            snapshot = keep_automatically(self._runtime, found, _trigger(found))
            self._markers.record(found.adapter.name, found.source, snapshot.id if snapshot else None)
            return snapshot
        return None

    @contextmanager
    def _tolerated(self, adapter: Adapter, doing: str) -> Iterator[None]:
        try:
            with guarded(adapter.name, doing):
                yield
        except DshError as error:
            self.failing.add(adapter.name)
            if not isinstance(error.__cause__, FileNotFoundError):  # agents move and delete their files
                self._complain(with_hint(error))


def _trigger(found: Found) -> str:
    """Content that the adapter cannot judge must not cost the bytes."""
    with suppress(DshError), guarded(found.adapter.name, "tell whether the turn is over"):
        if found.adapter.turn_finished(found.source):
            return TURN_END
    return MID_TURN
