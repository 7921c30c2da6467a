"""An adapter whose agent has left no trace is not imported, and that never hides a session."""

import shutil
import subprocess
import sys

import pytest

from tests.support.registry import ADAPTERS
from tests.support.windows import in_json

LISTING = "import sys, dsh_resume; dsh_resume.sessions(); print(*sys.modules)"


def listed(dsh, *options):
    return [row["adapter"] for row in dsh.json("sessions", *options)]


def test_a_listing_imports_only_the_adapters_of_agents_that_are_here(dsh):
    dsh.session("cc")
    dsh.json("init")
    dsh.json("capture")
    modules = subprocess.run([sys.executable, "-c", LISTING], capture_output=True, text=True, check=True).stdout
    assert {kind.__module__ for kind in ADAPTERS.values()}.intersection(modules.split()) == {"dsh_cc"}


@pytest.mark.parametrize("way", ["variable", "config", "project"])
def test_sessions_outside_the_agents_own_folder_are_found(dsh, monkeypatch, way):
    folder = dsh.home / "elsewhere"
    folder.mkdir()
    shutil.move(dsh.session("pi").path, folder)
    shutil.rmtree(dsh.home / ".pi")
    assert listed(dsh) == []
    if way == "variable":
        monkeypatch.setenv("PI_CODING_AGENT_SESSION_DIR", str(folder))
    elif way == "config":
        dsh.configure(f"adapters: {{pi: {{session_dir: {folder}}}}}")
    else:
        (dsh.project / ".pi").mkdir()
        (dsh.project / ".pi/settings.json").write_text(f'{{"sessionDir": "{in_json(folder)}"}}')
    assert listed(dsh) == ["pi"]


def test_a_file_is_recognised_without_its_agent(dsh):
    file = shutil.move(dsh.session("codex").path, dsh.project)
    shutil.rmtree(dsh.home / ".codex")
    assert dsh.json("capture", "--session", file)["adapter"] == "codex"


def test_the_saved_session_of_an_agent_that_was_removed_is_still_listed(dsh):
    dsh.session("codex")
    dsh.json("capture")
    shutil.rmtree(dsh.home / ".codex")
    shutil.rmtree(dsh.data / "cache")
    assert listed(dsh) == listed(dsh, "--all") == ["codex"]
