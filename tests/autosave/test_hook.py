"""`dsh hook`, run by a shell as an agent runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from dsh_resume.autosave.hook import Role, SessionLocks
from dsh_resume.store import Store
from tests.conformance.processes import wait_until
from tests.support.hooks import end_hooks, hook_processes, wait_for_hooks


@pytest.fixture
def fire(dsh):
    def fire(event, session=None, agent="cc", **fields):
        (installed,) = dsh.json("hooks", "install", "--adapter", agent)
        with Path(installed["file"]).open() as file:
            command = json.load(file)["hooks"]["Stop"][0]["hooks"][0]["command"]
        if session:
            event = json.dumps({"hook_event_name": event, "transcript_path": str(session.path), **fields})
        env = {**os.environ, "DSH_RESUME_HOME": str(dsh.home / "elsewhere")}
        process = subprocess.run(command, shell=True, input=event, text=True, capture_output=True, env=env, timeout=60)
        assert (process.returncode, process.stdout, process.stderr) == (0, "", "")

    yield fire
    end_hooks(dsh.data)


def snapshots(dsh):
    with Store(dsh.store) as store:
        return store.snapshots()


def wait_for(dsh, *triggers):
    wait_until(
        lambda: tuple(snapshot.trigger for snapshot in snapshots(dsh)) == triggers,
        lambda: f"Snapshots: {snapshots(dsh)}",
    )


def test_the_agent_waits_for_no_library(dsh):
    script = "import sys; from dsh_resume.__main__ import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", script, "hook", "cc", f"DSH_RESUME_HOME={dsh.data}"]
    loaded = subprocess.run(command, input='{"hook_event_name": "New"}', capture_output=True, text=True).stdout.split()
    wait_for_hooks(dsh.data)
    assert "dsh_resume.autosave.hook_entry" in loaded
    assert not {"click", "msgspec", "dsh_resume.errors"}.intersection(loaded)


def test_a_burst_is_one_snapshot_with_the_last_state(dsh, fire):
    """The test stands in for a snapshot that takes long. A module of the project must not be imported."""
    (dsh.project / "msgspec.py").write_text("raise SystemExit")
    session = dsh.session()
    locks = SessionLocks(dsh.data, session.path)
    locks.acquire(Role.SAVING)
    for _ in range(3):
        session.append(b"{}\n")
        fire("PostToolBatch", session)
    wait_until(lambda: len(hook_processes(dsh.data)) == 1, lambda: "The events were not merged.")
    locks.release(Role.SAVING)

    wait_for(dsh, "mid-turn")
    with Store(dsh.store) as store:
        assert store.files(snapshots(dsh)[0].id)[0][1] == session.path.stat().st_size
    fire("Stop", session)
    wait_for(dsh, "turn-end")


def test_the_end_of_a_turn_waits_for_its_record_and_for_nothing_else(dsh, fire):
    session = dsh.session("codex")
    assert SessionLocks(dsh.data, session.path).try_acquire(Role.BATCHING)
    fire("Stop", session, "codex", turn_id="t2")
    with pytest.raises(AssertionError):
        wait_until(lambda: snapshots(dsh), str, seconds=0.8)
    session.append(b'{"type":"event_msg","payload":{"type":"task_complete","turn_id":"t2"}}\n')

    wait_for(dsh, "turn-end")
    with Store(dsh.store) as store:
        assert store.files(snapshots(dsh)[0].id)[0][1] == session.path.stat().st_size


def test_without_a_daemon_or_an_exit_the_newest_is_read_and_the_rest_pruned(dsh, fire):
    dsh.configure("storage: {max_snapshots: 1, auto_snapshot_interval: 1}")
    session = dsh.session()
    fire("PreCompact", session)
    wait_for(dsh, "compaction")
    session.append(b"{}\n")
    fire("Stop", session)
    wait_for_hooks(dsh.data)
    assert [(snapshot.trigger, snapshot.reader is not None) for snapshot in snapshots(dsh)] == [("turn-end", True)]


@pytest.mark.parametrize("config", ["exclude: [my project]", "adapters: {cc: {enabled: false}}"])
def test_the_config_excludes_sessions(dsh, config):
    dsh.configure(config)
    event = json.dumps({"hook_event_name": "SessionEnd", "transcript_path": str(dsh.session().path)})
    command = [sys.executable, "-m", "dsh_resume", "hook", "cc", f"DSH_RESUME_HOME={dsh.data}"]
    subprocess.run(command, input=event, text=True, check=True)
    wait_for_hooks(dsh.data)
    assert (snapshots(dsh), (dsh.data / "auto.log").exists()) == ([], False)


def test_errors_show_in_status_and_an_exit_without_a_session_is_none(dsh, fire):
    gone, garbled = dsh.session(), dsh.session()
    gone.path.unlink()
    garbled.path.write_text("Dear diary\n")
    fire("SessionEnd", gone)
    fire("Stop", garbled)
    fire("not JSON")
    wait_for_hooks(dsh.data)

    (status,) = dsh.json("hooks", "status", "--adapter", "cc")
    assert [note["kind"] for note in status["notes"]] == ["hook-error"] * 2
    messages = " ".join(note["message"] for note in status["notes"])
    assert all(text in messages for text in ("cannot read", f"{garbled.path} is not a session"))
