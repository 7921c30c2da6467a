"""Moves a small Claude Code session to Codex, in a throw-away home. Needs only Python.

Without DSH-Resume installed, it first installs this checkout into `.venv`.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import venv
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMMANDS = ["resume --in codex --print", "status", "show"]


def python_with_dsh() -> str:
    """Return an interpreter that has DSH-Resume, installing it first if need be."""
    if find_spec("dsh_resume"):
        return sys.executable
    folder = HERE.parent / ".venv"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)
    print("Installing into .venv ...", flush=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-e", HERE.parent], check=True)
    return str(python)


def create_project(home: Path) -> Path:
    """Make a project, and put the session where Claude Code would store it."""
    project = home / "shop"
    project.mkdir()
    session = (HERE / "session.jsonl").read_text("utf-8").replace("/home/dev/shop", json.dumps(str(project))[1:-1])
    folder = home / ".claude" / "projects" / re.sub("[^A-Za-z0-9]", "-", str(project))
    folder.mkdir(parents=True)
    (folder / f"{json.loads(session.splitlines()[0])['sessionId']}.jsonl").write_text(session, "utf-8")
    return project


def main() -> None:
    python = python_with_dsh()
    with tempfile.TemporaryDirectory(prefix="dsh-") as scratch:
        home = Path(scratch).resolve()
        project = create_project(home)
        # Neither your agents nor their variables are in reach: PATH is empty.
        env = {name: os.environ[name] for name in ("LANG", "TERM", "NO_COLOR", "SYSTEMROOT") if name in os.environ}
        env |= {"HOME": str(home), "USERPROFILE": str(home), "DSH_RESUME_HOME": str(home / "dsh"), "PATH": ""}
        for command in COMMANDS:
            print(f"\n$ dsh {command}", flush=True)
            subprocess.run([python, "-m", "dsh_resume", *command.split()], cwd=project, env=env, check=True)


if __name__ == "__main__":
    main()
