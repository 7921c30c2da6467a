"""What the real agents do to their sessions gives the right heads, and `dsh resume` alone carries a task among them."""

import json
import shlex
import sys

import pytest

from tests.conformance.mocks import Reply
from tests.conformance.mocks.server import DEFAULT_REPLY
from tests.conformance.processes import wait_until
from tests.conformance.test_handoff import NEXT, command_in, installed

pytestmark = pytest.mark.conformance

DSH = shlex.join([sys.executable, "-m", "dsh_resume"])
# What `/model` shows: the screens on which to press Enter, and then the one that follows.
MODEL_DIALOGS = {
    "cc": ("Select model", "Set model to"),
    "codex": ("Select Model", "Reasoning Level", "Model changed to"),
    "pi": ("mock-1 [mock]", "Model: mock-1"),
    "synapse": ("openai:mock", "mock · "),
}
LONG = "This answer is long enough to be all that a compaction keeps. " * 3


def heads(world):
    """The sessions that are heads of the project's only conversation."""
    (conversation,) = world.dsh_json("status")["conversations"]
    return {head["session_id"] for head in conversation["heads"]}


def two_turns(agent):
    session = agent.record("Survey the coast.", [Reply(calls=[agent.run("echo rocks")]), Reply(LONG)]).id
    agent.say("Sound the bay.", session, [Reply(f"It is deep. {LONG}")])
    return session


def copy_in(agent):
    """Return a session of the next agent, and the untouched copy of it that `agent` has."""
    origin = two_turns(agent.world.agent(NEXT.get(agent.name, "pi")))
    return origin, agent.world.dsh_json("resume", "--in", agent.name)["session_id"]


def fork(agent, session):
    """Fork a session in the agent's own way, add a turn to the fork, and return its id."""
    world, before = agent.world, {each["session_id"] for each in agent.world.dsh_json("sessions")}
    world.model.script([Reply("It is charted.")])
    if agent.name == "codex":
        forked = agent.app_server("thread/fork", {"threadId": session})["thread"]["id"]
        agent.say("Chart the reef.", forked, [Reply("It is charted.")])
    elif agent.name == "cc":
        world.run("claude", "--print", "--resume", session, "--fork-session", stdin="Chart the reef.")
    else:
        world.run("pi", "--fork", session, "--print", "Chart the reef.")
    (forked,) = {each["session_id"] for each in world.dsh_json("sessions")} - before
    return forked


def compact(agent, session):
    summary = f"<summary>The coast is surveyed, as of request {len(agent.world.model.requests)}.</summary>"
    agent.world.model.aside = Reply(summary)
    if agent.name == "codex":
        with agent.client() as client:
            client.thread = client.call("thread/resume", threadId=session)["thread"]["id"]
            client.turn([], "thread/compact/start")
    elif agent.name == "cc":
        agent.say("/compact", session, [Reply(summary)])
    else:
        with agent.rpc(session) as rpc:
            rpc.call("compact")
    files = (file for file in agent.world.home.rglob("*.jsonl") if session in file.name)
    assert any(summary[9:-10] in file.read_text() for file in files)


@pytest.mark.parametrize(
    "route",
    [
        ("cc", "codex", "pi", "cc"),
        ("synapse", "pi", "synapse"),
        pytest.param(("pi", "synapse", "codex"), marks=pytest.mark.thorough),
    ],
    ids="-".join,
)
def test_one_task_goes_from_agent_to_agent_as_one_row(world, route):
    first = world.agent(route[0])
    first.record("Do step 0.", [Reply(calls=[first.run("expr 7000 + 0")]), Reply("Step 0 is done.")])
    (row,) = world.dsh_json("status")["conversations"]
    for step, name in enumerate(route[1:], 1):
        agent, resumed = world.agent(name), world.dsh_json("resume", "--in", name)
        start = len(world.model.requests)
        script = [Reply(calls=[agent.run(f"expr 7000 + {step}")]), Reply(f"Step {step} is done.")]
        agent.say(f"Do step {step}.", resumed["session_id"], script)

        request = next(each for each in world.model.requests[start:] if each.tools)
        said = [text for earlier in range(step) for text in (f"Do step {earlier}.", f"Step {earlier} is done.")]
        assert [text for text in said if not request.mentions(text)] == []
        assert [f"700{earlier}" in result.text for earlier, result in enumerate(request.results)] == [True] * step
        (now,) = world.dsh_json("status")["conversations"]
        assert (now["id"], now["title"], now["turns"]) == (row["id"], row["title"], step + 1)
        again = world.dsh_json("resume")
        assert (again["action"], again["session_id"], again["notes"]) == ("open", resumed["session_id"], [])


@pytest.mark.parametrize("name", NEXT)
def test_forks_rewinds_and_compactions(world, name):
    """One world for all of it, since each start of an agent takes seconds."""
    agent = world.agent(name)
    session = two_turns(agent)
    first = world.dsh_json("capture")["id"]
    agent.say_instead("Sound the harbour.", session, [Reply(f"It is shallow. {LONG}")])
    assert heads(world) == {session}
    second = world.dsh_json("capture")["id"]
    compact(agent, session)
    assert (heads(world), world.dsh_json("resume", first)["action"]) == ({session}, "open")

    forked = fork(agent, session)
    assert heads(world) == {forked}
    assert forked in json.dumps(world.dsh_json("restore", second, "--dry-run")["notes"])
    agent.say("Count the gulls.", session, [Reply("Nine.")])
    assert heads(world) == {session, forked}


@pytest.mark.thorough
@pytest.mark.parametrize("name", NEXT)
def test_forks_rewinds_and_compactions_of_a_copy(world, name):
    agent = world.agent(name)
    origin, copy = copy_in(agent)
    compact(agent, copy)
    assert heads(world) == {origin}
    first = fork(agent, copy)
    assert heads(world) == {first}
    agent.say("Count the gulls.", first, [Reply("Nine.")])
    agent.say_instead("Count the terns.", first, [Reply(f"Four. {LONG}")])
    compact(agent, first)
    second = fork(agent, first)
    assert heads(world) == {second}


@pytest.mark.thorough
@pytest.mark.parametrize("name", [*NEXT, "synapse"])
def test_opening_a_copy_and_choosing_a_model_leaves_it_untouched(world, name):
    agent = world.agent(name)
    origin, copy = copy_in(agent)
    with agent.tui(copy) as terminal:
        terminal.wait_for(agent.ready)
        terminal.submit("/model")
        for shown in MODEL_DIALOGS[name][:-1]:
            terminal.wait_for(shown)
            terminal.press("Enter")
        terminal.wait_for(MODEL_DIALOGS[name][-1])
        terminal.submit("/quit" if name == "pi" else "/exit")
        terminal.wait_for_end()
    assert heads(world) == {origin}
    again = world.dsh_json("resume", "--in", name)
    assert (again["session_id"], again["written"]) == (copy, False)


@pytest.mark.parametrize("name", NEXT)
def test_a_move_by_the_skill_leaves_one_head(world, name):
    agent, target = world.agent(name), world.agent(NEXT[name])
    command = command_in(installed(world, name)["continue-in-another-agent"]).replace("AGENT", target.name)
    script = [Reply("I will move it.", calls=[agent.run(command)]), Reply("Run the command above.")]
    agent.record("Survey the coast, and go on elsewhere.", script)
    (copy,) = (each["session_id"] for each in world.dsh_json("sessions", "--adapter", target.name))
    target.say("Sound the bay.", copy)
    assert heads(world) == {copy}


@pytest.mark.thorough
@pytest.mark.parametrize("name", NEXT)
def test_a_move_by_a_shell_escape_leaves_one_head(world, name):
    agent, target = world.agent(name), world.agent(NEXT[name])
    session = two_turns(agent)
    other = agent.record("Count the gulls in another tab.").id
    with agent.tui(session) as terminal:
        terminal.wait_for(agent.ready)
        agent.ask(terminal, "Mark the channel.", [Reply("It is marked.")])
        terminal.wait_for("It is marked.")
        if name != "pi":  # pi does not tell such a command its session, so there the last active one is taken.
            agent.say("Count them again.", other)
        terminal.press("!")
        terminal.submit(f"{DSH} resume --in {target.name}")
        terminal.wait_for(f"is now in {target.name}")
        # Claude Code has its model comment on the output.
        last_words = (b"is now in", *([DEFAULT_REPLY.text.encode()] if name == "cc" else []))
        wait_until(lambda: all(words in agent.path(session).read_bytes() for words in last_words), terminal.screen)
    (copy,) = (each["session_id"] for each in world.dsh_json("sessions", "--adapter", target.name))
    assert target.resume(copy).mentions("It is marked.")
    rows = world.dsh_json("status")["conversations"]
    assert [[head["session_id"] for head in row["heads"]] for row in rows[:1]] == [[copy]]
    assert len(rows) == 2


QUOTA = Reply("You exceeded your current plan.", status=429, error_type="insufficient_quota")
REFUSALS = {
    "cc": [Reply("Slow down.", status=429), Reply("Your credit balance is too low to access the API.", status=400)],
    "codex": [Reply("Slow down.", status=429), Reply("No more.", status=429, error_type="usage_limit_reached"), QUOTA],
    "pi": [Reply("Slow down.", status=429), QUOTA],
    "synapse": [QUOTA],
}


@pytest.mark.parametrize("name", [*NEXT, pytest.param("synapse", marks=pytest.mark.thorough)])
def test_a_usage_limit_is_seen_and_no_other_error_is_taken_for_one(world, name):
    agent = world.agent(name)
    session = agent.record("Survey the coast.").id
    other = Reply("The field `limit` is not known.", status=400)
    for refusal in (other, *REFUSALS[name]):
        agent.say("Sound the bay.", session, [refusal])
        resumed = world.dsh_json("resume")
        assert (resumed["action"], resumed["hit_limit"]) == ("open", refusal is not other), refusal
    agent.say("Try again.", session)
    assert not world.dsh_json("resume")["hit_limit"]
