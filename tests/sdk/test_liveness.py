import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dsh_resume.sdk import Owner, liveness

CLOSED = Owner(False)


def test_a_claim_counts_only_for_the_process_that_made_it():
    claims = [("open", os.getpid(), time.time()), ("reused", os.getpid(), 1.0), ("gone", 2**31 - 2, None)]
    owners = liveness.by_pid(["open", "reused", "gone", "unclaimed"], claims)
    assert owners == {"open": Owner(True, os.getpid()), "reused": CLOSED, "gone": CLOSED, "unclaimed": CLOSED}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its locks")
def test_a_lock_counts_only_while_it_is_held(tmp_path, monkeypatch):
    locks = {name: tmp_path / name for name in ("held", "stale", "absent")}
    locks["held"].touch()
    locks["stale"].touch()
    monkeypatch.setattr(liveness, "_PROCESSES", tmp_path)
    assert liveness.by_lock(locks) == {"absent": CLOSED}
    (tmp_path / "locks").write_text(f"1: FLOCK ADVISORY WRITE 77 00:1f:{locks['held'].stat().st_ino} 0 EOF\n")
    assert liveness.by_lock(locks) == {"held": Owner(True, 77), "stale": CLOSED, "absent": CLOSED}


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="only Linux lists open files")
def test_an_open_database_proves_nothing_of_its_sessions(tmp_path):
    with (tmp_path / "a").open("w"):
        owners = liveness.by_open_file({"a": tmp_path / "a", "b": tmp_path / "b"})
    assert owners == {"a": Owner(None, os.getpid()), "b": CLOSED}


def test_the_last_file_written_in_an_agents_folder_is_open(tmp_path):
    script = tmp_path / f"agent{os.getpid()}.py"
    script.write_text("print(flush=True); input()")
    files = {name: tmp_path / f"{name}.jsonl" for name in ("old", "elsewhere", "new")}
    with subprocess.Popen(
        [sys.executable, script], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as agent:
        agent.stdout.readline()
        for number, path in enumerate(files.values()):
            path.touch()
            os.utime(path, (time.time() + 100 * number,) * 2)
        folders = {path: "/other" if name == "elsewhere" else str(tmp_path.resolve()) for name, path in files.items()}
        owners = liveness.by_folder(files, folders.get, scripts=[script.stem])
        agent.communicate(b"\n")
    assert owners == {"elsewhere": CLOSED, "new": Owner(True, agent.pid)}
