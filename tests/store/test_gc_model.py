"""Whatever is appended, rewritten, forked, forgotten and collected, every snapshot that is left reads back exactly."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from dsh_resume.store import Store, delta, extents, ir_cache, pack, repack
from dsh_resume.store.events import Forgotten
from dsh_resume.store.gc import SessionName
from tests.store.helpers import collect, collector, decoded, lines, put_ir, read, read_ir, save

SESSIONS = st.sampled_from("abc")
NUMBERS = st.integers(0, 9000)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.store = Store(Path(tempfile.mkdtemp()))
        self.files = {name: {"main": lines(14, name)} for name in "abc"}
        self.expected = {}  # id: (session, files, IR)
        self.manual = set()

    def teardown(self):
        self.store.close()
        shutil.rmtree(self.store.path)

    @rule(session=SESSIONS, name=st.sampled_from(["main", "main", "side"]), n=NUMBERS)
    def append(self, session, name, n):
        self.files[session][name] = self.files[session].get(name, b"") + lines(n % 7, n)
        self.capture(session, n)

    @rule(session=SESSIONS, n=NUMBERS)
    def rewrite(self, session, n):
        data = self.files[session]["main"]
        self.files[session] = {"main": data[:n] + (b"!" + data[n:] if n % 2 else b"")}
        self.capture(session, n // 2)

    @rule(session=SESSIONS, origin=SESSIONS, new_ids=st.booleans(), n=NUMBERS)
    def fork(self, session, origin, new_ids, n):
        main = self.files[origin]["main"]
        self.files[session] = self.files[origin] | {"main": main.replace(b'"n": ', b'"n":  ') if new_ids else main}
        self.capture(session, n)

    @rule(session=SESSIONS, n=NUMBERS)
    def capture(self, session, n):
        files, trigger = dict(self.files[session]), ("manual", "idle", "mid-turn")[n % 3]
        with Store(self.store.path, compression=n % 11 != 10) as store:
            try:
                key = save(store, files, session, trigger=trigger)[0].id
            except Forgotten:
                assert trigger != "manual"
                return
            nodes = files["main"].replace(b"text", b"body") + b"end" * (n % 2)
            put_ir(store, key, nodes)
        self.expected[key] = session, files, nodes
        self.manual |= {key} if trigger == "manual" else set()

    @precondition(lambda self: self.expected)
    @rule(n=NUMBERS)
    def forget(self, n):
        key = list(self.expected)[-1 - n % len(self.expected)]
        collector(self.store).forget([key])
        self.erased([key])

    @rule(session=SESSIONS)
    def forget_session(self, session):
        gone = collector(self.store).forget_session(SessionName("cc", session))
        assert set(gone) == {key for key, (owner, _, _) in self.expected.items() if owner == session}
        self.erased(gone)

    def erased(self, keys):
        for key in keys:
            del self.expected[key]
            self.manual.discard(key)
        left = [data for _, files, nodes in self.expected.values() for data in (*files.values(), nodes)]
        for stream in decoded(self.store):
            assert any(data.startswith(stream) for data in left)

    @precondition(lambda self: self.expected)
    @rule(limit=st.integers(1, 3))
    def gc(self, limit):
        last = {snapshot.id for snapshot in self.store.sessions()}
        collect(self.store, limit)
        left = {snapshot.id for snapshot in self.store.snapshots()}
        assert self.manual | last <= left
        self.expected = {key: value for key, value in self.expected.items() if key in left}

    @invariant()
    def all_reads_back(self):
        snapshots = self.store.snapshots()
        assert {snapshot.id for snapshot in snapshots} == set(self.expected)
        assert {snapshot.parent for snapshot in snapshots} <= {None, *self.expected}
        assert (self.store.latest() is None) == (not self.expected)
        with Store(self.store.path) as store:
            for key, (_, files, nodes) in self.expected.items():
                assert {name: read(store, key, name) for name, _, _ in store.files(key)} == files
                assert read_ir(store, key) == nodes


@pytest.mark.parametrize("tiny_blocks", [False, True])
def test_every_snapshot_that_is_left_reads_back_exactly(tiny_blocks, monkeypatch):
    if tiny_blocks:  # so that small files meet every boundary
        for module in (ir_cache, pack, repack, extents):
            monkeypatch.setattr(module, "BLOCK", 4096)
        for module, sizes in {
            pack: {"HISTORY": 2048, "CHUNK": 700, "_MERGED": 1000, "STRIDE": 2048},
            ir_cache: {"_STRIDE": 3072, "_DRIFT": 512, "_LOOK_BACK": 300},
            delta: {"_DRIFT": 512},
        }.items():
            for name, size in sizes.items():
                monkeypatch.setattr(module, name, size)
    quick = settings(derandomize=True, database=None, deadline=None, max_examples=5, stateful_step_count=24)
    run_state_machine_as_test(Machine, settings=quick)
