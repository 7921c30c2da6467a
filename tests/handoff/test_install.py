"""`dsh handoff install`, and the commands and start hook that it adds."""

import json
import os
import subprocess

import pytest

from tests.support.windows import IS_WINDOWS

COMMANDS = () if IS_WINDOWS else ("save-session", "resume-session")


@pytest.fixture(autouse=True)
def agents(dsh):
    for name in ("claude", "codex", "pi"):
        dsh.program(name, "exit 1")


def states(dsh, *args, code=0):
    return {(row["adapter"], row["name"]): row["state"] for row in dsh.json("handoff", *args, code=code)}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_it_is_idempotent_independent_of_the_other_hooks_and_undone(dsh):
    write(dsh.home / ".claude/settings.json", '{\n  "theme": "dark"\n}\n')
    dsh.json("hooks", "install")
    before = dsh.files()
    components = states(dsh, "install", "--start-hook")
    assert (len(components), set(components.values())) == (12 + len(COMMANDS), {"installed"})
    assert not any(status["changed"] for status in dsh.json("hooks", "install"))
    assert set(states(dsh, "install", "--start-hook").values()) == {"unchanged"}
    assert {key for key, state in states(dsh, "uninstall").items() if state == "removed"} == components.keys()
    assert dsh.files() == before


def test_the_start_hook_is_opt_in(dsh):
    states(dsh, "install")
    assert {path.name for path in dsh.files()} == {"SKILL.md", *COMMANDS}


def test_what_is_the_users_is_left_alone(dsh):
    dsh.program("save-session", "echo mine")
    own = [".local/bin/resume-session", ".claude/commands/save-session.md", ".codex/skills/resume-session/SKILL.md"]
    for name in own:
        write(dsh.home / name, "Mine")
    taken = {key for key, state in states(dsh, "install").items() if state == "taken"}
    assert taken == {
        *((None, name) for name in COMMANDS),
        ("cc", "save-session"),
        ("codex", "resume-session"),
    }
    edited = dsh.home / ".pi/agent/skills/save-session/SKILL.md"
    edited.write_text(text := edited.read_text().replace("Put no secret", "Put no joke"), newline="\n")
    states(dsh, "install")
    states(dsh, "uninstall")
    assert dsh.files() == {edited: text.encode(), **{dsh.home / name: b"Mine" for name in own}}


def test_broken_settings_cost_only_the_hook(dsh):
    write(dsh.home / ".claude/settings.json", "{")
    components = states(dsh, "install", "--start-hook", code=1)
    assert [key for key, state in components.items() if state != "installed"] == [("cc", "start-hook")]
    assert "takes no skills" in dsh("handoff", "install", "--adapter", "synapse").refusal()


@pytest.mark.posix("Windows gets no shell commands")
def test_the_commands(dsh):
    assert "to PATH" in dsh("handoff", "install").err
    note = dsh.project / ".session/CURRENT.md"
    folder, env = dsh.home / ".local/bin", os.environ | {"SAVE_SESSION_NEXT_ACTION": "Round once"}
    assert subprocess.check_output([folder / "save-session"], env=env) == f"{note}\n".encode()
    assert json.loads(subprocess.check_output([folder / "resume-session", "--json"]))["next_action"] == "Round once"


def test_the_start_hook_shows_only_the_users_own_note_to_a_new_session(dsh):
    states(dsh, "install", "--start-hook")
    (group,) = json.loads((dsh.home / ".claude/settings.json").read_text())["hooks"]["SessionStart"]

    def printed(source="startup"):
        event = json.dumps({"cwd": str(dsh.project), "source": source})
        return subprocess.check_output(["sh", "-c", group["hooks"][0]["command"]], input=event, text=True, cwd="/")

    assert printed() == ""
    dsh.json("handoff", "save", "--next-action", "Round once")
    assert "> Round once" in printed()
    assert printed("resume") == ""
    subprocess.run("git init -q && git add .session", shell=True, check=True)
    assert printed() == ""
    assert not (dsh.data / "auto.log").exists()
    write(dsh.project / ".session/CURRENT.md", "Garbled")
    assert printed() == ""
    assert "not a handoff note" in dsh("hooks", "status").out
