"""The context that is read is the one that OpenCode would send."""

import base64
import json
import lzma
from pathlib import Path

import pytest

from dsh_resume.ir import Image, Usage, branch_of
from tests.adapters.opencode.helpers import ID, PIXEL, START, Database, assistant, response, text, tool, user

SAMPLES = Path(__file__).parents[4] / "shared/agents/opencode/samples"
QUESTION, ANSWER = ("user", "Why?"), ("assistant", "Because.")
CHAT = user(text("Why?")), assistant(text("Because."))
SECOND_CHAT = ("user", {"text": "Why?"}), response(text("Because."))


@pytest.fixture
def db(dsh):
    return Database(dsh, "1", "2")


def test_a_failed_response_is_not_sent_but_a_cancelled_one_is(db):
    failed = assistant(text("Hm"), error={"name": "APIError", "data": {"message": "Overloaded"}})
    db.first(CHAT[0], assistant(text("Bec"), error={"name": "MessageAbortedError"}), CHAT[0], failed)
    assert db.sent() == [QUESTION, ("assistant", "Bec"), QUESTION]
    assert [node.error for node in db.read().log if node.error] == ["Overloaded"]


def test_a_line_of_progress_is_not_sent(db):
    progress = text("Preparing", synthetic=True, metadata={"kilocode.lifecycle": "transient"})
    db.first(CHAT[0], assistant(progress, text("Because")), CHAT[0], assistant(progress))
    assert db.sent() == [QUESTION, ("assistant", "Because"), QUESTION]


def test_results_are_as_the_model_gets_them(db):
    calls = [
        tool("a", metadata={"exit": 3}),
        tool("b", "error", error="Denied."),
        tool("c", "error", error="Aborted", metadata={"interrupted": True, "output": "Half."}),
        tool("d", time={"compacted": START}),
        tool("e", "running"),
    ]
    db.first(CHAT[0], assistant(*calls))
    results = ["error: Ran a.", "error: Denied.", "error: Half.", "[Old tool result content cleared]"]
    assert db.sent()[2:] == [("tool", result) for result in results]
    assert "Ran d." in repr(list(db.read().log))


def test_each_step_of_an_early_release_is_a_response_and_usage_counts_once(db):
    step, tokens = {"type": "step-start"}, {"input": 5, "output": 2, "reasoning": 1, "cache": {"read": 7}}
    db.first(CHAT[0], assistant(step, tool("a"), step, text("Because."), tokens=tokens))
    assert db.sent() == [QUESTION, ("assistant", "call_a"), ("tool", "Ran a."), ANSWER]
    assert [node.usage for node in db.read().log if node.usage] == [Usage(5, 3, 7)]


@pytest.mark.parametrize(
    ("revert", "expected"),
    [
        ({"messageID": "msg_0"}, []),
        ({"messageID": "msg_2"}, [QUESTION, ("assistant", "One.", "Two.")]),
        ({"messageID": "msg_1", "partID": "prt_msg_1_1"}, [QUESTION, ("assistant", "One.")]),
    ],
)
def test_a_pending_undo_ends_the_live_branch(db, revert, expected):
    db.first(CHAT[0], assistant(text("One."), text("Two.")), *CHAT, revert=revert)
    assert db.sent() == expected
    assert "Because." in repr(list(db.read().log))


@pytest.mark.parametrize("ending", [{}, {"finish": None}, {"error": {"name": "APIError"}}], ids=str)
def test_only_a_finished_compaction_counts(db, ending):
    summary = assistant(text("In short."), summary=True, parentID="msg_4", **ending)
    db.first(user(text("Old.")), CHAT[1], *CHAT, user({"type": "compaction", "tail_start_id": "msg_2"}), summary)
    start = [("user", "Old."), ANSWER] if ending else [("compaction", "In short.")]
    assert db.sent()[: len(start) + 2] == [*start, QUESTION, ANSWER]


def test_supplied_text_travels_and_makes_no_title(db):
    supplied = text("A file.", synthetic=True), text("<system-reminder>\nPlan mode is on.", synthetic=True)
    prompt = user(*supplied, text("Why?"), text("Unsent.", ignored=True), agent="plan")
    db.first(prompt, user(supplied[0], agent="plan"), title="New session - 2026-01-05T10:00:00.000Z")
    assert db.sent() == [("user", "A file.", "(injected)", "Why?"), ("context", "A file.")]
    assert [each["title"] for each in db.dsh.json("sessions")] == ["Why?"]
    assert [item.kind for node in db.read().log for item in node.working_context] == ["plan-mode"]


def test_what_is_unknown_is_a_loss(db):
    db.first(user(text("Why?"), {"type": "hologram"}), ({"role": "oracle"}, [text("Six.")]), assistant({"type": 1}))
    db.second(*SECOND_CHAT, ("omen", {}), session_id="ses_second")
    for session_id, which in ((ID, ["hologram", "oracle", "part"]), ("ses_second", ["omen"])):
        snapshot = db.dsh.json("capture", "--session", session_id)["id"]
        notes = db.dsh.json("restore", snapshot, "--adapter", "pi")["notes"]
        assert sorted(name for note in notes if note["level"] == "loss" for name in note["data"]["which"]) == which


def test_the_messages_of_version_2(db):
    file = {"mime": "text/plain", "name": "a.txt", "data": base64.b64encode("Café".encode()).decode()}
    db.second(
        ("user", {"text": "Why?", "skills": [{"text": "Be kind."}], "files": [file]}),
        response({"type": "reasoning", "text": "Hm"}, text("Bec"), error={"type": "provider", "message": "Down"}),
        ("shell", {"command": "ls", "output": {"output": "a"}, "metadata": {"background": True}}),
        ("system", {"text": "There are new tools."}),
        ("compaction", {"status": "failed", "summary": "Half."}),
        ("idle", {"outcome": "failed"}),
    )
    db.insert("session_inbox", id="msg_9", session_id=ID, type="synthetic", payload={"text": "ls gave a."})
    prompt = "user", "Be kind.", "Why?", "Attached file: a.txt\nCafé"
    assert db.sent() == [prompt, ("assistant", "Bec"), ("context", "(injected)"), ("context", "ls gave a.")]
    assert db.read().head.notes == ()


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"keepID": "msg_1"}, [("compaction", "In short."), ANSWER]),
        ({"recent": "Lately."}, [("compaction", "In short.", "Lately.")]),
    ],
)
def test_a_compaction_of_version_2_keeps_its_tail(db, metadata, expected):
    db.second(*SECOND_CHAT, ("compaction", {"status": "completed", "summary": "In short.", "metadata": metadata}))
    assert db.sent() == expected


def test_a_providers_own_compaction_is_undone_for_another_agent(db):
    sealed = {"status": "completed", "model": {"providerID": "acme", "id": "m1"}, "native": {"messages": ["Sealed"]}}
    db.second(*SECOND_CHAT, ("compaction", sealed))
    db.dsh.json("capture")
    assert "Because." in Path(db.dsh.json("restore", "latest", "--adapter", "pi")["path"]).read_text()
    own = db.dsh.json("restore", "latest", "--adapter", "opencode")["session_id"]
    assert "Sealed" in str(db.sql("SELECT data FROM session_message WHERE session_id = ?", own))


def test_parts_and_images_in_tables_of_their_own_are_read_and_put_back(db):
    db.sql("CREATE TABLE session_part (message_id, session_id, ordinal, time_updated, data)")
    db.sql("CREATE TABLE blob (hash PRIMARY KEY, data)")
    db.sql("CREATE TABLE blob_ref (session_id, hash, seq)")
    db.second(("user", {"text": "Why?", "files": [{"mime": "image/png", "uri": "media:ab"}]}), response(text("Stale.")))
    db.insert("session_part", message_id="msg_1", session_id=ID, ordinal=0, data=text("Because."))
    db.insert("blob", hash="ab", data=base64.b64decode(PIXEL))
    db.insert("blob", hash="cd", data=b"Of another session")
    db.insert("blob_ref", session_id=ID, hash="ab", seq=0)
    snapshot = db.dsh.json("capture")["id"]
    for table in ("session_v2", "session_message", "session_part", "blob_ref"):
        db.sql(f"DELETE FROM {table}")

    assert db.dsh.json("restore", snapshot, "--original")["written"]

    prompt, answer = branch_of(db.read()).context()
    assert (prompt.parts[1], answer.text) == (Image("image/png", PIXEL), "Because.")


def test_the_json_tree_is_read_converted_and_put_back(dsh):
    db = Database(dsh, "1")
    storage = db.path.with_name("storage")
    files = {
        f"session/global/{ID}": {"id": ID, "directory": str(dsh.project), "title": "Old", "version": "1.1.53"},
        f"message/{ID}/msg_f": {**CHAT[0][0], "time": {"created": START}},  # The ids have wrapped.
        f"message/{ID}/msg_0": {**CHAT[1][0], "time": {"created": START + 1}},
        "part/msg_f/prt_1": text("Why?"),
        "part/msg_0/prt_2": text("Because."),
    }
    for name, record in files.items():
        (storage / name).parent.mkdir(parents=True, exist_ok=True)
        (storage / f"{name}.json").write_text(json.dumps(record, indent=2))
    assert (db.sent(), db.read().head.notes) == ([QUESTION, ANSWER], ())
    snapshot = dsh.json("capture")["id"]

    resumed = dsh.json("resume")
    assert (resumed["action"], db.sent(resumed["session_id"])[:2]) == ("convert", [QUESTION, ANSWER])

    (storage / "part/msg_0/prt_3.json").write_text('{"type": "te')
    assert [note.level for note in db.read().head.notes] == ["loss"]
    (storage / f"session/global/{ID}.json").unlink()
    assert dsh.json("restore", snapshot, "--original")["written"]
    assert db.sent() == [QUESTION, ANSWER]


@pytest.mark.parametrize(("version", "adapter"), [("1.19.5", "opencode"), ("7.7.9", "kilo")])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_an_export_is_captured_for_the_program_that_made_it(dsh, version, adapter, encoding):
    messages = [{"info": {**data, "id": f"msg_{at}"}, "parts": parts} for at, (data, parts) in enumerate(CHAT)]
    export = {"info": {"id": ID, "directory": str(dsh.project), "version": version}, "messages": messages}
    (dsh.project / "out.json").write_text(json.dumps(export, indent=2), encoding, newline="\r\n")
    saved = dsh.json("capture", "--session", "out.json")
    assert (saved["adapter"], saved["session_id"], saved["messages"], saved["title"]) == (adapter, ID, 2, "Why?")


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the recorded samples are not beside the checkout")
def test_recorded_sessions_have_no_unknown_record(dsh):
    db = Database(dsh, "2")
    db.path.write_bytes(lzma.decompress((SAMPLES / "v2.sqlite.xz").read_bytes()))
    ids = [session_id for (session_id,) in db.sql("SELECT id FROM session_v2")]
    assert [(db.read(each).head.notes, len(db.sent(each)) > 1) for each in ids] == [((), True)] * 9
    exports = [SAMPLES / f"{name}.json" for name in ("tools", "subagent", "compacted", "aborted-reverted", "killed")]
    for path in (*exports, *SAMPLES.glob("storage/session/*/*"), SAMPLES.parent / "minimal-foreign-v2.json"):
        saved = dsh.json("capture", "--session", path)
        assert (saved["messages"] > 1, [note for note in saved["notes"] if note["level"] == "loss"]) == (True, [])


def test_a_call_tells_of_its_skill_and_its_signature(db):
    skill = {**tool("a", input={"name": "money"}), "tool": "skill", "metadata": {"google": {"thoughtSignature": "x"}}}
    db.first(CHAT[0], assistant(skill, tool("b")))
    log = db.read().log
    assert [call.signer for node in log for call in node.calls] == ["acme/m1", None]
    assert [(item.kind, item.name) for node in log for item in node.working_context] == [("skill", "money")]
