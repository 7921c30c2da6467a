"""Any sequence of edits and captures reads back as a plain dictionary would."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_resume.store import Store, extents, ir_cache, pack
from tests.store.helpers import lines, noise, put_ir, read, read_ir, save

STEP = st.tuples(
    st.sampled_from(["a", "b"]),
    st.sampled_from(["main", "main", "side", "other"]),
    st.sampled_from(["append", "append", "shrink", "splice", "rewrite", "remove", "nothing"]),
    st.integers(0, 3000),
    st.sampled_from([{}, {}, {}, {"compression": False}, {"incremental": False}]),
    st.none() | st.integers(0, 30),  # which snapshot so far gets an IR
)


def edited(data, edit, n):
    return {
        "append": data + lines(n % 9, n),
        "shrink": data[:n],
        "splice": data[:n] + b"!" + data[n:],
        "rewrite": noise(n, n),
    }.get(edit, data)


@pytest.fixture(scope="module", params=["real sizes", "tiny blocks"])
def _sizes(request):
    """With tiny blocks, small files meet every boundary."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "tiny blocks":
            for module in (ir_cache, pack, extents):
                patch.setattr(module, "BLOCK", 4096)
            for name, size in {"HISTORY": 2048, "CHUNK": 700, "_MERGED": 2000}.items():
                patch.setattr(pack, name, size)
            for name, size in {"_STRIDE": 3072, "_DRIFT": 512, "_LOOK_BACK": 300}.items():
                patch.setattr(ir_cache, name, size)
        yield


@pytest.mark.usefixtures("_sizes")
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.lists(STEP, min_size=5, max_size=25))
def test_every_snapshot_and_ir_reads_back_exactly(steps):
    sessions = {"a": {"main": lines(4)}, "b": {"main": b""}}
    snapshots, irs = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for session, name, edit, n, options, ir_for in steps:
            files = sessions[session]
            files[name] = edited(files.get(name, b""), edit, n)
            if edit == "remove" and name != "main":
                del files[name]
            state = (session, list(files.items()))
            with Store(Path(folder), **options) as store:
                snapshot, unchanged = save(store, files, session)
                assert unchanged == (state in snapshots.values())
                snapshots[snapshot.id] = state
                if ir_for is not None:
                    id_ = list(snapshots)[-1 - ir_for % len(snapshots)]
                    main = snapshots[id_][1][0][1]
                    irs[id_] = (main.replace(b"text", b"body") + b"end" * (n % 2), lines(1) + str(n).encode())
                    put_ir(store, id_, *irs[id_])
        with Store(Path(folder)) as store:
            assert [snapshot.id for snapshot in store.snapshots()] == list(snapshots)[::-1]
            for id_, (_, files) in snapshots.items():
                assert [(name, read(store, id_, name)) for name, _, _ in store.files(id_)] == files
            for id_, ir in irs.items():
                assert (read_ir(store, id_), store.ir_head(id_)) == ir
