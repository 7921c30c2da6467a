"""Makes the IRs of a backlog in child processes, one for each core but the one that the capture uses.

They only fill the store's IR cache. Whatever one of them fails to do, the capture then does itself, and reports.
"""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue

from dsh_resume.errors import DshError
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.store import Snapshot
from dsh_resume.system.processes import usable_cores

_MAX_WORKERS = 3
_QUEUED_EACH = 4  # This keeps a child busy while the capture reads a long session itself.
_MAX_BYTES = 24 << 20  # A larger session is left to the capture, so that only one such is in memory at a time.

_Child = subprocess.Popen[bytes]


class Workers:
    """Gives each snapshot to the next child that is idle. A thread waits for each child."""

    def __init__(self, runtime: Runtime, children: list[_Child], threads: ThreadPoolExecutor) -> None:
        self._store, self._threads = runtime.store, threads
        self._jobs: dict[str, Future[None]] = {}
        self._idle: SimpleQueue[_Child] = SimpleQueue()
        self._open_jobs: list[Future[None]] = []
        self._max_open_jobs = _QUEUED_EACH * len(children)
        for child in children:
            self._idle.put(child)

    def would_take(self, size: int) -> bool:
        """Return whether a child would soon get to a session of this size."""
        self._open_jobs = [job for job in self._open_jobs if not job.done()]
        return size <= _MAX_BYTES and len(self._open_jobs) < self._max_open_jobs

    def make_ir(self, snapshot: Snapshot) -> None:
        if sum(length for _, length, _ in self._store.files(snapshot.id)) <= _MAX_BYTES:
            self._jobs[snapshot.id] = self._threads.submit(self._run, snapshot.id)
            self._open_jobs.append(self._jobs[snapshot.id])

    def wait_for(self, snapshot: Snapshot) -> Snapshot:
        """Return the snapshot as it is once its child has finished with it."""
        if job := self._jobs.get(snapshot.id):
            job.result()
        return self._store.get(snapshot.id) or snapshot

    def _run(self, snapshot_id: str) -> None:
        child = self._idle.get()
        with suppress(OSError):
            _send(child, snapshot_id)
            assert child.stdout is not None
            child.stdout.readline()
        self._idle.put(child)


@contextmanager
def started_workers(runtime: Runtime) -> Iterator[Workers | None]:
    """Yield the workers, or `None` if there is only one core or no process can be started."""
    count, children = min(usable_cores() - 1, _MAX_WORKERS), []
    with ExitStack() as stack:
        threads = ThreadPoolExecutor(max(count, 1))
        stack.callback(threads.shutdown, cancel_futures=True)
        with suppress(OSError):
            for _ in range(count):
                pipe, command = subprocess.PIPE, [sys.executable, "-P", "-m", __name__]
                child = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
                stack.callback(_end, child)
                _send(child, {"home": str(runtime.home), "env": dict(runtime.env)})
                children.append(child)
        yield Workers(runtime, children, threads) if children else None
        threads.shutdown()
        for child in children:
            child.communicate()


def _send(child: _Child, message: object) -> None:
    assert child.stdin is not None
    child.stdin.write(json.dumps(message).encode() + b"\n")


def _end(child: _Child) -> None:
    """Kill a child if it still runs, which is safe at any moment, and close its pipes."""
    with child:
        child.kill()


def main() -> None:
    """Read the runtime's arguments and then snapshot ids from standard input, and answer each id with a line."""
    gc.set_threshold(200_000)
    answers, sys.stdout = sys.stdout.fileno(), sys.stderr
    messages = map(json.loads, sys.stdin)
    with Runtime(**next(messages)) as runtime, runtime.store.in_haste():
        for snapshot_id in messages:
            with suppress(DshError):
                if snapshot := runtime.store.get(snapshot_id):
                    SnapshotReader(runtime, snapshot).store_ir()
            os.write(answers, b"\n")
            gc.collect(1)


if __name__ == "__main__":
    main()
