"""Snapshots are found by id, by name, by filters and as the `latest`."""

import hashlib
import io

from dsh_resume.store import Store, WrittenSession
from tests.store.helpers import payload, save, saved_id


def ids(snapshots):
    return [snapshot.id for snapshot in snapshots]


def test_reading_an_absent_store_creates_nothing(store):
    assert store.snapshots() == store.sessions() == store.matching("a") == store.written() == []
    assert store.latest() is store.get("a" * 32) is None
    assert not store.path.exists()


def test_the_id_is_the_documented_hash_of_the_content_alone(store):
    fields = [b"cc", b"s1", b"native", b"main", hashlib.sha256(b"x").digest()]
    digest = hashlib.sha256(b"".join(len(field).to_bytes(4, "big") + field for field in fields))
    assert saved_id(store, b"x", title="Any", cwd=None, name="n") == digest.hexdigest()[:32]


def test_details_come_back_as_given(store):
    first = saved_id(store, b"1", cwd=None, updated=10**30)
    second = saved_id(store, b"2", title="日本\0\ud83d'", cwd="/a\udcff", updated=-5, observed=b"\xff", trigger="hook")
    with Store(store.path) as other:
        old, new = other.get(first), other.get(second)
        assert (old.parent, old.cwd, old.updated, old.trigger) == (None, None, None, "manual")
        assert (new.parent, new.cwd, new.updated, new.trigger) == (first, "/a\udcff", -5, "hook")
        assert (new.title, other.observed(second)) == ("日本\0\ud83d'", b"\xff")


def test_an_unchanged_capture_stores_nothing_but_names_it_and_makes_it_manual(store):
    first, unchanged = save(store, b"x", trigger="hook")
    before = payload(store)
    assert not unchanged
    promoted = first._replace(trigger="manual", names=("good",))
    assert save(store, b"x", name="good") == (promoted, True)
    assert save(store, b"x", trigger="hook") == (promoted, True)
    assert (store.snapshots(), payload(store)) == ([promoted], before)


def test_the_newest_name_comes_last_and_none_twice(store):
    for name in "abaa":
        snapshot, _ = save(store, b"x", name=name)
    assert snapshot.names == ("b", "a")


def test_a_ref_is_a_full_id_before_a_name_and_a_name_before_a_prefix(store):
    first, second = saved_id(store, b"1", name="same"), saved_id(store, b"2", name="same")
    third = saved_id(store, b"3", name=first[:7])
    saved_id(store, b"4", name=first)
    assert ids(store.matching("same")) == [second, first]
    assert ids(store.matching(first[:7])) == [third]
    assert ids(store.matching(first[:5])) == ids(store.matching(first)) == [first]
    assert [store.matching(ref) for ref in ("", "%", "Title", first + "0")] == [[]] * 4


def test_filters_combine(store):
    a = saved_id(store, b"1", "s1", "cc", cwd="/a")
    b = saved_id(store, b"2", "s1", "pi", cwd="/a")
    c = saved_id(store, b"3", "s2", "cc", cwd="/b")
    d = saved_id(store, b"4", "s1", "cc", cwd="/b")
    assert ids(store.snapshots(limit=3)) == ids(store.sessions()) == [d, c, b]
    assert ids(store.snapshots(adapter="cc")) == [d, c, a]
    assert ids(store.snapshots(session_id="s1")) == [d, b, a]
    assert ids(store.snapshots(session_id="s1", limit=2)) == [d, b]
    assert ids(store.snapshots(adapter="cc", session_id="s1")) == [d, a]
    for nothing in ({"adapter": "x"}, {"session_id": "x"}, {"limit": 0}):
        assert store.snapshots(**nothing) == []


def test_latest_is_the_last_captured_even_if_unchanged(store):
    assert store.latest() is None
    first = saved_id(store, b"1", "s1", cwd="/a")
    saved_id(store, b"2", "s2", "pi", cwd="/a")
    last = saved_id(store, b"3", "s3", cwd="/b")
    assert store.latest().id == last
    saved_id(store, b"1", "s1", cwd="/a")
    assert store.latest().id == first


def test_written_sessions_are_recorded_once_each(store):
    first, second = (
        WrittenSession("pi", "s", "/p\udcff", "origin", "d1", 1),
        WrittenSession("cc", "t", "/q", "origin", "d2", 2),
    )
    again = first._replace(digest="d3", created=3)
    for written in (first, second, again):
        store.record_written(written)
    assert store.written() == [second, again]


def test_the_sessions_are_listed_anew_after_a_change_through_any_connection(store):
    def save(into, session_id):
        into.save("cc", session_id, [("main", io.BytesIO)], title="", cwd=None, updated=0, observed=b"")

    save(store, "a")
    assert list(store.stored_sessions()) == [("cc", "a")]
    save(store, "b")
    assert len(store.stored_sessions()) == 2
    with Store(store.path) as other:
        save(other, "c")
    assert len(store.stored_sessions()) == 3
