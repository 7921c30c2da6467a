"""Pruning, repacking and erasing remove only what they should, also during a capture."""

import io

import pytest

from dsh_resume.errors import NotFound
from dsh_resume.store import SnapshotDamaged, Store, WrittenSession, repack
from dsh_resume.store.events import Forgotten
from dsh_resume.store.gc import SessionName
from tests.store.helpers import collect, collector, decoded, lines, noise, payload, put_ir, read, read_ir, saved_id, sql

S1 = SessionName("cc", "s1")


def left(store, session="s1"):
    return [snapshot.id for snapshot in store.snapshots(session_id=session)][::-1]


def test_mid_turn_snapshots_go_first_and_then_the_oldest(store):
    triggers = ["idle", "manual", "idle", "mid-turn", "idle", "mid-turn", "mid-turn"]
    ids = [saved_id(store, lines(n + 1), trigger=trigger) for n, trigger in enumerate(triggers)]
    assert collector(store).prune(S1, 5) == 1
    assert left(store) == [ids[n] for n in (0, 1, 2, 4, 5, 6)]
    assert collector(store).prune(S1, 3) == 2
    assert left(store) == [ids[n] for n in (1, 2, 4, 6)]
    assert [snapshot.parent for snapshot in store.snapshots()] == [ids[4], ids[2], ids[1], None]
    assert not sql(store, "SELECT * FROM event")


def test_named_last_and_origin_snapshots_are_never_pruned(store):
    ids = [saved_id(store, lines(n + 1), trigger="idle", name="good" if n == 1 else None) for n in range(8)]
    store.record_written(WrittenSession("pi", "new", "/new", ids[3], "digest", 0))
    put_ir(store, saved_id(store, b"from another machine", "s2"), b"nodes", head=ids[5].encode())
    collect(store, 1)
    assert left(store) == [ids[n] for n in (1, 3, 5, 7)]


def test_the_pre_truncation_snapshot_stays_after_the_shrunken_one_is_pruned(store):
    longer = saved_id(store, lines(10), trigger="idle")
    for count in (3, 20, 21):
        last = saved_id(store, lines(count, seed=1), trigger="idle")
        collect(store, 1)
    assert left(store) == [longer, last]
    assert read(store, longer) == lines(10)


def test_gc_shrinks_the_file_and_does_not_repeat_itself(store):
    for step in range(1, 9):
        saved_id(store, {"main": lines(step * 100), "side": noise(20_000, step)}, trigger="idle")
    gc = collector(store)
    before = gc.size()
    collect(store, 1)
    assert gc.size() < before - 7 * 20_000
    assert not gc.pending(S1, thorough=True)
    assert len(sql(store, "SELECT * FROM extent")) == 2
    saved_id(store, {"main": lines(801), "side": noise(20_000, 8)})
    assert (len(gc.pending(S1, thorough=False)), len(gc.pending(S1, thorough=True))) == (0, 1)


def test_a_fork_stays_small_when_repacked_and_whole_when_its_base_is_erased(store):
    data = lines(400)
    fork = data.replace(b'"n"', b'"m"')[: len(data) // 2]
    saved_id(store, data + b"SECRET")
    alone = payload(store)
    key = saved_id(store, fork, "s2")
    put_ir(store, key, fork.upper())
    collect(store)
    assert sql(store, "SELECT length(frame) FROM extent WHERE stream = 2")[0][0] < alone / 10
    assert collector(store).relatives(S1) == [SessionName("cc", "s2")]
    collector(store).forget_session(S1)
    assert (read(store, key), read_ir(store, key)) == (fork, fork.upper())
    assert decoded(store) == [fork, fork.upper()]


@pytest.mark.parametrize("compression", [True, False])
def test_an_erased_session_leaves_nothing_in_a_stream_that_another_shares(tmp_path, compression):
    with Store(tmp_path, compression=compression) as store:
        saved_id(store, lines(5), "MARKER-id", title="MARKER")
        twin = saved_id(store, lines(5), "twin")
        for n in range(1, 30):
            key = saved_id(
                store, {"main": lines(5) + b"MARKER" * 99 * n, "MARKER": b"x"}, "MARKER-id", name=f"MARKER{n}"
            )
            put_ir(store, key, b"MARKER" * n, b"MARKER")
        store.record_written(WrittenSession("cc", "MARKER-id", "/MARKER", twin, "digest", 0))
        collector(store).forget_session(SessionName("cc", "MARKER-id"))
        assert not [file for file in tmp_path.iterdir() if b"MARKER" in file.read_bytes()]
        assert decoded(store) == [read(store, twin)] == [lines(5)]
        assert sql(store, "SELECT kind FROM event") == [("forget-session",)]


@pytest.mark.parametrize("whole", [True, False])
def test_only_a_manual_capture_brings_back_what_was_forgotten(store, whole):
    key = saved_id(store, lines(3))
    collector(store).forget_session(S1) if whole else collector(store).forget([key])
    assert collector(store).is_forgotten(S1) == whole
    with pytest.raises(Forgotten):
        saved_id(store, lines(3), trigger="idle")
    assert not store.snapshots()
    assert saved_id(store, lines(3)) == key
    assert read(store, saved_id(store, lines(4), trigger="idle")) == lines(4)


def test_a_capture_starts_over_if_the_bytes_it_builds_on_are_replaced(store):
    saved_id(store, b"a" * 500)
    forgotten, data = saved_id(store, b"a" * 500 + b"b" * 500), b"a" * 500 + b"b" * 500 + b"c"
    interruptions = [True]

    def side():
        if interruptions and interruptions.pop():
            with Store(store.path) as other:
                collector(other).forget([forgotten])
                saved_id(other, b"a" * 500 + b"z" * 500)
        return io.BytesIO(b"side")

    assert read(store, saved_id(store, {"main": data, "side": side})) == data


def test_repacking_gives_way_to_a_capture(store, monkeypatch):
    saved_id(store, lines(50))
    recode, added = repack.recode, []

    def interrupted(*args, **options):
        with Store(store.path) as other:
            added.append(saved_id(other, lines(60)))
        return recode(*args, **options)

    monkeypatch.setattr(repack, "recode", interrupted)
    collect(store)
    assert read(store, added[0]) == lines(60)
    assert collector(store).pending(S1, thorough=True)


def test_a_snapshot_forgotten_while_it_is_read_is_not_called_damaged(store):
    key = saved_id(store, lines(3))
    chunks = store.chunks(key, "main")
    collector(store).forget([key])
    with pytest.raises(NotFound):
        next(chunks)


def test_bytes_are_not_swept_while_a_reference_is_garbled(store):
    saved_id(store, lines(3))
    sql(store, "UPDATE content SET stream = 99")
    with pytest.raises(SnapshotDamaged):
        collector(store).sweep()
    assert decoded(store) == [lines(3)]
