"""Other people's real sessions, restored for every agent and resumed by it. Too long for the default run."""

from pathlib import Path

import pytest

from tests.conformance.agents import DRIVERS
from tests.conformance.moves import MOVED
from tests.support.corpus import conversations
from tests.support.shared import needs_shared

pytestmark = [pytest.mark.conformance, pytest.mark.corpus, needs_shared]


def rounds():
    """Each round takes every session once, to the next agent, so a run that is cut short has still seen them all."""
    names = list(DRIVERS)
    for turn in range(len(names)):
        for number, (label, path) in enumerate(conversations().items()):
            name = names[(number + turn) % len(names)]
            yield pytest.param(path, name, id=f"round{turn + 1}-{label}-{name}")


@pytest.mark.parametrize(("path", "name"), list(rounds()))
def test_the_agent_resumes_the_session_with_a_valid_history(world, path, name):
    target = world.agent(name)
    snapshot = world.dsh_json("capture", "--session", path)
    restored = world.dsh_json("restore", snapshot["id"], "--adapter", name, "--cwd", world.project)
    assert Path(restored["path"]) == target.path(restored["session_id"])

    request = target.resume(restored["session_id"], "Go on with the corpus session.")

    assert request.problems == []
    assert request.refused == 0
    # The message about the move is the last of the history, so the agent has read the file to its end.
    assert any(MOVED in text for text in request.texts("user"))
