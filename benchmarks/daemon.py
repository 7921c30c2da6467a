"""Measures the daemon over 5,000 sessions: idle, through 10,000 changes, and from a write to its snapshot.

The sessions are small, and lie in one project. The idle share is the CPU time of the 30 seconds after the catch-up,
plus one scan of all sessions for each 300 seconds. CPU and memory are the daemon's own, without the short-lived child
that maintains the store meanwhile. The delay is wall-clock time, the slowest of 3. The changes come 1,000 at a time.
"""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import psutil

from benchmarks.support.measure import DSH, judge, scratch_home
from benchmarks.support.sessions import Session
from dsh_resume.store import Store

SESSIONS, CHANGES, IN_A_ROUND = 5000, 10_000, 1000
IDLE, SCAN_INTERVAL = 30, 300
_PATIENCE = 600


def wait_until(probe: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not probe():
        if time.monotonic() > deadline:
            sys.exit("The daemon did not keep up.")
        time.sleep(0.05)


def wait_until_saved(store: Store, sessions: Sequence[Session]) -> None:
    def is_saved(session: Session) -> bool:
        newest = store.snapshots(adapter="cc", session_id=session.id, limit=1)
        return bool(newest) and store.files(newest[0].id)[0][1] == session.path.stat().st_size

    for session in sessions:
        wait_until(partial(is_saved, session))


def cpu(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def memory(process: psutil.Process) -> float:
    return process.memory_info().rss / 2**20


def main() -> None:
    with scratch_home() as home, Store(home.data / "store") as store:
        sessions = [Session(home, seed).grow(1) for seed in range(SESSIONS)]
        home.data.mkdir()
        (home.data / "config.yaml").write_text(f"storage: {{auto_snapshot_interval: {SCAN_INTERVAL}}}")
        began = time.monotonic()
        home.run(DSH, "daemon", "start")
        try:
            daemon = psutil.Process(int((home.data / "store/daemon.pid").read_text()))
            wait_until(lambda: "Caught up" in (home.data / "auto.log").read_text())
            wait_until_saved(store, sessions)
            before = cpu(daemon)
            print(
                f"Caught up on {SESSIONS:,} sessions in {time.monotonic() - began:.0f} s, with {before:.0f} s of CPU."
            )
            time.sleep(IDLE)
            idle, before, delays = (cpu(daemon) - before) / IDLE, cpu(daemon), []
            for session in sessions[:3]:
                session.grow(1)
                began = time.monotonic()
                wait_until_saved(store, [session])
                delays.append(time.monotonic() - began)
            scan = (cpu(daemon) - before) / len(delays)  # Each write costs one scan of all sessions.
            judge("idle, with a periodic scan's share, of a core", 100 * (idle + scan / SCAN_INTERVAL), 0.5, "%")
            judge("idle, memory", memory(daemon), 80, "MiB")
            judge("from a write to its snapshot, the slowest", max(delays), 5, "s")
            sizes = []
            for start in range(0, CHANGES, IN_A_ROUND):
                wait_until_saved(store, [session.grow(1) for session in sessions[start % SESSIONS :][:IN_A_ROUND]])
                sizes.append(memory(daemon))
            print(f"MiB after each {IN_A_ROUND:,} changes:", *(f"{size:.1f}" for size in sizes))
            judge(f"memory after {CHANGES:,} / {IN_A_ROUND:,} changes", sizes[-1] / sizes[0], 1.05)
        finally:
            home.run(DSH, "daemon", "stop")
