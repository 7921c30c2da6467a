"""Measures what capturing one thread costs in a database with 1,000 others, as a multiple of what it costs alone.

Each figure is the median ratio of CPU time in 5 pairs of first captures.
"""

import os
import shutil
import sqlite3
import statistics
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

from dsh_resume.ops.capture import capture
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.sessions import list_sessions
from dsh_synapse import database
from dsh_synapse.messages import serialized
from dsh_synapse.records import pack

OTHERS, MESSAGES, RUNS, THREAD = 1000, 100, 5, "thread-0500"


def build(project: Path, threads: list[str]) -> Path:
    """Create a database whose threads grow side by side, so that the rows of one are all over the file."""
    path = project / ".synapse" / "checkpoints.sqlite"
    checkpoint = pack({"v": 4, "ts": "2026-01-05T10:00:00+00:00", "channel_values": {}})
    with database.saving(path) as db:
        for step in range(MESSAGES):
            key, parent = f"{step:08}", f"{step - 1:08}" if step else None
            messages = pack([serialized({"type": "ai" if step % 2 else "human", "content": f"Message {step}. " * 40})])
            checkpoints = [(thread, key, parent, checkpoint) for thread in threads]
            db.executemany("INSERT INTO checkpoints VALUES (?, '', ?, ?, 'msgpack', ?, '{}')", checkpoints)
            writes = [(thread, key, messages) for thread in threads]
            db.executemany("INSERT INTO writes VALUES (?, '', ?, 'task', 0, 'messages', 'msgpack', ?)", writes)
    with closing(sqlite3.connect(path.with_name("sessions.sqlite"))) as db, db:
        db.execute("CREATE TABLE sessions (thread_id TEXT PRIMARY KEY, title, model)")
        db.executemany("INSERT INTO sessions VALUES (?, 'A title', NULL)", [(thread,) for thread in threads])
    return path


def cost(project: Path, session: str) -> float:
    os.environ["DSH_RESUME_HOME"] = str(project / "dsh")
    shutil.rmtree(project / "dsh" / "store", ignore_errors=True)
    with chdir(project), Runtime() as runtime:
        list_sessions(runtime, adapter="synapse")  # The cache holds every thread, as it does in use.
        start = time.process_time()
        captured = capture(adapter="synapse", session=session, runtime=runtime)
        seconds = time.process_time() - start
    assert (captured.messages, captured.unchanged) == (MESSAGES, False)
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch).resolve()
        os.environ.clear()
        os.environ.update(HOME=str(home), USERPROFILE=str(home), PATH=os.defpath)
        alone, crowded = home / "alone", home / "crowded"
        small, large = build(alone, [THREAD]), build(crowded, [f"thread-{at:04}" for at in range(OTHERS + 1)])
        print(f"database size            {large.stat().st_size / small.stat().st_size:7.2f} x")
        for label, many, one in (("FILE#THREAD", f"{large}#{THREAD}", f"{small}#{THREAD}"), ("id", THREAD, THREAD)):
            ratio = statistics.median(cost(crowded, many) / cost(alone, one) for _ in range(RUNS))
            print(f"capture by {label:<13} {ratio:7.2f} x")


if __name__ == "__main__":
    main()
