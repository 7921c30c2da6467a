"""What only Copilot CLI does: it cuts its file, takes up recorded permissions, and gives each model other tools."""

import shutil

import pytest

from tests.conformance import marked
from tests.conformance.compare import misfits
from tests.conformance.mocks import Reply
from tests.conformance.moves import capture, restore
from tests.conformance.processes import wait_until
from tests.conformance.scenarios import troubled
from tests.conformance.terminal import Terminal
from tests.conformance.test_handoff import command_in, installed, turn
from tests.conformance.test_hooks import hooked, kept
from tests.support.hooks import wait_for_hooks
from tests.support.sessions import write_session

pytestmark = pytest.mark.conformance


@pytest.mark.proves("hooks", "copilot")
def test_the_hooks_alone_keep_a_turn_that_a_rewind_has_cut_from_a_restored_session(world):
    copilot, home = hooked(world, "copilot")
    world.env["DSH_RESUME_HOME"] = str(home)
    source = write_session(world.root, "pi", ["Survey the coast.", "It is rocky."], cwd=world.project)
    session = world.dsh_json("switch", "copilot", "--session", source.path)["session_id"]
    copilot.say("Paint the tower pink.", session, [Reply("It is pink.")])
    wait_for_hooks(home)
    before = kept(home)[0][0].id
    copilot.say_instead("Count the ships.", session, [Reply("There are nine.")])
    wait_for_hooks(home)
    assert b"It is pink." not in copilot.path(session).read_bytes()
    assert not (home / "auto.log").exists(), (home / "auto.log").read_text()

    (row,) = world.dsh_json("status")["conversations"]
    assert (row["turns"], [head["session_id"] for head in row["heads"]]) == (2, [session])
    request = copilot.resume(world.dsh_json("restore", before, "--adapter", "copilot")["session_id"])
    assert [request.mentions(text) for text in ("It is rocky.", "It is pink.", "There are nine.")] == [1, 1, 0]
    wait_for_hooks(home)


def test_a_deleted_session_is_put_back_in_another_folder(recorded):
    copilot, session = recorded("copilot")
    world, snapshot = copilot.world, capture(copilot)["id"]
    shutil.rmtree(session.path.parent)
    world.project = world.home / "elsewhere"
    world.project.mkdir()
    world.dsh_json("restore", snapshot, "--original", "--cwd", world.project)
    copilot.say("Where are we?", session.id, [Reply(calls=[copilot.run("pwd")]), Reply("Here.")])
    request = world.model.requests[-1]
    assert marked.missing(request) == marked.withheld(copilot, own=True)
    assert request.results[-1].text.startswith(str(world.project))


def test_a_restored_session_lacks_the_permissions_of_its_source(recorded):
    copilot, session = recorded("copilot")
    world = copilot.world
    assert b'"allowAllPermissions":true' in session.path.read_bytes()
    capture(copilot)
    copy = restore(copilot)["session_id"]
    world.model.script([Reply(calls=[copilot.run("touch allowed")])])
    world.run("copilot", f"--resume={copy}", "-p", "Go on.")
    assert len(world.model.requests) == 2
    assert not (world.project / "allowed").exists()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("model", "api", "edit"), [("claude-sonnet-4.6", "anthropic", "edit"), ("gpt-5.4", "responses", "apply_patch")]
)
def test_each_family_of_models_gets_calls_that_fit_its_tools(world, model, api, edit):
    cc, copilot = world.agent("cc"), world.agent("copilot", model=model, api=api)
    marked.record(cc)
    capture(cc)
    request = copilot.resume(restore(copilot)["session_id"])
    assert (request.problems, marked.missing(request), list(misfits(request))) == ([], [], [])
    troubled(cc)
    capture(cc)
    request = copilot.resume(restore(copilot)["session_id"])
    assert (request.problems, list(misfits(request))) == ([], [])
    assert edit in request.tools
    assert {"bash", "view"} <= {call.name for call in request.calls}


@pytest.mark.thorough
def test_signed_thinking_is_sent_again(world):
    copilot = world.agent("copilot", model="claude-sonnet-4.6", api="anthropic")
    marked.record(copilot)
    capture(copilot)
    request = copilot.resume(restore(copilot)["session_id"])
    assert (request.problems, [each.text for each in request.reasoning]) == ([], [marked.THINKING])


@pytest.mark.thorough
def test_a_session_that_is_too_long_arrives_as_a_summary_that_fits(world):
    said = [text for n in range(300) for text in (f"Question {n}: " + "why? " * 400, f"Answer {n}: " + "so. " * 400)]
    copilot, source = world.agent("copilot"), write_session(world.root, "pi", said, cwd=world.project)
    world.model.window = copilot.window
    request = copilot.resume(world.dsh_json("switch", "copilot", "--session", source.path)["session_id"])
    assert (request.problems, request.mentions("Question 0:"), request.mentions("Answer 299:")) == ([], True, True)


@pytest.mark.thorough
@pytest.mark.proves("terminal", "copilot")
def test_the_terminal_lists_and_shows_a_restored_session_and_takes_a_first_prompt(recorded):
    cc, _ = recorded("cc")
    world, copilot = cc.world, cc.world.agent("copilot")
    moved = world.dsh_json("resume", "--in", "copilot", "--prompt", "--and now?")
    with copilot.picker() as terminal:
        terminal.wait_for(marked.TITLE)
    with Terminal(world, moved["argv"]) as terminal:
        terminal.wait_for(marked.PROMPT, marked.ANSWER, "door.txt", copilot.ready)
        wait_until(lambda: any(request.mentions("--and now?") for request in world.model.requests), terminal.screen)
        assert marked.missing(world.model.requests[-1]) == []
        assert [session["live"] for session in world.dsh_json("sessions", "--adapter", "copilot")] == [True]
    assert [session["live"] for session in world.dsh_json("sessions", "--adapter", "copilot")] == [False]


@pytest.mark.thorough
def test_a_new_session_gets_the_skills_and_our_server(world):
    copilot = world.agent("copilot")
    skills = installed(world, "copilot")
    world.dsh_json("mcp", "install", "--adapter", "copilot")
    save = copilot.run(command_in(skills["save-session"]).replace("STEP", "Oil the wick"))
    session, (first, *_) = turn(copilot, "Good evening.", [Reply(calls=[save])])
    assert [name for name in skills if not first.mentions(name)] == []
    assert "dsh-find" in first.tools
    assert world.dsh_json("inspect", world.dsh_json("handoff", "show")["snapshot"])["session_id"] == session.id
