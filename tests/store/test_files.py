"""Files come back exactly, and only their new bytes take room."""

import hashlib
import io

import pytest

from dsh_resume.errors import DshError, NotFound
from dsh_resume.store import Store
from dsh_resume.store.extents import BLOCK
from tests.store.helpers import lines, noise, payload, read, save, saved_id, sql

START = noise(20_000)
EDITS = {
    "append": (START + noise(1000, 1), 1000),
    "append a repeat": (START + START[:5000], 0),
    "shrink": (START[:12_345], 0),
    "empty": (b"", 0),
    "rewrite the end": (START[:-1000] + noise(1000, 1), 1000),
    "rewrite all at the same size": (noise(20_000, 1), 20_000),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_costs_its_new_bytes_and_leaves_the_past_intact(store, edit):
    data, new = EDITS[edit]
    first, before = saved_id(store, START), payload(store)
    second = saved_id(store, data)
    assert new <= payload(store) - before <= new + 50
    third = saved_id(store, data + b"more")
    assert [read(store, id_) for id_ in (first, second, third)] == [START, data, data + b"more"]
    assert store.files(second) == [("main", len(data), hashlib.sha256(data).hexdigest())]


def test_small_appends_share_extents(store):
    ids = {count: saved_id(store, lines(count)) for count in range(20, 1001, 20)}
    assert sql(store, "SELECT count(*) FROM extent") == [(3,)]  # 350 kB
    assert all(read(store, id_) == lines(count) for count, id_ in ids.items())


def test_side_files_come_change_and_go_in_order(store):
    states = [
        {"main": b"m"},
        {"main": b"m", "z/é\udcff": START},
        {"main": b"m", "a": b"", "z/é\udcff": START + b"!"},
        {"main": b"mm", "a": b"a"},
        {"a": b"a", "main": b"mm", "copy": START},
    ]
    ids = [saved_id(store, files) for files in states]
    for id_, files in zip(ids, states, strict=True):
        assert [(name, read(store, id_, name)) for name, _, _ in store.files(id_)] == list(files.items())
    assert payload(store) < len(START) + 200


def test_a_file_grows_and_is_rewritten_across_blocks(store):
    """The file is noise, so that the frames also outgrow the memory allowed for them."""
    data = noise(BLOCK + 300_000)
    states = [data[: BLOCK + 100_000], data, data[:BLOCK], data[: BLOCK - 10] + b"x" * 1000]
    ids = [saved_id(store, state) for state in states]
    assert [read(store, id_) == state for id_, state in zip(ids, states, strict=True)] == [True] * 4
    assert payload(store) < len(data) * 1.01
    store.close()
    assert sorted(path.name for path in store.path.iterdir()) == ["store.db", "store.db-recovery"]


def test_without_compression_bytes_are_stored_as_they_are(tmp_path):
    with Store(tmp_path, compression=False) as store:
        saved_id(store, lines(50))
        assert read(store, saved_id(store, lines(60))) == lines(60)
        assert payload(store) == len(lines(60))


def test_without_incremental_each_snapshot_stands_alone(tmp_path):
    with Store(tmp_path, incremental=False) as store:
        saved_id(store, {"main": START, "side": START})
        snapshot, _ = save(store, {"main": START + b"!", "side": START})
        assert read(store, snapshot.id) == START + b"!"
        assert payload(store) > 4 * len(START)
        assert save(store, {"main": START + b"!", "side": START}) == (snapshot, True)


def test_a_file_that_grows_while_read_is_saved_as_it_was_when_opened(store, tmp_path):
    path = tmp_path / "session"
    path.write_bytes(lines(5))

    class Growing(io.FileIO):
        def read(self, size):
            with path.open("ab") as agent:
                agent.write(b"more\n")
            return super().read(min(size, 500))

    first = saved_id(store, {"main": lambda: Growing(path)})
    grown = path.read_bytes()
    second = saved_id(store, {"main": lambda: Growing(path)})
    assert len(path.read_bytes()) > len(grown) > len(lines(5))
    assert (read(store, first), read(store, second)) == (lines(5), grown)


class Shrinking(io.BytesIO):
    def read(self, size):
        self.truncate(3)
        return super().read(size)


def test_a_file_that_shrinks_while_read_is_read_again(store):
    files = iter([Shrinking(b"long before"), io.BytesIO(b"short")])
    assert read(store, saved_id(store, {"main": lambda: next(files)})) == b"short"


def test_a_file_that_keeps_shrinking_is_refused(store):
    with pytest.raises(DshError, match="main shrank"):
        save(store, {"main": lambda: Shrinking(b"long before")})
    assert store.snapshots() == []


def test_an_unreadable_source_is_not_blamed_on_the_store(store, tmp_path):
    with pytest.raises(FileNotFoundError):
        save(store, {"main": START, "side": lambda: (tmp_path / "gone").open("rb")})
    assert not store.path.exists()


def test_an_unknown_snapshot_or_file_is_named(store):
    id_ = saved_id(store, b"x")
    with pytest.raises(NotFound, match="no file 'side'"):
        store.chunks(id_, "side")
    with pytest.raises(NotFound, match="no snapshot nonsense"):
        store.files("nonsense")
