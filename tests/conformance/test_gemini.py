"""What only Gemini CLI does: it deletes old sessions, drops prompts that look like commands, and copies old folders."""

import hashlib
import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.conformance import marked
from tests.conformance.acp import acp_session
from tests.conformance.compare import misfits
from tests.conformance.mocks import Reply
from tests.conformance.moves import capture, restore
from tests.conformance.scenarios import troubled
from tests.conformance.test_hooks import hooked, kept
from tests.support.hooks import wait_for_hooks
from tests.support.sessions import write_session

pytestmark = pytest.mark.conformance

PROMPTS = ["/etc/hosts is wrong.", "Mended.", "? Why was it", "A typing error."]


def age(path, days):
    then = f"{datetime.now(UTC) - timedelta(days=days):%Y-%m-%d}"
    path.write_text(re.sub(r'(?<="lastUpdated":")[\d-]{10}', then, path.read_text("utf-8")), "utf-8")


def move_in(world, *said):
    source = write_session(world.root, "pi", said, cwd=world.project)
    return world.dsh_json("switch", "gemini", "--session", source.path)["session_id"]


def test_an_old_session_is_warned_of_deleted_and_put_back_for_good(recorded):
    gemini, session = recorded("gemini")
    world = gemini.world
    age(session.path, 40)
    status = json.loads(world.dsh("status", "--json").stdout)
    assert "session-expiring" in [finding["kind"] for finding in status["findings"]]
    snapshot = capture(gemini)["id"]

    other = move_in(world, *PROMPTS)
    request = gemini.resume(other)
    assert [prompt for prompt in PROMPTS if not request.mentions(prompt)] == []
    assert not session.path.exists()

    world.dsh_json("restore", snapshot, "--original")
    gemini.resume(other)
    assert marked.missing(gemini.resume(session.id)) == []


@pytest.mark.proves("hooks", "gemini")
def test_the_hooks_alone_keep_a_session(world):
    gemini, home = hooked(world, "gemini")
    session = gemini.record("Good morning.")
    wait_for_hooks(home)
    assert kept(home)[0][1] == session.path.read_bytes()
    assert "turn-end" in [snapshot.trigger for snapshot, _ in kept(home)]
    assert not (home / "auto.log").exists(), (home / "auto.log").read_text()


@pytest.mark.thorough
def test_a_restore_does_not_hide_the_folder_of_an_older_release(world):
    gemini, sessions = world.agent("gemini"), world.home / ".gemini/tmp"
    older = move_in(world, "An older matter.", "So be it.")
    (sessions / "my-project/.project_root").unlink()
    (sessions / "my-project").rename(sessions / hashlib.sha256(bytes(world.project)).hexdigest())

    newer = move_in(world, "A newer matter.", "So be it.")

    assert gemini.resume(newer).mentions("A newer matter.")
    listing = world.run("gemini", "--list-sessions").stdout
    assert [session_id in listing for session_id in (older, newer)] == [True, True]
    paths = [session["path"] for session in world.dsh_json("sessions", "--adapter", "gemini")]
    assert ["/my-project/chats/" in path for path in paths] == [True, True]


@pytest.mark.thorough
@pytest.mark.parametrize("model", ["gemini-2.5-pro", "gemini-3.1-pro-preview"])
def test_each_generation_of_models_gets_the_images(recorded, model):
    cc, _ = recorded("cc")
    gemini = cc.world.agent("gemini", model=model)
    capture(cc)
    request = gemini.resume(restore(gemini)["session_id"])
    assert (request.body["model"], request.problems, marked.missing(request)) == (model, [], [])


@pytest.mark.thorough
def test_every_tool_of_claude_code_arrives_as_a_call_that_fits(world):
    cc, gemini = world.agent("cc"), world.agent("gemini")
    troubled(cc)
    capture(cc)
    request = gemini.resume(restore(gemini)["session_id"])
    assert (request.problems, list(misfits(request))) == ([], [])
    assert {"run_shell_command", "write_file", "read_file", "replace"} <= {call.name for call in request.calls}


@pytest.mark.thorough
@pytest.mark.proves("terminal", "gemini")
def test_the_terminal_shows_a_restored_session_and_opening_it_changes_nothing(recorded):
    cc, _ = recorded("cc")
    world, gemini = cc.world, cc.world.agent("gemini")
    copy = world.dsh_json("resume", "--in", "gemini")["session_id"]
    with gemini.tui(copy) as terminal:
        terminal.wait_for(marked.PROMPT, marked.ANSWER, marked.OUTPUTS["door.txt"], gemini.ready)
        assert [session["live"] for session in world.dsh_json("sessions", "--adapter", "gemini")] == [True]
    (row,) = world.dsh_json("status")["conversations"]
    assert [head["adapter"] for head in row["heads"]] == ["cc"]


@pytest.mark.thorough
def test_a_compaction_that_joins_our_notice_to_a_prompt_keeps_them_apart_for_the_next_agent(world):
    world.agent("gemini")
    copy = move_in(world, "Start the shop.", " ".join(f"Shelf {n} holds {n * n} jars." for n in range(300)))
    world.model.aside = Reply("<state_snapshot>The shop has its shelves.</state_snapshot>")
    with acp_session(world, "gemini", "--acp", "--yolo", session=copy) as client:
        client.turn("Add a till.", Reply("It is added.", tokens=990_000))
        client.turn("Add a door.", Reply("The door is hung."))
    assert "The shop has its shelves." in world.dsh("show", copy).stdout

    request = world.agent("pi").resume(world.dsh_json("resume", "--in", "pi")["session_id"])

    said = "\n".join(request.texts("user"))
    assert [said.count(text) for text in ("its shelves.", "Add a till.", "was moved", "Start the shop.")] == [
        1,
        1,
        1,
        0,
    ]
    assert [row["turns"] for row in world.dsh_json("status")["conversations"]] == [4]
