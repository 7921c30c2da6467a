"""`daemon run`: catch up, then keep each session when it has changed."""

import gc
import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path

from dsh_resume.auto.daemon import instance
from dsh_resume.auto.daemon.idle import IdleWork
from dsh_resume.auto.daemon.markers import Markers
from dsh_resume.auto.daemon.pushing import AutoPush
from dsh_resume.auto.daemon.scanning import Scanner
from dsh_resume.auto.daemon.watching import Watcher
from dsh_resume.auto.log import Log
from dsh_resume.errors import DshError, with_hint
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.sessions import Found
from dsh_resume.ops.upkeep.cleanup import upkeep_of
from dsh_resume.sdk import Adapter

_FIRST_RETRY = 2.0


def run(runtime: Runtime, tell: Callable[[str], None]) -> None:
    """Until SIGTERM or SIGINT, which let the current write finish. `tell` gets what is logged."""
    gc.set_threshold(700)  # the command line's setting suits short runs, and would let garbage pile up here
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _frame: signals.append(received))
    journal = _Journal(Log(runtime.folders.data, instance.SOURCE), tell)
    following: Runtime | None = runtime
    while following:
        with following, instance.holding(following.store_path) as pid_file:
            journal.info(f"Keeping sessions in {following.store_path}, as process {os.getpid()}.")
            try:
                following = _Daemon(following, journal, pid_file, lambda: bool(signals)).run()
            except Exception as error:
                journal.log.error(error)
                raise
    journal.info("Stopped.")


class _Journal:
    """A complaint is made once between two sweeps, however often the attempt is repeated."""

    def __init__(self, log: Log, tell: Callable[[str], None]) -> None:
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
        self._adapters = runtime.agents.chosen(None)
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
            self._idle.add(upkeep_of(self._runtime).sessions())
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
        changed: list[Found] = []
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
            following.agents.chosen(None)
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
