"""A transcript of Cursor continues in a real agent. Cursor itself is not run."""

import pytest

from tests.adapters.cursor.test_cursor import transcript
from tests.conformance.compare import misfits

pytestmark = [pytest.mark.conformance, pytest.mark.more_agents]


def test_codex_gets_the_calls_and_is_told_that_their_results_are_missing(world):
    codex = world.agent("codex")
    transcript(world.home, world.project)
    request = codex.resume(world.dsh_json("resume", "--in", "codex")["session_id"])
    assert (request.problems, list(misfits(request)), len(request.calls)) == ([], [], 5)
    said = ("Oil the wick.", "The wick is dry.", "It is oiled.", "5 earlier calls were not recorded")
    assert [text for text in said if not request.mentions(text)] == []
    assert all("was not recorded" in result.text for result in request.results)
