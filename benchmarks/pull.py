"""Measures first pulls from a folder and from SeaweedFS: of a long history, and of many sessions over a slow line.

An empty store pulls, and SeaweedFS listens on loopback. The history is one session with a snapshot after each turn of
at least 20 kB. For the 1,000 sessions, each request first waits 30 ms. Each figure is the best of 3. The clock time
needs an idle core, because a pull stores what has come while it makes 16 requests at a time.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from benchmarks.support.measure import DSH, Home, judge, scratch_home
from benchmarks.support.sessions import Session
from dsh_resume.ops import remote
from dsh_resume.ops.capture import capture
from dsh_resume.ops.pull import pull
from dsh_resume.ops.runtime import Runtime

TURN_BYTES = 20_000
SESSIONS = 1000
DELAY = 0.03
RUNS = 3


class Place(NamedTuple):
    """Where remotes lie, and the start of the command line and the variables that reach them."""

    label: str
    url: str
    prefix: Sequence[str]
    variables: dict[str, str]

    def run(self, data: Path, name: str, *command: str | Path) -> str:
        """Run a command on the machine whose store is in `data`, with the remote `name` of this place."""
        data.mkdir(exist_ok=True)
        (data / "config.yaml").write_text(f"remotes: {{team: {json.dumps(f'{self.url}/{name}')}}}")
        environment = self.variables | {"HOME": str(data), "DSH_RESUME_HOME": str(data), "PATH": os.defpath}
        root = Path(__file__).parents[1]
        return subprocess.check_output([*self.prefix, *command], env=environment, cwd=root, text=True)


class Measured(NamedTuple):
    """One pull: its seconds by the clock, its CPU seconds without and with Python's start, and its counts."""

    clock: float
    cpu: float
    process_cpu: float
    requests: int
    snapshots: int


def measure_pull(delay: float) -> Measured:
    """Pull in this process. Each request waits for `delay` seconds before it is made."""
    requests: list[None] = []

    def delayed(call: Callable[..., object], *arguments: object) -> object:
        requests.append(None)
        time.sleep(delay)
        return call(*arguments)

    with Runtime() as runtime:
        backend: Any = remote.open_backend(runtime.settings.remotes["team"].url)
        backend.get, backend.names = partial(delayed, backend.get), partial(delayed, backend.names)
        with patch.object(remote, "open_backend", return_value=backend):
            clock, cpu = time.monotonic(), time.process_time()
            snapshots = len(pull(runtime=runtime).snapshots)
    return Measured(time.monotonic() - clock, time.process_time() - cpu, time.process_time(), len(requests), snapshots)


def fill(home: Home, name: str, sessions: int, turns: int, size: int) -> None:
    """Make the store `name`, with a snapshot of each turn of each session."""
    with Runtime(home=home.path, cwd=home.project, env={"DSH_RESUME_HOME": str(home.path / name)}) as runtime:
        for seed in range(sessions):
            session = Session(home, seed)
            for _ in range(turns):
                capture(adapter="cc", session=session.grow(size).path, runtime=runtime)
            session.path.unlink()


def first_pull(home: Home, place: Place, name: str, snapshots: int, delay: float = 0) -> Measured:
    """Push the store `name`, and return the best figures of several pulls into empty stores."""
    (home.path / "remotes" / name).mkdir(parents=True, exist_ok=True)
    place.run(home.path / name, name, DSH, "push", "--allow-secrets")  # Python's own source has example passwords
    runs = []
    for _ in range(RUNS):
        home.clear("new")
        output = place.run(home.path / "new", name, sys.executable, "-m", "benchmarks.pull", str(delay))
        runs.append(Measured(*json.loads(output)))
    if any(run.snapshots != snapshots for run in runs):
        sys.exit(f"A pull did not bring all {snapshots} snapshots: {runs}")
    return Measured._make(map(min, zip(*runs, strict=True)))


def report(home: Home, place: Place) -> None:
    short, long = first_pull(home, place, "short", 25), first_pull(home, place, "long", 250)
    print(f"{place.label}: 25 turns take {short.process_cpu:.2f} s of CPU, and 250 take {long.process_cpu:.2f} s")
    judge("  250 turns ÷ 25", long.process_cpu / short.process_cpu, 12)
    judge("  the same without Python's start", long.cpu / short.cpu, 12)
    many = first_pull(home, place, "many", SESSIONS, DELAY)
    print(f"  {SESSIONS:,} sessions: {many.requests:,} requests, {many.clock:.1f} s by the clock, {many.cpu:.1f} s CPU")
    print(f"  CPU time ÷ the sum of the delays: {many.cpu / (many.requests * DELAY):.2f}")
    judge("  clock time ÷ that sum (needs an idle core)", many.clock / (many.requests * DELAY), 0.25)


def main() -> None:
    from tests.transfer.remotes.seaweed import Seaweed  # The measured process must not pay for this import.

    with scratch_home() as home:
        fill(home, "short", 1, 25, TURN_BYTES)
        fill(home, "long", 1, 250, TURN_BYTES)
        fill(home, "many", SESSIONS, 1, TURN_BYTES)
        report(home, Place("folder", str(home.path / "remotes"), [], {}))
        (folder := home.path / "seaweed").mkdir()
        with closing(Seaweed(folder)) as server:
            server.start()
            server.wait()
            report(home, Place("SeaweedFS", "s3://snapshots", server.prefix, server.environment))


if __name__ == "__main__":
    print(json.dumps(measure_pull(float(sys.argv[1]))))
