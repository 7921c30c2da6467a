"""Writers that race or are killed lose nothing that they reported as saved."""

import io
import random
import subprocess
import sys
import time
from pathlib import Path

from dsh_resume.store import Store
from tests.store.helpers import lines, read, read_ir, save, saved_id

WRITER = """
import sys
from pathlib import Path
from dsh_resume.store import Store
from tests.store.helpers import lines, put_ir, saved_id

print(flush=True)
sys.stdin.read()
for count in range(1, int(sys.argv[3])):
    data = lines(count) + (sys.argv[2].encode() if count % 3 == 0 else b"")
    with Store(Path(sys.argv[1])) as store:
        id_ = saved_id(store, data)
        put_ir(store, id_, data.upper())
    sys.stdout.write(f"{id_} {data.hex()}\\n")
    sys.stdout.flush()
"""


def start_together(store, tags, count):
    commands = [[sys.executable, "-c", WRITER, store.path, tag, str(count)] for tag in tags]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[2]}
    writers = [subprocess.Popen(command, **options) for command in commands]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    return writers


def reported(writer):
    with writer:
        whole = [line.split() for line in writer.stdout if line.endswith("\n")]
    return {id_: bytes.fromhex(data) for id_, data in whole}


def assert_intact(store, snapshots):
    for id_, data in snapshots.items():
        assert (read(store, id_), read_ir(store, id_)) == (data, data.upper())


def test_processes_race_to_create_the_store_and_save_one_session(store):
    writers = start_together(store, "abcd", 13)
    snapshots = {id_: data for writer in writers for id_, data in reported(writer).items()}
    assert [writer.returncode for writer in writers] == [0] * 4
    assert len(store.snapshots()) == len(snapshots) == 8 + 4 * 4
    assert_intact(store, snapshots)


def test_killed_writers_leave_only_whole_snapshots(store):
    rng, snapshots = random.Random(0), {}
    for round_ in range(4):
        writers = start_together(store, [f"{round_}{tag}" for tag in "abc"], 1000)
        for writer in writers:
            id_, data = writer.stdout.readline().split()
            snapshots[id_] = bytes.fromhex(data)
            time.sleep(rng.uniform(0, 0.05))
            writer.kill()
            snapshots |= reported(writer)
    assert_intact(store, snapshots)
    assert all(read(store, snapshot.id).startswith(lines(1)) for snapshot in store.snapshots())


def test_another_writer_appends_between_reading_and_committing(store):
    saved_id(store, lines(5))
    theirs = []

    def overtaken():
        with Store(store.path) as other:
            theirs.append(saved_id(other, lines(5) + b"theirs"))
        return io.BytesIO(lines(5) + b"ours")

    ours, _ = save(store, {"main": overtaken})
    assert (read(store, ours.id), read(store, theirs[0])) == (lines(5) + b"ours", lines(5) + b"theirs")
    assert ours.parent == theirs[0]
