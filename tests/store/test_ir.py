"""The IR is opaque bytes that cost little beside the files they came from."""

import io

import pytest

from dsh_resume.errors import NotFound
from dsh_resume.store import Store
from dsh_resume.store.extents import BLOCK
from tests.store.helpers import lines, noise, payload, put_ir, read_ir, save_ir, saved_id


def ir_of(native):
    return native.replace(b'"text"', b'"body"')


def test_a_snapshot_has_no_ir_until_it_is_put(store):
    id_ = saved_id(store, lines(5))
    assert store.get(id_).reader is None
    for ask in (store.ir_head, store.ir_nodes):
        with pytest.raises(NotFound, match="no IR yet"):
            ask(id_)
    with pytest.raises(NotFound, match="no snapshot"):
        put_ir(store, "0" * 32, b"")


def test_a_new_reader_replaces_one_ir_and_leaves_the_others(store):
    first, second = saved_id(store, lines(5)), saved_id(store, lines(9))
    put_ir(store, first, ir_of(lines(5)), b"one")
    put_ir(store, second, ir_of(lines(9)), b"two")
    put_ir(store, first, b"", b"", reader=2)
    irs = [(store.get(id_).reader, store.ir_head(id_), read_ir(store, id_)) for id_ in (first, second)]
    assert irs == [(2, b"", b""), (1, b"two", ir_of(lines(9)))]


def test_the_old_ir_stays_when_the_new_one_fails(store):
    class Failing(io.BytesIO):
        def read(self, size):
            raise OSError("unreadable")

    id_ = saved_id(store, lines(5))
    put_ir(store, id_, b"old")
    with pytest.raises(OSError, match="unreadable"):
        store.put_ir(id_, reader=2, nodes=Failing(b"new"), head=b"new")
    assert (store.get(id_).reader, store.ir_head(id_), read_ir(store, id_)) == (1, b"{}", b"old")


def test_a_growing_ir_costs_a_fraction_of_its_source(tmp_path):
    with Store(tmp_path / "with") as store, Store(tmp_path / "without") as without_ir:
        for count in range(50, 501, 50):
            saved_id(without_ir, lines(count))
            id_, head = saved_id(store, lines(count)), lines(2) + str(count).encode()
            put_ir(store, id_, ir_of(lines(count)), head)
            assert (read_ir(store, id_), store.ir_head(id_)) == (ir_of(lines(count)), head)
        assert payload(store) < payload(without_ir) * 1.3


def test_an_ir_of_several_blocks_finds_its_source(store):
    native = noise(BLOCK + (4 << 20))
    nodes = b"!".join(native[start : start + 9000] for start in range(0, len(native), 10_000))
    id_ = saved_id(store, native)
    put_ir(store, id_, nodes)
    assert (read_ir(store, id_) == nodes) is True  # a diff of this size would take minutes
    assert payload(store) < len(native) * 1.15


def test_an_ir_alone_is_a_snapshot(store):
    before = saved_id(store, lines(3))
    snapshot, unchanged = save_ir(store, lines(3), b"head", reader=3)
    after = saved_id(store, lines(4))
    assert (snapshot.reader, unchanged, store.files(snapshot.id)) == (3, False, [])
    assert (store.ir_head(snapshot.id), read_ir(store, snapshot.id)) == (b"head", lines(3))
    assert [store.files(id_)[0][1] for id_ in (before, after)] == [len(lines(3)), len(lines(4))]
    assert save_ir(store, lines(3), b"head", reader=3) == (snapshot, True)
    assert save_ir(store, lines(3), b"other", reader=3)[0].id != snapshot.id
    with pytest.raises(ValueError, match="an IR alone"):
        put_ir(store, snapshot.id, b"other")
