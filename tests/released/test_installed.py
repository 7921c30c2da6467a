"""What `dsh` writes into users' settings is as in 0.1.0, and what 0.1.0 wrote there still works and counts as ours."""

import hashlib
import json
import plistlib
import re
import shlex
import subprocess
import sys
import time

import pytest

from tests.released.common import AGENTS_WITH_HOOKS, OLD_PYTHON, OLD_ROOT, golden, sql, unpack_machine
from tests.support.dsh import COMMAND
from tests.support.hooks import end_hooks, wait_for_hooks

SERVICES = {"linux": ".config/systemd/user/dsh-resume.service", "darwin": "Library/LaunchAgents/dsh-resume.plist"}
_HOOK_FILES = {"cc": ".claude/settings.json", "codex": ".codex/hooks.json", "pi": ".pi/agent/extensions/dsh-resume.js"}
_SEAL = "Written by `dsh handoff install`, which leaves it alone once you edit it. "
_ON_PLATFORM = """
import platform, runpy, subprocess, sys, click, filelock, psutil
sys.platform = name = sys.argv.pop(1)
platform.system = name.title
runpy.run_module("dsh_resume", run_name="__main__", alter_sys=True)
"""


def install(dsh):
    """Installs the hooks, skills and commands, and returns the text of each file in the home."""
    for agent in AGENTS_WITH_HOOKS:
        dsh.json("hooks", "install", "--adapter", agent)
        dsh.json("handoff", "install", "--start-hook", "--adapter", agent)
    return _texts(dsh)


def service(dsh, platform, action):
    """Runs `dsh daemon ACTION` as if on `platform`, with stand-ins for the service managers."""
    for manager in ("systemctl", "launchctl"):
        dsh.program(manager, "exit 0")
    command = [sys.executable, "-c", _ON_PLATFORM, platform, "daemon", action, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def save_by_hooks(dsh):
    """Leaves two automatic snapshots that have no IR yet, and returns the id of their session."""
    command = [*COMMAND, "hook", "codex", f"DSH_RESUME_HOME={dsh.data}"]
    for count in (1, 2):
        session = dsh.session("codex", *["Go on", "Done."] * count, session_id="00000000-0000-4000-8000-000000000001")
        try:
            _output(command, json.dumps({"hook_event_name": "PreCompact", "transcript_path": str(session.path)}))
            _wait_until(lambda count=count: len(dsh.json("list")) == count)
        finally:
            end_hooks(dsh.data)  # Or the hook's process would do the idle work itself.
    return session.id


def _wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def _texts(dsh):
    return {path.relative_to(dsh.home).as_posix(): data.decode() for path, data in sorted(dsh.files().items())}


def _as_released(dsh, name="installed"):
    """Returns the files as 0.1.0 would have written them with this interpreter and in this folder."""
    files = {}
    for path, lines in golden(name).items():
        text = "\n".join(lines).replace(OLD_PYTHON, sys.executable)
        files[path] = _resealed(text.replace(OLD_ROOT, str(dsh.home.parent)))
    return files


def _resealed(text):
    """Corrects the checksum of a script or a skill, which covers all before the comment that holds it."""
    if seal := re.search(rf"(?:# |\n<!-- ){re.escape(_SEAL)}(\w{{12}})", text):
        return text.replace(seal[1], hashlib.sha256(text[: seal.start()].encode()).hexdigest()[:12])
    return text


def _put(dsh, files):
    for name, text in files.items():
        (dsh.home / name).parent.mkdir(parents=True, exist_ok=True)
        (dsh.home / name).write_text(text)
        (dsh.home / name).chmod(0o755 if text.startswith("#!") else 0o644)


def _put_unchanged(dsh):
    files = {name: "\n".join(lines) for name, lines in golden("installed").items()}
    _put(dsh, files)
    return files


def _commands(dsh, file, event):
    """Returns the commands that a file of 0.1.0 runs at an event."""
    text = _as_released(dsh)[file]
    if file.endswith(".js"):
        return [json.loads(re.search(r"\.\.\.args\] = (.*);", text)[1])]
    return [shlex.split(hook["command"]) for group in json.loads(text)["hooks"][event] for hook in group["hooks"]]


def _output(command, given=""):
    done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_same_files_are_written_but_for_the_prose_of_skills(dsh):
    now = install(dsh)
    for name, text in _as_released(dsh).items():
        if name.endswith("SKILL.md"):
            fixed = [line for line in text.splitlines() if line.startswith(("name: ", sys.executable))]
            assert len(fixed) == 2
            assert set(fixed) <= set(now[name].splitlines()), name
            assert f"\n<!-- {_SEAL}" in now[name]
            assert now[name] == _resealed(now[name])
        else:
            assert now[name] == text, name


def test_hooks_name_the_standard_folders_as_before(dsh, monkeypatch):
    monkeypatch.delenv("DSH_RESUME_HOME")
    monkeypatch.setenv("XDG_DATA_HOME", "/data")
    dsh.json("hooks", "install", "--adapter", "codex")
    words = "-EP -m dsh_resume hook codex DSH_RESUME_HOME= XDG_CONFIG_HOME= XDG_DATA_HOME=/data"
    assert f'"{sys.executable} {words}"' in _texts(dsh)[_HOOK_FILES["codex"]]


def test_installed_hooks_are_current_and_are_not_rewritten(dsh):
    _put(dsh, _as_released(dsh))
    for agent in AGENTS_WITH_HOOKS:
        found = [dsh.json("hooks", action, "--adapter", agent)[0] for action in ("status", "install")]
        assert [(each["state"], each["changed"]) for each in found] == [("installed", False)] * 2


def test_the_files_of_another_installation_are_renewed(dsh):
    _put_unchanged(dsh)
    states = {each["adapter"]: each["state"] for each in dsh.json("hooks", "status")}
    assert [states[agent] for agent in AGENTS_WITH_HOOKS] == ["outdated"] * 3
    assert [name for name, text in install(dsh).items() if OLD_ROOT in text] == []


def test_the_files_are_uninstalled(dsh):
    _put_unchanged(dsh)
    dsh.json("hooks", "uninstall")
    dsh.json("handoff", "uninstall")
    assert [name for name, text in _texts(dsh).items() if "dsh" in text] == []


@pytest.mark.parametrize("agent", AGENTS_WITH_HOOKS)
def test_a_hook_saves_the_session(dsh, agent):
    path = str(dsh.session(agent).path)
    event = (
        {"trigger": "exit", "file": path}
        if agent == "pi"
        else {"hook_event_name": "SessionEnd", "transcript_path": path}
    )
    [command] = _commands(dsh, _HOOK_FILES[agent], "SessionEnd")
    try:
        assert _output(command, json.dumps(event)) == ""
        wait_for_hooks(dsh.data)
    finally:
        end_hooks(dsh.data)
    assert [(each["adapter"], each["trigger"]) for each in dsh.json("list")] == [(agent, "exit")]


def test_the_scripts_and_the_start_hook_pass_a_note_on(dsh):
    _put(dsh, _as_released(dsh))
    saved = _output([dsh.home / ".local/bin/save-session", "--next-action", "Round once"])
    assert saved == f"{dsh.project}/.session/CURRENT.md\n"
    assert "Round once" in _output([dsh.home / ".local/bin/resume-session"])
    [command] = _commands(dsh, _HOOK_FILES["cc"], "SessionStart")
    assert "Round once" in _output(command, json.dumps({"cwd": str(dsh.project), "source": "startup"}))


@pytest.mark.parametrize("platform", SERVICES)
def test_the_service_is_recognised_and_written_as_before(dsh, platform):
    def settings(text):
        if platform == "darwin":
            return {f"{key}={value}" for key, value in plistlib.loads(text.encode()).items()}
        return {line for line in text.splitlines() if not line.startswith("Description=")}

    name = SERVICES[platform]
    released = _as_released(dsh, "services")[name]
    _put(dsh, {name: released})
    assert service(dsh, platform, "uninstall") == {"path": str(dsh.home / name), "changed": True}
    assert _texts(dsh) == {}
    service(dsh, platform, "install")
    assert settings(released) <= settings(_texts(dsh)[name])


def test_the_command_of_the_service_runs_a_daemon_that_can_be_stopped(dsh):
    command = plistlib.loads(_as_released(dsh, "services")[SERVICES["darwin"]].encode())["ProgramArguments"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as daemon:
        try:
            _wait_until(lambda: daemon.poll() is not None or dsh.json("daemon", "status")["pid"] == daemon.pid)
            assert dsh.json("daemon", "stop")["pid"] == daemon.pid
        finally:
            daemon.kill()


def test_a_daemon_that_runs_across_the_upgrade_can_start_its_worker(dsh):
    dsh.configure("storage: {max_snapshots: 1}")
    session = save_by_hooks(dsh)
    unread = "SELECT reader IS NULL FROM snapshot"
    assert sql(dsh.store / "store.db", unread) == [(True,), (True,)]

    given = json.dumps([["pi", "no-such-session"], ["codex", session]])
    assert _output([sys.executable, "-P", "-m", "dsh_resume.auto.daemon.worker"], given).split() == ["0", "1"]
    assert sql(dsh.store / "store.db", unread) == [(False,)]


def test_a_daemon_that_runs_across_the_upgrade_can_push(dsh):
    unpack_machine(dsh)
    pushed = _output([sys.executable, "-P", "-m", "dsh_resume", "push", "--json", "--", "plain"])
    assert json.loads(pushed)["notes"] == []
