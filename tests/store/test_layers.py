"""Workspace files and a handoff note are saved, verified, shared, repaired and erased like the agent's own files."""

import hashlib
import io

import pytest

from dsh_resume.errors import NotFound
from dsh_resume.store import LayerFile, SnapshotDamaged, Store
from dsh_resume.store.gc import SessionName
from tests.store.helpers import collect, collector, decoded, lines, noise, payload, read, save, save_ir, saved_id, sql

MAIN, CODE = lines(5), noise(5000)


def layers(code=CODE, mode=0o100755, handoff=b"Go on."):
    return {
        "handoff": [("main", lambda: io.BytesIO(handoff))],
        "workspace": [LayerFile("main", lambda: io.BytesIO(code), mode), LayerFile("empty", io.BytesIO, 0)],
    }


def code_of(store, key):
    return b"".join(store.chunks(key, "main", "workspace"))


def test_each_layer_reads_back_apart_from_the_others(store):
    key, bare = saved_id(store, MAIN, layers=layers()), saved_id(store, MAIN)
    assert (read(store, key), code_of(store, key)) == (MAIN, CODE)
    assert b"".join(store.chunks(key, "main", "handoff")) == b"Go on."
    assert [file[:2] for file in store.files(key, "workspace")] == [("main", 5000), ("empty", 0)]
    assert store.modes(key, "workspace") == {"main": 0o100755, "empty": 0}
    assert store.files(key) == store.files(bare)
    assert store.files(bare, "workspace") == store.files(bare, "handoff") == []
    with pytest.raises(NotFound):
        code_of(store, bare)


def test_the_id_is_the_documented_hash(store):
    def id_of(*files):
        fields = [b"cc", b"s1"]
        for label, name, data in files:
            fields += [label, name, hashlib.sha256(data).digest()]
        return hashlib.sha256(b"".join(len(field).to_bytes(4) + field for field in fields)).hexdigest()[:32]

    native = (b"native", b"main", MAIN)
    assert saved_id(store, MAIN) == saved_id(store, MAIN, layers={"workspace": []}) == id_of(native)
    workspace = (b"workspace 100755", b"main", CODE), (b"workspace 0", b"empty", b"")
    assert saved_id(store, MAIN, layers=layers()) == id_of(native, *workspace, (b"handoff", b"main", b"Go on."))
    assert save(store, MAIN, layers=layers())[1]


def test_a_new_mode_or_another_session_stores_no_bytes(store):
    first, before = saved_id(store, MAIN, layers=layers()), payload(store)
    second = saved_id(store, MAIN, layers=layers(mode=0o100644))
    saved_id(store, MAIN, "s2", layers=layers())
    assert [store.modes(key, "workspace")["main"] for key in (first, second)] == [0o100755, 0o100644]
    assert payload(store) == before


@pytest.mark.parametrize("bad", [{"native": []}, {"other": []}, {"handoff": [("a", io.BytesIO)] * 2}, layers(mode=-1)])
def test_a_bad_layer_is_refused(store, bad):
    with pytest.raises(ValueError, match=r"layers are|two files|mode"):
        save(store, MAIN, layers=bad)
    assert store.snapshots() == []


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE entry SET mode = 420 WHERE layer = 1",
        "UPDATE entry SET mode = 'x' WHERE layer = 1",
        "DELETE FROM entry WHERE layer = 2",
        "UPDATE extent SET frame = zeroblob(20) WHERE length = 5000",
    ],
)
def test_damage_is_found_and_repaired(store, damage):
    key = saved_id(store, MAIN, layers=layers())
    sql(store, damage)
    with pytest.raises(SnapshotDamaged):
        code_of(store, key)
    assert [report.id for report in store.verify().damaged] == [key]
    assert saved_id(store, MAIN, layers=layers()) == key
    assert (store.verify().damaged, code_of(store, key)) == ([], CODE)


def test_gc_frees_the_files_of_pruned_snapshots_only(store):
    codes = [noise(5000 - n, n) for n in range(4)]
    keys = [saved_id(store, MAIN, layers=layers(code), trigger="idle") for code in codes]
    collect(store, 2)
    assert [code_of(store, key) for key in keys[2:]] == codes[2:]
    assert not set(codes[:2]) & set(decoded(store))


def test_forgetting_erases_a_file_with_its_last_user(store):
    key, other = saved_id(store, MAIN, layers=layers()), saved_id(store, b"other", "s2", layers=layers())
    save_ir(store, b"nodes")
    assert collector(store).relatives(SessionName("cc", "s1")) == [("cc", "s2")]
    collector(store).forget([key])
    with Store(store.path) as fresh:
        assert code_of(fresh, other) == CODE
    collector(store).forget_session(SessionName("cc", "s2"))
    assert decoded(store) == [b"nodes"]
