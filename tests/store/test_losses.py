"""Where shrinking, damage and gc meet, nothing is lost or left behind in silence."""

import errno
import os

import pytest

from dsh_resume.store import SnapshotDamaged, Store
from dsh_resume.store.gc import SessionName
from tests.store.helpers import collect, collector, lines, noise, read, saved_id, sql

SESSION = SessionName("cc", "s1")


def test_a_store_cut_to_nothing_is_reported_and_left_as_it_is(store):
    saved_id(store, b"one")
    store.close()
    files = {"store.db": b"", "store.db-wal": b"what a rescue may need", "store.db-recovery": b"and this too"}
    for name, data in files.items():
        (store.path / name).write_bytes(data)
    for use in (store.snapshots, lambda: saved_id(store, b"two")):
        with pytest.raises(SnapshotDamaged, match="zero bytes"):
            use()
    assert store.verify().structure == ["its file was cut to zero bytes"]
    assert {file.name: file.read_bytes() for file in store.path.iterdir()} == files


def test_a_store_is_made_without_hard_links(store, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "link", refuse)
    assert read(store, saved_id(store, b"one")) == b"one"
    assert sql(store, "PRAGMA journal_mode") == [("wal",)]


def test_the_pre_truncation_snapshot_stays_when_a_session_falls_back_to_a_saved_state(store):
    states = [lines(5), lines(10), lines(5), lines(5) + lines(20, 1)]
    _, longer, _, last = (saved_id(store, data, trigger="idle") for data in states)
    collect(store, 1)
    assert [snapshot.id for snapshot in store.snapshots()] == [last, longer]


@pytest.fixture
def half_damaged(store):
    """Return the ids of two intact snapshots, and then of two damaged ones."""
    data = noise(4000)
    with Store(store.path, compression=False) as raw:
        keys = [saved_id(raw, data[: 1000 * n], trigger="idle") for n in (1, 2, 3, 4)]
    sql(store, "UPDATE extent SET crc = 0 WHERE start = 2000")
    return keys


def test_gc_prunes_nothing_of_a_damaged_session(store, half_damaged):
    with pytest.raises(SnapshotDamaged):
        collector(store).prune(SESSION, 1, thorough=True)
    assert collector(store).ids(SESSION) == half_damaged


def test_pruning_spares_the_snapshot_that_verify_called_intact(store, half_damaged):
    (intact,) = {report.intact for report in store.verify().damaged}
    collector(store).prune(SESSION, 1)
    assert collector(store).ids(SESSION) == [intact, half_damaged[-1]]


def test_no_fingerprint_of_forgotten_text_stays(store):
    saved_id(store, lines(30), "s2")
    before = set(sql(store, "SELECT * FROM landmark"))
    saved_id(store, lines(30))
    saved_id(store, lines(300))
    assert set(sql(store, "SELECT * FROM landmark")) > before
    collector(store).forget_session(SESSION)
    assert set(sql(store, "SELECT * FROM landmark")) <= before


@pytest.mark.parametrize("repaired", [False, True])
def test_a_fork_outlives_its_base(store, repaired):
    base, fork = lines(300), lines(200).replace(b'"n": ', b'"n":  ')
    saved_id(store, base, "s1")
    key = saved_id(store, fork, "s2")
    assert sql(store, "SELECT 1 FROM extent WHERE base NOT NULL")
    if repaired:
        sql(store, "UPDATE extent SET frame = x'00' WHERE base IS NULL")
        assert len(store.verify().damaged) == 2
        saved_id(store, base, "s1")
        saved_id(store, fork, "s2")
    collect(store)
    collector(store).forget_session(SESSION)
    collect(store)
    assert (read(store, key), store.verify().damaged) == (fork, [])
