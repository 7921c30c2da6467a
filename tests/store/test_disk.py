"""A folder or file that cannot be used gives a clear error and is left as it was."""

import os
import sqlite3
import stat
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from dsh_resume.errors import DshError
from dsh_resume.store import Store
from dsh_resume.store.db import MIGRATIONS
from dsh_resume.store.extents import BLOCK
from tests.store.helpers import lines, noise, put_ir, read, read_ir, save, saved_id, sql
from tests.support.windows import IS_WINDOWS, resource

NOBODY = 65534


@pytest.fixture
def own_folder():
    """Yield a folder of an ordinary user, since permissions do not bind root."""
    root = os.geteuid() == 0
    if root:
        os.setresuid(NOBODY, NOBODY, 0)
    try:
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            yield Path(folder)
    finally:
        if root:
            os.setresuid(0, 0, 0)


@contextmanager
def room_for(size):
    """Stop any file from growing past `size`."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def refusal(action, *args):
    with pytest.raises(DshError) as caught:
        action(*args)
    assert caught.value.hint
    return caught.value.message


@pytest.mark.posix("Windows has access lists in place of modes")
def test_only_the_owner_has_access_whatever_the_umask(store):
    umask = os.umask(0)
    try:
        save(store, b"x")
    finally:
        os.umask(umask)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (store.path, *store.path.iterdir())}
    assert modes == {"store": 0o700} | {f"store.db{end}": 0o600 for end in ("", "-wal", "-shm", "-recovery")}


@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o500, 0o400), (0o500, 0o600), (0o700, 0o400)])
def test_a_read_only_store_is_read_but_not_written_until_it_is_writable_again(own_folder, folder_mode, file_mode):
    file = own_folder / "store.db"
    with Store(own_folder) as store:
        id_ = saved_id(store, lines(5))
    file.chmod(file_mode)
    own_folder.chmod(folder_mode)
    with Store(own_folder) as store:
        assert f"{file}: it is read-only" in refusal(save, store, lines(9))
        assert read(store, id_) == lines(5)
    own_folder.chmod(0o700)
    file.chmod(0o600)
    with Store(own_folder) as store:
        assert save(store, lines(9))[1] is False


def test_a_store_cannot_be_made_in_a_read_only_folder(own_folder):
    own_folder.chmod(0o500)
    assert "read-only" in refusal(save, Store(own_folder / "store"), b"x")
    assert list(own_folder.iterdir()) == []


def test_an_unreadable_store_does_not_pass_for_an_empty_one(own_folder):
    with Store(own_folder) as store:
        save(store, b"x")
    own_folder.chmod(0)
    assert "access is denied" in refusal(store.snapshots)


@pytest.mark.parametrize("size", [500_000, BLOCK + 1], ids=["in the log", "in the spool"])
def test_a_full_disk_leaves_the_store_as_it_was(store, size):
    id_ = saved_id(store, lines(5))
    put_ir(store, id_, b"old")
    before = store.snapshots(), sql(store, "SELECT * FROM extent"), sql(store, "SELECT * FROM stream")
    with room_for(200_000):
        messages = refusal(save, store, lines(5) + noise(size)), refusal(put_ir, store, id_, noise(size))
    assert all("store.db: the disk is full" in message for message in messages)
    assert (store.snapshots(), sql(store, "SELECT * FROM extent"), sql(store, "SELECT * FROM stream")) == before
    assert read_ir(store, id_) == b"old"
    assert read(store, saved_id(store, lines(9))) == lines(9)


@pytest.mark.parametrize("room", [0, 600, 5000, 33_000, 100_000])
def test_a_store_whose_first_write_found_no_room_works_later(store, room):
    with room_for(room):
        message = refusal(save, store, noise(200_000))
        store.close()
    assert "the disk is full" in message
    assert store.snapshots() == []
    assert read(store, saved_id(store, b"x")) == b"x"


def make_newer(store):
    save(store, b"x")
    store.close()
    sql(store, "PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        (make_newer, "has format 99, newer than"),
        (lambda store: sql(store, "CREATE TABLE theirs (x)"), "not a DSH-Resume store"),
        (lambda store: sql(store, "PRAGMA user_version = 1"), "not a DSH-Resume store"),
        (lambda store: (store.path / "store.db").write_bytes(lines(9)), "not a DSH-Resume store"),
        (lambda store: (store.path / "store.db").write_bytes(b"x"), "not a DSH-Resume store"),
    ],
    ids=["newer", "other tables", "other version", "text", "one byte"],
)
def test_a_newer_or_foreign_file_is_refused_and_untouched(tmp_path, prepare, words):
    with Store(tmp_path) as store:
        prepare(store)
        store.close()
        before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
        assert words in refusal(store.snapshots)
        assert words in refusal(save, store, b"y")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_store_migrated_while_open_is_not_written(store):
    save(store, b"x")
    sql(store, "PRAGMA user_version = 99")
    assert "newer than" in refusal(save, store, b"y")


def test_a_later_release_migrates_in_one_transaction(store):
    id_ = saved_id(store, b"x")
    store.close()
    steps = [lambda db: db.execute("ALTER TABLE snapshot ADD later INT"), lambda db: db.execute("nonsense")]
    try:
        MIGRATIONS.extend(steps)
        refusal(store.snapshots)
        MIGRATIONS.pop()
        assert read(store, id_) == b"x"
        assert sql(store, "PRAGMA user_version") == [(len(MIGRATIONS),)]
    finally:
        MIGRATIONS[:] = [step for step in MIGRATIONS if step not in steps]


def test_a_file_in_place_of_the_folder_is_explained(store):
    store.path.write_text("mine")
    assert ("already exists" if IS_WINDOWS else "Not a directory") in refusal(save, store, b"x")
    assert store.path.read_text() == "mine"


def test_a_held_lock_stops_writers_and_no_reader(tmp_path):
    with Store(tmp_path, timeout=0.05) as store:
        id_ = saved_id(store, b"x")
        with closing(sqlite3.connect(tmp_path / "store.db")) as holder:
            holder.execute("BEGIN IMMEDIATE")
            assert "keeps it locked" in refusal(save, store, b"y")
            assert read(store, id_) == b"x"
