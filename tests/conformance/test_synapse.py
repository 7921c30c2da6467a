"""Synapse keeps all of a project's threads in one live database, and its model may take no images."""

import pytest

from tests.conformance import marked
from tests.conformance.mocks import Reply
from tests.conformance.moves import capture, move, restore

pytestmark = pytest.mark.conformance

QUESTION, REPLY = "How many steps are there?", "I counted 219 of them."


def test_images_that_the_model_cannot_take_stay_in_the_thread_and_travel_onward(recorded):
    cc, _ = recorded("cc")
    blind = cc.world.agent("synapse")
    thread = move(cc, blind)["session_id"]

    assert blind.resume(thread).images == []

    seeing = cc.world.agent("synapse", sees_images=True)
    codex = cc.world.agent("codex")
    for request in (seeing.resume(thread), codex.resume(move(seeing, codex)["session_id"])):
        assert (request.problems, marked.missing(request)) == ([], [])
        assert len(request.images) == 2


def test_a_restored_thread_is_listed_and_shown_and_remembers_a_later_turn(recorded):
    """Synapse has never opened this project. Its TUI is killed, so the turn may be only in the write-ahead log."""
    codex, _ = recorded("codex")
    synapse, pi = codex.world.agent("synapse"), codex.world.agent("pi")
    thread = move(codex, synapse)["session_id"]

    listed = codex.world.run("synapse", "sessions", "list").stdout
    with synapse.tui(thread) as terminal:
        terminal.wait_for(marked.PROMPT, marked.ANSWER)
        synapse.ask(terminal, QUESTION, [Reply(REPLY)])
        synapse.wait_for_answer(terminal, thread, REPLY)
    onward = move(synapse, pi)["session_id"]

    assert [line for line in listed.splitlines() if thread in line and marked.TITLE in line], listed
    for request in (synapse.resume(thread), pi.resume(onward)):
        assert request.problems == []
        said = "\n".join(request.texts("user", "assistant"))
        assert said.index(marked.ANSWER) < said.index(QUESTION) < said.index(REPLY)


def test_a_model_that_demands_reasoning_takes_the_calls_of_another_agent(recorded):
    codex, _ = recorded("codex")
    thread = move(codex, codex.world.agent("synapse"))["session_id"]
    thinking = codex.world.agent("synapse", model="deepseek-mock")

    refused = thinking.resume(thread)
    repaired = codex.world.dsh_json("repair", "--adapter", "synapse", "--session", thread)

    assert "reasoning_content" in refused.problems[0]
    for session_id in (repaired["session_id"], move(codex, thinking)["session_id"]):
        request = thinking.resume(session_id)
        assert (request.problems, marked.missing(request)) == ([], marked.withheld(thinking))


@pytest.mark.thorough
def test_a_restore_beside_an_open_tui_leaves_its_thread_untouched(recorded):
    synapse, own = recorded("synapse")
    pi = synapse.world.agent("pi")
    pi.record(QUESTION, [Reply(REPLY)])
    capture(pi)

    with synapse.tui(own.id) as terminal:
        terminal.wait_for(marked.ANSWER, synapse.ready)
        before = synapse.stored(own.id)
        thread = restore(synapse)["session_id"]
        after = synapse.stored(own.id)
        stayed = synapse.ask(terminal, "What is left to do?", [Reply("Only the roof.")])
        synapse.wait_for_answer(terminal, own.id, "Only the roof.")
        terminal.submit(f"/switch {thread}")
        terminal.wait_for(QUESTION, REPLY)
        switched = synapse.ask(terminal, "Count again.")

    assert {"checkpoints", "writes", "sessions", "transcript_events"} <= before.keys()
    assert after == before
    assert stayed.problems == switched.problems == []
    assert (marked.missing(stayed), stayed.mentions(REPLY)) == (marked.withheld(synapse), False)
    assert (switched.mentions(marked.ANSWER), switched.mentions(REPLY)) == (False, True)
