"""The daemon: it catches up, saves each session when it has changed, and starts maintenance and pushes."""

import gc
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from dsh_resume.autosave.save import autosave
from dsh_resume.autosave.watcher import Watcher
from dsh_resume.config import Settings
from dsh_resume.errors import DshError, with_hint
from dsh_resume.ops import daemon
from dsh_resume.ops.autosave_log import AutosaveLog
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.gc import collector_of
from dsh_resume.ops.guard import adapter_errors
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import Adapter, Source
from dsh_resume.store import Snapshot
from dsh_resume.store.model import MID_TURN, TURN_END
from dsh_resume.system.files import write_cache

_FIRST_RETRY = 2.0


def run(runtime: Runtime, tell: Callable[[str], None]) -> None:
    """Until SIGTERM or SIGINT, which let the current write finish. `tell` gets what is logged."""
    gc.set_threshold(700)  # the command line's setting suits short runs, and would let garbage pile up here
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _frame: signals.append(received))
    journal = _Journal(AutosaveLog(runtime.folders.data, daemon.SOURCE), tell)
    following: Runtime | None = runtime
    while following:
        with following, daemon.holding(following.store_path) as pid_file:
            journal.info(f"Keeping sessions in {following.store_path}, as process {os.getpid()}.")
            try:
                following = _Daemon(following, journal, pid_file, lambda: bool(signals)).run()
            except Exception as error:
                journal.log.error(error)
                raise
    journal.info("Stopped.")


class _Journal:
    """A complaint is made once between two sweeps, however often the attempt is repeated."""

    def __init__(self, log: AutosaveLog, tell: Callable[[str], None]) -> None:
        self.log, self._tell = log, tell
        self.made: set[str] = set()

    def info(self, message: str) -> None:
        self.log.info(message)
        with suppress(OSError):  # the terminal may be gone
            self._tell(message)

    def complain(self, message: str) -> None:
        if message not in self.made:
            self.made.add(message)
            self.log.error(message)
            with suppress(OSError):
                self._tell(message)


class _Daemon:
    """The daemon under one config, on one store."""

    def __init__(self, runtime: Runtime, journal: _Journal, pid_file: Path, stopping: Callable[[], bool]) -> None:
        self._runtime, self._journal, self._pid_file, self._stopping = runtime, journal, pid_file, stopping
        self._interval = runtime.settings.storage.auto_snapshot_interval
        self._config: int | None = -1  # it may have changed since it was read
        self._adapters = runtime.adapters.chosen(None)
        self._markers = Markers(runtime)
        self._scanner = Scanner(runtime, self._markers, journal.complain)
        self._watcher = Watcher([runtime.store_path, runtime.folders.data, runtime.folders.cache], journal.complain)
        self._idle = IdleWork(self._interval, journal.complain)
        self._pushes = AutoPush(runtime.settings, journal.complain)
        self._next_sweep = self._next_retry = 0.0
        self._pause = _FIRST_RETRY

    def run(self) -> Runtime | None:
        """Returns the runtime to go on with, if the config has changed or the store's folder was removed."""
        for adapter in self._adapters:
            self._scanner.look_for_folders(adapter)
        with suppress(DshError):  # the first capture says what is wrong with the store
            self._idle.add(collector_of(self._runtime).sessions())
        with closing(self._watcher), closing(self._idle), closing(self._pushes):
            while not self._stopping():
                due = self._watcher.wait(self._scanner.folders)
                if following := self._following():
                    self._markers.save()
                    return following
                self._step(due)
        self._markers.save()
        return None

    def _step(self, due: set[str]) -> None:
        if time.monotonic() >= self._next_sweep:
            self._sweep()
        else:
            if self._scanner.failing and time.monotonic() >= self._next_retry:
                due |= self._scanner.failing
                self._pause = min(2 * self._pause, self._interval)
                self._next_retry = time.monotonic() + self._pause
            self._scan(adapter for adapter in self._adapters if adapter.name in due)
        if not self._scanner.failing:
            self._pause, self._next_retry = _FIRST_RETRY, time.monotonic() + _FIRST_RETRY
        self._idle.step()
        self._pushes.step()

    def _sweep(self) -> None:
        self._journal.made.clear()
        self._scan(self._adapters)
        self._markers.save()
        for note in self._runtime.warnings.notes:
            self._journal.complain(note.message)
        if not self._next_sweep and not self._stopping():
            self._journal.info("Caught up.")
        self._next_sweep = time.monotonic() + self._interval

    def _scan(self, adapters: Iterable[Adapter]) -> None:
        changed: list[DiscoveredSession] = []
        for adapter in adapters:
            for found in self._scanner.changed(adapter, self._watcher.is_busy):
                if self._stopping():
                    return
                changed += [found] if found else []
        for found in sorted(changed, key=lambda each: each.updated):  # the last active becomes the `latest`
            if self._stopping():
                return
            if snapshot := self._scanner.keep(found):
                self._idle.add([(snapshot.adapter, snapshot.session_id)])
                self._pushes.soon()

    def _following(self) -> Runtime | None:
        """A config with a mistake leaves the one before in force."""
        config, gone = _modified(self._runtime.folders.config_file), _modified(self._pid_file) is None
        if config == self._config and not gone:
            return None
        self._config = config
        try:
            following = Runtime()
            following.adapters.chosen(None)
        except DshError as error:
            if gone:
                raise
            self._journal.complain(f"{with_hint(error)} Until then, the settings stay as they were.")
            return None
        return following if gone or following.settings != self._runtime.settings else None


def _modified(file: Path) -> int | None:
    with suppress(OSError):
        return file.stat().st_mtime_ns
    return None


_Seen = dict[str, dict[bytes, tuple[bytes, str | None]]]
"""By adapter and place: the marker, and the snapshot if there is one."""


class Markers:
    """A cache. It vouches for nothing that the store does not hold."""

    def __init__(self, runtime: Runtime) -> None:
        name = hashlib.sha256(os.fsencode(runtime.store_path)).hexdigest()[:16]
        self._file = runtime.folders.cache / f"daemon-{name}.msgpack"
        self._seen: _Seen = {}
        self._changed = False
        with suppress(OSError, ValueError, msgspec.DecodeError, DshError):
            for adapter, seen in msgspec.msgpack.decode(self._file.read_bytes(), type=_Seen).items():
                self._seen[adapter] = {
                    place: (marker, kept) for place, (marker, kept) in seen.items() if kept and runtime.store.get(kept)
                }

    def changed(self, adapter: str, sources: Iterable[Source]) -> list[Source]:
        """Those of all an adapter's sources that are new or different. Vanished ones are dropped."""
        before, now, changed = self._seen.get(adapter, {}), {}, []
        for source in sources:
            place = _place(source)
            if (seen := before.get(place)) and seen[0] == _bytes(source.marker):
                now[place] = seen
            else:
                changed.append(source)
        self._seen[adapter] = now
        return changed

    def record(self, adapter: str, source: Source, snapshot_id: str | None) -> None:
        """The marker dates from before the bytes were read, so whatever came meanwhile is a change."""
        self._seen[adapter][_place(source)] = _bytes(source.marker), snapshot_id
        self._changed = True

    def save(self) -> None:
        if self._changed and write_cache(self._file, msgspec.msgpack.encode(self._seen)):
            self._changed = False


def _place(source: Source) -> bytes:
    return _bytes(f"{source.path}#{source.thread or ''}")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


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

    def changed(self, adapter: Adapter, is_busy: Callable[[Path], bool]) -> Iterator[DiscoveredSession | None]:
        """`None` for a source with nothing to keep, so that the caller can stop after any."""
        self.failing.discard(adapter.name)
        self.look_for_folders(adapter)
        sources = []
        with self._tolerated(adapter, f"list the sessions of {adapter.title}"):
            self._runtime.adapters.check_session_dir(adapter)
            sources = self._markers.changed(adapter.name, adapter.locate(None))
        for source in sources:
            found = None
            with self._tolerated(adapter, f"read {source.path}"):
                if is_busy(source.path):
                    continue
                if summary := adapter.describe(source):
                    found = DiscoveredSession(adapter, source, summary)
                else:
                    self._markers.record(adapter.name, source, None)
            yield found

    def keep(self, found: DiscoveredSession) -> Snapshot | None:
        with self._tolerated(found.adapter, f"capture {found.selector}"):
            snapshot = autosave(self._runtime, found, _trigger(found))
            self._markers.record(found.adapter.name, found.source, snapshot.id if snapshot else None)
            return snapshot
        return None

    @contextmanager
    def _tolerated(self, adapter: Adapter, doing: str) -> Iterator[None]:
        try:
            with adapter_errors(adapter.name, doing):
                yield
        except DshError as error:
            self.failing.add(adapter.name)
            if not isinstance(error.__cause__, FileNotFoundError):  # agents move and delete their files
                self._complain(with_hint(error))


def _trigger(found: DiscoveredSession) -> str:
    """Content that the adapter cannot judge must not cost the bytes."""
    with suppress(DshError):
        if found.adapter.turn_finished(found.source):
            return TURN_END
    return MID_TURN


_Session = tuple[str, str]

_AT_REST = 30


class _WorkerJob(NamedTuple):
    process: subprocess.Popen[bytes]
    sessions: list[_Session]
    finished: IO[bytes]


class IdleWork:
    """`interval` is the longest that a session waits, and the pause before another try."""

    def __init__(self, interval: float, complain: Callable[[str], None]) -> None:
        self._interval, self._complain = interval, complain
        self._waiting: dict[_Session, tuple[float, float]] = {}  # when it is due, and when at the latest
        self._job: _WorkerJob | None = None
        self._not_before = 0.0

    def add(self, sessions: Iterable[_Session], delay: float = _AT_REST) -> None:
        now = time.monotonic()
        for session in sessions:
            _, latest = self._waiting.get(session, (now, now + self._interval))
            self._waiting[session] = min(now + delay, latest), latest

    def step(self) -> None:
        """Never waits."""
        now = time.monotonic()
        if self._job and self._job.process.poll() is not None:
            self._collect(self._job)
        if self._job or now < self._not_before:
            return
        self._not_before = now + min(self._interval, _AT_REST / 3)
        if due := [session for session, (when, _) in self._waiting.items() if when <= now]:
            try:
                self._job = _start_worker(due)
            except OSError as error:
                self._complain(f"Cannot start the upkeep of the store: {error}.")
                return
            for session in due:
                del self._waiting[session]

    def close(self) -> None:
        """Upkeep may be ended at any moment."""
        if self._job:
            self._job.process.kill()
            self._job.process.wait()
            self._job.finished.close()

    def _collect(self, job: _WorkerJob) -> None:
        with job.finished as file:
            file.seek(0)
            finished = set(file.read().split())
        left = [session for number, session in enumerate(job.sessions) if b"%d" % number not in finished]
        if job.process.returncode:
            self._complain(f"The upkeep of the store ended with code {job.process.returncode}, and is tried again.")
        self.add(left[1:] + left[:1], self._interval)  # the one that may have ended it goes last
        self._job = None


def _start_worker(sessions: list[_Session]) -> _WorkerJob:
    with tempfile.TemporaryFile() as listed:
        listed.write(json.dumps(sessions).encode())
        listed.seek(0)
        finished = tempfile.TemporaryFile()  # noqa: SIM115 (it is the job's)
        command = [sys.executable, "-P", "-m", "dsh_resume.autosave.worker"]
        return _WorkerJob(subprocess.Popen(command, stdin=listed, stdout=finished), sessions, finished)


class _PushJob(NamedTuple):
    remote: str
    process: subprocess.Popen[bytes]
    result: IO[bytes]


class AutoPush:
    """At the start, soon after a snapshot, and once in each interval, for what hooks and commands have kept."""

    def __init__(self, settings: Settings, complain: Callable[[str], None]) -> None:
        self._interval, self._complain = settings.storage.auto_snapshot_interval, complain
        self._due = {name: 0.0 for name, remote in settings.remotes.items() if remote.auto_push}
        self._job: _PushJob | None = None

    def soon(self) -> None:
        self._due = {name: min(due, time.monotonic() + _AT_REST) for name, due in self._due.items()}

    def step(self) -> None:
        """Never waits."""
        if self._job and self._job.process.poll() is not None:
            self._collect(self._job)
        if self._job or not self._due:
            return
        remote = min(self._due, key=self._due.__getitem__)
        if self._due[remote] <= time.monotonic():
            self._due[remote] = time.monotonic() + self._interval
            try:
                self._job = _start_push(remote)
            except OSError as error:
                self._complain(f"Cannot start the push to `{remote}`: {error}.")

    def close(self) -> None:
        """A push may be ended at any moment."""
        if self._job:
            self._job.process.kill()
            self._job.process.wait()
            self._job.result.close()

    def _collect(self, job: _PushJob) -> None:
        self._job = None
        with job.result as file:
            file.seek(0)
            try:
                result = json.load(file)
            except ValueError:
                self._complain(f"The push to `{job.remote}` ended with code {job.process.returncode}.")
                return
        if (error := result.get("error")) and error["kind"] != "secrets":  # those have a place of their own in `status`
            self._complain(f"The push to `{job.remote}` failed. {error['message']} {error['hint']}")
        for note in result.get("notes", ()):
            self._complain(note["message"])


def _start_push(remote: str) -> _PushJob:
    result = tempfile.TemporaryFile()  # noqa: SIM115 (it is the job's)
    command = [sys.executable, "-P", "-m", "dsh_resume", "push", "--json", "--", remote]
    return _PushJob(
        remote, subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=result, stderr=subprocess.DEVNULL), result
    )
