"""Runs the daemon: it catches up, saves each session when that changes, and starts maintenance and pushes."""

import gc
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from dsh_resume.autosave.backlog import Backlog
from dsh_resume.autosave.save import autosave
from dsh_resume.autosave.watcher import Watcher
from dsh_resume.config import Settings
from dsh_resume.errors import DshError, with_hint
from dsh_resume.ops.autosave_log import AutosaveLog, daemon_log
from dsh_resume.ops.daemon import daemon_lock, is_asked_to_stop
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.gc import collector_of
from dsh_resume.ops.guard import adapter_errors
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_writer import trigger_of
from dsh_resume.sdk import Adapter, Source
from dsh_resume.store import Snapshot
from dsh_resume.store.gc import SessionName
from dsh_resume.system.files import write_cache

_FIRST_RETRY_SECONDS = 2.0
_PULL_SECONDS = 60
_STORE_CHECK_SECONDS = 2.0

_IDLE_SECONDS = 30
"""How long after a snapshot the maintenance of its session, and a push, are due."""


def run_daemon(runtime: Runtime, echo: Callable[[str], None]) -> None:
    """Run until a signal or `daemon stop`, which let the current write finish. `echo` gets each logged message."""
    gc.set_threshold(700)  # The command line's setting suits short runs, and would let garbage pile up here.
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _frame: signals.append(received))

    def should_stop(store: Path) -> bool:
        return bool(signals) or is_asked_to_stop(store)

    log = daemon_log(runtime)
    logger = _Logger(log, echo)
    current: Runtime | None = runtime
    while current:
        with current, daemon_lock(current.store_path) as pid_file:
            logger.info(f"Saving sessions to {current.store_path}, as process {os.getpid()}.")
            try:
                current = _Daemon(current, logger, pid_file, partial(should_stop, current.store_path)).run()
            except Exception as error:
                log.error(error)
                raise
    logger.info("Stopped.")


class _Logger:
    """Writes to the log and to the terminal. An error is written only once between two calls of `allow_repeats`."""

    def __init__(self, log: AutosaveLog, echo: Callable[[str], None]) -> None:
        self._log, self._echo = log, echo
        self._errors: set[str] = set()

    def info(self, message: str) -> None:
        self._log.info(message)
        self._print(message)

    def error(self, message: str) -> None:
        if message not in self._errors:
            self._errors.add(message)
            self._log.error(message)
            self._print(message)

    def allow_repeats(self) -> None:
        self._errors.clear()

    def _print(self, message: str) -> None:
        with suppress(OSError):  # The terminal may be gone.
            self._echo(message)


class _Daemon:
    """Runs the daemon's loop for one config and one store."""

    def __init__(self, runtime: Runtime, logger: _Logger, pid_file: Path, should_stop: Callable[[], bool]) -> None:
        self._runtime, self._logger, self._pid_file, self._should_stop = runtime, logger, pid_file, should_stop
        self._interval = runtime.settings.storage.auto_snapshot_interval
        self._config_mtime: int | None = -1  # No file has this time: the config may have changed since it was read.
        self._adapters = runtime.adapters.select(None)
        self._store_watch = runtime.store.replacement_watch()
        self._markers = _MarkerCache(runtime)
        self._scanner = _Scanner(runtime, self._markers, logger.error)
        self._watcher = Watcher([runtime.store_path, runtime.folders.data, runtime.folders.cache], logger.error)
        self._maintenance = _Maintenance(self._interval, logger.error)
        self._pushes = _AutoPush(runtime.settings, logger.error)
        self._caught_up = False
        self._backlog = Backlog(runtime, ())
        self._next_full_scan = self._next_retry = self._next_store_check = 0.0
        self._retry_delay = _FIRST_RETRY_SECONDS

    def run(self) -> Runtime | None:
        """Run until told to stop. If the config changes or the store is replaced, return the runtime to go on with."""
        for adapter in self._adapters:
            self._scanner.update_folders(adapter)
        with suppress(DshError):  # The first capture reports what is wrong with the store.
            self._maintenance.schedule(collector_of(self._runtime).sessions())
        with closing(self._watcher), closing(self._maintenance.job), closing(self._pushes.job):
            while not self._should_stop():
                due = self._watcher.wait(self._scanner.folders)
                if reloaded := self._reload_if_changed(has_work=bool(due or self._backlog)):
                    self._markers.save()
                    return reloaded
                self._step(due)
                if self._caught_up:
                    self._store_watch.release()
        self._markers.save()
        return None

    def _step(self, due: set[str]) -> None:
        """Scan the adapters that are due, or all if the interval has passed, and attend to the child jobs."""
        if time.monotonic() >= self._next_full_scan:
            self._full_scan()
        else:
            if self._scanner.failing and time.monotonic() >= self._next_retry:
                due |= self._scanner.failing
                self._retry_delay = min(2 * self._retry_delay, self._interval)
                self._next_retry = time.monotonic() + self._retry_delay
            self._scan(adapter for adapter in self._adapters if adapter.name in due)
        if not self._scanner.failing:
            self._retry_delay = _FIRST_RETRY_SECONDS
            self._next_retry = time.monotonic() + _FIRST_RETRY_SECONDS
        if self._caught_up or self._catch_up():
            self._maintenance.step()
            self._pushes.step()

    def _full_scan(self) -> None:
        """Scan every adapter, for the changes that file events missed."""
        self._logger.allow_repeats()
        if self._next_full_scan:
            self._scan(self._adapters)
        else:
            self._backlog = Backlog(self._runtime, self._changed(self._adapters))
        self._checkpoint()
        self._next_full_scan = time.monotonic() + self._interval

    def _catch_up(self) -> bool:
        """Save some of the backlog, and return whether that was all."""
        self._backlog.work(self._save, self._should_stop)
        if not self._backlog and not self._should_stop():
            self._checkpoint()
            self._logger.info("Caught up.")
            self._caught_up = True
        return self._caught_up

    def _checkpoint(self) -> None:
        self._markers.save()
        for note in self._runtime.warnings.notes:
            self._logger.error(note.message)

    def _scan(self, adapters: Iterable[Adapter]) -> None:
        """Save the changed sessions, other than those of the backlog."""
        for session in self._changed(adapters):
            if not self._should_stop() and (snapshot := self._save(session)):
                self._backlog.overtaken_by(snapshot)

    def _changed(self, adapters: Iterable[Adapter]) -> list[DiscoveredSession]:
        """Return the changed sessions, oldest first, so that the one that was last active becomes `latest`."""
        changed: list[DiscoveredSession] = []
        for adapter in adapters:
            for source in self._scanner.changed_sources(adapter):
                if self._should_stop() or self._backlog.keeps(adapter.name, source):
                    continue
                if session := self._scanner.describe(adapter, source, self._watcher.is_busy):
                    changed.append(session)
        return sorted(changed, key=lambda session: session.updated)

    def _save(self, session: DiscoveredSession) -> Snapshot | None:
        if snapshot := self._scanner.save(session):
            self._maintenance.schedule([SessionName(snapshot.adapter, snapshot.session_id)])
            self._pushes.schedule()
        return snapshot

    def _reload_if_changed(self, *, has_work: bool) -> Runtime | None:
        """Return a new runtime if the settings have changed, or the store was removed or replaced.

        A config with a mistake leaves the previous one in force.
        """
        config_mtime = _mtime(self._runtime.folders.config_file)
        store_is_gone = _mtime(self._pid_file) is None
        # While another process writes to the store, each check has to open it.
        if not store_is_gone and (has_work or time.monotonic() >= self._next_store_check):
            self._next_store_check = time.monotonic() + _STORE_CHECK_SECONDS
            if self._store_watch.was_replaced():
                self._logger.info("The store was replaced. All sessions that it lacks are saved again.")
                return self._runtime
        if config_mtime == self._config_mtime and not store_is_gone:
            return None
        self._config_mtime = config_mtime
        try:
            reloaded = Runtime()
            reloaded.adapters.select(None)
        except DshError as error:
            if store_is_gone:
                raise
            self._logger.error(f"{with_hint(error)} Until then, the settings stay as they were.")
            return None
        return reloaded if store_is_gone or reloaded.settings != self._runtime.settings else None


def _mtime(file: Path) -> int | None:
    with suppress(OSError):
        return file.stat().st_mtime_ns
    return None


class _Scanned(NamedTuple):
    """A source's marker when it was last scanned, and the snapshot that was then saved, if any."""

    marker: bytes
    snapshot_id: str | None


_ScannedSources = dict[str, dict[bytes, _Scanned]]
"""The sources by adapter, and then by path and thread."""


class _MarkerCache:
    """Remembers the marker of each scanned source. An entry on disk is trusted only if the store has its snapshot."""

    def __init__(self, runtime: Runtime) -> None:
        digest = hashlib.sha256(os.fsencode(runtime.store_path)).hexdigest()[:16]
        self._file = runtime.folders.cache / f"daemon-{digest}.msgpack"
        self._sources: _ScannedSources = {}
        self._dirty = False
        with suppress(OSError, ValueError, msgspec.DecodeError, DshError):
            for adapter, entries in msgspec.msgpack.decode(self._file.read_bytes(), type=_ScannedSources).items():
                self._sources[adapter] = {
                    key: entry
                    for key, entry in entries.items()
                    if entry.snapshot_id and runtime.store.get(entry.snapshot_id)
                }

    def changed(self, adapter: str, sources: Iterable[Source]) -> list[Source]:
        """Given all of an adapter's sources, return those that are new or changed. Drop those that have vanished."""
        previous = self._sources.get(adapter, {})
        unchanged, changed = {}, []
        for source in sources:
            key = _source_key(source)
            entry = previous.get(key)
            if entry and entry.marker == _encode(source.marker):
                unchanged[key] = entry
            else:
                changed.append(source)
        self._sources[adapter] = unchanged
        return changed

    def record(self, adapter: str, source: Source, snapshot_id: str | None) -> None:
        """Record a source as scanned. Its marker is from before it was read, so any later write counts as a change."""
        self._sources[adapter][_source_key(source)] = _Scanned(_encode(source.marker), snapshot_id)
        self._dirty = True

    def save(self) -> None:
        """Write the sources that have a snapshot. The path of an excluded session belongs in no cache."""
        if self._dirty:
            saved = {
                adapter: {key: entry for key, entry in entries.items() if entry.snapshot_id}
                for adapter, entries in self._sources.items()
            }
            self._dirty = not write_cache(self._file, msgspec.msgpack.encode(saved))


def _source_key(source: Source) -> bytes:
    return _encode(f"{source.path}#{source.thread or ''}")


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class _Scanner:
    """Finds the sessions that have changed, and saves them.

    A failure costs only its own session, which still counts as changed. `failing` names the adapters that had one, and
    `folders` has each adapter's folders to watch.
    """

    def __init__(self, runtime: Runtime, markers: _MarkerCache, log_error: Callable[[str], None]) -> None:
        self._runtime, self._markers, self._log_error = runtime, markers, log_error
        self.failing: set[str] = set()
        self.folders: dict[str, list[Path]] = {}

    def update_folders(self, adapter: Adapter) -> None:
        self.folders.setdefault(adapter.name, [])
        with self._logging_errors(adapter, f"find the folders of {adapter.title}"):
            self.folders[adapter.name] = [Path(folder) for folder in adapter.watched_folders()]

    def changed_sources(self, adapter: Adapter) -> list[Source]:
        """Begin a scan of the adapter, and return its sources that are new or changed."""
        self.failing.discard(adapter.name)
        self.update_folders(adapter)
        with self._logging_errors(adapter, f"list the sessions of {adapter.title}"):
            self._runtime.adapters.check_session_dir(adapter)
            return self._markers.changed(adapter.name, adapter.locate(None))
        return []

    def describe(self, adapter: Adapter, source: Source, is_busy: Callable[[Path], bool]) -> DiscoveredSession | None:
        """Return the source's session, or `None` if it is still being written, is empty, or cannot be read."""
        with self._logging_errors(adapter, f"read {source.path}"):
            if is_busy(source.path):
                return None
            if summary := adapter.describe(source):
                return DiscoveredSession(adapter, source, summary)
            self._markers.record(adapter.name, source, None)
        return None

    def save(self, session: DiscoveredSession) -> Snapshot | None:
        """Save the session and return its snapshot, or `None` if it is excluded, was forgotten, or failed."""
        with self._logging_errors(session.adapter, f"capture {session.selector}"):
            snapshot = autosave(self._runtime, session, trigger_of(session))
            self._markers.record(session.adapter.name, session.source, snapshot.id if snapshot else None)
            return snapshot
        return None

    @contextmanager
    def _logging_errors(self, adapter: Adapter, doing: str) -> Iterator[None]:
        try:
            with adapter_errors(adapter.name, doing):
                yield
        except DshError as error:
            self.failing.add(adapter.name)
            if not isinstance(error.__cause__, FileNotFoundError):  # Agents move and delete their files.
                self._log_error(with_hint(error))


class _JobResult(NamedTuple):
    exit_code: int
    output: bytes


class _ChildJob:
    """Runs a module of ours in a child process, one at a time, and never waits for it.

    The child reads and writes temporary files, since a full pipe would block it or the daemon.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._output: IO[bytes]

    @property
    def running(self) -> bool:
        """Whether a child was started whose result has not yet been collected."""
        return self._process is not None

    def start(self, module: str, arguments: Sequence[str] = (), *, stdin: bytes = b"", quiet: bool = False) -> None:
        """Start the child, or raise `OSError`. With `quiet`, its standard error is discarded."""
        command = [sys.executable, "-P", "-m", module, *arguments]
        with tempfile.TemporaryFile() as input_file:
            input_file.write(stdin)
            input_file.seek(0)
            self._output = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
            stderr = subprocess.DEVNULL if quiet else None
            self._process = subprocess.Popen(command, stdin=input_file, stdout=self._output, stderr=stderr)

    def collect(self) -> _JobResult | None:
        """Return the child's result, once, if it has exited."""
        if self._process is None or self._process.poll() is None:
            return None
        self._output.seek(0)
        result = _JobResult(self._process.returncode, self._output.read())
        self.close()
        return result

    def close(self) -> None:
        """Kill the child if it still runs. Maintenance and pushes are safe to kill at any moment."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._output.close()
            self._process = None


class _Schedule(NamedTuple):
    """When a session's maintenance is due, and the deadline beyond which new snapshots cannot postpone it."""

    due: float
    deadline: float


class _Maintenance:
    """Runs the worker for the sessions that are idle.

    `interval` is the longest that a session waits, and also the delay before one that failed is tried again.
    """

    def __init__(self, interval: float, log_error: Callable[[str], None]) -> None:
        self.job = _ChildJob()
        self._interval, self._log_error = interval, log_error
        self._waiting: dict[SessionName, _Schedule] = {}
        self._batch: list[SessionName] = []
        self._next_check = 0.0

    def schedule(self, sessions: Iterable[SessionName], delay: float = _IDLE_SECONDS) -> None:
        now = time.monotonic()
        for session in sessions:
            deadline = self._waiting[session].deadline if session in self._waiting else now + self._interval
            self._waiting[session] = _Schedule(min(now + delay, deadline), deadline)

    def step(self) -> None:
        """Collect a worker that has exited, and start one if any session is due."""
        now = time.monotonic()
        if result := self.job.collect():
            self._reschedule_unfinished(result)
        if self.job.running or now < self._next_check:
            return
        self._next_check = now + min(self._interval, _IDLE_SECONDS / 3)
        self._batch = [session for session, schedule in self._waiting.items() if schedule.due <= now]
        if not self._batch:
            return
        try:
            self.job.start("dsh_resume.autosave.worker", stdin=json.dumps(self._batch).encode())
        except OSError as error:
            self._log_error(f"Cannot start the maintenance of the store: {error}.")
            return
        for session in self._batch:
            del self._waiting[session]

    def _reschedule_unfinished(self, result: _JobResult) -> None:
        finished = set(result.output.split())
        unfinished = [session for index, session in enumerate(self._batch) if b"%d" % index not in finished]
        if result.exit_code:
            self._log_error(f"The maintenance of the store ended with code {result.exit_code}, and will be retried.")
        # The first may be the session that crashed the worker, so it goes last.
        self.schedule(unfinished[1:] + unfinished[:1], self._interval)


class _AutoPush:
    """Pushes to each remote that has `auto_push` or `auto_sync`, and pulls from those that have `auto_sync`.

    It pushes at the start, soon after a snapshot, and once in each interval, for what hooks and commands have saved.
    """

    def __init__(self, settings: Settings, log_error: Callable[[str], None]) -> None:
        self.job = _ChildJob()
        interval, remotes = settings.storage.auto_snapshot_interval, settings.remotes.items()
        self._intervals, self._log_error = {"pull": min(interval, _PULL_SECONDS), "push": interval}, log_error
        self._due = {("pull", name): 0.0 for name, remote in remotes if remote.auto_sync}
        self._due |= {("push", name): 0.0 for name, remote in remotes if remote.auto_push or remote.auto_sync}
        self._running = ""

    def schedule(self) -> None:
        """Bring each remote's next transfers forward, since there is a new snapshot."""
        self._due = {transfer: min(due, time.monotonic() + _IDLE_SECONDS) for transfer, due in self._due.items()}

    def step(self) -> None:
        """Collect a transfer that has exited, and start the next if one is due."""
        if result := self.job.collect():
            self._log_problems(result)
        if self.job.running or not self._due:
            return
        verb, remote = transfer = min(self._due, key=self._due.__getitem__)
        if self._due[transfer] > time.monotonic():
            return
        self._due[transfer] = time.monotonic() + self._intervals[verb]
        self._running = f"{verb} {'to' if verb == 'push' else 'from'} `{remote}`"
        try:
            options = ["--skip-excluded"] if verb == "push" else []
            self.job.start("dsh_resume", [verb, *options, "--json", "--", remote], quiet=True)
        except OSError as error:
            self._log_error(f"Cannot start the {self._running}: {error}.")

    def _log_problems(self, result: _JobResult) -> None:
        try:
            answer = json.loads(result.output)
        except ValueError:
            self._log_error(f"The {self._running} ended with code {result.exit_code}.")
            return
        error = answer.get("error")
        if error and error["kind"] != "secrets":  # `daemon status` lists those separately, as held back.
            self._log_error(f"The {self._running} failed. {error['message']} {error['hint']}")
        for note in answer.get("notes", ()):
            if note["kind"] not in ("remote-empty", "deletion-declined"):  # `status` itself names what was declined.
                self._log_error(note["message"])
