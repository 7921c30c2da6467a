"""Uses the commands on Windows itself, or under Wine, as a user would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dsh_resume.errors import DshError
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import Store
from dsh_resume.system.programs import run_in_terminal
from dsh_resume.system.shell import command_line
from tests.support.registry import ADAPTERS
from tests.support.windows import IS_WINDOWS, IS_WINE, is_private

pytestmark = pytest.mark.skipif(not IS_WINDOWS, reason="needs Windows, or `tests/run.py --wine`")

SYSTEM = Path(os.environ.get("SYSTEMROOT", ""), "System32")
WRITERS = [name for name, kind in ADAPTERS.items() if "write" in kind.capabilities]
RECORDER = """
import json, os, sys
with open(os.path.join(os.environ["USERPROFILE"], "started.json"), "w") as file:
    json.dump([os.getcwd(), sys.argv[1:], os.environ.get("CLAUDE_CONFIG_DIR")], file)
sys.exit(7)
"""


@pytest.fixture
def started(dsh, monkeypatch):
    """Installs a `claude` as npm would, and returns the folder, arguments and config folder of its last start."""
    (dsh.bin / "claude.py").write_text(RECORDER)
    (dsh.bin / "claude").write_text("#!/bin/sh\n")
    (dsh.bin / "claude.cmd").write_text(f'@"{sys.executable}" "%~dp0claude.py" %*\n')
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, [dsh.bin, SYSTEM, SYSTEM / "WindowsPowerShell/v1.0"])))
    return lambda: json.loads((dsh.home / "started.json").read_text())


def paste(line, shell="cmd"):
    if IS_WINE and "powershell" in (shell, line.split()[0]):
        pytest.skip("Wine has no PowerShell")
    command = [SYSTEM / "cmd.exe", "/d", "/q"]
    if shell == "powershell":
        command = [SYSTEM / "WindowsPowerShell/v1.0/powershell.exe", "-NoProfile", "-Command", "-"]
    subprocess.run(command, input=f"{line}\r\nexit\r\n".encode("oem"), cwd=SYSTEM, capture_output=True, timeout=300)


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


@pytest.mark.parametrize("agent", WRITERS)
def test_a_session_is_restored_into_each_agent_and_found_there(dsh, agent):
    dsh.prepare(agent)
    dsh.session("pi", "Répare le panier 修复", "Fait.")
    restored = dsh.json("restore", dsh.json("capture")["id"], "--adapter", agent)
    assert restored["session_id"] in [session["session_id"] for session in dsh.json("sessions", "--adapter", agent)]
    again = dsh.json("capture", "--adapter", agent, "--session", restored["session_id"])
    assert "Répare le panier 修复" in dsh("show", again["id"]).out


@pytest.mark.parametrize("spell", [lambda path: path[0].lower() + path[1:], lambda path: rf"\\?\{path}", str.upper])
def test_a_folder_is_the_project_however_it_is_spelled(dsh, spell):
    folder = spell(str(dsh.project))
    ids = {dsh.session(agent, cwd=folder).id for agent in (["codex"] if "?" in folder else ["cc", "codex"])}
    assert {session["session_id"] for session in dsh.json("sessions")} == ids
    assert dsh.json("find", "parser")
    for pattern in (dsh.project, dsh.project.as_posix().lower(), "My Proj*"):
        dsh.configure(json.dumps({"exclude": [str(pattern)]}))
        assert dsh.json("find", "parser") == [], pattern


@pytest.mark.parametrize("shell", ["cmd", "powershell"])
@pytest.mark.parametrize("name", ["my shop", "R&D (it's) ^ [é]", "%OS%", "$HOME `n"])
def test_the_printed_command_runs_when_it_is_pasted(dsh, started, monkeypatch, shell, name):
    folder = dsh.home / name
    folder.mkdir()
    monkeypatch.chdir(folder)
    dsh.session("pi", cwd=folder)
    line = dsh("resume", "--in", "cc", "--print").out.splitlines()[-1].strip()
    paste(line, shell)
    assert started() == [str(folder), ["--resume", line.strip("\"'").split()[-1].strip("'")], None]


def test_a_pasted_command_sets_its_variables(dsh, started):
    paste(command_line(["env", f"CLAUDE_CONFIG_DIR={dsh.home / 'a & b'}", "claude", "x"], str(dsh.project)))
    assert started() == [str(dsh.project), ["x"], str(dsh.home / "a & b")]


def test_an_agent_is_started_through_its_cmd_file_and_not_one_in_the_project(dsh, started):
    (dsh.project / "claude.cmd").write_text("@exit /b 9\n")
    words = ("a & b", 'say "hi" | more', "修复", "C:\\x y\\")
    assert run_in_terminal(("env", "CLAUDE_CONFIG_DIR=x", "claude", *words), str(dsh.project)) == 7
    assert started() == [str(dsh.project), list(words), "x"]
    for refused in ("5%", "two\nlines"):
        with pytest.raises(OSError, match="cmd file"):
            run_in_terminal(("claude", refused), str(dsh.project))
    dsh.session("pi")
    assert dsh.process("switch", "cc", "--launch").code == 7
    assert started()[1][0] == "--resume"


def test_a_pipe_is_utf8_and_an_argument_is_not_expanded(dsh):
    dsh.session("cc", "Répare 修复 a.t*")
    (dsh.project / "a.txt").touch()
    assert "Répare 修复" in dsh.process("find", "修复").out
    dsh.json("capture")
    assert "a.txt" not in "".join(dsh.process("tag", "latest", "a.t*")[1:])


def test_a_workspace_outside_git_is_saved_and_built(dsh):
    (dsh.project / "src").mkdir()
    (dsh.project / "src/a.txt").write_bytes(b"one\r\n\x1atwo\n")
    session = dsh.session("cc")
    arguments = {"file_path": str(dsh.project / "src/a.txt"), "content": "x"}
    message = {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "Write", "input": arguments}]}
    session.append(
        json.dumps({"type": "assistant", "uuid": "w", "parentUuid": "m1", "message": message}).encode() + b"\n"
    )
    dsh.json("restore", dsh.json("capture", "--with-workspace")["id"], "--workspace", dsh.home / "built")
    assert (dsh.home / "built/src/a.txt").read_bytes() == b"one\r\n\x1atwo\n"


def test_sync_gc_and_repair(dsh):
    (dsh.home / "remote").mkdir()
    dsh.json("remote", "add", "shared", dsh.home / "remote")
    dsh.session("cc", "Fix the walrus")
    dsh.json("sync")
    assert any((dsh.home / "remote").iterdir())
    (snapshot,) = dsh.json("list")
    dsh.json("gc")
    with (dsh.store / "store.db").open("r+b") as file:
        file.write(bytes(100))
    assert dsh("verify").code != 0
    dsh("verify", "--repair")
    dsh.json("verify")
    assert "Fix the walrus" in dsh("show", snapshot["id"]).out


def test_a_store_that_is_in_use_is_not_repaired_and_stays_whole(dsh):
    dsh.session("cc")
    snapshot = dsh.json("capture")["id"]
    with Store(dsh.store) as reader, Store(dsh.store) as store:
        reader.snapshots()
        with pytest.raises(DshError, match="another process keeps it locked"):
            store.repairer().rebuild(["cc"], lambda *_: None)
    assert [each["id"] for each in dsh.json("list")] == [snapshot]
    assert dsh.json("verify")["findings"] == []


def test_a_hook_returns_while_its_input_is_open_and_saves_the_session(dsh, started):
    session = dsh.session("cc")
    assert dsh.json("hooks", "install", "--adapter", "cc")[0]["state"] == "installed"
    line = json.loads((dsh.home / ".claude/settings.json").read_text())["hooks"]["SessionEnd"][0]["hooks"][0]["command"]
    with subprocess.Popen(line, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as hook:
        hook.stdin.write(json.dumps({"hook_event_name": "SessionEnd", "transcript_path": str(session.path)}).encode())
        hook.stdin.flush()
        assert (hook.wait(120), hook.stdout.read()) == (0, b"")
    wait_until(lambda: dsh.json("list"))
    assert dsh.json("hooks", "status", "--adapter", "cc")[0]["notes"] == []
    assert dsh.json("hooks", "uninstall", "--adapter", "cc")[0]["state"] == "absent"


def test_the_daemon_starts_at_login_saves_maintains_and_stops_cleanly(dsh, started):
    dsh.configure("storage: {auto_snapshot_interval: 2}")
    dsh.session("cc")
    script, log = dsh.json("daemon", "install")["path"], dsh.data / "auto.log"
    try:
        assert dsh.json("daemon", "stop", "--timeout", 120)["changed"]
        wait_until(lambda: "Stopped." in log.read_text())
        at_login = {name: value for name, value in os.environ.items() if name != "DSH_RESUME_HOME"}
        done = subprocess.run(f'"{script}"', shell=True, env=at_login, capture_output=True, timeout=300)
        assert done.returncode == 0, done
        dsh.session("codex")
        wait_until(lambda: len(dsh.json("list")) == 2)
        wait_until(_all_have_an_ir)
        assert dsh.json("daemon", "status")["errors"] == []
    finally:
        dsh.json("daemon", "stop", "--timeout", 120)
    assert dsh.json("daemon", "uninstall")["changed"]


def _all_have_an_ir():
    with Runtime() as runtime:
        return all(snapshot.reader for snapshot in runtime.store.snapshots())


def test_an_export_is_for_its_owner_alone(dsh):
    dsh.session("cc")
    dsh.json("export", dsh.json("capture")["id"], "-o", "a.dsh")
    assert is_private(dsh.project / "a.dsh")
    assert is_private(dsh.store / "store.db")
