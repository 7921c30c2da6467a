"""The package works as users install it, away from this checkout."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.isolation import installer_environment

ROOT = Path(__file__).resolve().parent.parent


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env or installer_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A repository that holds the work tree as it is now."""
    copy = tmp_path / "source"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        run(*git, *arguments, cwd=copy)
    return copy


@pytest.mark.parametrize("route", ["wheel", pytest.param("git", marks=pytest.mark.thorough)])
def test_an_install_runs_the_main_job(tmp_path, source, route):
    requirement = f"git+{source.as_uri()}"
    if route == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", "dist", source, cwd=tmp_path)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    venv.create(tmp_path / "env")
    programs = tmp_path / "env" / "bin"
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(*pip, "install", "-q", "--no-compile", requirement, cwd=tmp_path)
    shutil.move(source / "examples", tmp_path)
    shutil.rmtree(source)

    env = {"HOME": str(tmp_path), "LANG": "C.UTF-8"}
    output = run(programs / "python", "examples/quickstart.py", cwd=tmp_path, env=env)
    assert "&& codex resume " in output
    assert "Fix the rounding bug in the cart total is now in codex." in output
    for name in ("dsh", "dsh-resume"):
        assert run(programs / name, "--version", cwd=tmp_path, env=env).startswith("dsh-resume")

    # These need files that are not Python, and libraries that the main job does not.
    for line in ("capture --session examples/session.jsonl --name it", "export it -o it.html", "stats --html all.html"):
        run(programs / "dsh", *line.split(), cwd=tmp_path, env=env)
    assert "Fix the rounding bug" in (tmp_path / "it.html").read_text()
    assert "<svg" in (tmp_path / "all.html").read_text()
    assert len(list((tmp_path / "env").glob("lib/*/site-packages/dsh_resume/tui/*.tcss"))) == 1
    run(programs / "python", "-c", "import dsh_resume.tui.app", cwd=tmp_path, env=env)
