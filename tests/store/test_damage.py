"""Damage to a real store is reported, and never read as something else."""

import random
from functools import partial

import pytest

from dsh_resume.errors import DshError
from dsh_resume.store import SnapshotDamaged, Store
from tests.store.helpers import lines, put_ir, read, read_ir, saved_id, sql


def fill(store):
    ids = []
    for n in (1, 2, 3):
        files = {"main": lines(n * 10), "side": lines(2, n)}
        ids.append(saved_id(store, files, title=f"T{n}", cwd=f"/{n}", observed=b"o%d" % n, name=f"n{n}"))
        put_ir(store, ids[-1], lines(n * 10).replace(b"text", b"body"), lines(1) + b"%d" % n)
    store.close()
    return ids


def flip(store, data):
    file = store.path / "store.db"
    content = bytearray(file.read_bytes())
    content[content.index(data)] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("compression", [True, False])
def test_a_flipped_bit_costs_the_snapshots_from_there_on(tmp_path, compression):
    with Store(tmp_path, compression=compression) as store:
        first, *later = (saved_id(store, lines(count)) for count in (400, 800, 1200))
        store.close()
        [(frame,)] = sql(store, "SELECT frame FROM extent WHERE start = ?", len(lines(400)))
        flip(store, frame[300:400])
        assert read(store, first) == lines(400)
        for id_ in later:
            with pytest.raises(SnapshotDamaged, match=f"Snapshot {id_} in the store .*store.db is damaged"):
                next(store.chunks(id_, "main"))


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM extent WHERE start = 0",
        "DELETE FROM stream",
        "DELETE FROM entry",
        "UPDATE extent SET frame = substr(frame, 1, length(frame) - 1)",
        "UPDATE extent SET length = 1 << 40",
        "UPDATE extent SET base = stream, base_start = 0, base_length = 99",
        "UPDATE extent SET base_start = 9223372036854775807",
        "UPDATE stream SET parent = id, shared = 5",
        "UPDATE content SET length = length - 1",
        "UPDATE entry SET content = 1",
        "UPDATE snapshot SET cwd = title",
        "UPDATE snapshot SET head = observed, head_delta = NULL",
        "UPDATE snapshot SET created = 'soon'",
        "UPDATE value SET bytes = x'2f39' WHERE bytes = x'2f33'",
    ],
)
def test_a_wrong_row_is_found(store, statement):
    id_ = fill(store)[-1]
    sql(store, statement)
    with pytest.raises(SnapshotDamaged):
        [question() for question in questions(store, id_)]


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_a_truncated_store_is_found(store, share):
    id_ = fill(store)[-1]
    file = store.path / "store.db"
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])
    with pytest.raises(SnapshotDamaged, match=r"store\.db is damaged"):
        [question() for question in questions(store, id_)]


def questions(store, id_):
    def details():
        snapshot = store.get(id_)
        # Names and the parent are labels: the format has no checksum for them.
        return snapshot and snapshot._replace(names=(), parent=None)

    readers = [read, partial(read, name="side"), read_ir, Store.ir_head, Store.observed]
    return [*(partial(reader, store, id_) for reader in readers), details]


def test_any_flipped_bit_gives_the_right_answer_or_a_clear_error(store):
    ids = fill(store)
    right = [question() for id_ in ids for question in questions(store, id_)]
    store.close()
    file = store.path / "store.db"
    intact, rng, errors = file.read_bytes(), random.Random(0), 0
    for position in rng.sample([n for n, byte in enumerate(intact) if byte], 300):
        file.write_bytes(intact[:position] + bytes([intact[position] ^ 1 << rng.randrange(8)]) + intact[position + 1 :])
        with Store(store.path) as damaged:
            for question, answer in zip([q for id_ in ids for q in questions(damaged, id_)], right, strict=True):
                try:
                    assert question() in (answer, None)
                except DshError:
                    errors += 1
    assert errors > 300


def test_a_rewritten_file_is_saved_although_its_past_is_damaged(store):
    fill(store)
    sql(store, "UPDATE extent SET frame = x'00'")
    assert read(store, saved_id(store, lines(25) + b"new")) == lines(25) + b"new"
