"""What only Cline does: it rewrites one document, follows the paths in its manifest, and keeps a compaction apart."""

import json
import shutil

import pytest

from tests.conformance import marked
from tests.conformance.compare import misfits
from tests.conformance.mocks import Reply
from tests.conformance.mocks.server import DEFAULT_REPLY
from tests.conformance.moves import capture, restore
from tests.conformance.processes import wait_until
from tests.conformance.scenarios import troubled
from tests.conformance.test_handoff import command_in, installed, turn
from tests.conformance.test_hooks import hooked, kept
from tests.support.hooks import wait_for_hooks
from tests.support.sessions import write_session

pytestmark = pytest.mark.conformance


@pytest.mark.proves("hooks", "cline")
def test_the_hooks_alone_keep_what_cline_overwrites_after_damage(world):
    cline, home = hooked(world, "cline")
    session = cline.record("Survey the coast.", [Reply("It is rocky.")])
    wait_for_hooks(home)
    snapshot, data = kept(home)[0]
    assert (snapshot.trigger, b"It is rocky." in data) == ("turn-end", True)
    world.env["DSH_RESUME_HOME"] = str(home)
    session.path.write_bytes(data[: data.index(b"It is rocky.")])
    assert "document-invalid" in world.dsh("doctor", "--json").stdout

    assert not cline.resume(session.id).mentions("Survey the coast.")
    wait_for_hooks(home)
    world.dsh_json("gc")
    assert cline.resume(world.dsh_json("restore", snapshot.id, "--adapter", "cline")["session_id"]).mentions("rocky")
    wait_for_hooks(home)
    assert not (home / "auto.log").exists(), (home / "auto.log").read_text()


def test_a_session_that_is_too_long_arrives_as_a_summary_that_fits(world):
    said = [text for n in range(200) for text in (f"Question {n}: " + "why? " * 400, f"Answer {n}: " + "so. " * 400)]
    cline, source = world.agent("cline"), write_session(world.root, "pi", said, cwd=world.project)
    world.model.window = cline.window
    session = world.dsh_json("switch", "cline", "--session", source.path)["session_id"]
    for _ in range(2):  # Cline has written the document anew by the second time.
        request = cline.resume(session)
        assert (request.problems, request.refused) == ([], 0)
        assert [request.mentions(text) for text in ("This digest stands for it.", "Answer 199:")] == [True, True]
    assert [row["turns"] for row in world.dsh_json("status")["conversations"]] == [202]


def test_a_deleted_session_is_put_back_in_another_folder_and_listed(recorded):
    cline, session = recorded("cline")
    world, snapshot = cline.world, capture(cline)["id"]
    shutil.rmtree(session.path.parent)
    world.project = world.home / "elsewhere"
    world.project.mkdir()
    world.dsh_json("restore", snapshot, "--original", "--cwd", world.project)
    assert session.id in world.run("cline", "history", "--json").stdout
    cline.say("Where are we?", session.id, [Reply(calls=[cline.run("pwd")]), Reply("Here.")])
    request = world.model.requests[-1]
    assert (marked.missing(request), str(world.project) in request.results[-1].text) == ([], True)


@pytest.mark.thorough
@pytest.mark.parametrize(("model", "tool"), [("mock-1", "editor"), ("gpt-mock", "apply_patch")])
def test_each_family_of_models_gets_calls_that_fit_its_tools(world, model, tool):
    cc, cline = world.agent("cc"), world.agent("cline", model=model)
    troubled(cc)
    capture(cc)
    request = cline.resume(restore(cline)["session_id"])
    assert (request.problems, list(misfits(request))) == ([], [])
    assert {"run_commands", "read_files", tool} <= {call.name for call in request.calls}


@pytest.mark.thorough
@pytest.mark.proves("terminal", "cline")
def test_the_terminal_shows_a_restored_session_and_tidy_takes_it_off_the_list(recorded):
    cc, _ = recorded("cc")
    world, cline = cc.world, cc.world.agent("cline")
    copy = world.dsh_json("resume", "--in", "cline")["session_id"]
    assert marked.TITLE in world.run("cline", "history", "--json").stdout
    with cline.tui(copy) as terminal:
        terminal.wait_for(marked.PROMPT, marked.ANSWER, "door.txt", cline.ready)
        assert [session["live"] for session in world.dsh_json("sessions", "--adapter", "cline")] != [False]
    assert [session["live"] for session in world.dsh_json("sessions", "--adapter", "cline")] == [False]
    (row,) = world.dsh_json("status")["conversations"]
    assert [head["adapter"] for head in row["heads"]] == ["cc"]
    world.dsh_json("tidy", "--yes")
    assert json.loads(world.run("cline", "history", "--json").stdout) == []


@pytest.mark.thorough
def test_a_running_hub_takes_a_restored_session_and_runs_the_hooks(recorded):
    cc, _ = recorded("cc")
    world = cc.world
    if not world.network.isolated:
        pytest.skip("the hub has a fixed port, which needs a network of its own")
    cline, home = world.agent("cline", hub=True), world.root / "dsh"
    del world.env["CLINE_SESSION_BACKEND_MODE"]
    world.dsh_json("hooks", "install", "--adapter", "cline")
    world.cleanup.callback(world.run, "cline", "hub", "stop")
    assert world.run("cline", "hub", "start").returncode == 0
    capture(cc)
    request = cline.resume(restore(cline)["session_id"])
    assert (request.problems, marked.missing(request)) == ([], [])
    wait_until(lambda: DEFAULT_REPLY.text.encode() in kept(home)[0][1], lambda: "No hook saved the turn.")
    wait_for_hooks(home)


@pytest.mark.thorough
def test_a_new_session_gets_the_skills_and_our_server(world):
    cline = world.agent("cline")
    skills = installed(world, "cline")
    world.dsh_json("mcp", "install", "--adapter", "cline")
    save = cline.run(command_in(skills["save-session"]).replace("STEP", "Oil the wick"))
    session, (first, *_) = turn(cline, "Good evening.", [Reply(calls=[save])])
    assert [name for name in skills if not first.mentions(name)] == []
    assert "dsh__find" in first.tools
    assert world.dsh_json("inspect", world.dsh_json("handoff", "show")["snapshot"])["session_id"] == session.id
