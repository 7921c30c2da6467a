"""`dsh gc` and `dsh forget`."""

import sqlite3
from contextlib import closing

import pytest

from dsh_resume.ops.gc import collector_of, maintenance_steps
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import Store
from dsh_resume.store.gc import SessionName
from tests.store.helpers import decoded, lines, saved_id


def ids(dsh):
    return [each["id"] for each in dsh.json("list")]


def damage(dsh, statement):
    with closing(sqlite3.connect(dsh.store / "store.db")) as db, db:
        db.execute(statement)


def test_gc_without_a_store_makes_none(dsh):
    assert "no store" in dsh("gc").out
    assert not dsh.store.exists()


def test_gc_keeps_the_limit_and_the_origin_of_a_stored_session(dsh):
    dsh.configure("storage: {max_snapshots: 1}")
    session = dsh.session()
    with Store(dsh.store) as store:
        files = [session.path.read_bytes() + b"\n" * n for n in range(4)]
        made = [saved_id(store, data, session.id, trigger="idle", cwd=str(dsh.project)) for data in files]
    copy = dsh.json("capture", "--session", dsh.json("restore", made[1], "--adapter", "pi")["path"])["id"]
    damage(dsh, "DELETE FROM written")
    assert dsh.json("gc")["pruned"] == 2
    assert ids(dsh) == [copy, made[3], made[1]]


def test_maintenance_is_done_once(dsh):
    dsh.configure("storage: {max_snapshots: 1}")
    with Runtime() as runtime:
        for count in (10, 20):
            saved_id(runtime.store, lines(count), trigger="idle")
        steps = [
            len(list(maintenance_steps(runtime, collector_of(runtime), SessionName("cc", "s1")))) for _ in range(2)
        ]
    assert steps == [2, 0]


@pytest.mark.parametrize("statement", ["UPDATE extent SET frame = x'00'", "UPDATE snapshot SET crc = 0"])
@pytest.mark.parametrize("whole", [True, False])
def test_what_is_damaged_can_be_forgotten(dsh, statement, whole):
    session = dsh.session()
    key = dsh.json("capture")["id"]
    damage(dsh, statement)
    assert dsh("gc").code == (3 if "extent" in statement else 0)
    assert dsh.json("forget", *(["--session", session.id] if whole else [key[:8]]))["snapshots"] == [key]
    assert ids(dsh) == []


@pytest.mark.parametrize("compression", ["true", "false"])
def test_forgetting_a_session_erases_it_and_names_the_copies(dsh, compression):
    dsh.configure(f"storage: {{compression: {compression}}}")
    other = dsh.json("capture", "--session", dsh.session("pi").path)["id"]
    session = dsh.session("cc", "The key is MARKER", "Noted: MARKER")
    key = dsh.json("capture", "--session", session.path, "--name", "MARKER")["id"]
    restored = dsh.json("restore", key, "--adapter", "codex")
    dsh.json("sessions")
    assert b"MARKER" in b"".join(file.read_bytes() for file in (dsh.data / "cache").glob("*.*"))
    before = dsh.files()
    forgotten = dsh.json("forget", "--session", session.id[:8])
    held = b"".join(file.read_bytes() for file in dsh.data.rglob("*") if file.is_file())
    with Store(dsh.store) as store:
        held += b"".join(decoded(store))
    assert b"MARKER" not in held
    assert session.id.encode() not in held
    messages = " ".join(note["message"] for note in forgotten["notes"])
    assert str(session.path) in messages
    assert restored["path"] in messages
    assert (forgotten["snapshots"], ids(dsh), dsh.files()) == ([key], [other], before)
    assert dsh.json("capture", "--session", session.id)["id"] == key


def test_forget_asks_on_a_terminal_only(dsh):
    dsh.session()
    key = dsh.json("capture")["id"]
    refused = dsh.terminal("forget", "latest", keys="n\n")
    assert (refused.code, ids(dsh)) == (1, [key])
    assert "Fix the parser" in refused.out
    assert (dsh.terminal("forget", "latest", keys="y\n").code, ids(dsh)) == (0, [])
    dsh.json("capture")
    assert (dsh("forget", key).out, ids(dsh)) == ("Forgot 1 snapshot.\n", [])


def test_one_wrong_ref_forgets_nothing(dsh):
    dsh.session()
    key = dsh.json("capture")["id"]
    assert "nonesuch" in dsh("forget", key, "nonesuch").refusal()
    assert "nonesuch" in dsh("forget", "--session", "nonesuch").refusal()
    assert [dsh("forget", *args).code for args in ([], [key, "--session", "x"])] == [2, 2]
    assert ids(dsh) == [key]


@pytest.mark.parametrize("which", ["origin", "copy"])
def test_forgetting_names_the_large_outputs_of_a_restored_session(dsh, which):
    origin = dsh.session()
    copy = dsh.json("switch", "pi")
    dsh.json("capture", "--session", copy["path"])
    outputs = dsh.data / "outputs" / copy["session_id"]
    outputs.mkdir(parents=True)
    notes = dsh.json("forget", "--session", origin.id if which == "origin" else copy["session_id"])["notes"]
    assert any(str(outputs) in note["message"] for note in notes)
