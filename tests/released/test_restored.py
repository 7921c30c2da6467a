"""A session that 0.1.0 restored is still known for what it is, and a restore still leaves the same marks."""

from pathlib import Path

import pytest

from tests.released.common import AGENTS, another_store, golden, kinds, unpack_machine
from tests.released.sessions import FULL_OUTPUT, OPEN_COMMAND, PROMPTS, SIGNATURE, SMALL_WINDOW, add_to_pi

NOTICE = "[DSH-Resume] This session was moved"
SUMMARY = "[DSH-Resume] The earlier part of this session does not fit the context window. This digest stands for it."
UNKNOWN = "Outcome unknown: the session ended before this call returned. Check before repeating it."
MARKS = {
    "cc": ['"dshOrigin"', '"dshRole"', '"dshSpill"'],
    "codex": ['"dsh"', '"dsh_role"', "The tool call failed.\\nNo linter."],
    "pi": ['"dsh-resume.origin"'],
}

each_session = pytest.mark.parametrize("name", [f"{agent} {size}" for agent in AGENTS for size in ("whole", "fitted")])


@pytest.fixture
def restored(dsh):
    """The sessions that 0.1.0 wrote, by `AGENT whole` and `AGENT fitted`."""
    unpack_machine(dsh)
    for registry in (".claude/sessions", ".codex/thread-writer-locks"):  # Else any agent on the machine may be a user.
        (dsh.home / registry).mkdir(parents=True, exist_ok=True)
    return golden("restored")


def capture(dsh, session):
    thread = f"#{session['session_id']}" if session["adapter"] in ("synapse", "langgraph") else ""
    return dsh.json("capture", "--session", f"{dsh.home / session['path']}{thread}")["id"]


def _our_messages(dsh, key):
    nodes = dsh.json("inspect", key, "--transcript")["transcript"]
    return [(node["role"], node["parts"][-1]["text"]) for node in nodes if node.get("ours")]


def _restore(dsh, key, agent, *options):
    done = dsh.json("restore", key, "--adapter", agent, "--cwd", dsh.project, *options)
    return done, Path(done["path"]).read_bytes().decode(errors="replace")


@each_session
def test_its_origin_is_known_and_our_messages_are_no_prompts(dsh, restored, name):
    session = restored[name]
    key = capture(dsh, session)
    found = dsh.json("inspect", key)
    assert {field: found["origin"][field] for field in session["origin"]} == session["origin"]
    assert {file["name"] for file in found["files"]} == set(session["files"])
    assert [turn["prompt"] for turn in found["outline"]["turns"]] == session["prompts"]
    assert set(session["prompts"]) <= set(PROMPTS)
    *summaries, (role, notice) = _our_messages(dsh, key)
    assert (role, notice.startswith(NOTICE)) == ("context", True)
    assert [(role, text.startswith(SUMMARY)) for role, text in summaries] == [("compaction", True)] * session[
        "summaries"
    ]


@each_session
def test_the_round_trip_gives_the_records_of_its_origin(dsh, restored, name):
    session = restored[name]
    assert SIGNATURE.encode() not in (dsh.home / session["path"]).read_bytes()
    done, text = _restore(dsh, capture(dsh, session), session["origin"]["adapter"])
    assert "original-records" in kinds(done)
    assert (SIGNATURE in text, text.count(NOTICE), SUMMARY in text) == (True, 1, False)


@pytest.mark.parametrize("agent", AGENTS)
def test_it_moves_on_with_one_notice_one_title_suffix_and_its_open_call(dsh, restored, agent):
    key = capture(dsh, restored[f"{agent} whole"])
    done, _ = _restore(dsh, key, "pi" if agent == "codex" else "codex")
    [(_, notice)] = _our_messages(dsh, capture(dsh, done))
    if agent != "codex":  # There the result is marked as failed, and 0.1.0 did not know it again.
        assert OPEN_COMMAND in notice
    assert Path(done["path"]).read_text().count(NOTICE) == 1
    assert done["title"].count("(from ") == 1


def test_an_unknown_outcome_and_a_failure_are_told_apart(dsh, restored):
    with another_store(dsh.home / "laptop"):
        capture(dsh, restored["pi whole"])
        actions = dsh.json("stats")["actions"]
    assert [sum(each[outcome] for each in actions) for outcome in ("unknown", "failed")] == [1, 1]


def test_a_call_that_we_marked_as_failed_for_codex_is_read_as_failed(dsh, restored):
    nodes = dsh.json("inspect", capture(dsh, restored["codex whole"]), "--transcript")["transcript"]
    results = [part for node in nodes for part in node.get("parts", ()) if part["type"] == "result"]
    assert [each.get("is_error") for each in results if "No linter." in str(each)] == [True]


def test_saved_output_travels_on(dsh, restored):
    with another_store(dsh.home / "laptop"):
        _restore(dsh, capture(dsh, restored["cc whole"]), "pi")
    assert [file.read_text() for file in (dsh.home / "laptop").glob("outputs/*/*")] == [FULL_OUTPUT]


def test_tidy_lists_each_until_it_is_continued(dsh, restored):
    def unused():
        return {each["session_id"] for each in dsh.json("tidy")}

    every = {session["session_id"] for session in restored.values()}
    assert unused() == every
    session = restored["pi whole"]
    add_to_pi(dsh.home / session["path"], {"role": "user", "content": "And roll it back"})
    assert unused() == every - {session["session_id"]}
    _, text = _restore(dsh, capture(dsh, session), "cc")
    assert (SIGNATURE in text, "And roll it back" in text) == (True, True)


@pytest.mark.parametrize("agent", ["cc", "codex", "pi", "langgraph"])
def test_the_same_session_gets_the_same_snapshot_id(dsh, restored, agent):
    session = restored[f"{agent} whole"]
    with another_store(dsh.home / "laptop"):
        assert capture(dsh, session) == session["snapshot_id"]


@pytest.mark.parametrize("agent", MARKS)
def test_a_restore_writes_the_same_marks(dsh, restored, agent):
    origin = restored[f"{agent} whole"]["origin"]
    done, text = _restore(dsh, origin["snapshot"], agent, "--max-tokens", SMALL_WINDOW)
    assert [mark for mark in (NOTICE, SUMMARY, UNKNOWN, *MARKS[agent]) if mark not in text] == []
    assert done["title"] == restored[f"{agent} whole"]["title"]


def test_a_repaired_copy_has_its_title_suffix(dsh, restored):
    origin = restored["pi whole"]["origin"]
    repaired = dsh.json("repair", "--session", origin["session_id"], "--cwd", dsh.project)
    assert repaired["title"] == f"{PROMPTS[0]} (repaired)"
