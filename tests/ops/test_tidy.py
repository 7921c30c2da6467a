"""`dsh tidy` removes only what a restore wrote, nobody continued, and a snapshot can write again."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.windows import fcntl


@pytest.fixture
def origin(dsh):
    dsh.session("cc", "Hello", "Hi")
    for registry in (".claude/sessions", ".codex/thread-writer-locks"):  # Else any agent on the machine may be a user.
        (dsh.home / registry).mkdir(parents=True)
    return dsh.json("capture")["id"]


def restored(dsh, agent):
    made = dsh.json("restore", "latest", "--adapter", agent)
    return made["session_id"], Path(made["path"])


def listed(dsh, *options):
    return [(each["session_id"], each["removed"]) for each in dsh.json("tidy", *options)]


def test_it_only_lists_until_told(dsh, origin):
    before = dsh.files()
    ids = [restored(dsh, agent)[0] for agent in ("cc", "codex", "pi")]
    written = dsh.files()
    assert listed(dsh) == [(id_, False) for id_ in ids]
    assert "`dsh tidy --yes` removes 3 sessions" in dsh("tidy").out
    assert "Nothing was removed" in dsh.terminal("tidy", keys="\n").out
    assert dsh.files() == written
    assert "Removed 3 sessions" in dsh.terminal("tidy", keys="y\n").out
    assert dsh.files() == before
    assert listed(dsh) == []


def test_side_files_go_too(dsh, origin):
    id_, path = restored(dsh, "cc")
    folders = [path.with_suffix("") / "tool-results", dsh.home / ".claude/tasks" / id_, dsh.data / "outputs" / id_]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "out.txt").write_text("output")
    assert listed(dsh, "--yes") == [(id_, True)]
    assert not any(folder.exists() for folder in folders)


@pytest.mark.parametrize("change", ["prompt", "torn prompt", "edit"])
def test_a_changed_session_stays(dsh, origin, change):
    _, path = restored(dsh, "pi")
    text = path.read_text()
    last = json.loads(text.splitlines()[-1])
    prompt = {"type": "message", "id": "next", "parentId": last["id"], "message": {"role": "user", "content": "Go on"}}
    line = json.dumps(prompt)
    path.write_text(
        {"prompt": f"{text}{line}\n", "torn prompt": text + line[:-9], "edit": text.replace("Hi", "Ho")}[change]
    )
    assert listed(dsh, "--yes") == []
    assert path.exists()


def test_a_live_session_stays(dsh, origin):
    id_, _ = restored(dsh, "codex")
    lock = dsh.home / ".codex/thread-writer-locks" / f"{id_}.lock"
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert listed(dsh, "--yes") == []
    assert listed(dsh) == [(id_, False)]


@pytest.mark.posix("Windows does not tell who has a database open, so no thread is repaired in place or removed")
def test_a_thread_stays_while_its_database_is_open(dsh, origin):
    id_, path = restored(dsh, "synapse")
    with path.open("rb"):
        assert listed(dsh, "--yes") == []
    assert listed(dsh, "--yes") == [(id_, True)]


def test_a_thread_that_a_fork_reads_its_past_from_stays(dsh, origin):
    id_, _ = restored(dsh, "codex")
    fork = dsh.session("codex", "More", "Yes").path
    header, *rest = fork.read_text().splitlines(keepends=True)
    record = json.loads(header)
    record["payload"]["history_base"] = {"thread_id": id_, "end_ordinal_exclusive": 3}
    fork.write_text("".join([json.dumps(record), "\n", *rest]))
    assert listed(dsh, "--yes") == []


@pytest.mark.parametrize("statement", ["DELETE FROM snapshot", "UPDATE extent SET frame = x'00'"])
def test_a_session_stays_if_its_origin_is_gone_or_damaged(dsh, origin, statement):
    _, path = restored(dsh, "pi")
    with closing(sqlite3.connect(dsh.store / "store.db")) as db, db:
        db.execute(statement)
    assert listed(dsh, "--yes") == []
    assert path.exists()


@pytest.mark.parametrize("agent", ["cc", "codex", "pi"])
def test_a_session_that_went_on_in_records_of_an_unknown_type_stays(dsh, origin, agent):
    _, path = restored(dsh, agent)
    with path.open("a") as file:
        file.write(json.dumps({"type": "user_v2", "text": "Go on"}) + "\n")
    assert listed(dsh, "--yes") == []
    assert path.exists()


def test_a_removed_session_is_saved_first_and_is_not_the_latest(dsh, origin):
    id_, path = restored(dsh, "pi")
    data = path.read_bytes()
    assert listed(dsh, "--yes") == [(id_, True)]
    [saved] = dsh.json("list", "--session", id_)
    [file] = dsh.json("export", saved["id"], "--format", "native", "-o", "out")["files"]
    assert Path(file).read_bytes() == data
    assert dsh.json("inspect", "latest")["id"] == origin
