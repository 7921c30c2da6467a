"""CodeBuddy's sessions, made up in its format, and the samples that the real program recorded."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from dsh_codebuddy import CodeBuddy
from dsh_codebuddy.records import folder_name
from dsh_resume.ir import Image, Plan, branch_of, text_of
from dsh_resume.sdk import Setup, Source, read_session
from tests.conformance.marked import png
from tests.support.shared import SHARED, needs_shared

ID = "0a1b2c3d-0000-4000-8000-000000000001"
PICTURE = png(3, 2)
HASH = hashlib.sha256(PICTURE).hexdigest()


def said(role, *blocks, **data):
    kind = "input_text" if role == "user" else "output_text"
    content = [{"type": kind, "text": block} if isinstance(block, str) else block for block in blocks]
    return {"type": "message", "role": role, "content": content, "providerData": data}


def call(key, name="Bash", **arguments):
    return {"type": "function_call", "callId": key, "name": name, "arguments": json.dumps(arguments)}


def result(key, text, **details):
    output = {"type": "text", "text": text}
    return {"type": "function_call_result", "callId": key, "output": output, "providerData": {"toolResult": details}}


def blob(path="/nowhere"):
    return {"type": "image_blob_ref", "blob_id": HASH, "mime": "image/png", "blob_path": str(path)}


def session(dsh, *records, home=".codebuddy"):
    """Record number n has the id `rn`, and follows the one before it unless it says otherwise."""
    records = records or (said("user", "Survey the coast."), said("assistant", "It is rocky."))
    path = dsh.home / home / "projects" / folder_name(dsh.project) / f"{ID}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    common = {"sessionId": ID, "cwd": str(dsh.project)}
    linked = (
        {"id": f"r{n}", "parentId": f"r{n - 1}" if n else None, "timestamp": 1_767_600_000_000 + n, **common, **record}
        for n, record in enumerate(records)
    )
    path.write_text("".join(json.dumps(record) + "\n" for record in linked))
    return path


def read(path):
    adapter = CodeBuddy(Setup(path.parent))
    return read_session(adapter, adapter.collect(Source.of_file(path)))


def context(path):
    return [(node.role, node.text) for node in branch_of(read(path)).context()]


def kinds(notes):
    return {note["kind"] for note in notes}


def test_a_rewind_counts_before_anything_follows_it(dsh):
    turns = [said("user", "One."), said("assistant", "1"), said("user", "Two."), said("assistant", "2")]
    assert context(session(dsh, *turns, {"type": "resend-fork-notice", "parentId": "r1"})) == [
        ("user", "One."),
        ("assistant", "1"),
    ]
    assert context(session(dsh, *turns, {"type": "resend-fork-notice", "parentId": None})) == []
    assert context(session(dsh, *turns, said("system", isSessionSeparator=True), said("user", "New."))) == [
        ("user", "New.")
    ]


def test_records_that_share_an_id_are_one_response(dsh):
    shared = {"id": "same", "parentId": "r0"}
    records = [said("user", "Go."), said("assistant", "Both.") | shared, call("a") | shared, call("b") | shared]
    path = session(dsh, *records, result("b", "B") | {"parentId": "same"}, result("a", "A"))
    assert [len(step) for step in branch_of(read(path)).steps] == [1, 5]
    assert read(path).head.notes == ()


def test_only_what_is_sent_is_context(dsh):
    path = session(
        dsh,
        said("user", "Early."),
        said("user", "Summarize.", agent="compact"),
        said("assistant", "Hm. <summary>In short.</summary>", agent="compact", isCompacted=True),
        said("user", "Refused."),
        said("assistant", "Not that.", skipRun=True, strippedUserMessageId="r3"),
        said("user", "Later."),
        said("assistant", "429 Too many", skipRun=True, error={"status": 429}),
    )
    assert context(path) == [("compaction", "In short."), ("user", "Later.")]
    assert read(path).log[-1].error == "429 Too many"


def test_a_prompt_is_told_from_what_surrounds_it(dsh):
    wrapped = '<system-reminder data-role="user-context">Be brief.</system-reminder>\n<user_query>Mend it.</user_query>'
    attached = '<system-reminder data-role="tool-hint">Cents are integers.</system-reminder>'
    command = {
        "type": "input_text",
        "text": "<command-name>/p</command-name>\nPrice it.",
        "providerData": {"content": "/p"},
    }
    records = said("user", attached, wrapped), said("user", command), said("user", "<bash-input>ls</bash-input>")
    nodes = list(read(session(dsh, *records)).log)
    assert [(node.role, node.text, text_of(node.parts)) for node in nodes] == [
        ("user", "Mend it.", "Cents are integers.\n\nMend it."),
        ("user", "/p", "/p\n\nPrice it."),
        ("context", "The user ran: ls", "The user ran: ls"),
    ]


def test_tasks_failures_and_plan_mode_are_followed(dsh):
    records = [said("user", "Go."), call("a", "TaskCreate", subject="Mend"), result("a", "Task #1 created")]
    records += [call("b", command="false"), result("b", "No.", rawResponse={"is_error": True, "exitCode": 3})]
    *_, created, _, _, failed, _, planning = read(
        session(dsh, *records, call("c", "EnterPlanMode"), result("c", ""))
    ).log
    assert isinstance(created.calls[0].action, Plan)
    assert (failed.results[0].is_error, failed.results[0].exit_code) == (True, 3)
    assert [item.kind for item in planning.working_context] == ["plan-mode"]


def test_an_unknown_record_is_a_loss_and_breaks_no_link(dsh):
    path = session(dsh, said("user", "One."), {"type": "hologram"}, said("assistant", "1"))
    assert context(path) == [("user", "One."), ("assistant", "1")]
    assert [(note.kind, note.level) for note in read(path).head.notes] == [("record-unknown", "loss")]


def test_an_image_is_found_by_its_hash_and_outlives_a_removal(dsh):
    (dsh.home / "secret.png").write_bytes(PICTURE)
    path = session(dsh, said("user", "Look.", blob(dsh.home / "secret.png")), said("assistant", "Grey."))
    assert "content-dropped" in kinds(dsh.json("switch", "pi", "--session", path)["notes"])

    file = dsh.home / f".codebuddy/blobs/{HASH[:2]}/{HASH}.png"
    file.parent.mkdir(parents=True)
    file.write_bytes(PICTURE)
    snapshot = dsh.json("capture", "--session", path)["id"]
    copy = Path(dsh.json("restore", snapshot, "--adapter", "codebuddy")["path"])
    assert any(isinstance(part, Image) for part in read(copy).log[0].parts)
    assert "image_blob_ref" not in copy.read_text()

    shutil.rmtree(dsh.home / ".codebuddy")
    dsh.json("restore", snapshot, "--original")
    assert file.read_bytes() == PICTURE


def test_stripped_thinking_leaves_the_call_too(dsh):
    thought = {"type": "reasoning", "rawContent": [{"type": "reasoning_text", "text": "Privately."}]}
    records = said("user", "Go."), thought, call("a") | {"providerData": {"reasoning": "Privately."}}, result("a", "A")
    snapshot = dsh.json("capture", "--session", session(dsh, *records))["id"]
    copy = Path(dsh.json("restore", snapshot, "--adapter", "codebuddy")["path"])
    assert copy.read_text().count("Privately.") == 2
    dsh.json("repair", "--session", ID, "--strip-thinking")
    (repaired,) = {*copy.parent.glob("*.jsonl")} - {copy, copy.with_stem(ID)}
    assert "Privately." not in repaired.read_text()


def test_its_file_is_not_taken_for_one_of_claude_code(dsh):
    path = session(dsh, said("user", "One."), {"type": "file-history-snapshot"}, said("assistant", "1"))
    assert dsh.json("capture", "--session", path)["adapter"] == "codebuddy"


@pytest.mark.parametrize("home", [".workbuddy", ".workbuddy-ai"])
def test_a_session_of_workbuddy_is_listed_and_continues_as_a_copy(dsh, home):
    path = session(dsh, home=home)
    assert [listed["path"] for listed in dsh.json("sessions")] == [str(path)]
    resumed = dsh.json("resume")
    assert resumed["action"] == "convert"
    assert Path(resumed["path"]).is_relative_to(dsh.home / ".codebuddy")


def test_doctor_warns_of_expiry_and_of_what_a_resume_forgets(dsh):
    path = session(dsh, *(said(role, f"Step {n}.") for n in range(510) for role in ("user", "assistant")))
    os.utime(path, (1e9, 1e9))
    checkup = dsh.json("doctor", code=3)
    assert "session-expiring" in kinds(checkup["findings"])
    assert "history-cut" in kinds(checkup["sessions"][0]["findings"])

    copy = dsh.json("restore", dsh.json("capture")["id"])["path"]
    assert "history-cut" not in kinds(dsh.json("doctor", "--session", copy)["sessions"][0]["findings"])


def test_the_window_is_that_of_the_configured_model(dsh):
    home = dsh.home / ".codebuddy"
    home.mkdir()
    (home / "models.json").write_text('{"models": [{"id": "a"}, {"id": "b", "maxInputTokens": 64000}]}')
    (home / "settings.json").write_text('\ufeff{"model": "b"}')
    now = read(session(dsh)).log[0].time
    assert CodeBuddy(Setup(dsh.home)).target(dsh.project, now).window == 64000


def test_doctor_finds_the_newest_log_of_the_project(dsh):
    session(dsh)
    parked = f"[12/25/2026, 5:41:03 PM.540] [Info] [pid=1] session={ID} route=parkInQueue hasWaiter=false\n"
    logs = dsh.home / ".codebuddy/logs"
    for name, cwd, text in (("24/a", dsh.project, ""), ("25/a", dsh.project, parked), ("26/b", "/other", parked)):
        (logs / f"2026-12-{name}").parent.mkdir(parents=True)
        (logs / f"2026-12-{name}.log").write_text(f"Workspace Path: {cwd}\n{text}")
    log, cause = [each for each in dsh.json("doctor")["findings"] if each["kind"] in ("log", "parked")]
    assert str(logs / "2026-12-25/a.log") in log["message"]
    assert (cause["level"], cause["line"], ID in cause["message"]) == ("warning", 2, True)


@needs_shared
@pytest.mark.parametrize("name", ["tools.jsonl", "tools-2.117.jsonl"])
def test_the_recorded_samples_read_whole(tmp_path, name):
    samples = SHARED / "agents/codebuddy/samples"
    adapter = CodeBuddy(Setup(tmp_path, {"CODEBUDDY_CONFIG_DIR": str(samples)}))
    recorded = read_session(adapter, adapter.collect(adapter.recognise(samples / name, None)))
    branch = branch_of(recorded)
    history = list(branch.history())
    results = [each for node in history for each in node.results]
    parts = [part for each in results for part in each.content] + [part for node in history for part in node.parts]
    assert (recorded.head.notes, branch.turns, next(branch.context()).text) == ((), 6, "SUMMARY-TEXT")
    assert [each.is_error for each in results] == [False, False, True, True, False, False]
    assert sum(isinstance(part, Image) for part in parts) == 2
