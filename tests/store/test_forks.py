"""Bytes that resemble a stored file cost little, and come back exactly."""

import pytest

from dsh_resume.store import Store
from tests.store.helpers import noise, payload, put_ir, read, read_ir, saved_id, sql


def lines(count, seed=0):
    return b"".join(b'{"n": %d, "text": "%s"}\n' % (n, noise(150, n << 8 | seed).hex().encode()) for n in range(count))


LINES = lines(1500)


def with_id(session, data=LINES):
    return data.replace(b'{"n"', b'{"session": "%s", "n"' % session)


def added(store, data, session):
    before = payload(store)
    assert read(store, saved_id(store, data, session)) == data
    return payload(store) - before


def bases(store):
    return {base for (base,) in sql(store, "SELECT base FROM extent WHERE base IS NOT NULL")}


@pytest.fixture
def alone(store):
    saved_id(store, with_id(b"first"), "first")
    return payload(store)


def test_a_fork_is_stored_against_its_origin_among_other_sessions(store, alone):
    saved_id(store, lines(1500, seed=1), "other")
    assert added(store, with_id(b"fork"), "fork") < alone / 10


def test_a_fork_from_an_early_turn_is_stored_against_its_origin(store, alone):
    assert added(store, with_id(b"fork", lines(150)), "fork") < alone / 100


@pytest.mark.parametrize("rewritten", [with_id(b"renamed"), with_id(b"first").replace(b'"n": 7,', b"")])
def test_a_rewritten_file_is_stored_against_its_old_version(store, alone, rewritten):
    assert added(store, rewritten, "first") < alone / 10


def test_forks_of_forks_and_their_rewrites_share_one_base(store, alone):
    for n in range(6):
        assert added(store, with_id(b"fork%d" % n), f"fork{n // 2}") < alone / 10
    assert bases(store) == {1}


def test_a_base_that_does_not_halve_the_size_is_not_used(store, alone):
    added(store, with_id(b"fork") + noise(600_000), "fork")
    assert bases(store) == set()


def test_an_append_does_not_cost_a_small_fork_its_base(store, alone):
    added(store, with_id(b"fork", lines(200)), "fork")
    assert added(store, with_id(b"fork", lines(201)), "fork") < 500


def test_the_ir_of_a_fork_is_stored_against_that_of_its_origin(store):
    nodes, sizes = noise(50_000), []
    for session in ("first", "fork"):
        id_ = saved_id(store, with_id(session.encode()), session)
        put_ir(store, id_, session.encode() + nodes)
        assert read_ir(store, id_) == session.encode() + nodes
        sizes.append(payload(store))
    assert sizes[1] - sizes[0] < sizes[0] / 10


def test_the_ir_of_another_adapter_is_no_base(store):
    for adapter in ("cc", "codex"):
        put_ir(store, saved_id(store, with_id(adapter.encode()), adapter, adapter), adapter.encode() + noise(50_000))
    irs = {nodes for (nodes,) in sql(store, "SELECT nodes FROM snapshot")}
    assert bases(store).isdisjoint(irs)


def test_a_base_is_followed_while_the_fork_drifts_out_of_the_first_window(store, monkeypatch):
    for name, size in (("pack.STRIDE", 520 << 10), ("delta._DRIFT", 200 << 10)):
        monkeypatch.setattr(f"dsh_resume.store.{name}", size)
    texts = [b'"%s"\n' % noise(2000, n).hex().encode() for n in range(700)]
    saved_id(store, b"".join(texts), "first")
    alone = payload(store)
    assert added(store, b"".join(text for n, text in enumerate(texts) if n % 4), "fork") < alone / 10


def test_a_damaged_base_is_not_used(store, alone):
    sql(store, "UPDATE extent SET frame = x'00'")
    assert added(store, with_id(b"fork"), "fork") > alone / 2


def test_without_incremental_storage_a_fork_stands_alone(store, alone):
    with Store(store.path, incremental=False) as whole:
        assert added(whole, with_id(b"fork"), "fork") > alone / 2
