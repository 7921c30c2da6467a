"""What the model is told about the move is true now, and the user's report is short."""

import subprocess

import pytest

from dsh_resume.sdk import in_folder
from tests.convert.test_round_trip import THINKING, go_on, move
from tests.support.work import CcSession, branch, kinds, words

TODOS = {"todos": [{"content": "Port the lexer", "status": "pending", "activeForm": "Porting"}]}


@pytest.fixture
def session(dsh):
    session = CcSession(dsh)
    session.turn("Fix the total")
    return session


def notice(dsh, restored):
    return list(branch(dsh, restored).context())[-1].text


@pytest.mark.parametrize("next_agent", ["cc", "codex"])
def test_a_plan_is_open_until_another_agent_has_worked_on(dsh, session, next_agent):
    session.call("TodoWrite", TODOS)
    in_pi = dsh.json("switch", "pi")
    assert "Open in the plan: Port the lexer" in notice(dsh, in_pi)
    go_on(dsh, in_pi, "Finish it")
    assert "Open in the plan" not in notice(dsh, move(dsh, in_pi, next_agent))


@pytest.mark.parametrize(
    ("command", "is_the_move"),
    [
        ("dsh switch codex", True),
        ("cd /x && dsh resume --in codex 2>&1", True),
        ("'/a b/python' -EP -m dsh_resume switch codex --from cc --session \"$ID\"", True),
        ("dsh switch codex && make deploy", False),
        ("make deploy; dsh switch codex", False),
    ],
)
def test_the_move_itself_is_no_unfinished_work(dsh, session, command, is_the_move):
    session.user("Go on in Codex")
    session.assistant({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": command}})
    restored = dsh.json("switch", "codex")
    assert ("call-closed" not in kinds(restored)) == is_the_move
    assert ("it is done" in notice(dsh, restored), "unknown" in notice(dsh, restored)) == (is_the_move, not is_the_move)


def test_an_unknown_outcome_is_still_known_as_one_after_codex(dsh, session):
    session.user("Deploy")
    session.assistant({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": "make deploy"}})
    assert "outcome of these calls is unknown" in notice(dsh, move(dsh, dsh.json("switch", "codex"), "pi"))


@pytest.mark.parametrize("target", ["cc", "codex", "pi"])
@pytest.mark.parametrize("prompt", ["[DSH-Resume] crashes. Why?", "[DSH-Resume] This session was moved, it said. Why?"])
def test_a_prompt_that_opens_as_our_messages_do_is_a_prompt(dsh, session, prompt, target):
    session.turn(prompt)
    restored = dsh.json("switch", target, "--from", "cc")
    go_on(dsh, restored, f"{prompt} Again.")
    moved = branch(dsh, move(dsh, restored, "codex" if target == "pi" else "pi"))
    assert [node.text for node in moved.context() if node.role == "user"] == [
        "Fix the total",
        prompt,
        f"{prompt} Again.",
    ]


def test_instruction_files_are_named_and_their_text_stays(dsh, session):
    (dsh.project / "CLAUDE.md").write_text("Indent with tabs.")
    done = dsh("switch", "codex", "--dry-run")
    assert "asked to read CLAUDE.md" in done.out
    restored = dsh.json("switch", "codex")
    assert "so read them: CLAUDE.md." in notice(dsh, restored)
    assert "tabs" not in words(branch(dsh, restored).context())
    (dsh.project / "AGENTS.md").symlink_to("CLAUDE.md")
    assert "working-context" not in kinds(dsh.json("switch", "codex", "--from", "cc"))


def test_an_mcp_server_that_the_target_lacks_is_named(dsh, session):
    session.call("mcp__tracker__open_issue", {"id": 42})
    restored = dsh.json("switch", "pi")
    assert kinds(restored)["working-context"]["data"] == {"subject": "mcp", "which": ["tracker"]}
    assert "MCP servers were used, and were not found here: tracker." in notice(dsh, restored)


def test_strict_accepts_a_named_loss_and_no_other(dsh, session):
    session.call("Bash", {"command": "ls"}, "ok", THINKING)
    assert "--allow reasoning-dropped" in dsh("switch", "pi", "--strict").err
    assert dsh.json("switch", "pi", "--strict", "--allow", "thinking", "--from", "cc")["written"]
    session.record("user_v2")
    refused = dsh("switch", "pi", "--strict", "--allow", "thinking", "--from", "cc")
    assert (refused.code, refused.err.split(": ")[-1]) == (3, "--allow record-unknown\n")


def test_the_report_is_short_unless_asked(dsh, session):
    session.call("TodoWrite", TODOS)
    short, long = (dsh("switch", "pi", "--from", "cc", *flags).out for flags in ([], ["-v"]))
    assert ["plan update" in short, ".jsonl\n  " in short, "Continue with" in short] == [False, False, True]
    assert "plan update" in long


def test_only_our_own_suffix_leaves_a_title(dsh):
    dsh.session("cc", "Port the parser (from Python 2)", "Done.")
    in_pi = dsh.json("switch", "pi")
    assert in_pi["title"] == "Port the parser (from Python 2) (from Claude Code)"
    assert move(dsh, in_pi, "codex")["title"] == "Port the parser (from Python 2) (from pi)"


@pytest.mark.parametrize("command", ["pwd", "true & pwd", "true 2>&1 && pwd", "true & pwd # a comment"])
def test_all_of_a_command_runs_in_its_folder(tmp_path, command):
    done = subprocess.run(["/bin/sh", "-c", in_folder(command, str(tmp_path))], cwd="/", capture_output=True, text=True)
    assert done.stdout == f"{tmp_path}\n"
