"""Each state, the set-up checks and the process checks, on sessions and processes of our own."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from filelock import FileLock

from tests.support.sessions import AGENTS

MESSAGES = ("one", "1", "two", "2", "three", "3")
LISTEN = (
    "import socket,sys; s=socket.create_server(('127.0.0.1',0)); print(s.getsockname()[1],flush=True); sys.stdin.read()"
)


def examined(dsh, state, code=3):
    (session,) = dsh.json("doctor", code=code)["sessions"]
    assert session["state"] == state, session
    return session, {finding["kind"]: finding for finding in session["findings"]}


def general(dsh, *args, code=0):
    return {finding["kind"]: finding for finding in dsh.json("doctor", *args, code=code)["findings"]}


def extend(session, *messages, **fields):
    """Adds `(role, block)` pairs to a Claude Code session."""
    for role, block in messages:
        count = len(session.path.read_text().splitlines())
        links = {"uuid": f"m{count}", "parentUuid": f"m{count - 1}", "sessionId": session.id}
        message = {"role": role, "id": f"msg_{count}", "content": [block]}
        session.append(json.dumps({"type": role, "message": message, **links, **fields}).encode() + b"\n")


def call(key, command="make"):
    return "assistant", {"type": "tool_use", "id": key, "name": "Bash", "input": {"command": command}}


def result(key, output="no rule"):
    return "user", {"type": "tool_result", "tool_use_id": key, "content": output}


def text(role, words):
    return role, {"type": "text", "text": words}


def register(dsh, session, pid, status="busy"):
    (folder := dsh.home / ".claude/sessions").mkdir(exist_ok=True)
    (folder / "1.json").write_text(json.dumps({"pid": pid, "sessionId": session.id, "status": status}))


@pytest.fixture
def server():
    with subprocess.Popen([sys.executable, "-c", LISTEN], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.port = int(process.stdout.readline())
        yield process


@pytest.mark.parametrize("agent", AGENTS)
def test_a_closed_turn_is_healthy_and_nothing_is_written(dsh, agent):
    dsh.session(agent)
    before = dsh.files()
    assert examined(dsh, "healthy", 0)[0]["next"] is None
    assert dsh.files() == before
    assert not dsh.store.exists()


@pytest.mark.parametrize("agent", AGENTS)
def test_an_unanswered_prompt_is_interrupted(dsh, agent):
    dsh.session(agent, "one", "1", "two")
    assert examined(dsh, "interrupted")[1]["turn-open"]["text"] == "two"


def test_an_open_call_is_judged_by_its_process_and_not_by_a_status(dsh, server):
    session = dsh.session("cc", "build")
    extend(session, call("c1"))
    _, findings = examined(dsh, "interrupted")
    assert findings["call-open"]["line"] == 2
    assert "liveness-unknown" in findings
    register(dsh, session, server.pid)
    assert [each["pid"] for each in examined(dsh, "running", 0)[0]["processes"][:2]] == [server.pid, os.getpid()]
    register(dsh, session, server.pid, "waiting")
    examined(dsh, "waiting", 0)
    server.communicate()
    assert "liveness-unknown" not in examined(dsh, "interrupted")[1]


def test_a_cut_line_is_damage_only_without_a_writer(dsh, server):
    session = dsh.session("cc", "build")
    session.append(b'{"type":"assis')
    assert examined(dsh, "damaged")[1]["last-line-unfinished"]["line"] == 2
    register(dsh, session, server.pid)
    examined(dsh, "running", 0)


def test_a_cancel_is_healthy(dsh):
    extend(dsh.session("cc", "build"), call("c1"), result("c1"), text("user", "[Request interrupted by user]"))
    examined(dsh, "healthy", 0)


@pytest.mark.parametrize(("error", "step"), [("Usage limit reached", "dsh resume"), ("API Error: 500", "again")])
def test_an_error_counts_until_the_session_gets_over_it(dsh, error, step):
    session = dsh.session("cc", "build")
    extend(session, text("assistant", error), isApiErrorMessage=True)
    diagnosis, findings = examined(dsh, "failed")
    assert findings["provider-error"]["text"] == error
    assert step in diagnosis["next"]
    extend(session, text("user", "retry"), text("assistant", "Built."))
    examined(dsh, "healthy", 0)


@pytest.mark.parametrize(("kinds", "outputs", "state"), [(1, 1, "looping"), (2, 1, "looping"), (1, 99, "interrupted")])
def test_a_loop_repeats_both_calls_and_results(dsh, kinds, outputs, state):
    session = dsh.session("cc", "build")
    for n in range(12):
        extend(session, call(f"c{n}", f"make {n % kinds}"), result(f"c{n}", f"error {n % outputs}"))
    examined(dsh, state)
    extend(session, text("assistant", "I give up."))
    examined(dsh, "healthy", 0)


@pytest.mark.parametrize(("agent", "link"), [("cc", "parentUuid"), ("pi", "parentId")])
@pytest.mark.parametrize("parent", ["gone", "m3"], ids=["missing", "cycle"])
def test_a_broken_link_says_what_is_lost(dsh, agent, link, parent):
    path = dsh.session(agent, *MESSAGES, active=5).path
    path.write_text(path.read_text().replace(f'"{link}": "m0"', f'"{link}": "{parent}"'))
    diagnosis, findings = examined(dsh, "damaged")
    assert "lose 1 of 6 messages" in findings["link-broken"]["message"]
    assert "dsh repair" in diagnosis["next"]


@pytest.mark.parametrize(
    ("messages", "kind"),
    [
        ([result("c1")], "result-orphaned"),
        ([call("c|1"), result("c|1")], "call-id-invalid"),
        ([call("c1"), result("c1"), call("c1"), result("c1")], "call-id-repeated"),
        ([call("c1"), text("user", "go on")], "call-unanswered"),
    ],
)
def test_what_claude_code_drops_or_has_refused_is_damage(dsh, messages, kind):
    extend(dsh.session("cc", "build"), *messages, text("assistant", "Done."))
    assert kind in examined(dsh, "damaged")[1]


def test_a_foreign_last_line_empties_pi(dsh):
    dsh.session("pi").append(b'{"type":"note"}\n')
    assert "all 2 messages" in examined(dsh, "damaged")[1]["last-line-foreign"]["message"]


def test_a_repeated_ordinal_is_damage(dsh):
    dsh.session("codex").append(b'{"type":"event_msg","ordinal":4,"payload":{"type":"x"}}\n' * 2)
    assert examined(dsh, "damaged")[1]["ordinal-broken"]["line"] == 5


def test_an_uncaptured_session_is_named_before_it_expires(dsh):
    session = dsh.session("cc")
    os.utime(session.path, (time.time() - 28 * 86400,) * 2)
    assert session.id in general(dsh, code=3)["session-expiring"]["message"]
    (settings := dsh.home / ".claude/settings.json").write_text('{"cleanupPeriodDays": 90}')
    assert "90 idle days" in general(dsh)["retention"]["message"]
    settings.unlink()
    dsh.json("capture")
    assert "session-expiring" not in general(dsh)


def test_the_codex_database_is_checked(dsh):
    session, path = dsh.session("codex"), dsh.home / ".codex/state_5.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE threads (id)")
    assert session.id in general(dsh)["not-indexed"]["next"]
    path.write_bytes(b"rubbish" * 999)
    assert str(path) in general(dsh, code=3)["unreadable"]["message"]
    examined(dsh, "healthy")


@pytest.mark.parametrize("args", [(), ("--adapter", "synapse")])
def test_a_damaged_thread_database_is_named(dsh, args):
    (path := dsh.project / ".synapse/checkpoints.sqlite").parent.mkdir()
    path.write_bytes(b"SQLite format 3\0" + b"rubbish" * 999)
    assert str(path) in general(dsh, *args, code=3)["unreadable"]["message"]


def test_hooks_count_as_autosave(dsh):
    assert "not-kept" in general(dsh)
    dsh.json("hooks", "install", "--adapter", "cc")
    assert {"hooks", "not-kept"} & set(general(dsh)) == {"hooks"}


@pytest.mark.not_wine("Wine does not tell which process listens on a port")
def test_a_task_is_traced_to_its_session_by_pid_or_port(dsh, server):
    session = dsh.session("cc")
    register(dsh, session, os.getpid())
    for option in (("--pid", server.pid), ("--port", server.port)):
        found = dsh.json("doctor", *option)
        assert f"Process {server.pid} is a task of Claude Code" in found["findings"][0]["message"]
        assert [each["session_id"] for each in found["sessions"]] == [session.id]
    server.communicate()
    assert "no such process" in dsh("doctor", "--pid", server.pid).refusal()
    assert "No process listens" in dsh("doctor", "--port", server.port).refusal()


def test_evidence_cannot_steer_the_terminal(dsh):
    dsh.session("cc", "\x1b]0;title\x07 build")
    done = dsh("doctor")
    assert "interrupted" in done.out
    assert "\x1b" not in done.out


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its locks")
def test_the_holder_of_a_codex_lock_owns_the_session(dsh):
    session = dsh.session("codex", "build")
    (folder := dsh.home / ".codex/thread-writer-locks").mkdir()
    with FileLock(folder / f"{session.id}.lock"):
        assert examined(dsh, "running", 0)[0]["processes"][0]["pid"] == os.getpid()
    examined(dsh, "interrupted")


@pytest.mark.parametrize(("tool", "state"), [("exec_command", "looping"), ("write_stdin", "interrupted")])
def test_timings_hide_no_loop_and_polling_is_none(dsh, tool, state):
    session = dsh.session("codex", "build")
    for n in range(8):
        for item in (
            {"type": "function_call", "name": tool, "arguments": "{}"},
            {"type": "function_call_output", "output": f"Chunk ID: {n}\nWall time: 0.{n} seconds\nOutput:\n"},
        ):
            session.append(
                json.dumps({"type": "response_item", "payload": item | {"call_id": f"c{n}"}}).encode() + b"\n"
            )
    examined(dsh, state)
