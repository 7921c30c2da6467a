"""What is saved in haste comes back exactly, and after a gc takes no more space than an ordinary save."""

import pytest

from dsh_resume.store import Store
from tests.store.helpers import collect, collector, payload, put_ir, read, read_ir, saved_id, sql
from tests.store.test_forks import lines, with_id

FILES = {"first": with_id(b"first", lines(300)), "other": lines(300, 1), "fork": with_id(b"fork", lines(300))}


def fill(store):
    ids = {}
    for session, data in FILES.items():
        ids[session] = saved_id(store, data, session)
        put_ir(store, ids[session], data.replace(b'"n"', b'"line"'))
    return ids


def assert_intact(store, ids):
    for session, snapshot_id in ids.items():
        assert read(store, snapshot_id) == FILES[session]
        assert read_ir(store, snapshot_id) == FILES[session].replace(b'"n"', b'"line"')
    assert store.verify().damaged == []


def test_gc_makes_up_for_haste(store, tmp_path):
    with store.in_haste():
        ids = fill(store)
    assert_intact(store, ids)
    with Store(tmp_path / "ordinary") as ordinary:
        fill(ordinary)
        assert payload(store) > 2 * payload(ordinary)
        collect(ordinary)
        collect(store)
        assert payload(store) <= payload(ordinary)
    assert_intact(store, ids)
    assert sql(store, "SELECT * FROM mark WHERE kind = 'hasty'") == []


@pytest.mark.parametrize("forgotten", FILES)
@pytest.mark.parametrize("collected", [False, True])
def test_forgetting_one_session_leaves_the_others_whole(store, forgotten, collected):
    with store.in_haste():
        ids = fill(store)
    if collected:
        collect(store)
    collector(store).forget([ids.pop(forgotten)])
    collect(store)
    assert_intact(store, ids)


def test_a_stream_that_has_become_a_base_gets_none_itself(store):
    saved_id(store, FILES["first"], "first")
    with store.in_haste():
        saved_id(store, FILES["fork"], "fork")
    rewritten = with_id(b"renamed", lines(300))
    snapshot_id = saved_id(store, rewritten, "fork")
    collect(store)
    assert sql(store, "SELECT DISTINCT stream, base FROM extent WHERE base NOT NULL") == [(3, 2)]
    assert read(store, snapshot_id) == rewritten
