"""There and back: the source agent's model gets the turns that it made as it made them."""

import pytest

from tests.conformance import marked
from tests.conformance.mocks import Reply
from tests.conformance.moves import MOVED, RING, capture, restore
from tests.conformance.request import Call, Reasoning

pytestmark = pytest.mark.conformance

QUESTION, REPLY = "How many steps are there?", "I counted them."


def made(request):
    """The thinking and the calls, with their signatures and ids."""
    return [item for item in request.items if isinstance(item, Reasoning | Call)]


def assert_returns(recorded, home_name, away_name):
    home, session = recorded(home_name)
    away = home.world.agent(away_name)
    capture(home)
    visit = restore(away)["session_id"]
    own = home.resume(session.id)
    away.say(QUESTION, visit, [Reply(thinking="Abroad.", calls=[away.run("expr 200 + 19")]), Reply(REPLY)])
    capture(away)

    back = home.resume(restore(home)["session_id"])

    assert (back.problems, back.refused) == ([], 0)
    call, result = back.calls[-1], back.results[-1]
    assert bool(own.reasoning) == home.sends_thinking
    assert made(back) == [*made(own), call]
    assert back.images == own.images
    # Parallel results return in the order of their calls. Synapse's picture moves to where every provider takes it.
    picture = [] if home.sees_images else marked.results_of(own, "lamp.png")
    assert [each for each in own.results if each not in back.results] == picture
    assert len(back.results) == len(own.results) + 1
    assert (call.name, "expr 200 + 19" in str(call.arguments)) == (home.run("").name, True)
    assert (result.call_id, "219" in result.text) == (call.id, True)
    before, after = (
        [text for text in sent.texts("assistant") if text not in ("", *home.fillers)] for sent in (own, back)
    )
    assert after == [*before, REPLY]
    said = "\n".join(back.texts("user", "assistant"))
    assert (said.count(QUESTION), said.count(MOVED)) == (1, 1)
    assert said.index(marked.ANSWER) < said.index(QUESTION) < said.index(REPLY) < said.index(MOVED)


@pytest.mark.parametrize(("home_name", "away_name"), RING)
@pytest.mark.proves("round trip", "home_name")
def test_the_original_blocks_return_unchanged_before_the_new_turn(recorded, home_name, away_name):
    assert_returns(recorded, home_name, away_name)
