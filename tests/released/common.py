"""Where the records of 0.1.0 lie, and the scratch homes in which they are made and used."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support.dsh import Dsh
from tests.support.isolation import move_home

GOLDEN, FIXTURES = Path(__file__).with_name("golden"), Path(__file__).with_name("fixtures")
AGENTS = ("cc", "codex", "pi", "synapse", "langgraph")
AGENTS_WITH_HOOKS = AGENTS[:3]

OLD_ROOT = "/srv/dev"
"""The folder in which 0.1.0 wrote the fixtures."""
OLD_PYTHON = f"{OLD_ROOT}/venv/bin/python"


def golden(name):
    return json.loads((GOLDEN / f"{name}.json").read_bytes())


@contextmanager
def scratch(root):
    """Gives what the `dsh` fixture gives, for longer than one test."""
    dsh = Dsh(root.resolve())
    for tool in ("git", "sh"):
        (dsh.bin / tool).symlink_to(shutil.which(tool))
    with pytest.MonkeyPatch.context() as patch:
        move_home(patch, dsh.home)
        patch.setenv("DSH_RESUME_HOME", str(dsh.data))
        patch.setenv("PATH", str(dsh.bin))
        patch.chdir(dsh.project)
        yield dsh


@contextmanager
def another_store(folder):
    """Points `dsh` at another data folder, as on a second machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DSH_RESUME_HOME", str(folder))
        yield


def unpack_machine(dsh):
    """Copies the machine that 0.1.0 left into the scratch folder, and corrects the paths in its tables and config."""
    root = dsh.home.parent
    shutil.copytree(FIXTURES / "machine", root, dirs_exist_ok=True)
    dsh.configure(dsh.config_file.read_text().replace(OLD_ROOT, str(root)))
    for file, table, column in (("store.db", "written", "path"), ("remotes.db", "remote", "url")):
        moved = f"UPDATE {table} SET {column} = CAST(replace({column}, ?, ?) AS BLOB)"
        sql(dsh.store / file, moved, OLD_ROOT, str(root))
    (dsh.home / "key.txt").write_text(f"AGE-SECRET-KEY-{golden('machine')['key'].upper()}\n")


def sql(file, statement, *arguments):
    with closing(sqlite3.connect(file)) as db, db:
        return db.execute(statement, arguments).fetchall()


def git(folder, *arguments):
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-05T09:00:00Z")
    command = ["git", "-c", "user.name=Dev", "-c", "user.email=dev@example.com", *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | dates, capture_output=True, text=True, check=True)
    return done.stdout.rstrip("\n")


def kinds(result):
    return {note["kind"] for note in result["notes"]}
