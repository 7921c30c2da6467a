"""`daemon install`, with a scratch home and a stand-in for the service manager."""

import plistlib
import shutil
import subprocess
import sys

import pytest

from dsh_resume.ops.autosave_log import daemon_log
from dsh_resume.ops.runtime import Runtime

ANALYZE = shutil.which("systemd-analyze")


@pytest.fixture
def unit(dsh, monkeypatch):
    monkeypatch.setattr("dsh_resume.system.host.NAME", "linux")
    for manager in ("systemctl", "launchctl"):
        dsh.program(manager, 'echo "$@" >> "$HOME/calls"')
    return dsh.home / ".config/systemd/user/dsh-resume.service"


def test_install_passes_on_only_the_folders_and_uninstall_undoes_it(dsh, unit, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", '/a "b" 100%')
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")

    assert [dsh.json("daemon", "install")["changed"] for _ in range(2)] == [True, False]
    assert 'Environment="CODEX_HOME=/a \\x22b\\x22 100%%"\n' in unit.read_text()
    assert "made-up" not in unit.read_text()
    assert dsh.json("daemon", "status")["service"] == str(unit)
    assert [dsh.json("daemon", "uninstall")["changed"] for _ in range(2)] == [True, False]
    assert not unit.exists()
    calls = (dsh.home / "calls").read_text().splitlines()
    assert calls[-2:] == ["--user enable --now dsh-resume.service", "--user disable --now dsh-resume.service"]


@pytest.mark.skipif(not ANALYZE, reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(dsh, unit, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", '/é "b" \\ $x\n100%')
    dsh.json("daemon", "install")
    env = {"HOME": str(dsh.home), "XDG_RUNTIME_DIR": str(dsh.data)}
    process = subprocess.run([ANALYZE, "--user", "--man=no", "verify", unit], env=env, capture_output=True, text=True)
    assert (process.returncode, unit.name in process.stderr) == (0, False), process.stderr


def test_a_failed_install_leaves_nothing_and_another_unit_is_left_alone(dsh, unit):
    dsh.program("systemctl", "echo No bus >&2; exit 1")
    assert "No bus" in dsh("daemon", "install").refusal()
    assert not unit.exists()
    unit.write_text("[Unit]\n")
    for verb in ("install", "uninstall"):
        assert "was not written by" in dsh("daemon", verb).refusal()
    assert unit.read_text() == "[Unit]\n"


def test_on_macos_it_is_a_launchd_agent(dsh, unit, monkeypatch):
    monkeypatch.setattr("dsh_resume.system.host.NAME", "darwin")
    dsh.json("daemon", "install")
    agent = plistlib.loads((dsh.home / "Library/LaunchAgents/dsh-resume.plist").read_bytes())
    assert (agent["ProgramArguments"][0], agent["RunAtLoad"]) == (sys.executable, True)
    assert (dsh.home / "calls").read_text().startswith("bootstrap gui/")


def test_on_macos_a_bootstrap_that_comes_too_soon_is_tried_again(dsh, unit, monkeypatch):
    monkeypatch.setattr("dsh_resume.system.host.NAME", "darwin")
    dsh.program("launchctl", '[ -e "$HOME/tried" ] || { : > "$HOME/tried"; echo Bootstrap failed: 5 >&2; exit 5; }')
    assert dsh.json("daemon", "install")["changed"]


def test_on_macos_the_status_says_why_a_folder_is_refused(dsh, unit, monkeypatch):
    with Runtime() as runtime:
        daemon_log(runtime).error("Cannot read /Users/dev/Documents/shop: Operation not permitted.")
    assert "Full Disk Access" not in dsh.json("daemon", "status")["errors"][0]["message"]
    monkeypatch.setattr("dsh_resume.system.host.NAME", "darwin")
    assert "Full Disk Access" in dsh.json("daemon", "status")["errors"][0]["message"]
