"""Copilot CLI's events read as it replays them, and a restore writes what it needs."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from dsh_copilot import Copilot
from dsh_resume.contract.bench import in_memory
from dsh_resume.ir import Image, Read, Search, Usage, Write, branch_of, text_of
from dsh_resume.sdk import Setup, Source, read_session
from tests.support.shared import SHARED, needs_shared
from tests.support.work import CcSession

ID = "a1b2c3d4-0000-4000-8000-000000000001"


def user(text, **data):
    return "user.message", {"content": text, **data}


def model(text, *calls, **data):
    requests = [{"toolCallId": key, "name": name, "arguments": arguments} for key, name, arguments in calls]
    return "assistant.message", {"messageId": "m", "content": text, "toolRequests": requests, **data}


def result(key, text, **data):
    return "tool.execution_complete", {"toolCallId": key, "success": True, "result": {"content": text}, **data}


def summary(text):
    return "session.compaction_complete", {"success": True, "summaryContent": text}


def lines(*events, cwd="/work"):
    start = {"sessionId": ID, "version": 1, "producer": "p", "copilotVersion": "1.0.70", "startTime": ""}
    records = [
        {"type": kind, "data": data, "id": f"e{at}", "timestamp": f"2026-01-05T10:00:{at:02}Z", **dict(*more)}
        for at, (kind, data, *more) in enumerate([("session.start", start | {"context": {"cwd": str(cwd)}}), *events])
    ]
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def read(*events):
    return read_session(Copilot(Setup(Path())), in_memory({"events.jsonl": lines(*events)}))


def sent(*events):
    session = read(*events)
    assert session.head.notes == ()
    return list(branch_of(session).context())


def said(*events):
    return [(node.role, text_of(node.parts)) for node in sent(*events)]


def session_file(dsh, *events, workspace=f"id: {ID}\nname: Survey\n"):
    path = dsh.home / ".copilot/session-state" / ID / "events.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lines(*events or (user("Survey it."), model("Done.")), cwd=dsh.project))
    path.with_name("workspace.yaml").write_bytes(workspace if isinstance(workspace, bytes) else workspace.encode())
    return path


def written(restored):
    return [json.loads(line) for line in Path(restored["path"]).read_bytes().splitlines()]


def test_a_prompt_is_told_from_what_was_added_to_it():
    reminders = "<system_reminder>\n<sql_tables>todos</sql_tables>\n</system_reminder>\n"
    whole = f"<current_datetime>2026</current_datetime>\n\n[[PLAN]] 2026\n\n{reminders}<reminder>Due Friday.</reminder>"
    file = {"type": "file", "path": "/work/a.pdf", "taggedFilesEntry": "* /work/a.pdf"}
    (prompt,) = sent(user("2026", transformedContent=whole, attachments=[file]))
    assert (prompt.text, text_of(prompt.parts)) == ("2026", "2026\n\nDue Friday.\n\nAttached: * /work/a.pdf")
    assert said(user("/review", transformedContent="Find the faults.")) == [("user", "/review\n\nFind the faults.")]


def test_a_compaction_quotes_the_prompts_and_keeps_what_came_while_it_ran():
    skill = "skill.invoked", {"name": "money", "path": "", "content": "Round."}
    before = [user("One"), user("Aside", source="skill-money"), skill, model("1"), ("session.compaction_start", {})]
    (role, text), *rest = said(*before, model("2"), summary("In short"), user("Two"))
    assert (role, rest) == ("compaction", [("assistant", "2"), ("user", "Two")])
    assert [word in text for word in ("One", "In short", "Round.", "Aside")] == [True, True, True, False]
    failed = "session.compaction_complete", {"success": False}
    assert [role for role, _ in said(*before, failed, model("2"), summary("In short"))] == ["compaction"]


def test_a_cleared_context_starts_anew():
    cleared = "session.context_cleared", {"messagesCleared": 2, "initialMessage": "Anew"}
    assert said(user("One"), model("1"), cleared, model("2")) == [("compaction", "Anew"), ("assistant", "2")]


def test_a_subagent_is_no_part_of_the_conversation():
    aside = {"agentId": "helper"}
    inner = [(*user("Count"), aside), (*summary("Its own"), aside), model("41", parentToolCallId="c")]
    nodes = sent(user("Go"), model("", ("c", "task", {"prompt": "Count"})), *inner, result("c", "41 prices"))
    assert [node.role for node in nodes] == ["user", "assistant", "tool"]


def test_a_command_of_the_user_is_context():
    asked = "tool.user_requested", {"toolCallId": "u", "toolName": "local_shell", "arguments": {"command": "date"}}
    ((role, text),) = said(asked, result("u", "Monday", isUserRequested=True))
    assert (role, "date" in text, "Monday" in text) == ("context", True, True)


def test_calls_results_and_tokens():
    patch = "*** Begin Patch\n*** Add File: a\n+x\n*** End Patch\n"
    calls = [
        ("custom_a", "apply_patch", patch),
        ("b", "view", {"path": "a", "view_range": [3, -1]}),
        ("c", "rg", {"pattern": "x", "paths": ["src"], "-i": True}),
        ("d", "grep", {"pattern": "x", "type": "py"}),
    ]
    usage = "session.usage_record", {"usage": {"inputTokens": 100, "cacheReadTokens": 70, "outputTokens": 5}}
    results = result("custom_a", "Added"), result("b", "No", shellExecution={"exitCode": 3})
    _, response, added, failed = sent(user("Go"), usage, model("", *calls), *results)
    actions = [Write("a", "x\n"), Read("a", 3), Search("x", "src", ignore_case=True, output="files"), None]
    assert [call.action for call in response.calls] == actions
    assert (response.usage, response.calls[0].id, added.results[0].call_id) == (Usage(30, 5, 70), "a", "a")
    assert (failed.results[0].is_error, failed.results[0].exit_code) == (True, 3)


@pytest.mark.parametrize(
    "event",
    [
        ("session.future", {"content": "Words"}),
        ("user.message", {"content": ["Words"]}),
        ("session.compaction_complete", {"success": True}),
        ("skill.context_delivered_ref", {"source": "skill-a", "contentId": "sha256:00"}),
        user("Look", attachments=[{"type": "blob", "mimeType": "image/png", "assetId": "sha256:00"}]),
    ],
)
def test_what_cannot_be_read_is_a_loss(dsh, event):
    path = session_file(dsh, user("Go"), model("Yes"), event)
    assert "loss" in [note["level"] for note in dsh.json("switch", "pi", "--session", path)["notes"]]


@needs_shared
def test_the_recorded_sample_has_no_unknown_record():
    folder = SHARED / "agents/copilot/samples/tools"
    adapter = Copilot(Setup(Path()))
    session = read_session(adapter, adapter.collect(Source.of_file(folder / "events.jsonl")))
    parts = [part for node in session.log for part in node.parts]
    parts += [part for node in session.log for each in node.results for part in each.content]
    assert (session.head.notes, branch_of(session).turns) == ((), 6)
    assert sum(isinstance(part, Image) for part in parts) == 2


def test_its_own_session_is_written_back_without_any_permission(dsh):
    key = f"sha256:{hashlib.sha256(b'Round.').hexdigest()}"
    session_file(
        dsh,
        ("session.permissions_changed", {"allowAllPermissions": True}),
        ("session.mode_changed", {"previousMode": "interactive", "newMode": "autopilot"}),
        user("Go", attachments=[{"type": "file", "path": "/home/me/private.png"}]),
        ("skill.invoked", {"name": "money", "path": "", "content": "Round.", "allowedTools": ["shell"]}),
        ("skill.context_delivered_ref", {"source": "skill-money", "contentId": key, "prefix": "Now: "}),
        model("Yes", reasoningText="Hm", reasoningOpaque="signed"),
        ("session.mode_changed", {"previousMode": "autopilot", "newMode": "plan"}),
    )
    events = written(dsh.json("switch", "copilot", "--session", ID))
    text = json.dumps(events)
    assert [word for word in ("allowAll", "autopilot", "allowedTools", "attachments") if word in text] == []
    assert ("Now: Round." in text, "signed" in text, events[-1]["data"]["newMode"]) == (True, True, "plan")


@pytest.mark.parametrize(("name", "tool", "key"), [("gpt-5.4", "apply_patch", "custom_t"), ("gpt-4.1", "create", "t")])
def test_files_are_changed_with_the_tool_of_the_configured_model(dsh, name, tool, key):
    (dsh.home / ".copilot").mkdir()
    (dsh.home / ".copilot/settings.json").write_text(f'\ufeff// Mine\n{{"model": "{name}"}}')
    source = CcSession(dsh)
    source.user("Write it")
    source.call("Write", {"file_path": str(dsh.project / "a"), "content": "x\n"}, "Done")
    _, _, response, _, outcome, _ = written(dsh.json("switch", "copilot", "--session", source.path))
    (request,) = response["data"]["toolRequests"]
    assert (request["name"], request["toolCallId"].startswith(key)) == (tool, True)
    assert outcome["data"]["toolCallId"] == request["toolCallId"]


@pytest.mark.parametrize(
    ("workspace", "title"),
    [
        (b"\xef\xbb\xbfname: no\r\n", "no"),
        ("name: 灯塔".encode("utf-16"), "灯塔"),
        (b"name: [", "Survey it."),
        (b"name: \xff", "Survey it."),
        (b"", "Survey it."),
    ],
)
def test_the_title_follows_the_workspace_file(dsh, workspace, title):
    path = session_file(dsh)
    assert [session["title"] for session in dsh.json("sessions")] == ["Survey"]
    path.with_name("workspace.yaml").write_bytes(workspace)
    path.with_name("events.jsonl.backup-before-recovery-1").write_bytes(path.read_bytes())
    assert [(session["session_id"], session["title"]) for session in dsh.json("sessions")] == [(ID, title)]


def test_a_session_without_its_first_line_keeps_its_id(dsh):
    path = session_file(dsh, workspace="")
    path.write_bytes(path.read_bytes()[40:])
    assert dsh.json("capture", "--session", ID)["session_id"] == ID


def test_a_rewound_turn_outlives_pruning(dsh):
    dsh.configure("storage: {max_snapshots: 1}")
    first, saved = [user("Survey it."), model("Done.")], []
    for later in ([], [user("Paint it."), model("It is pink.")], [user("Count them."), model("There are nine ships.")]):
        session_file(dsh, *first, *later)
        saved.append(dsh.autosave("copilot", ID))
    assert dsh.json("gc")["pruned"] == 1
    assert [(row["turns"], len(row["heads"])) for row in dsh.json("status")["conversations"]] == [(2, 1)]
    assert "It is pink." in json.dumps(written(dsh.json("restore", saved[1], "--adapter", "copilot")))


def test_a_moved_session_names_its_new_folder(dsh):
    path = session_file(dsh, workspace=f"id: {ID}\ncwd: {dsh.project}\ngit_root: /old\nname: '1'\nuser_named: true\n")
    snapshot = dsh.json("capture")["id"]
    shutil.rmtree(path.parent)
    dsh.json("restore", snapshot, "--original", "--cwd", dsh.home)
    settings = yaml.safe_load(path.with_name("workspace.yaml").read_bytes())
    assert settings == {"id": ID, "cwd": str(dsh.home), "name": "1", "user_named": True}


def test_a_lock_file_of_a_running_process_makes_a_session_live(dsh):
    folder = session_file(dsh).parent
    (folder / "inuse.x.lock").touch()
    assert [session["live"] for session in dsh.json("sessions")] == [False]
    (folder / f"inuse.{os.getpid()}.lock").touch()
    assert [session["live"] for session in dsh.json("sessions")] == [True]


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        (("abort", {"reason": "user_initiated"}), "closed"),
        (("permission.requested", {"requestId": "r"}), "approval"),
        (("session.info", {}), "open"),
    ],
)
def test_how_a_turn_ended(dsh, last, ending):
    path = session_file(dsh, user("Go"), model("", ("c", "bash", {"command": "make"})), last)
    adapter, source = Copilot(Setup(dsh.home)), Source.of_file(path)
    assert adapter.health().ending(source, read(), "open") == ending
    assert adapter.turn_finished(source) == (ending == "closed")


def test_doctor_names_an_event_that_copilot_refuses(dsh):
    session_file(dsh, user("Go"), ("assistant.message", {"content": "Yes"}))
    done = dsh("doctor")
    assert (done.code, "messageId" in done.out) == (3, True)
    dsh.json("repair", "--session", ID)


def test_a_users_hook_file_of_our_name_stays(dsh):
    file = dsh.home / ".copilot/hooks/dsh-resume.json"
    file.parent.mkdir(parents=True)
    file.write_text("{}")
    assert str(file) in dsh("hooks", "install", "--adapter", "copilot").refusal()
    dsh.json("hooks", "uninstall", "--adapter", "copilot")
    assert file.read_text() == "{}"
