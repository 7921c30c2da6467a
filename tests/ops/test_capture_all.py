"""`capture --all` opens no unchanged session, and misses no change: skipping gives what reading everything gives."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from dsh_resume.ops import capture_stamps, capture_workers, snapshot_writer
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.store import Store
from tests.store.helpers import sql
from tests.support.windows import IS_WINDOWS


@pytest.fixture
def sessions(dsh, monkeypatch):
    """One captured session of each agent. Their files count as settled at once."""
    monkeypatch.setattr(capture_stamps, "_FINE_TICK", -1)
    monkeypatch.setattr(capture_stamps, "_COARSE_TICK", -1)
    made = {agent: dsh.session(agent, started=10 * n) for n, agent in enumerate(("cc", "codex", "pi"))}
    spill = {"role": "bashExecution", "command": "make", "output": "", "fullOutputPath": str(pi_spill(dsh))}
    made["pi"].append(json.dumps({"type": "message", "id": "spilled", "message": spill}).encode() + b"\n")
    write(made["cc"].path.with_suffix("") / "tool-results/old.txt", "old")
    assert len(dsh.json("capture", "--all")) == 3
    return made


def pi_spill(dsh):
    return dsh.home / "pi-bash-0123456789abcdef.log"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def changed(dsh, *options):
    return [result["adapter"] for result in dsh.json("capture", "--all", *options) if not result["unchanged"]]


def test_unchanged_sessions_are_not_opened_and_are_reported_as_if_they_were(dsh, sessions, monkeypatch):
    dsh("tag", dsh.json("list")[0]["id"], "good")
    opened, real_open = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *args, **kw: opened.append(path) or real_open(path, *args, **kw))
    skipped = dsh.json("capture", "--all")
    assert not {session.path for session in sessions.values()} & set(opened)

    (dsh.data / "cache/capture-stamps").write_bytes(b"damaged")
    assert dsh.json("capture", "--all") == skipped
    assert {session.path for session in sessions.values()} <= set(opened)


def rewrite_keeping_size_and_time(dsh, sessions):
    if IS_WINDOWS:
        pytest.skip("on Windows `ctime` is the time of creation, so a rewrite that sets `mtime` back is not seen")
    path = sessions["cc"].path
    before, data = path.stat(), path.read_bytes()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(data.replace(b"It is fixed.", b"It is wrong."))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def codex_subagent(dsh, sessions):
    child = dsh.session("codex", started=11)
    header, rest = child.path.read_text().split("\n", 1)
    record = json.loads(header)
    record["payload"]["source"] = {"subagent": {"thread_spawn": {"parent_thread_id": sessions["codex"].id}}}
    child.path.write_text(f"{json.dumps(record)}\n{rest}")


def side_file(name):
    return lambda _dsh, sessions: write(sessions["cc"].path.with_suffix("") / name, '{"customTitle": "New"}')


def codex_title(dsh, sessions):
    write(dsh.home / ".codex/session_index.jsonl", json.dumps({"id": sessions["codex"].id, "thread_name": "New"}))


CHANGES = {
    "a rewrite": (["cc"], rewrite_keeping_size_and_time),
    "a new spill": (["cc"], side_file("tool-results/new.txt")),
    "a changed spill": (["cc"], side_file("tool-results/old.txt")),
    "a lost spill": (["cc"], lambda _, made: (made["cc"].path.with_suffix("") / "tool-results/old.txt").unlink()),
    "a subagent's details": (["cc"], side_file("subagents/agent-1.meta.json")),
    "a title": (["cc"], side_file("custom-title.json")),
    "a task": (["cc"], lambda dsh, made: write(dsh.home / ".claude/tasks" / made["cc"].id / "1.json", "{}")),
    "a title in an index": (["codex"], codex_title),
    "a subagent's thread": (["codex", "codex"], codex_subagent),
    "a spill that is back": (["pi"], lambda dsh, _: write(pi_spill(dsh), "output")),
    "a forgotten session": (["pi"], lambda dsh, made: dsh.json("forget", "--session", made["pi"].id, "--yes")),
    "a removed store": (["cc", "codex", "pi"], lambda dsh, _: dsh.store.rename(dsh.data / "old")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_change_is_missed(dsh, sessions, change):
    agents, make = CHANGES[change]
    make(dsh, sessions)
    assert sorted(changed(dsh)) == agents
    assert changed(dsh) == []


def test_an_edited_handoff_note_is_saved(dsh, sessions):
    dsh.json("handoff", "save", "--session", sessions["cc"].id, "--next-action", "Run the tests")
    assert changed(dsh) == changed(dsh) == []
    note = dsh.project / ".session/CURRENT.md"
    note.write_text(note.read_text().replace("Run the tests", "Ship it"))
    assert changed(dsh) == ["cc"]


def test_the_workspace_is_read_on_request_and_for_a_live_session(dsh, sessions):
    subprocess.run(["git", "init", "-q", dsh.project], check=True)
    write(dsh.project / "new.py", "one")
    assert changed(dsh) == []
    assert changed(dsh, "--with-workspace") == ["cc", "codex", "pi"]
    assert changed(dsh) == []
    write(dsh.project / "new.py", "three")
    write(dsh.home / ".claude/sessions/1.json", json.dumps({"pid": os.getpid(), "sessionId": sessions["cc"].id}))
    assert changed(dsh) == ["cc"]


def test_a_snapshot_that_verify_found_damaged_is_saved_again(dsh, sessions):
    with Store(dsh.store) as store:
        sql(store, "UPDATE extent SET frame = x'00' WHERE stream = 1")
    assert dsh("verify").code == 3
    assert changed(dsh) == ["cc"]
    assert dsh("verify").code == 0


def test_the_session_that_was_last_active_stays_the_latest(dsh, sessions):
    side_file("tool-results/new.txt")(dsh, sessions)
    assert changed(dsh) == ["cc"]
    with Store(dsh.store) as store:
        assert store.latest().adapter == "pi"


def test_a_file_that_was_just_written_is_never_skipped(dsh, monkeypatch):
    monkeypatch.setattr(capture_stamps, "_FINE_TICK", 10**12)
    monkeypatch.setattr(capture_stamps, "_COARSE_TICK", 10**12)
    dsh.session("pi")
    dsh.json("capture", "--all")
    monkeypatch.setattr(Store, "confirm", lambda *_: pytest.fail("It was skipped."))
    assert changed(dsh) == []


@pytest.mark.parametrize("python_works", [True, False])
def test_a_backlog_gives_the_same_results_whatever_becomes_of_the_workers(dsh, sessions, monkeypatch, python_works):
    expected = [result | {"unchanged": False} for result in dsh.json("capture", "--all")]
    dsh.store.rename(dsh.data / "old")
    monkeypatch.setattr(snapshot_writer, "_BACKLOG_BYTES", 0)
    monkeypatch.setattr(capture_workers, "usable_cores", lambda: 2)
    if not python_works:
        dsh.program("python", "exit 1")
        monkeypatch.setattr("sys.executable", str(dsh.bin / "python"))
    made_here, make_ir = [], SnapshotReader._make_ir
    monkeypatch.setattr(SnapshotReader, "_make_ir", lambda *args: made_here.append(1) or make_ir(*args))
    assert dsh.json("capture", "--all") == expected
    assert len(made_here) == (0 if python_works else 3)
