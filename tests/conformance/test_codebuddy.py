"""What only CodeBuddy does: it loads only the end of a long file, shares its images, and logs in the user's locale."""

import json
import re

import pytest

from tests.conformance import marked
from tests.conformance.compare import misfits
from tests.conformance.mocks import Reply
from tests.conformance.moves import capture, restore
from tests.conformance.scenarios import troubled
from tests.conformance.test_handoff import command_in, installed, turn
from tests.conformance.test_hooks import hooked, kept
from tests.support.hooks import wait_for_hooks
from tests.support.sessions import write_session

pytestmark = pytest.mark.conformance


def move_in(world, *said):
    source = write_session(world.root, "pi", said, cwd=world.project)
    return world.dsh_json("switch", "codebuddy", "--session", source.path)


@pytest.mark.proves("hooks", "codebuddy")
def test_the_hooks_alone_keep_a_session_and_doctor_reads_its_log(world):
    codebuddy, home = hooked(world, "codebuddy")
    with codebuddy.stream() as client:
        client.turn("Good morning.", Reply(calls=[codebuddy.run("true")]), Reply("It is a fine day."))
        assert [session["live"] for session in world.dsh_json("sessions")] == [True]
    wait_for_hooks(home)
    assert b'"It is a fine day."' in kept(home)[0][1]
    assert "turn-end" in [snapshot.trigger for snapshot, _ in kept(home)]
    assert not (home / "auto.log").exists(), (home / "auto.log").read_text()

    checkup = world.dsh_json("doctor", "--adapter", "codebuddy")
    assert [(session["state"], session["live"]) for session in checkup["sessions"]] == [("healthy", False)]
    (log,) = world.home.glob(".codebuddy/logs/2*/*.log")
    assert f"The log {log} shows no known cause of trouble." in [each["message"] for each in checkup["findings"]]


@pytest.mark.thorough
def test_a_deleted_session_is_put_back_in_a_folder_with_a_long_name(recorded):
    codebuddy, session = recorded("codebuddy")
    world, snapshot = codebuddy.world, capture(codebuddy)["id"]
    blobs = list(world.home.glob(".codebuddy/blobs/*/*"))
    for file in (session.path, *blobs):
        file.unlink()
    world.project = world.root / ("灯" * 50) / ("塔" * 50)
    world.project.mkdir(parents=True)

    world.dsh_json("restore", snapshot, "--original", "--cwd", world.project)

    assert [blob.exists() for blob in blobs] == [True, True]
    assert world.run("codebuddy", "--continue", "-p", "Please go on.").returncode == 0
    request = next(each for each in world.model.requests if each.tools)
    assert (request.problems, set(marked.missing(request)) - {"pasted image", "tool's image"}) == ([], set())


@pytest.mark.thorough
def test_no_prompt_of_a_long_session_is_cut_off(world):
    codebuddy = world.agent("codebuddy")
    prompts = [f"Count shelf {number}." for number in range(600)]
    request = codebuddy.resume(move_in(world, *(text for each in prompts for text in (each, "Done.")))["session_id"])
    assert (request.problems, [prompt for prompt in prompts if not request.mentions(prompt)]) == ([], [])


@pytest.mark.thorough
def test_a_prompt_that_quotes_its_tags_drops_nothing_and_a_first_message_is_text(world):
    world.agent("codebuddy")
    said = ["An earlier matter.", "So be it.", "What is <cb_summary> for?", "It marks <summary>one</summary> kind."]
    restored = move_in(world, *said)
    for prompt in ("--version of it", "config", "/compact it"):
        program, *arguments = world.dsh_json("resume", restored["session_id"], "--in=codebuddy", f"--prompt={prompt}")[
            "argv"
        ]
        world.model.requests.clear()
        world.run(program, "-p", *arguments)
        request = next(each for each in world.model.requests if each.tools)
        assert [text for text in said if not request.mentions(text)] == []
        assert prompt in request.texts("user")[-1]


@pytest.mark.thorough
def test_every_tool_of_pi_arrives_as_a_call_that_fits(world):
    pi, codebuddy = world.agent("pi"), world.agent("codebuddy")
    troubled(pi)
    capture(pi)
    request = codebuddy.resume(restore(codebuddy)["session_id"])
    assert (request.problems, list(misfits(request))) == ([], [])
    assert {"Bash", "Write", "Read", "Edit"} <= {call.name for call in request.calls}


@pytest.mark.thorough
def test_a_new_session_gets_the_skills_our_server_and_a_fresh_handoff_note(world):
    codebuddy = world.agent("codebuddy")
    skills = installed(world, "codebuddy", "--start-hook")
    world.dsh_json("mcp", "install", "--adapter", "codebuddy")
    save = codebuddy.run(command_in(skills["save-session"]).replace("STEP", "Oil the wick"))
    session, (first, *_) = turn(codebuddy, "Good evening.", [Reply(calls=[save])])
    assert [name for name in skills if not first.mentions(name)] == []
    assert world.dsh_json("inspect", world.dsh_json("handoff", "show")["snapshot"])["session_id"] == session.id

    _, (fresh, *_) = turn(codebuddy, "Good morning.")
    assert fresh.mentions("> Oil the wick")
    listed = world.run("codebuddy", "mcp", "list").stdout
    assert re.search(r"dsh.*Connected", listed), listed


@pytest.mark.thorough
def test_a_rewind_to_the_start_leaves_nothing_live(world):
    codebuddy = world.agent("codebuddy")
    with codebuddy.stream() as client:
        client.turn("Paint the tower pink.", Reply("It is pink."))
        client.rewind(next(each["id"] for each in codebuddy.records(client.session) if each.get("role") == "user"))
    assert not codebuddy.resume(client.session, "Count the ships.").mentions("It is pink.")
    shown = json.dumps(world.dsh_json("show", client.session))
    assert ("Count the ships." in shown, "It is pink." in shown) == (True, False)
