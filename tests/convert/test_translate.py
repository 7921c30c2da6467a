"""Calls arrive as the target's own, with all that they returned."""

import json
import re
import shutil
from itertools import product
from pathlib import Path

import pytest

from dsh_resume.ir import Edit, Replacement, Run, text_of
from tests.adapters.codex import rollouts as r
from tests.support.registry import capable
from tests.support.work import CcSession, branch, kinds, words

OTHERS = ("codex", "pi", "synapse")


def move(dsh, session, target, *options):
    """Capture and restore a session. `session` is a `CcSession`, or what an earlier move returned."""
    source, key = ("cc", session.id) if isinstance(session, CcSession) else (session["adapter"], session["session_id"])
    snapshot = dsh.json("capture", "--adapter", source, "--session", key)["id"]
    return dsh.json("restore", snapshot, "--adapter", target, *options)


def sent(dsh, restored):
    return list(branch(dsh, restored).context())


def codex_session(dsh, *records):
    r.rollout(dsh.home, r.say("user", "Go"), *records, r.say("assistant", "Done."), cwd=str(dsh.project))
    return {"adapter": "codex", "session_id": r.THREAD}


def busy(dsh):
    session, path = CcSession(dsh), str(dsh.project / "a.py")
    reminder = "<system-reminder>The user named this session Hidden.</system-reminder>"
    session.user([{"type": "text", "text": text} for text in (reminder, "Fix it")])
    session.call("Bash", {"command": "make all"}, "built", {"type": "thinking", "thinking": "Hidden", "signature": "s"})
    session.call("Read", {"file_path": path}, "x = 1")
    session.call("Write", {"file_path": path, "content": "x = 2\n"}, "written")
    session.call("Grep", {"pattern": "x ="}, "a.py")
    session.call("TodoWrite", {"todos": [{"content": "Ship it", "status": "pending"}]})
    session.call("mcp__db__query", {"sql": "select 1"}, "one row")
    session.call("Agent", {"prompt": "Review the cart", "description": "Review"}, "The cart is sound")
    session.assistant("Done.")
    return session


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("codex", "exec exec exec exec mcp__db__query Agent"),
        ("pi", "bash read write bash mcp__db__query Agent"),
        ("synapse", "execute read_file write_file search_files write_todos mcp__db__query task"),
    ],
)
def test_calls_take_the_targets_names_and_only_the_conversation_is_transferred(dsh, target, names):
    restored = move(dsh, busy(dsh), target)
    nodes = sent(dsh, restored)
    assert [call.name for node in nodes for call in node.calls] == names.split()
    for text in ("built", "x = 1", "written", "one row", "Review the cart", "The cart is sound"):
        assert text in words(nodes)
    assert "Open in the plan: Ship it" in nodes[-1].text
    assert not re.search("Hidden|<thinking>", words(nodes))
    assert "mcp__db__query" in kinds(restored)["tool-kept"]["message"]


@pytest.mark.parametrize("target", OTHERS)
def test_the_report_is_the_same_without_writing_and_a_missing_agent_is_named_once(dsh, target):
    session = busy(dsh)
    before, planned = dsh.files(), move(dsh, session, target, "--dry-run")
    assert dsh.json("restore", planned["snapshot"], "--adapter", target, "--strict", code=3)["written"] is False
    assert dsh.files() == before
    assert move(dsh, session, target)["notes"] == planned["notes"]
    assert [note["kind"] for note in planned["notes"] if note["level"] != "info"] == [
        "drift-files",  # Its edits were never made here.
        "agent-missing",
        "reasoning-dropped",
    ]


@pytest.mark.parametrize("target", capable("write"))
def test_the_base_layer_is_plain_text(dsh, target):
    dsh.prepare(target)
    nodes = sent(dsh, move(dsh, busy(dsh), target, "--layers", "base"))
    assert not any(node.calls or node.results for node in nodes)
    assert "[Called Bash: make all]\n[Result of Bash]\nbuilt" in words(nodes)


def test_synapse_is_told_what_to_show_for_each_call(dsh):
    calls = [call for node in sent(dsh, move(dsh, busy(dsh), "synapse")) for call in node.calls]
    assert [call.arguments["intent"] for call in calls[:4]] == [
        "make all",
        "Read /a.py",
        "Write /a.py",
        "Search for x =",
    ]


@pytest.mark.parametrize("old", ["/old/place", "C:\\Users\\me\\place", "\\\\wsl$\\Ubuntu\\place"])
def test_paths_follow_the_project_and_prose_does_not(dsh, old):
    session, path = CcSession(dsh), f"{old}{old[-6]}a.py"
    session.record("user", message={"role": "user", "content": f"Fix {path}"}, cwd=old)
    session.call("Edit", {"file_path": path, "old_string": "1", "new_string": "2"})
    session.path.write_text(session.path.read_text().replace(json.dumps(str(dsh.project)), json.dumps(old)))
    nodes = sent(dsh, move(dsh, session, "pi", "--cwd", dsh.project))
    assert nodes[0].text == f"Fix {path}"
    assert nodes[1].calls[0].action == Edit(str(dsh.project / "a.py"), (Replacement("1", "2"),))
    assert f"The project was in {old}" in nodes[-1].text


def scripted(dsh, *printed, state="completed"):
    source = "for (const cmd of ['a', 'b']) text(await tools.exec_command({cmd}))"
    steps = r.script("s", source), r.ran("a", "first\nlines"), r.ran("b", "second")
    return codex_session(dsh, *steps, r.script_output("s", *printed, state=state))


@pytest.mark.parametrize(
    ("printed", "own"),
    [
        (["first\nlines", "second"], ""),
        (['{"chunk_id":"1","exit_code":0,"output":"first\\nlines"}', "{}"], ""),
        (["fir…3 tokens truncated…ond"], ""),
        (["first\nlines\ntotal: 3", "second"], "total: 3"),
        (['[{"exit_code":0,"output":"second","total":3}]'], '[{"total":3}]'),
    ],
)
def test_a_script_arrives_as_its_calls_and_what_it_printed_itself(dsh, printed, own):
    nodes = sent(dsh, move(dsh, scripted(dsh, *printed), "cc"))
    assert [call.action for node in nodes for call in node.calls] == [Run("a"), Run("b")]
    last = f"second\n[The script that made this call also printed]\n{own}" if own else "second"
    assert [text_of(result.content) for node in nodes for result in node.results] == ["first\nlines", last]


def test_a_script_that_fails_after_its_calls_keeps_its_error(dsh):
    nodes = sent(dsh, move(dsh, scripted(dsh, "second", "TypeError: no", state="failed"), "pi"))
    results = [(text_of(result.content), result.is_error) for node in nodes for result in node.results]
    assert results == [("first\nlines", False), ("second", False), ("TypeError: no", True)]


@pytest.mark.parametrize(("model", "lacking"), [("gpt-5.5", "(exec)"), ("gpt-6", "(exec_command)")])
def test_codex_is_told_of_its_own_calls_that_its_model_is_not_offered(dsh, model, lacking):
    direct = r.call("c", "exec_command", cmd="ls"), r.output("c", "a.py")
    session = codex_session(dsh, *direct, r.script("s", "text(1)"), r.script_output("s", "1"))
    r.codex(dsh.home, f'model = "{model}"')
    assert f"1 original call {lacking}" in kinds(move(dsh, session, "codex"))["tool-not-offered"]["message"]


@pytest.mark.parametrize("target", ["cc", "pi", "synapse"])
def test_a_failed_command_fails_in_the_target_and_does_not_prevent_the_round_trip(dsh, target):
    steps = r.script("s", "await tools.exec_command({cmd: 'a'})"), r.ran("a", "no such file", 2), r.script_output("s")
    there = move(dsh, codex_session(dsh, *steps), target)
    assert [result.is_error for node in sent(dsh, there) for result in node.results] == [True]
    assert "original-records" in kinds(move(dsh, there, "codex"))


@pytest.mark.parametrize("target", ["cc", "pi", "synapse"])
def test_a_subagent_of_codex_arrives_as_its_task_and_its_report(dsh, target):
    spawn = r.call("c", "spawn_agent", message="Review the cart"), r.output("c", '{"agent_id":"1"}')
    report = r.say("user", "<subagent_notification>The cart is sound</subagent_notification>")
    text = words(sent(dsh, move(dsh, codex_session(dsh, *spawn, report), target)))
    assert text.index("Review the cart") < text.index("The cart is sound")


def test_an_encrypted_task_is_a_loss_and_its_ciphertext_stays_behind(dsh):
    spawn = r.call("c", "spawn_agent", message="gAAAAABsecret=="), r.output("c", '{"agent_id":"1"}')
    there = move(dsh, codex_session(dsh, *spawn), "pi")
    assert "gAAAA" not in words(sent(dsh, there))
    assert "encrypted message" in kinds(there)["content-dropped"]["message"]


def test_a_users_own_command_and_a_report_arrive_without_their_tags(dsh):
    inside = "<command>\nls\n</command>\n<result>\n<result>1</result>\n</result>"
    ran = f"<user_shell_command>\n{inside}\n</user_shell_command>"
    from_codex = words(sent(dsh, move(dsh, codex_session(dsh, r.say("user", ran)), "pi")))
    assert "\n[The user ran] ls\n<result>1</result>\nDone." in from_codex
    session = CcSession(dsh)
    session.user("<bash-input>ls</bash-input>")
    session.user("<bash-stdout><b>a.txt</b></bash-stdout><bash-stderr></bash-stderr>")
    session.user("<task-notification>\n<status>completed</status>\n</task-notification>")
    session.user("Go on")
    nodes = sent(dsh, dsh.json("switch", "pi", "--session", session.id))
    assert [(node.role, node.text) for node in nodes[:4]] == [
        ("context", "[The user ran] ls"),
        ("context", "[Output]\n<b>a.txt</b>"),
        ("context", "[A background task reports]\nstatus: completed"),
        ("user", "Go on"),
    ]


def spilled_in_cc(dsh):
    session = CcSession(dsh)
    file = session.path.with_suffix("") / "tool-results" / "big.txt"
    session.turn("Build", f"Output too large. Full output saved to: {file}\n\nPreview")
    return session, file


def spilled_in_pi(dsh):
    session, file = dsh.session("pi"), dsh.home / "tmp" / "pi-bash-0a.log"
    call = {"type": "toolCall", "id": "c", "name": "bash", "arguments": {"command": "make"}}
    content, details = [{"type": "text", "text": f"[Full output: {file}]"}], {"fullOutputPath": str(file)}
    result = {"role": "toolResult", "toolCallId": "c", "toolName": "bash", "content": content, "details": details}
    for at, message in enumerate([{"role": "assistant", "content": [call], "stopReason": "toolUse"}, result], 2):
        record = {"type": "message", "id": f"m{at}", "parentId": f"m{at - 1}", "message": message}
        session.append(json.dumps(record).encode() + b"\n")
    return {"adapter": "pi", "session_id": session.id}, file


@pytest.mark.parametrize(
    ("spilled", "first", "second"),
    [
        *product([spilled_in_cc], OTHERS, ["cc", "pi"]),
        *product([spilled_in_pi], ["cc", "synapse", "codex"], ["codex", "synapse"]),
        (spilled_in_cc, "codex", "codex"),
    ],
)
def test_spilled_output_outlives_the_source_over_two_moves(dsh, spilled, first, second):
    session, file = spilled(dsh)
    file.parent.mkdir(parents=True)
    file.write_text("all of it")
    there = move(dsh, session, first)
    file.unlink()
    snapshot = dsh.json("capture", "--adapter", first, "--session", there["session_id"])["id"]
    for folder in (dsh.home / ".claude", dsh.project / "large_tool_results", dsh.data / "outputs"):
        shutil.rmtree(folder, ignore_errors=True)
    text = words(sent(dsh, dsh.json("restore", snapshot, "--adapter", second)))
    named = re.search(r"(?:saved to|Full output): ((?:/|[A-Z]:\\).*?\.(?:txt|log))", text)[1]
    assert Path(named).read_text() == "all of it"


def test_a_compacted_tool_message_without_a_result_is_no_obstacle(dsh):
    summary = {"role": "compaction", "parts": [{"type": "text", "text": "So far"}]}
    prompt = {"role": "user", "parts": [{"type": "text", "text": "Go on"}]}
    document = dsh.home / "session.json"
    document.write_text(json.dumps({"version": 1, "messages": [{"role": "tool"}, summary, prompt]}))
    (imported,) = dsh.json("import", document)
    restored = dsh.json("restore", imported["id"], "--adapter", "pi", "--layers", "base", "--cwd", dsh.project)
    assert [node.text for node in sent(dsh, restored)][:2] == ["So far", "Go on"]
