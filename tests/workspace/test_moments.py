"""Tests when the workspace is saved, what is recorded with it, and how long it stays."""

import hashlib
import json
import os
import shutil
import time
from datetime import UTC, datetime

import pytest

from dsh_resume.autosave.save import autosave
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store.model import MID_TURN, TURN_END


def append_message(repo, *paths):
    """Append the session's next message, made now, which reads `paths`."""
    calls = [
        {"type": "tool_use", "id": f"c{n}", "name": "Read", "input": {"file_path": p}} for n, p in enumerate(paths)
    ]
    record = {"type": "assistant", "uuid": str(time.time_ns()), "parentUuid": "m1", "sessionId": repo.session.id}
    message = {"role": "assistant", "content": calls or [{"type": "text", "text": "More."}]}
    record |= {"timestamp": datetime.now(UTC).isoformat(), "message": message}
    repo.session.append(json.dumps(record).encode() + b"\n")


def automatic(repo, trigger=TURN_END):
    with Runtime() as runtime:
        return autosave(runtime, choose_session(runtime, None, str(repo.session.path)), trigger).id


def test_only_a_current_session_has_its_workspace_read(repo):
    assert repo.saved(ref=automatic(repo)) is None
    assert not repo.dsh.json("capture")["workspace"]
    append_message(repo)
    assert repo.saved(ref=automatic(repo, MID_TURN)) is None
    assert repo.saved(ref=(first := automatic(repo)))
    repo.write({"a": "after the turn"})
    assert automatic(repo) == first
    assert repo.dsh.json("capture")["id"] != first
    assert [change.path for change in repo.saved().changes] == ["a"]
    append_message(repo)
    repo.dsh.configure("workspace: {enabled: false}")
    assert not repo.dsh.json("capture")["workspace"]


def test_an_unchanged_session_and_tree_stay_unchanged(repo, monkeypatch):
    repo.commit({"a": "1"})
    repo.write({"a": "2"})
    first = repo.capture()
    repo.git("gc", "-q")
    monkeypatch.setenv("NODE_ENV", "another shell")
    for again in (repo.capture(), repo.dsh.json("capture")):
        assert (again["id"], again["unchanged"], again["workspace"]) == (first["id"], True, True)


def test_a_further_commit_only_extends_the_saved_ones(repo):
    streams = []
    for number in range(2):
        repo.commit({"a": str(number)})
        with Runtime() as runtime:
            streams.append(b"".join(runtime.store.chunks(repo.capture()["id"], "commits", "workspace")))
    assert streams[0] != streams[1]
    assert streams[1].startswith(streams[0])


def test_locks_variables_and_touched_files_are_recorded(repo, monkeypatch):
    repo.commit({"uv.lock": "1", "a": "1", ".env": "1"})
    repo.dsh.configure("workspace: {variables: [APP_*]}\nstorage: {path: '~/my project/store'}")
    monkeypatch.setenv("APP_MODE", "test")
    repo.capture()
    append_message(repo, str(repo.root / "a"), "missing", ".env", "../outside", "x" * 5000, "\0")
    repo.capture()

    state, one = repo.saved(), hashlib.sha256(b"1").hexdigest()
    assert (state.locks, state.variables) == ({"uv.lock": one}, {"APP_MODE": "test"})
    assert (state.touched, state.changes) == ({"a": one, "missing": None}, ())


def test_outside_git_the_touched_files_are_saved(repo):
    shutil.rmtree(repo.root / ".git")
    repo.write({"src/a": "1", "other": "2", ".env": "3"})
    append_message(repo, "src/a", ".env")
    repo.capture()

    assert "workspace-secret" in repo.build()
    assert list(repo.tree(repo.target)) == ["src/a"]


def test_a_name_that_is_not_utf8_is_noted(repo):
    try:
        repo.write({os.fsdecode(b"\xff"): "1"})
    except OSError:
        pytest.skip("this file system refuses such names")
    assert [note["kind"] for note in repo.capture()["notes"]] == ["workspace-name"]


def test_a_broken_repository_does_not_cost_the_session(repo):
    (repo.root / ".git/index").write_text("garbage")
    done = repo.dsh("capture", "--with-workspace")
    assert (done.code, repo.saved()) == (0, None)
    assert "The workspace is not stored" in done.err


def test_the_first_snapshot_of_a_workspace_state_outlasts_the_limit(repo, monkeypatch):
    repo.dsh.configure("storage: {max_snapshots: 1}")
    ids = []
    for text in "aabb":
        repo.write({"a": text})
        append_message(repo)
        ids.append(automatic(repo))

    def after_gc(days):
        monkeypatch.setattr(time, "time_ns", lambda: int((time.time() + days * 86_400) * 1e9))
        repo.dsh.json("gc")
        return [row["id"] for row in reversed(repo.dsh.json("list"))]

    assert after_gc(29) == [ids[0], *ids[2:]]
    assert after_gc(31) == ids[3:]
