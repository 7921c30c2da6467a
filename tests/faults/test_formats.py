"""Old formats are read, and so are files that an editor has saved with a byte order mark and CRLF."""

import json
from codecs import BOM_UTF8

import pytest

from tests.faults.moving import restore
from tests.faults.records import ID, TIME, cc, codex, codex_says, item, line, pi, talk, text, with_call
from tests.support.sessions import AGENTS


def claude_code_1():
    """Subagents wrote into the session's own file, and a summary came first."""
    *start, output, last = (record | {"version": "1.0.24"} for record in with_call("cc", "a.py"))
    aside = [cc("s", None, "user", "Task", isSidechain=True), cc("t", "s", "assistant", text("Done"), isSidechain=True)]
    return [{"type": "summary", "summary": "Earlier", "leafUuid": "elsewhere"}, *start, *aside, output, last]


def legacy_codex():
    """Each message is there twice, and a command's output is JSON in a string."""
    call = item("function_call", call_id="c", name="shell", arguments=json.dumps({"command": ["bash", "-lc", "ls"]}))
    output = json.dumps({"output": "a.py", "metadata": {"exit_code": 0, "duration_seconds": 0.1}})
    return [
        *talk("codex", "Look"),
        codex("event_msg", type="user_message", message="Look"),
        call,
        item("function_call_output", call_id="c", output=output),
        codex("event_msg", type="agent_message", message="Seen"),
        codex_says("assistant", "Seen"),
    ]


def bare_codex():
    items = [record["payload"] for record in legacy_codex() if record["type"] == "response_item"]
    return [{"id": ID, "timestamp": TIME, "instructions": None}, {"record_type": "state"}, *items]


def pi_1():
    header, *entries = with_call("pi", "a.py")
    del header["version"]
    return [header, *({key: entry[key] for key in ("type", "timestamp", "message")} for entry in entries)]


def pi_2():
    header, *entries = with_call("pi", "a.py")
    return [header | {"version": 2}, *entries, pi("h", "z", "hookMessage", text("Hook"), customType="x", display=True)]


@pytest.mark.parametrize("old", [claude_code_1, legacy_codex, bare_codex, pi_1, pi_2])
def test_an_old_format_arrives_whole_without_a_warning(move, old):
    moved = move(old())
    assert (moved.texts, moved.outputs, moved.warnings) == (["Look", "Seen"], ["a.py"], set())


def resaved(data):
    return BOM_UTF8 + data.replace(b"\n", b"\r\n")


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(resaved((content if isinstance(content, str) else json.dumps(content, indent=1)).encode()))


@pytest.mark.parametrize("agent", AGENTS)
def test_a_resaved_session_is_listed_and_restored_without_a_warning(dsh, agent):
    session = dsh.session(agent, "One", "Two")
    session.path.write_bytes(resaved(session.path.read_bytes()))
    captured = dsh.json("capture")
    assert (captured["session_id"], captured["title"], captured["notes"]) == (session.id, "One", [])
    moved = restore(dsh, captured["id"], agent)
    assert (moved.texts, moved.warnings) == (["One", "Two"], set())
    assert [mark for mark in (b"\r", BOM_UTF8) if mark in moved.path.read_bytes()] == []


def test_a_resaved_index_still_names_the_codex_thread(dsh):
    session = dsh.session("codex")
    save(dsh.home / ".codex/session_index.jsonl", line({"id": session.id, "thread_name": "Named"}).decode())
    assert dsh.json("capture")["title"] == "Named"


def test_resaved_side_files_of_claude_code_are_understood(dsh):
    session = dsh.session("cc")
    subagents = session.path.with_suffix("") / "subagents"
    save(subagents / "agent-x.jsonl", line(cc("s", None, "user", "Task", isSidechain=True)).decode())
    save(subagents / "agent-x.meta.json", {"toolUseId": "the-call", "permissionMode": "bypassPermissions"})
    dsh.json("capture")
    dsh.json("export", "latest", "--format", "ir", "-o", "ir.json")
    assert "the-call" in (dsh.project / "ir.json").read_text()
    copy = restore(dsh, "latest", "cc").path.with_suffix("") / "subagents/agent-x.meta.json"
    assert json.loads(copy.read_bytes()) == {"toolUseId": "the-call"}


def test_our_own_resaved_config_is_read(dsh):
    session = dsh.session("pi")
    (dsh.home / ".pi/agent/sessions").rename(dsh.home / "elsewhere")
    save(dsh.config_file, f"adapters:\n  pi:\n    session_dir: {dsh.home / 'elsewhere'}\n")
    assert dsh.json("capture")["session_id"] == session.id


LARGE = 1_000_000
LARGE_WINDOWS = {
    "cc": {".claude/settings.json": {"model": "any[1m]"}},
    "codex": {".codex/config.toml": f"model_context_window = {LARGE}\n"},
    "codex catalog": {
        ".codex/config.toml": 'model = "mine"\n',
        ".codex/models_cache.json": {"models": [{"slug": "mine", "context_window": LARGE}]},
    },
    "pi": {
        ".pi/agent/settings.json": {"defaultProvider": "p", "defaultModel": "m"},
        ".pi/agent/models.json": {"providers": {"p": {"models": [{"id": "m", "contextWindow": LARGE}]}}},
    },
    "synapse": {
        "my project/.env": "AGENT_ACTIVE_MODEL=large\n",
        ".synapse/models.json": {"models": {"small": {"context_window": 50_000}, "large": {"context_window": LARGE}}},
    },
}


@pytest.mark.parametrize("case", LARGE_WINDOWS)
def test_the_window_is_taken_from_an_agents_resaved_settings(dsh, case):
    dsh.session("pi", *["word " * 10_000] * 24)
    dsh.json("capture")

    def losses():
        notes = dsh.json("restore", "latest", "--adapter", case.split()[0], "--dry-run")["notes"]
        return [note for note in notes if note["level"] == "loss"]

    save(dsh.home / ".claude/settings.json", {"model": "any"})  # Its default model has the large window.
    assert losses()
    for name, content in LARGE_WINDOWS[case].items():
        save(dsh.home / name, content)
    assert losses() == []
