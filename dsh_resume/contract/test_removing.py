"""Tests what `dsh tidy` needs: a restored session is removed without a trace, and the others stay."""

import os

import pytest

from dsh_resume.contract.bench import Bench
from dsh_resume.contract.samples import chat
from dsh_resume.ops.restore import Restored
from dsh_resume.ops.tidy import find_unused, remove_unused

pytestmark = pytest.mark.needs("write", "remove")


def skip_if_never_closed(bench: Bench, restored: Restored) -> None:
    if os.name == "nt" and "liveness" in bench.adapter.capabilities:
        live = bench.adapter.live({restored.session_id: bench.find(restored).source})
        if restored.session_id not in live:
            pytest.skip("Windows does not tell who holds a lock or a database, so `tidy` keeps the session")


def test_a_written_session_is_unused(bench: Bench) -> None:
    first = bench.write(chat())
    skip_if_never_closed(bench, first)
    again = bench.restore(bench.capture(bench.find(first)))
    assert {copy.written.session_id for copy in find_unused(bench.runtime)} == {first.session_id, again.session_id}


def test_a_removed_session_leaves_no_trace_and_the_others_stay(bench: Bench) -> None:
    skip_if_never_closed(bench, bench.write(chat()))
    before = bench.files()
    restored = bench.write(chat(1))
    chosen = [copy for copy in find_unused(bench.runtime) if copy.written.session_id == restored.session_id]
    outcomes, failures = remove_unused(bench.runtime, chosen)
    assert ([outcome.removed for outcome in outcomes], failures) == ([True], [])
    assert restored.session_id not in bench.sessions()
    assert bench.files() == before
