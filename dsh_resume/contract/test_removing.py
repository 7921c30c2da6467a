"""Tests what `dsh tidy` needs: a restored session is removed without a trace, and the others stay."""

import pytest

from dsh_resume.contract.bench import Bench
from dsh_resume.contract.samples import chat
from dsh_resume.ops.tidy import find_unused, remove_unused

pytestmark = pytest.mark.needs("write", "remove")


def test_a_written_session_is_unused(bench: Bench) -> None:
    first = bench.write(chat())
    again = bench.restore(bench.capture(bench.find(first)))
    assert {copy.written.session_id for copy in find_unused(bench.runtime)} == {first.session_id, again.session_id}


def test_a_removed_session_leaves_no_trace_and_the_others_stay(bench: Bench) -> None:
    bench.write(chat())
    before = bench.files()
    restored = bench.write(chat(1))
    chosen = [copy for copy in find_unused(bench.runtime) if copy.written.session_id == restored.session_id]
    outcomes, failures = remove_unused(bench.runtime, chosen)
    assert ([outcome.removed for outcome in outcomes], failures) == ([True], [])
    assert restored.session_id not in bench.sessions()
    assert bench.files() == before
