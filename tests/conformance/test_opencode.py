"""What only the real OpenCode 1, OpenCode 2 and Kilo can show. The default run has the cheapest test of each kind."""

from pathlib import Path

import pytest

from tests.conformance import marked
from tests.conformance.compare import misfits
from tests.conformance.mocks import Reply
from tests.conformance.moves import MOVED, capture, move, restore
from tests.conformance.processes import wait_until
from tests.conformance.scenarios import CHORES, FILES
from tests.conformance.terminal import Terminal
from tests.conformance.test_handoff import STEP, command_in, installed, turn
from tests.conformance.test_hooks import hooked, kept, resumed_after_deletion
from tests.conformance.test_pairs import assert_whole
from tests.support.hooks import end_hooks, wait_for_hooks

pytestmark = pytest.mark.conformance

KEYS = ("opencode", "opencode2", "kilo")


def each_program(*in_default_run):
    marks = {key: () if key in in_default_run else pytest.mark.thorough for key in KEYS}
    return pytest.mark.parametrize("key", [pytest.param(key, marks=marks[key]) for key in KEYS])


@each_program("opencode", "opencode2")
@pytest.mark.proves("hooks", "key")
def test_the_plugins_save_a_session_and_show_the_handoff_note(world, key):
    agent = world.agent(key)
    home = Path(world.env["DSH_RESUME_HOME"])
    world.dsh_json("hooks", "install", "--adapter", agent.name)
    skills = installed(world, agent.name, "--start-hook")
    world.dsh_json("handoff", "save", "--next-action", "Oil the hinges")
    save = command_in(skills["save-session"]).replace("STEP", STEP)

    session, (first, last) = turn(agent, "Good evening.", [Reply(calls=[agent.run(save)]), Reply("It is saved.")])
    wait_for_hooks(home)

    assert first.mentions("save-session")
    assert [sum("> Oil the hinges" in text for text in each.texts()) for each in (first, last)] == [1, 1]
    linked = world.dsh_json("inspect", world.dsh_json("handoff", "show")["snapshot"])
    assert (linked["adapter"], linked["session_id"], linked["title"]) == (agent.name, session.id, "A session")
    assert [b"It is saved." in data for each, data in kept(home) if each.trigger == "turn-end"] == [True]
    assert not (home / "auto.log").exists(), (home / "auto.log").read_text()


@each_program()
def test_a_kill_loses_nothing_that_was_there_at_the_last_hook(world, key):
    agent = world.agent(key)
    session = agent.record("Good morning.")
    home = hooked(world, agent.name, key)[1]
    script = [Reply(calls=[agent.run("expr 4000 + 321")]), Reply(calls=[agent.run("sleep 100")])]

    agent.say_until("Count the ships.", session.id, script, lambda: (home / "store").exists() and kept(home))
    end_hooks(home)  # One would stay for a minute, to see whether the session goes on.

    assert kept(home)[-1][0].trigger == "mid-turn"
    request = resumed_after_deletion(agent, home, session.id)
    assert [text for text in ("Good morning.", "4321") if not request.mentions(text)] == []


@each_program("opencode2")
def test_a_deleted_session_comes_back_under_its_own_id(recorded, key):
    agent, session = recorded(key)
    before = agent.stored(session.id)
    capture(agent)
    agent.delete(session.id)

    resumed = agent.world.dsh_json("resume")

    assert (resumed["action"], resumed["session_id"]) == ("undelete", session.id)
    assert agent.stored(session.id) == before
    request = agent.resume(session.id)
    assert (request.problems, marked.missing(request), request.mentions(MOVED)) == ([], [], False)


@each_program()
def test_a_restore_into_a_new_repository_is_listed_and_has_calls_that_fit(world, key):
    """The project is a subfolder of a repository. At the first restore, the program has never run there."""
    assert world.run("git", "init", "..").returncode == 0
    world.run("git", "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-m", "Start")
    for name, text in FILES.items():
        (world.project / name).parent.mkdir(exist_ok=True)
        (world.project / name).write_text(text + "\n")
    source, target = world.agent("cc"), world.agent(key)
    calls = [source.run("cat door.txt"), source.write("upkeep.md", "Polish the lens.\n"), *source.chores().values()]
    source.record("Survey the lighthouse.", [Reply(calls=[call]) for call in calls])

    snapshot = capture(source)["id"]

    for model, writes in (("mock-1", {"write", "edit"}), ("gpt-9", {target.patch})):
        target = world.agent(key, model=model)
        session_id = world.dsh_json("restore", snapshot, "--adapter", target.name)["session_id"]
        request = target.resume(session_id)
        assert (request.problems, list(misfits(request)), request.body["model"]) == ([], [], model)
        assert {call.name for call in request.calls} >= {target.shell, "read", *writes}
        assert request.mentions(CHORES["write"].arguments[1])
    assert session_id in target.listed()


@each_program()
@pytest.mark.proves("terminal", "key")
def test_the_terminal_shows_a_restored_session_and_takes_the_first_message(recorded, key):
    source, _ = recorded("pi")
    target, world = source.world.agent(key), source.world
    resumed = world.dsh_json("resume", "--in", target.name, "--prompt", "-And the roof?")
    command, *arguments = resumed["argv"]

    with Terminal(world, [command, *target.flags, *arguments]) as terminal:
        terminal.wait_for(marked.ANSWER, marked.OPENING, "cat door.txt")
        if "prompt-not-passed" in {note["kind"] for note in resumed["notes"]}:
            target.ask(terminal, "-And the roof?")
        asked = wait_until(lambda: [each for each in world.model.requests if each.tools], terminal.screen)

    assert_whole(asked[0], target)
    assert asked[0].mentions("-And the roof?")
    if key != "opencode2":  # Its next start is covered by the news of its release.
        with target.picker() as terminal:
            terminal.wait_for(marked.TITLE)


@each_program()
def test_a_restore_beside_the_open_program_leaves_its_session_alone(recorded, key):
    agent, session = recorded(key)
    with agent.serve() as post:
        agent.fork(post, session.id)  # Now it has the database open.
        before = agent.stored(session.id)
        agent.world.dsh_json("capture", "--adapter", agent.name, "--session", session.id)
        restored = restore(agent)

        assert agent.fork(post, restored["session_id"]) != restored["session_id"]
        assert agent.stored(session.id) == before
        assert {each["live"] for each in agent.world.dsh_json("sessions")} == {None}
    assert {each["live"] for each in agent.world.dsh_json("sessions")} == {False}


@pytest.mark.thorough
@pytest.mark.more_agents
def test_sessions_go_on_after_an_upgrade_and_a_downgrade(recorded):
    first, session = recorded("opencode")
    world = first.world
    second = world.agent("opencode2")
    second.say("Is it new?", session.id, [Reply("It is the second.")])
    assert world.dsh_json("resume")["action"] == "open"

    for agent in (second, world.agent("opencode")):
        world.agent(agent.key)  # Its program is on PATH again.
        resumed = world.dsh_json("resume") if agent is not second else move(second, second)
        request = agent.resume(resumed["session_id"])

        assert resumed["session_id"] != session.id
        assert_whole(request, agent)
        assert request.mentions("It is the second.")
    assert list(misfits(request)) == []
    assert resumed["session_id"] in agent.listed()
