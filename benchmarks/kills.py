"""Kills concurrent captures, gc runs and restores at random, then looks for anything lost or half-written.

Run `python -m benchmarks.kills [KILLS]`. It needs `fork`: workers start warm, so a kill meets work and not an import.

Five processes work on one store. One of them gets a SIGKILL every 40 ms on average and is replaced, and each 100 kills
have a new store. Every snapshot that was reported saved is then compared with its source, every other one is read
through its checksums, and every restored session must have all its records.
"""

import io
import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from dsh_resume import api
from dsh_resume.ops.gc import gc
from dsh_resume.ops.runtime import Runtime

KILLS, PER_STORE, SESSIONS, PAUSE = 1000, 100, 3, 0.04


def session(number: int, turns: int, cwd: Path) -> bytes:
    """Return a Claude Code session. More turns extend fewer, and sessions differ in their ids alone, as forks do."""
    rng, records = random.Random(0), []
    for at in range(2 * turns):
        role = "assistant" if at % 2 else "user"
        message = {"role": role, "id": f"msg_{at}", "content": [{"type": "text", "text": rng.randbytes(90).hex()}]}
        links = {"uuid": f"m{at}", "parentUuid": f"m{at - 1}" if at else None, "sessionId": f"s{number}"}
        records.append(
            {"type": role, **links, "cwd": str(cwd), "timestamp": "2026-01-05T10:00:00Z", "message": message}
        )
    return "".join(json.dumps(record) + "\n" for record in records).encode()


class Trial:
    """A trial on one store. A worker logs each job after its command has returned, in one write."""

    def __init__(self, home: Path) -> None:
        self.home, self._log = home, home / "log"
        (home / "dsh").mkdir()
        (home / "dsh" / "config.yaml").write_text("storage: {max_snapshots: 2}")
        self.capture()
        self.restore()
        self.collect()
        self._overhead = next(self._records(path) - 2 * turns for path, turns in self._restored())

    def log(self, *fields: object) -> None:
        with self._log.open("ab", buffering=0) as file:
            file.write(b"\n" + json.dumps(fields).encode())

    def logged(self) -> list[list[str]]:
        entries = []
        for line in self._log.read_bytes().splitlines():
            with suppress(ValueError):
                entries.append(json.loads(line))
        return entries

    def capture(self) -> None:
        number, turns = random.randrange(SESSIONS), random.randint(1, 60)
        file = self.home / f"{os.getpid()}" / f"s{number}.jsonl"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(session(number, turns, self.home))
        with warnings.catch_warnings(action="ignore"):  # A shorter state than one that is stored gets a warning.
            self.log("saved", api.capture(adapter="cc", session=file).id, number, turns)

    def capture_automatically(self) -> None:
        """Save a snapshot with a random end, so that pruning removes streams that other captures are building on."""
        number = random.randrange(SESSIONS)
        data = session(number, 60, self.home) + random.randbytes(200)
        with Runtime() as runtime:
            files = [(f"s{number}.jsonl", lambda: io.BytesIO(data))]
            runtime.store.save("cc", f"s{number}", files, title="", cwd=None, updated=0, observed=b"", trigger="idle")
        self.log("automatic")
        time.sleep(PAUSE)

    def collect(self) -> None:
        with Runtime() as runtime:
            collected = gc(runtime=runtime)
        self.log("failed" if collected.notes else "collected", repr(collected))

    def restore(self) -> None:
        """Restore a saved snapshot into a folder whose name says how many turns the new session must have."""
        _, key, _, turns = random.choice([entry for entry in self.logged() if entry[0] == "saved"])
        folder = self.home / "projects" / str(turns)
        folder.mkdir(parents=True, exist_ok=True)
        api.restore(key, adapter="pi", cwd=folder)
        self.log("restored")

    def start(self, job: Callable[[], None]) -> int:
        if pid := os.fork():
            return pid
        try:
            while True:
                job()
        except Exception:  # noqa: BLE001 (any failure is a finding)
            self.log("failed", traceback.format_exc())
        finally:
            os._exit(1)

    def run(self, kills: int, rng: random.Random) -> None:
        jobs = [self.capture, self.capture, self.capture_automatically, self.collect, self.restore]
        pids = [self.start(job) for job in jobs]
        try:
            for _ in range(kills):
                time.sleep(rng.expovariate(1 / PAUSE))
                which = rng.randrange(len(jobs))
                _kill(pids[which])
                pids[which] = self.start(jobs[which])
        finally:
            for pid in pids:
                _kill(pid)

    def findings(self) -> Counter[str]:
        self.collect()
        counts = Counter(entry[0] for entry in self.logged())
        with Runtime() as runtime:
            for kind, *details in self.logged():
                if kind == "failed":
                    print(*details, file=sys.stderr)
                elif kind == "saved":
                    key, number, turns = details
                    counts["lost"] += _main_file(runtime, key) != session(int(number), int(turns), self.home)
            counts["damaged"] = sum(_main_file(runtime, snapshot.id) is None for snapshot in runtime.store.snapshots())
        counts["half"] = sum(self._records(path) != self._overhead + 2 * turns for path, turns in self._restored())
        return counts

    def _restored(self) -> list[tuple[Path, int]]:
        files = (self.home / ".pi").rglob("*.jsonl")
        return [(path, int(path.parent.name.strip("-").rpartition("-")[2])) for path in files]

    @staticmethod
    def _records(path: Path) -> int:
        try:
            return len([json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]])
        except ValueError:
            return 0


def _kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def _main_file(runtime: Runtime, key: str) -> bytes | None:
    try:
        return b"".join(runtime.store.chunks(key, runtime.store.files(key)[0][0]))
    except api.DshError:
        return None


def main(kills: int = KILLS) -> None:
    counts: Counter[str] = Counter()
    rng = random.Random(0)
    for first in range(0, kills, PER_STORE):
        with tempfile.TemporaryDirectory() as scratch:
            home = Path(scratch).resolve()
            environment = {"HOME": str(home), "DSH_RESUME_HOME": str(home / "dsh"), "PATH": ""}
            with patch.dict(os.environ, environment, clear=True):
                trial = Trial(home)
                trial.run(min(PER_STORE, kills - first), rng)
                counts.update(trial.findings())
    print(f"{kills} kills, beside {counts['automatic']} automatic captures and {counts['collected']} finished gc runs")
    print(f"lost ÷ reported saved, target 0     {counts['lost']} / {counts['saved']}")
    print(f"half-written ÷ restored, target 0   {counts['half']} / {counts['restored']}")
    print(f"damaged snapshots; failed commands  {counts['damaged']}; {counts['failed']}")
    if any(counts[kind] for kind in ("lost", "half", "damaged", "failed")):
        raise SystemExit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
