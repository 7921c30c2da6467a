"""Every command takes any id, and says so if the state that it uses has been continued."""

import json

import pytest

from tests.support.work import kinds

# `ID` stands for the id. Each command's result names the session or the snapshot that it used.
COMMANDS = [
    "capture --session ID",
    "diff ID ID",
    "doctor --session ID",
    "export ID -o out.dsh",
    "handoff save --next-action Test --session ID",
    "handoff show ID",
    "inspect ID",
    "repair --session ID",
    "repair --strip-thinking --session ID",
    "restore ID",
    "search --recover ID /shop/cart.py",
    "switch codex --session ID",
    "tag ID good",
]


@pytest.fixture
def origin(desk):
    session = desk.begin("cc")
    session.prompt("First")
    write = {"file_path": "/shop/cart.py", "content": "total = 1\n"}
    session.reply({"type": "tool_use", "id": "toolu_1", "name": "Write", "input": write})
    session.result("toolu_1")
    session.answer("Done.")
    desk.configure("workspace: {enabled: false}")
    session.snapshot = desk.dsh.json("handoff", "save", "--next-action", "Test")["snapshot"]
    session.conversation = desk.dsh.json("status")["conversations"][0]["id"]
    return session


def run(desk, command, key):
    """Return all that the command prints."""

    (desk.dsh.project / "out.dsh").unlink(missing_ok=True)
    done = desk.dsh(*(key if word == "ID" else word for word in command.split()))
    assert done.code in (0, 3), done
    return " ".join(f"{done.out} {done.err}".split())


@pytest.mark.parametrize("command", [*COMMANDS, "list --session ID", "log ID", "resume ID"])
def test_any_id_works_and_the_newest_state_is_no_cause_for_a_warning(desk, origin, command):
    desk.dsh.json("tag", origin.snapshot, "good")
    for key in (origin.snapshot[:12], "good", origin.id[:13], origin.conversation[:12]):
        assert "went on" not in run(desk, command, key)


@pytest.mark.parametrize("command", [*COMMANDS, "log ID", "resume ID"])
def test_a_state_that_was_continued_is_called_so(desk, origin, command):
    copy = desk.move("pi").turn("Second")
    for key in (origin.snapshot[:12], origin.id[:13]):
        assert f"went on in pi session {copy.id[:13]}" in run(desk, command, key)


def test_a_diff_with_the_newest_state_needs_no_warning(desk, origin):
    desk.move("pi").turn("Second")
    for pair in ((origin.id, origin.conversation), (origin.conversation, origin.id)):
        assert desk.dsh("diff", *pair).err == ""


def test_a_copy_that_is_one_of_two_heads_is_not_called_whole(desk, origin):
    copy = desk.move("pi").turn("Second")
    origin.turn("Other")
    for command in ("switch codex --session ID", "resume ID --in codex"):
        shown = run(desk, command, copy.id)
        assert ("also went on in cc" in shown, "Nothing of the conversation is lost" in shown) == (True, False)


def test_an_id_of_another_agent_is_refused_with_adapter(desk, origin):
    for key in (origin.id, origin.snapshot, origin.conversation):
        assert desk.dsh.json("capture", "--adapter", "pi", "--session", key, code=1)["error"]["kind"] == "not-found"


def test_pull_takes_any_id_and_warns_of_what_may_continue_it(desk, origin):
    second = desk.autosave(desk.move("pi").turn("Second"))
    desk.autosave(desk.begin("cc", "Something else"))
    desk.dsh.json("push")
    for key, expected in {origin.id: [], origin.snapshot: [], origin.conversation: [second]}.items():
        desk.go_to(key)
        pulled = desk.dsh.json("pull", "--session", key[:12])
        assert sorted(pulled["snapshots"]) == sorted([origin.snapshot, *expected])
        assert ("newer-on-remote" in kinds(pulled)) == (not expected)


def test_a_word_of_a_title_is_not_taken_for_the_start_of_an_id(desk, origin):
    for word in (origin.id[:3], origin.snapshot[:3], origin.conversation[:3]):
        wanted = desk.begin("pi", f"Mend the {word} page")
        assert desk.dsh.json("resume", word)["session_id"] == wanted.id


def test_a_short_prefix_never_makes_forget_erase_a_session_or_a_conversation(desk, origin):
    for arguments in ([origin.id[:7]], [origin.conversation[:7]], ["--session", origin.conversation[:7]]):
        assert desk.dsh.json("forget", *arguments, code=1)["error"]["kind"] == "not-found"
    assert len(desk.dsh.json("list")) == 1


def test_a_sessions_id_makes_forget_erase_only_that_session(desk, origin):
    second = desk.autosave(desk.move("pi").turn("Second"))
    desk.dsh.json("forget", origin.id[:13])
    assert [each["id"] for each in desk.dsh.json("list")] == [second]


def test_looking_at_a_forgotten_session_does_not_save_it_again(desk, origin):
    desk.dsh.json("forget", "--session", origin.id)
    assert "was forgotten" in desk.dsh("inspect", origin.id).refusal()
    assert json.loads(desk.dsh("list", "--json").out) == []
