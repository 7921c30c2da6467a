"""A session that its agent has lost comes back as it was, and `dsh resume` opens it with the user's first message."""

import os
import re
import shutil
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.conformance import marked
from tests.conformance.mocks import Reply
from tests.conformance.mocks.server import DEFAULT_REPLY, is_aside
from tests.conformance.moves import capture, each_agent
from tests.conformance.processes import wait_until
from tests.conformance.terminal import Terminal
from tests.conformance.test_langgraph import QUESTION, TIDE, Application
from tests.conformance.world import World
from tests.support.sessions import write_session

pytestmark = pytest.mark.conformance

LATER = "A later matter"
CONTINUE = {"cc": ["claude", "--continue"], "codex": ["codex", "resume", "--last"], "pi": ["pi", "--continue"]}
DAY = 86_400


def as_if_typed(path, *, days_ago=0):
    """The pickers of Claude Code and Codex hide a session that ran without a terminal."""
    text = re.sub('"(entrypoint|source)":"(sdk-cli|exec)"', r'"\1":"cli"', path.read_text(encoding="utf-8"))
    day = datetime.now(UTC) - timedelta(days=days_ago)
    path.write_text(re.sub(r'(?<="timestamp":")[\d-]{10}', f"{day:%Y-%m-%d}", text) if days_ago else text, "utf-8")


def add_later_session(agent):
    """A converted session is listed like any other, and takes no run of the agent."""
    world = agent.world
    source = write_session(world.root, "pi" if agent.name == "cc" else "cc", [LATER, "So be it."], cwd=world.project)
    now = f'"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"'
    source.path.write_text(re.sub('"2026-01-05T.*?"', now, source.path.read_text()))
    world.dsh_json("switch", agent.name, "--session", source.path)


def clean_up(claude):
    """Keep Claude Code busy until it has deleted a session that has expired."""
    world = claude.world
    expired = write_session(world.home, "cc", cwd=world.project).path
    os.utime(expired, (time.time() - 40 * DAY,) * 2)
    (world.home / ".claude/.last-cleanup").unlink(missing_ok=True)
    stamp = "$HOME/.claude/.last-cleanup"
    claude.record("Wait.", [Reply(calls=[claude.run(f'for i in $(seq 300); do test -e "{stamp}" || sleep 0.1; done')])])
    assert not expired.exists()


def listed(screen, *titles):
    return sorted(titles, key=screen.rindex)


def first_request(world, command, prompt):
    """Run a command on a terminal, and return the request in which the prompt arrives, without typing anything."""
    start = len(world.model.requests)
    with Terminal(world, command) as terminal:

        def sent():
            requests = world.model.requests[start:]
            return next((each for each in requests if each.mentions(prompt) and not is_aside(each)), None)

        return wait_until(sent, lambda: f"The prompt never reached the model:\n{terminal.screen()}")


def resume(*arguments):
    return [sys.executable, "-m", "dsh_resume", "resume", *arguments]


@pytest.mark.parametrize("name", [*CONTINUE, pytest.param("synapse", marks=pytest.mark.thorough)])
def test_a_deleted_session_is_listed_in_its_old_place_and_sends_the_same_request(recorded, name):
    agent, session = recorded(name)
    world = agent.world
    if name in ("cc", "codex"):
        as_if_typed(session.path, days_ago=40)
    snapshot = capture(agent)["id"]
    before = agent.resume(session.id)
    agent.delete(session.id)
    add_later_session(agent)

    restored = world.dsh_json("restore", snapshot, "--original")

    assert (restored["session_id"], restored["written"], restored["notes"]) == (session.id, True, [])
    assert world.dsh_json("resume", session.id)["snapshot"] == snapshot
    with agent.picker() as terminal:
        assert listed(terminal.wait_for(LATER, marked.TITLE), marked.TITLE, LATER) == [LATER, marked.TITLE]
    if name in CONTINUE:
        with Terminal(world, CONTINUE[name]) as terminal:
            assert marked.ANSWER not in terminal.wait_for("So be it.")
    if name == "cc":
        clean_up(agent)
    after = agent.resume(session.id)
    assert (after.problems, after.items, after.tools) == ([], before.items, before.tools)
    if name == "codex":  # It had cached the turn that the snapshot lacks, and would show that for good.
        agent.say("One more.", session.id)
        turns = agent.app_server("thread/resume", {"threadId": session.id})["thread"]["turns"]
        assert (len(turns), "One more." in str(turns)) == (3, True)


@pytest.mark.parametrize(
    "name", ["codex", *(pytest.param(name, marks=pytest.mark.thorough) for name in ("cc", "pi", "synapse"))]
)
def test_resume_puts_a_session_back_in_another_folder(recorded, tmp_path, name):
    source, session = recorded(name)
    if name in ("cc", "codex"):
        as_if_typed(session.path)
    capture(source)
    with World(tmp_path / "new") as world:
        agent = world.agent(name)
        world.env["DSH_RESUME_HOME"] = source.world.env["DSH_RESUME_HOME"]
        resumed = world.dsh_json("resume", session.id, "--cwd", world.project)
        assert (resumed["action"], resumed["session_id"]) == ("undelete", session.id)
        with agent.picker() as terminal:
            terminal.wait_for(marked.TITLE)
        with Terminal(world, resume()) as terminal:
            terminal.wait_for(marked.ANSWER)
            request = agent.ask(terminal, "Where are we?", [Reply(calls=[agent.run("pwd")])])
            terminal.wait_for(DEFAULT_REPLY.text)
        assert (request.problems, marked.missing(request)) == ([], marked.withheld(agent))
        (where,) = next(filter(None, (marked.results_of(sent, "'pwd'") for sent in world.model.requests)))
        assert str(world.project) in where.text
        (row,) = world.dsh_json("status")["conversations"]
        assert [(head["session_id"], head["in_agent"]) for head in row["heads"]] == [(session.id, True)]


@pytest.mark.thorough
@each_agent
def test_a_new_machine_gets_every_session_in_the_old_order(world, tmp_path, name):
    agent, titles = world.agent(name), ["Third of them", "Second of them", "First of them"]
    sessions = []
    for title in reversed(titles):
        sessions.append(agent.record("Good morning.", [Reply(f"Of {title}.")], title=title))
        time.sleep(1)  # Synapse's list has whole seconds.
    if name in ("cc", "codex"):
        for session, days_ago in zip(sessions, (400, 90, 40), strict=True):
            as_if_typed(session.path, days_ago=days_ago)
    for session in (sessions[1], sessions[2], sessions[0]):
        world.dsh_json("capture", "--session", session.id)
    world.dsh_json("export", *(session.id for session in sessions), "--allow-secrets", "-o", tmp_path / "all.dsh")
    world.project.rename(tmp_path / "out of reach")  # Synapse's threads lie in it.
    with World(tmp_path / "new") as new:
        agent = new.agent(name)
        new.dsh_json("import", tmp_path / "all.dsh")
        assert len(new.dsh_json("restore", "--original", "--all", "--cwd", new.project)) == 3
        assert new.dsh_json("restore", "--original", "--all", "--cwd", new.project) == []
        with agent.picker() as terminal:
            assert listed(terminal.wait_for(*titles), *titles) == titles
        if name in CONTINUE:
            with Terminal(new, CONTINUE[name]) as terminal:
                terminal.wait_for(f"Of {titles[0]}.")
        assert agent.resume(sessions[0].id).mentions(f"Of {titles[2]}.")


@pytest.mark.thorough
def test_a_fork_of_codex_brings_its_base_back_at_its_newest(world):
    codex = world.agent("codex")
    base = codex.record("Count the ships.", title="Ships")
    fork = codex.app_server("thread/fork", {"threadId": base.id})["thread"]["id"]
    codex.say("And the gulls.", fork)
    world.dsh_json("capture", "--session", fork)
    codex.say("And the waves.", base.id)
    world.dsh_json("capture", "--session", base.id)
    files = {path: path.read_bytes() for path in (base.path, codex.path(fork))}
    for thread in (fork, base.id):
        codex.app_server("thread/delete", {"threadId": thread})

    world.dsh_json("restore", fork, "--original")

    assert {path: path.read_bytes() for path in files} == files
    assert {each["session_id"]: each["title"] for each in world.dsh_json("sessions")}[base.id] == "Ships"
    request = codex.resume(fork)
    assert [request.mentions(word) for word in ("the ships", "the gulls", "the waves")] == [True, True, False]


@pytest.mark.thorough
def test_an_application_continues_its_own_thread(world):
    application = Application(world)
    application.say("skipper 1", QUESTION, TIDE)
    snapshot = world.dsh_json("capture", "--session", f"{application.database}#skipper 1")["id"]
    before = application.say("skipper 1", "Please go on.")
    for file in world.project.glob("tide tables.db*"):
        file.unlink()
    config = f"adapters: {{langgraph: {{database: '{application.database}'}}}}"
    (world.root / "dsh/config.yaml").write_text(config)

    assert world.dsh_json("restore", snapshot, "--original")["session_id"] == "skipper 1"

    assert application.say("skipper 1", "Please go on.").body == before.body


@pytest.mark.parametrize(
    ("name", "typed", "sent"),
    [
        ("cc", "/status", "\\/status"),
        ("codex", "!touch ran", " !touch ran"),
        ("pi", "@nobody knows", " @nobody knows"),
        pytest.param("cc", "doctor", "doctor ", marks=pytest.mark.thorough),
        pytest.param("pi", "/tides now", " /tides now", marks=pytest.mark.thorough),
        *(pytest.param(name, "--help me", "--help me", marks=pytest.mark.thorough) for name in CONTINUE),
    ],
)
def test_the_first_message_arrives_as_text(recorded, name, typed, sent):
    agent, _ = recorded(name)
    (agent.world.home / ".pi/agent/prompts").mkdir(parents=True)
    (agent.world.home / ".pi/agent/prompts/tides.md").write_text("A template.")
    request = first_request(agent.world, resume(f"--prompt={typed}"), typed)
    assert (request.texts("user")[-1], request.mentions(marked.ANSWER)) == (sent, True)


@pytest.mark.thorough
def test_codex_opens_an_archived_thread_of_another_home(world):
    codex = world.agent("codex")
    session = codex.record("Good morning.")
    world.run("codex", "archive", session.id).check_returncode()
    other = shutil.move(world.home / ".codex", world.home / "other codex")
    for database in other.glob("*.sqlite*"):  # It has the old paths.
        database.unlink()
    (world.root / "dsh").mkdir()
    (world.root / "dsh/config.yaml").write_text(f"adapters: {{codex: {{session_dir: '{other}'}}}}")
    with Terminal(world, resume("--prompt", "Good evening.")) as terminal:
        terminal.wait_for("Unarchive and resume")
        terminal.press("Enter")
        wait_until(lambda: world.model.requests[-1].mentions("Good evening."), terminal.screen)
    assert any(sent.mentions("Good morning.") and sent.mentions("Good evening.") for sent in world.model.requests)


@pytest.mark.thorough
def test_synapse_opens_the_threads_own_workspace_whatever_its_settings_say(recorded):
    source, _ = recorded("synapse")
    synapse = source.world.agent("synapse", settings={"workspace": str(source.world.home)})
    with Terminal(synapse.world, resume()) as terminal:
        terminal.wait_for(marked.ANSWER)
