"""The skills and the start hook of `dsh handoff install`, in each real agent."""

import re
from pathlib import Path

import pytest

from tests.conformance.mocks import Reply
from tests.conformance.mocks.server import is_aside
from tests.conformance.moves import MOVED
from tests.conformance.request import Call
from tests.support.sessions import write_session

pytestmark = pytest.mark.conformance

NEXT = {"cc": "codex", "codex": "pi", "pi": "cc"}
STEP, OLD_STEP = "Trim the lighthouse wick", "Polish the old lens"
TRIGGERS = {
    "save-session": "save this session",
    "resume-session": "where were we",
    "continue-in-another-agent": "continue this in",
}


def installed(world, name, *flags):
    """The files of the agent's skills, by name."""
    placed = world.dsh_json("handoff", "install", "--adapter", name, *flags)
    return {each["name"]: Path(each["path"]) for each in placed if each["adapter"] and each["name"] in TRIGGERS}


def command_in(skill):
    return re.search(r"```sh\n(.*)\n```", skill.read_text())[1]


def turn(agent, prompt, script=()):
    """A new session, and its requests."""
    start = len(agent.world.model.requests)
    session = agent.record(prompt, script)
    return session, [each for each in agent.world.model.requests[start:] if not is_aside(each)]


@pytest.mark.parametrize("name", NEXT)
def test_skills_and_start_hook(world, name):
    """One world for all of it, since each start of an agent takes seconds."""
    agent, target = world.agent(name), world.agent(NEXT[name])
    skills, note = installed(world, name, "--start-hook"), world.project / ".session/CURRENT.md"
    if name == "codex":
        agent.trust_hooks()
    world.dsh_json("handoff", "save", "--next-action", OLD_STEP)
    note.write_text(re.sub(r"\*\*time:\*\* \d{4}", "**time:** 2020", note.read_text()))
    for other in NEXT:  # By its clock, each of these is the project's latest session.
        write_session(world.home, other, cwd=world.project, started=10_000_000)
    load = Call("Skill", {"skill": "save-session"}) if name == "cc" else agent.run(f"cat '{skills['save-session']}'")
    commands = [
        command_in(skills["save-session"]).replace("STEP", STEP),
        command_in(skills["resume-session"]),
        command_in(skills["continue-in-another-agent"]).replace("AGENT", target.name),
    ]
    script = [Reply(calls=[call]) for call in (load, *map(agent.run, commands))]

    session, (first, loaded, *_, last) = turn(agent, "Good evening.", script)

    assert not first.mentions(OLD_STEP)
    listed = [*TRIGGERS, *([] if name == "codex" else TRIGGERS.values())]  # Codex sends this model only the names.
    assert [words for words in listed if not first.mentions(words)] == []
    assert loaded.mentions(command_in(skills["save-session"]))
    *_, saved, shown, switched = (result.text for result in last.results)
    assert str(note) in saved
    assert STEP in shown
    linked = world.dsh_json("inspect", world.dsh_json("handoff", "show")["snapshot"])
    assert (linked["adapter"], linked["session_id"]) == (name, session.id)

    _, (fresh, *_) = turn(agent, "Good morning.")
    assert sum(f"> {STEP}" in text for text in fresh.texts()) == 1

    moved = target.resume(re.search(r"Continue with:\s.* ([0-9a-f-]{36})", switched)[1])
    assert moved.problems == []
    assert moved.mentions("Good evening.")
    assert any(MOVED in text and f'next step: "{STEP}"' in text for text in moved.texts())


def test_in_codexs_sandbox_the_note_is_written_and_the_next_capture_keeps_it(world):
    """The store lies outside the project, where the sandbox allows no write."""
    codex = world.agent("codex", sandbox="workspace-write")
    config = world.home / ".codex/config.toml"
    config.write_text(f"{config.read_text()}\n[sandbox_workspace_write]\nexclude_slash_tmp = true\n")
    command = command_in(installed(world, "codex")["save-session"]).replace("STEP", STEP)

    _, (*_, last) = turn(codex, "Good evening.", [Reply(calls=[codex.run(command)])])

    assert "no snapshot with it yet" in last.results[-1].text
    assert world.dsh_json("handoff", "show", world.dsh_json("capture")["id"])["next_action"] == STEP
