"""`dsh verify` finds damage to a real store, and the next capture repairs it."""

import random
import sqlite3
from contextlib import closing

import pytest

from dsh_resume.errors import DshError
from dsh_resume.store import Store, extents
from tests.store.helpers import lines, read, saved_id
from tests.store.test_damage import fill, questions
from tests.support.windows import resource

ID = "11111111-1111-4111-8111-111111111111"
MESSAGES = [lines(200, seed).decode() for seed in range(6)]


def sql(dsh, statement):
    with closing(sqlite3.connect(dsh.store / "store.db")) as db, db:
        return db.execute(statement).fetchall()


def flip(dsh, where):
    [(frame,)] = sql(dsh, f"SELECT frame FROM extent WHERE {where} LIMIT 1")
    content = bytearray((dsh.store / "store.db").read_bytes())
    content[content.index(frame[len(frame) // 2 :][:12])] ^= 4
    (dsh.store / "store.db").write_bytes(content)


def capture(dsh, messages):
    dsh.session("cc", *MESSAGES[:messages], session_id=ID)
    return dsh.json("capture", "--name", f"n{messages}")["id"]


@pytest.fixture
def ids(dsh):
    return [capture(dsh, 2), capture(dsh, 4)]


def findings(dsh):
    return [(each["kind"], each["id"], each["intact"]) for each in dsh.json("verify", code=3)["findings"]]


def test_no_store_is_intact_and_stays_absent(dsh):
    assert dsh.json("verify") == {"snapshots": 0, "findings": []}
    assert not dsh.store.exists()


def test_a_flipped_bit_is_named_refused_and_repaired_by_an_unchanged_session(dsh, ids):
    assert dsh("verify")[:2] == (0, "Checked 2 snapshots: no damage.\n")
    flip(dsh, "stream = 1 AND start > 0")
    assert findings(dsh) == [("snapshot-damaged", ids[1], ids[0])]
    assert f"The newest intact one is {ids[0][:8]}" in dsh("verify").out
    before = dsh.files()
    assert "dsh verify" in dsh("restore", ids[1], "--adapter", "pi").refusal()
    assert dsh.files() == before
    repaired = dsh.json("capture")
    assert (repaired["id"], repaired["unchanged"], repaired["name"]) == (ids[1], False, "n4")
    assert dsh.json("verify") == {"snapshots": 2, "findings": []}
    assert dsh.json("capture")["unchanged"]


def test_a_grown_session_repairs_its_earlier_snapshots(dsh, ids):
    flip(dsh, "stream = 1 AND start = 0")
    assert findings(dsh) == [("snapshot-damaged", id_, None) for id_ in ids]
    capture(dsh, 6)
    assert dsh.json("verify") == {"snapshots": 3, "findings": []}
    assert dsh.json("restore", ids[0], "--adapter", "pi")["written"]


@pytest.mark.parametrize("checked", [True, False])
def test_a_damaged_ir_cache_is_rebuilt(dsh, ids, checked):
    sql(dsh, "UPDATE extent SET frame = x'00' WHERE stream = 2")
    if checked:
        assert findings(dsh) == [("ir-damaged", id_, ids[1]) for id_ in ids]
    for id_ in ids:
        done = dsh("restore", id_, "--adapter", "pi")
        assert (done.code, "was damaged" in done.err) == (0, not checked)
    assert dsh("verify").code == 0


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE snapshot SET created = 5 WHERE seq = 2",
        "UPDATE content SET digest = x'00' WHERE id = 2",
        "UPDATE content SET length = length - 1 WHERE id = 2",
        "DELETE FROM entry WHERE since = 2",
        "INSERT INTO entry SELECT session, adapter, 7, 3, name, 2, 0, 99, NULL FROM entry WHERE since = 2",
    ],
)
def test_a_damaged_row_is_found_and_repaired(dsh, ids, statement):
    sql(dsh, statement)
    assert findings(dsh) == [("snapshot-damaged", ids[1], ids[0])]
    assert dsh.json("capture")["id"] == ids[1]
    assert dsh.json("verify") == {"snapshots": 2, "findings": []}
    assert dsh.json("inspect", "n4")["id"] == ids[1]


def test_a_list_leaves_a_damaged_row_out_and_says_so(dsh, ids):
    sql(dsh, "UPDATE snapshot SET created = 5 WHERE seq = 2")
    assert [each["id"] for each in dsh.json("list")] == ids[:1]
    assert "dsh verify --repair" in dsh("list").err
    assert dsh("restore", "latest").code == 1


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_truncated_store_is_found(dsh, ids, share):
    file = dsh.store / "store.db"
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])
    assert "store-damaged" in [kind for kind, _, _ in findings(dsh)]


@pytest.mark.parametrize("share", [0, 0.01])
@pytest.mark.parametrize("command", ["list", "capture", "gc", "tidy", "inspect latest", "forget latest"])
def test_a_store_that_cannot_be_opened_is_refused(dsh, ids, share, command):
    file = dsh.store / "store.db"
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])
    assert "is damaged" in dsh(*command.split()).refusal()


def test_without_room_damage_is_still_reported_and_a_failed_repair_harms_nothing(dsh, ids):
    flip(dsh, "stream = 1 AND start > 0")

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (33_000, 33_000))

    assert dsh.process("verify", preexec_fn=no_room).code == 3
    assert "disk" in dsh.process("capture", preexec_fn=no_room).refusal()
    assert findings(dsh) == [("snapshot-damaged", ids[1], ids[0])]


def test_each_stream_is_decoded_once(tmp_path, monkeypatch):
    with Store(tmp_path) as store:
        for count in range(1, 20):
            saved_id(store, lines(count * 5))
        calls, decompress = [], extents.decompress
        monkeypatch.setattr(extents, "decompress", lambda *given: calls.append(1) or decompress(*given))
        assert store.verify() == (19, [], [], None)
        assert len(calls) == 1


def test_another_session_does_not_reuse_damaged_bytes(dsh):
    with Store(dsh.store) as store:
        saved_id(store, lines(50))
        sql(dsh, "UPDATE extent SET frame = x'00'")
        assert store.verify().damaged
        assert read(store, saved_id(store, lines(50), "other")) == lines(50)


def test_any_flipped_bit_that_fails_a_read_is_found(tmp_path):
    ids, file, rng, failed = fill(Store(tmp_path)), tmp_path / "store.db", random.Random(1), 0
    intact = file.read_bytes()
    for at in rng.sample([n for n, byte in enumerate(intact) if byte and n > 100], 60):
        file.write_bytes(intact[:at] + bytes([intact[at] ^ 1 << rng.randrange(8)]) + intact[at + 1 :])
        with Store(tmp_path) as store:
            try:
                [question() for id_ in ids for question in questions(store, id_)]
            except DshError:
                failed += 1
                checked = store.verify()
                assert checked.damaged or checked.structure, at
    assert failed > 15
