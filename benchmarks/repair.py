"""Damages a store of 100 sessions again and again, and counts the sessions that `verify --repair` cannot bring back.

Run `python -m benchmarks repair`, or `python -m benchmarks.repair [DAMAGES [SHAPE…]]`. No agent's file and no remote is
left. A session counts as lost unless its last snapshot comes back under its id, byte for byte.

Nine damages in ten are 4 KiB of zeros or noise, the file's first blocks among them. The tenth cuts up to 4 KiB off its
end. Further runs have no recovery file, or cut off the last 1%, 10% and 50% of the file.
"""

import hashlib
import os
import random
import shutil
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.support.measure import Home, judge, scratch_home
from benchmarks.support.sessions import Session
from dsh_resume import api
from dsh_resume.ops.runtime import Runtime

SESSIONS, DAMAGES, BLOCK, TARGET = 100, 200, 4096, 10


class Shape(NamedTuple):
    """Each session is captured `snapshots` times, and has grown by about `step` bytes each time."""

    snapshots: int
    step: int
    collected: bool


SHAPES = {
    "prompts": Shape(1, 1, collected=True),
    "short": Shape(2, 8_000, collected=False),
    "short-gc": Shape(2, 8_000, collected=True),
}


def runtime_of(home: Home) -> Runtime:
    return Runtime(cwd=home.project, home=home.path, env={"DSH_RESUME_HOME": str(home.data)})


def fill(home: Home, shape: Shape) -> dict[str, tuple[str, bytes]]:
    """Capture the sessions and delete their files. Return the name and the hash of each last snapshot's file, by id."""
    sessions = [Session(home, seed) for seed in range(SESSIONS)]
    with runtime_of(home) as runtime:
        for _ in range(shape.snapshots):
            ids = [api.capture(session=each.grow(shape.step).path, runtime=runtime).id for each in sessions]
        if shape.collected:
            api.gc(runtime=runtime)
    files = [(each.path.name, hashlib.sha256(each.path.read_bytes()).digest()) for each in sessions]
    home.clear(".claude")
    return dict(zip(ids, files, strict=True))


def damaged(data: bytes, count: int) -> Iterator[bytes]:
    """Yield the file with a block of zeros or noise, or without its last 1 to 4,096 bytes.

    The first eight blocks, which hold the header and the roots of all tables, are always among those that are hit.
    """
    rng = random.Random(0)
    for number in range(count):
        if number % 10 == 9:
            yield data[: -BLOCK if number == 9 else -rng.randint(1, BLOCK)]
            continue
        start = number * BLOCK if number < 8 else rng.randrange(len(data) - BLOCK)
        start -= start % BLOCK if number % 4 else 0
        yield data[:start] + (rng.randbytes(BLOCK) if number % 2 else bytes(BLOCK)) + data[start + BLOCK :]


def count_lost(home: Home, intact: Path, data: bytes, files: dict[str, tuple[str, bytes]], *, copy: bool) -> int:
    """Repair a store with this file, and end the benchmark if the repair leaves damage or hides a loss."""
    shutil.rmtree(home.data)
    store = Path(shutil.copytree(intact, home.data / "store"))
    (store / "store.db").write_bytes(data)
    if not copy:
        (store / "store.db-recovery").unlink()
    with runtime_of(home) as runtime:
        findings = api.verify(repair=True, runtime=runtime).findings
        lost = [key for key, (name, digest) in files.items() if _digest(runtime, key, name) != digest]
    kinds, named = {finding.kind for finding in findings}, {finding.id for finding in findings}
    if kinds & {"store-damaged", "snapshot-damaged"} or not (named.issuperset(lost) or "catalog-incomplete" in kinds):
        sys.exit(f"The repair lost {lost}, and reported {findings}")
    return len(lost)


def _digest(runtime: Runtime, key: str, name: str) -> bytes | None:
    return hashlib.sha256(b"".join(runtime.store.chunks(key, name))).digest() if runtime.store.get(key) else None


def main(damages: int = DAMAGES, names: Sequence[str] = tuple(SHAPES)) -> None:
    for name in names:
        with scratch_home() as home:
            os.environ.clear()
            os.environ.update(HOME=str(home.path), PATH="")
            files = fill(home, SHAPES[name])
            intact = Path(shutil.copytree(home.data / "store", home.path / "intact"))
            data, copy_size = (intact / "store.db").read_bytes(), (intact / "store.db-recovery").stat().st_size
            print(f"{name}: store.db has {len(data):,} bytes, and the recovery file {copy_size / len(data):.1%} of it")
            lost = [count_lost(home, intact, each, files, copy=True) for each in damaged(data, damages)]
            judge(f"  lost in the worst of {damages} (mean {statistics.mean(lost):.1f})", max(lost), TARGET, "sessions")
            lost = [count_lost(home, intact, each, files, copy=False) for each in damaged(data, damages // 5)]
            print(f"  without the recovery file, of {len(lost)}: worst {max(lost)}, mean {statistics.mean(lost):.1f}")
            for percent in (1, 10, 50):
                cut = data[: len(data) * (100 - percent) // 100]
                print(f"  lost with the last {percent}% cut off: {count_lost(home, intact, cut, files, copy=True)}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else DAMAGES, sys.argv[2:] or tuple(SHAPES))
