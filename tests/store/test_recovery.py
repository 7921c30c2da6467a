"""The recovery file follows the store, a rebuild keeps every row, and a replaced store is noticed."""

import io
import random
import shutil
from contextlib import closing

import pytest
import zstandard

from dsh_resume.store import Store, recovery
from dsh_resume.store.db import Database
from dsh_resume.store.gc import SessionName
from dsh_resume.store.model import Gaps, WrittenSession
from tests.store.helpers import collect, collector, lines, noise, put_ir, read, save_ir, saved_id, sql

CATALOG = ("value", "stream", "content", "entry", "latest", "event", "written", "mark")


def work(store, sessions=4):
    """Do some of everything, and return each remaining snapshot's bytes by its id."""
    saved = {}
    for count in (40, 80, 60):
        for number in range(sessions):
            data = lines(count, number)
            saved[saved_id(store, {"main": data, "side": b"shared"}, f"s{number}", title=f"Title {number}")] = data
    first, second, *_ = saved
    put_ir(store, first, lines(40, 0)[:999])
    store.name(first, "first")
    store.pin(first)
    store.record_written(WrittenSession("pi", "copy", "/path", first, "digest", 5))
    collector(store).forget([second])
    del saved[second]
    saved[saved_id(store, b"tiny", "tiny")] = b"tiny"
    with store._db.writing():
        store._db.run("INSERT INTO mark VALUES ('of another release', 7, 8)")
    return saved


def catalog_of(store):
    tables = {name: set(sql(store, f"SELECT * FROM {name}")) for name in CATALOG}
    own_flags = ("recovery", "sweeps", "repairing", "unscrubbed", "copied")
    return tables | {"mark": {row for row in tables["mark"] if row[0] not in own_flags}}


def repair(store):
    repairer = store.repairer()
    repairer.rebuild(["cc"], lambda *_: None)
    gaps = repairer.gaps()
    store.verify()
    repairer.heal_from_remains()
    store.verify_damaged()
    return repairer.finish(), gaps


def overwrite(store, start, data):
    store.close()
    with (store.path / "store.db").open("r+b") as file:
        file.seek(start)
        file.write(data)


def copied_bytes(store):
    with closing(Database(store.path, 1)) as db:
        return b"".join(map(zstandard.decompress, recovery._read_records(db)))


@pytest.mark.parametrize("collected", [False, True])
def test_the_recovery_file_alone_has_the_whole_catalog(store, collected):
    work(store)
    if collected:
        collect(store)
    before, snapshots = catalog_of(store), [each._replace(reader=None) for each in store.snapshots()]
    store.close()
    (store.path / "store.db").write_bytes(b"")
    store.repairer().rebuild([], lambda *_: None)
    assert (catalog_of(store), store.snapshots(), store.repairer().gaps()) == (before, snapshots, Gaps.NONE)


def test_a_rebuild_from_pages_and_log_alone_keeps_every_row(store, tmp_path):
    saved = work(store)
    with Store(shutil.copytree(store.path, tmp_path / "crashed")) as crashed:
        assert (crashed.path / "store.db-wal").stat().st_size
        (crashed.path / "store.db-recovery").unlink()
        crashed.repairer().rebuild([], lambda *_: None)
        assert (catalog_of(crashed), crashed.snapshots()) == (catalog_of(store), store.snapshots())
        assert {id_: read(crashed, id_) for id_ in saved} == saved


@pytest.mark.parametrize("with_copy", [True, False])
@pytest.mark.parametrize("damages", [12, pytest.param(100, marks=pytest.mark.thorough)])
def test_after_any_damage_the_store_is_sound_and_no_loss_is_hidden(store, tmp_path, with_copy, damages):
    saved, rng = work(store, sessions=8), random.Random(damages)
    store.close()
    size = (store.path / "store.db").stat().st_size
    for number in range(damages):
        with Store(shutil.copytree(store.path, tmp_path / str(number))) as damaged:
            if not with_copy:
                (damaged.path / "store.db-recovery").unlink()
            length = rng.choice([100, 1024, 4096])
            overwrite(damaged, rng.randrange(size // length) * length, rng.choice([bytes(length), noise(length)]))
            removed, gaps = repair(damaged)
            assert damaged.verify()[1:] == ([], [], None), number
            left = {id_: read(damaged, id_) for id_ in saved if damaged.get(id_)}
            assert left.items() <= saved.items()
            assert not (with_copy and gaps)
            assert Gaps.CATALOG in gaps or saved.keys() - left.keys() == {each.id for each in removed}, number
            assert read(damaged, saved_id(damaged, lines(90), "s0")) == lines(90)
        shutil.rmtree(damaged.path)


def test_an_earlier_state_is_healed_from_the_start_of_a_damaged_frame(store):
    early, late = saved_id(store, lines(300)), saved_id(store, lines(1500))
    collect(store)
    sql(store, "UPDATE extent SET frame = CAST(substr(frame, 1, length(frame) - 50) AS BLOB)")
    assert {each.id for each in store.verify().damaged} == {early, late}
    assert [each.id for each in repair(store)[0]] == [late]
    assert read(store, early) == lines(300)


def test_a_base_of_many_forks_is_copied(store):
    data = lines(200)
    ids = [saved_id(store, data.replace(b'"n"', b'"n%d"' % number), f"s{number}") for number in range(5)]
    assert len(sql(store, "SELECT 1 FROM extent WHERE base = 1")) == 4
    sql(store, "DELETE FROM extent WHERE stream = 1")
    assert repair(store) == ([], Gaps.NONE)
    assert all(read(store, id_) for id_ in ids)


def test_an_old_store_gains_the_file_when_it_is_read(store):
    saved = work(store)
    sql(store, "DELETE FROM mark WHERE kind IN ('recovery', 'copied')")
    store.close()
    (store.path / "store.db-recovery").unlink()
    assert len(store.snapshots()) == len(saved)
    overwrite(store, 0, bytes(4096))
    assert repair(store) == ([], Gaps.NONE)
    assert {each.id for each in store.snapshots()} == saved.keys()


def test_without_the_recovery_file_only_real_losses_are_in_doubt(store):
    saved = work(store)
    store.close()
    (store.path / "store.db-recovery").unlink()
    overwrite(store, 0, bytes(1024))
    assert repair(store) == ([], Gaps.NONE)
    assert {each.id for each in store.snapshots()} == saved.keys()
    for text, gaps in (("first", Gaps.DELETIONS), ("Title 2", Gaps.CATALOG)):
        store.close()
        (store.path / "store.db-recovery").unlink()
        sql(store, "UPDATE value SET crc = 0 WHERE bytes = ?", text.encode())
        assert repair(store) == ([], gaps)


def test_a_copy_that_is_behind_hides_no_snapshot_and_brings_back_no_forgotten_one(store):
    saved = work(store)
    earlier = (store.path / "store.db-recovery").read_bytes()
    new = saved_id(store, lines(50, 77), "new")
    gone = collector(store).forget_session(SessionName("cc", "tiny"))
    (store.path / "store.db-recovery").write_bytes(earlier)
    overwrite(store, 0, bytes(1024))
    repair(store)
    assert {each.id for each in store.snapshots()} == {*saved, new} - set(gone)


def test_verify_renews_a_damaged_recovery_file(store):
    work(store)
    file = store.path / "store.db-recovery"
    file.write_bytes(bytes(200) + file.read_bytes()[200:])
    assert not recovery.is_intact(store._db)
    assert store.verify()[1:] == ([], [], None)
    assert recovery.is_intact(store._db)


def test_forget_erases_from_the_recovery_file(tmp_path):
    with Store(tmp_path, compression=False) as store:
        saved_id(store, b"hunter2 in the text", title="hunter3 in the title")
        saved_id(store, b"stays", "other")
        assert [word in copied_bytes(store) for word in (b"hunter2", b"hunter3")] == [True, True]
        collector(store).forget_session(SessionName("cc", "s1"))
        assert b"hunter" not in copied_bytes(store)
        assert b"stays" in copied_bytes(store)


def test_a_recovery_file_that_cannot_be_written_fails_no_save(store):
    saved_id(store, b"one")
    (store.path / "store.db-recovery").unlink()
    (store.path / "store.db-recovery").mkdir()
    assert read(store, saved_id(store, b"one two")) == b"one two"


def test_an_ir_alone_is_healed_by_receiving_it_again(store):
    snapshot, _ = save_ir(store, lines(50))
    sql(store, "UPDATE extent SET frame = x'00'")
    assert store.verify().damaged
    assert save_ir(store, lines(50))[1] is False
    assert b"".join(store.ir_nodes(snapshot.id)) == lines(50)
    assert store.verify() == (1, [], [], None)


@pytest.mark.posix("Windows replaces no open file")
def test_a_writer_goes_on_with_the_rebuilt_file(store):
    first = saved_id(store, lines(50))

    def repair_meanwhile():
        if not store.folders_set_aside():
            with Store(store.path) as other:
                repair(other)
        return io.BytesIO(lines(90))

    second = saved_id(store, {"main": repair_meanwhile})
    with Store(store.path) as fresh:
        assert (read(fresh, first), read(fresh, second)) == (lines(50), lines(90))
        assert fresh.verify() == (2, [], [], None)


@pytest.mark.posix("Windows renames no open file")
def test_what_a_moved_store_left_behind_is_set_aside(store, tmp_path):
    saved_id(store, b"old")
    (store.path / "store.db").rename(tmp_path / "moved.db")
    new = saved_id(store, b"new", "other")
    assert [each.id for each in store.snapshots()] == [new]
    assert store.verify() == (1, [], [], None)
    (kept,) = store.folders_set_aside()
    assert (kept / "store.db-recovery").exists()


@pytest.mark.parametrize("put_back", [shutil.copyfile, shutil.move, lambda _, file: file.unlink()])
def test_the_watch_tells_a_replaced_store_from_one_that_is_used(store, tmp_path, put_back):
    watch, file = store.replacement_watch(), store.path / "store.db"
    saved_id(store, b"one")
    watch.release()
    backup = shutil.copyfile(file, tmp_path / "backup.db")
    collector(store).forget([saved_id(store, b"one two")])
    saved_id(store, noise(9000), "other")
    collect(store)
    watch.release()
    assert not watch.was_replaced()
    put_back(backup, file)
    assert watch.was_replaced()
