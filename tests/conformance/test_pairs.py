"""Every agent's session, restored for every agent, judged by the request that the target's model receives."""

import stat
from itertools import pairwise
from pathlib import Path

import pytest

from tests.conformance import marked
from tests.conformance.agents import DRIVERS
from tests.conformance.moves import MOVED, capture, each_pair, move, restore

pytestmark = pytest.mark.conformance


def assert_whole(request, target, *, own=False):
    """Valid at the first try, with every kind of content, each once and in order."""
    assert request.problems == []
    assert request.refused == 0
    assert marked.missing(request) == marked.withheld(target, own=own)
    said = "\n".join(request.texts("user", "assistant"))
    marks = [marked.PROMPT, marked.OPENING, marked.ANSWER]
    assert [said.count(mark) for mark in marks] == [1, 1, 1]
    assert sorted(marks, key=said.index) == marks
    assert [len(marked.results_of(request, name)) for name in marked.OUTPUTS] == [1, 1, 1, 1]
    assert MOVED in said[said.index(marked.ANSWER) :], "the model is not told that the session was moved"


def assert_errors_flagged(request):
    """Where the protocol has a flag, it is on the failed command and no other."""
    flags = {name: marked.results_of(request, name)[0].is_error for name in marked.OUTPUTS}
    assert flags in ({name: name == "cellar.txt" for name in flags}, dict.fromkeys(flags))


def assert_continues(recorded, source_name, target_name):
    source, session = recorded(source_name)
    target = source.world.agent(target_name)
    before = source.stored(session.id)
    # A database that is there already keeps the mode that its owner gave it.
    mode = stat.S_IMODE(session.path.stat().st_mode) if source_name == target_name and source.shares_one_file else 0o600

    snapshot = capture(source)
    restored = restore(target)

    assert snapshot["session_id"] == session.id
    assert restored["session_id"] != session.id
    assert Path(restored["path"]) == target.path(restored["session_id"])
    assert stat.S_IMODE(Path(restored["path"]).stat().st_mode) == mode
    assert len(source.world.model.requests) == 0, "dsh called a model"

    request = target.resume(restored["session_id"])

    assert_whole(request, target, own=source_name == target_name)
    assert_errors_flagged(request)
    assert target.run("true").name in request.tools, "the agent lost its tools"
    if source_name == target_name:
        # The mock has checked the signature against this text.
        assert [reasoning.text for reasoning in request.reasoning] == [marked.THINKING] * target.sends_thinking
    else:
        assert request.reasoning == []
        foreign = [text for text in (marked.THINKING, *source.injects) if text not in target.explains]
        assert [text for text in foreign if request.mentions(text)] == []
    assert source.stored(session.id) == before


@each_pair
@pytest.mark.proves("read", "source_name")
@pytest.mark.proves("write", "target_name")
def test_the_target_continues_the_session(recorded, source_name, target_name):
    assert_continues(recorded, source_name, target_name)


def test_a_session_grows_on_a_tour_of_all_agents(recorded):
    """Each agent adds a turn to what `dsh` wrote, so this also reads files that both of them have written."""
    first, _ = recorded(next(iter(DRIVERS)))
    agents = [*map(first.world.agent, DRIVERS), first]
    prompts = []

    for source, target in pairwise(agents):
        prompts.append(f"Carry on where {source.name} stopped.")
        request = target.resume(move(source, target)["session_id"], prompts[-1])

        assert_whole(request, target)
        said = "\n".join(request.texts("user"))
        assert [said.count(prompt) for prompt in prompts] == [1] * len(prompts)
