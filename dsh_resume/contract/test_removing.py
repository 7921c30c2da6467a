"""What `dsh tidy` needs: a written session goes without a trace, and takes no other with it."""

import pytest

from dsh_resume.contract.bench import Bench
from dsh_resume.contract.samples import chat
from dsh_resume.ops.tidy import find_unused, remove_unused

pytestmark = pytest.mark.needs("write", "remove")


def test_a_written_session_is_unused(bench: Bench) -> None:
    first = bench.write(chat())
    again = bench.restore(bench.capture(bench.find(first)))
    assert {each.written.session_id for each in find_unused(bench.runtime)} == {first.session_id, again.session_id}


def test_a_removed_session_leaves_no_trace_and_the_others_stay(bench: Bench) -> None:
    bench.write(chat())
    before = bench.files()
    restored = bench.write(chat(1))
    chosen = [each for each in find_unused(bench.runtime) if each.written.session_id == restored.session_id]
    done, failures = remove_unused(bench.runtime, chosen)
    assert ([each.removed for each in done], failures) == ([True], [])
    assert restored.session_id not in bench.sessions()
    assert bench.files() == before
