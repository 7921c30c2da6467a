"""At a usage limit, the agent itself shows the command that goes on in another."""

import re
import shlex

import pytest

from tests.conformance.mocks import Reply
from tests.conformance.processes import wait_until
from tests.support.hooks import end_hooks

pytestmark = pytest.mark.conformance


@pytest.mark.parametrize(("name", "other"), [("cc", "codex"), ("pi", "cc")])
def test_the_command_is_on_the_screen_and_the_model_never_sees_it(world, name, other):
    agent, target = world.agent(name), world.agent(other)
    world.dsh_json("hooks", "install", "--adapter", name)
    world.cleanup.callback(end_hooks, world.root / "dsh")
    with agent.tui() as terminal:
        agent.ask(terminal, "Count the gulls.", [Reply("The lens is cracked.", status=400)])
        terminal.wait_for("The lens is cracked.")
        agent.ask(terminal, "Count the ships.", [Reply("You have reached your usage limit.", status=429)])
        terminal.wait_for(f"dsh resume --in {other}")
        assert not agent.ask(terminal, "Try again.", [Reply("Still at the limit.", status=429)]).mentions("dsh resume")
        screen = terminal.wait_for("Still at the limit.")
        # The agent shows the error before it records it.
        wait_until(lambda: world.dsh_json("status")["conversations"][0]["heads"][0]["hit_limit"], terminal.screen)

    assert screen.index("dsh resume") > screen.index("your usage limit")
    assert len(world.dsh_json("status")["conversations"]) == 1
    resumed = world.dsh_json(*shlex.split(re.search("`dsh (.*?)`", screen)[1]))
    request = target.resume(resumed["session_id"])
    assert (request.mentions("Count the ships."), request.mentions("dsh resume")) == (True, False)
