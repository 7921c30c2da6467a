"""Measures capture and restore at 500 MB against 50 MB, and saving 10 kB more of 1 GB against hashing it.

The session is generated, and is restored into pi. The figure for 50 MB is the median of 3, and 500 MB is run once.

Saving is the first step of a capture, measured as a process of its own (the median of 3). It is one pass of hashing, so
its ratio differs from 1 by noise. `dsh capture`, which is run once, then reads the whole session again to make its IR.
"""

import sys

from benchmarks.support.measure import DSH, Cost, Home, judge, medians, scratch_home, show
from benchmarks.support.sessions import MB, Session

_HASH = "import hashlib, sys; hashlib.file_digest(open(sys.argv[1], 'rb'), 'sha256')"
_SAVE = """
import sys
from dsh_resume.ops.snapshot_writer import save_snapshot
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.runtime import Runtime

with Runtime() as runtime:
    _, unchanged = save_snapshot(runtime, choose_session(runtime, "cc", sys.argv[1]))
assert not unchanged
"""


def moved(home: Home, session: Session) -> Cost:
    home.clear("dsh", ".pi")
    captured = home.run(DSH, "capture", "--session", session.path)
    restored = home.run(DSH, "restore", "latest", "--adapter", "pi")
    home.clear(".pi")
    return captured.then(restored)


def appended(home: Home, session: Session) -> None:
    session.grow(1000 * MB - session.path.stat().st_size)
    home.run(sys.executable, "-c", _SAVE, session.path)
    costs = medians(
        3,
        {
            "SHA-256": lambda: home.run(sys.executable, "-c", _HASH, session.path),
            "save": lambda: home.run(sys.executable, "-c", _SAVE, session.grow(10_000).path),
        },
    )
    home.run(DSH, "capture", "--session", session.path)
    costs["dsh capture"] = home.run(DSH, "capture", "--session", session.grow(10_000).path)
    judge("saving 10 kB more of 1 GB / SHA-256", costs["save"].cpu / costs["SHA-256"].cpu, 1.5)
    judge("its peak memory", costs["save"].memory, 200, "MiB")
    print(f"{'dsh capture, which reads too / SHA-256':<46} {costs['dsh capture'].cpu / costs['SHA-256'].cpu:8.2f} x")
    for name, cost in costs.items():
        show(name, cost)


def main() -> None:
    with scratch_home() as home:
        session = Session(home).grow(50 * MB)
        small = medians(3, {"": lambda: moved(home, session)})[""]
        large = moved(home, session.grow(450 * MB))
        judge("capture and restore, 500 MB / 50 MB", large.cpu / small.cpu, 12)
        judge("their peak memory", large.memory, 400, "MiB")
        show("50 MB", small)
        show("500 MB", large)
        appended(home, session)
