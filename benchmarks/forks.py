"""Measures what a copy of a stored session adds to the store, as a share of what it takes alone, IR included.

Run `python -m benchmarks.forks [SESSION_FILE…]`; by default it takes the public corpus's sessions of 2 MB and more.
The last figure is what looking for a delta base adds to the first capture of an unrelated session.
"""

import os
import re
import shutil
import sqlite3
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from dsh_resume.ops.capture import capture
from dsh_resume.ops.restore import restore
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_writer import Captured

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
LARGE, RUNS = 2_000_000, 5
UUID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def save(home: Path, session: Path) -> Captured:
    os.environ["DSH_RESUME_HOME"] = str(home)
    with Runtime() as runtime:
        return capture(session=session, runtime=runtime)


def used(home: Path) -> int:
    return (home / "store" / "store.db").stat().st_size


def share(scratch: Path, original: Path, copy: Path) -> float:
    """Return what the copy adds to a store that has the original, over what it adds to one that does not.

    Both stores exist beforehand, so that their empty tables count on neither side.
    """
    sizes = []
    for earlier in ([original], []):
        home = Path(tempfile.mkdtemp(dir=scratch))
        os.environ["DSH_RESUME_HOME"] = str(home)
        with Runtime() as runtime:
            files = [("seed", lambda: open(os.devnull, "rb"))]  # noqa: PTH123, SIM115 (the store closes it)
            runtime.store.save("none", "seed", files, title="", cwd=None, updated=None, observed=b"")
        for session in earlier:
            save(home, session)
        before = used(home)
        save(home, copy)
        sizes.append(used(home) - before)
    return sizes[0] / sizes[1]


def copies(scratch: Path, original: Path) -> list[Path]:
    """Return three copies: with a new session id, with every UUID new, and as `dsh restore` writes it."""
    captured, data = save(scratch / "origin", original), original.read_bytes()
    renamed = data.replace(captured.session_id.encode(), str(uuid.uuid5(uuid.NAMESPACE_OID, "fork")).encode())
    renewed = UUID.sub(lambda old: str(uuid.uuid5(uuid.NAMESPACE_OID, old[0].decode())).encode(), data)
    paths = [scratch / "renamed.jsonl", scratch / "renewed.jsonl"]
    for path, content in zip(paths, (renamed, renewed), strict=True):
        path.write_bytes(content)
    with Runtime() as runtime:
        return [*paths, Path(restore(captured.id, cwd=scratch, max_tokens=1 << 30, runtime=runtime).path)]


def search_cost(scratch: Path, sessions: Sequence[Path]) -> float:
    """Return the CPU time of a capture into a store of the other sessions, over the same without fingerprints."""
    *others, last = sessions
    for session in others:
        save(scratch / "crowded", session)

    def cost(fingerprints: bool) -> float:
        home = Path(shutil.copytree(scratch / "crowded", tempfile.mkdtemp(dir=scratch), dirs_exist_ok=True))
        if not fingerprints:
            with closing(sqlite3.connect(home / "store" / "store.db")) as db, db:
                db.execute("DELETE FROM landmark")
        start = time.process_time()
        save(home, last)
        return time.process_time() - start

    return statistics.median(cost(True) / cost(False) for _ in range(RUNS))


def main(sessions: Sequence[Path] = ()) -> None:
    sessions = sessions or sorted(path for path in CORPUS.rglob("*.jsonl") if path.stat().st_size >= LARGE)
    if not sessions:
        raise SystemExit(f"There is no corpus in {CORPUS}: name some session files.")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        os.environ.clear()
        os.environ.update(HOME=str(scratch), USERPROFILE=str(scratch), PATH=str(scratch))
        print(f"{'':30} {'new session id':>15} {'every UUID new':>15} {'restored copy':>15}")
        for session in sessions:
            shares = (f"{share(scratch, session, copy):13.3f} x" for copy in copies(scratch, session))
            print(f"{session.stem[-30:]:30}", *shares)
        if len(sessions) > 1:
            print(f"unrelated capture, with and without fingerprints to match {search_cost(scratch, sessions):.2f} x")


if __name__ == "__main__":
    main([Path(name).resolve() for name in sys.argv[1:]])
