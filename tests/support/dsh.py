"""The `dsh` fixture: the command line, with a home and a project folder of its own."""

import json
import os
import select
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from tests.support.isolation import move_home
from tests.support.registry import ADAPTERS
from tests.support.sessions import write_session
from tests.support.windows import IS_WINDOWS, as_batch_file, pty

COMMAND = (sys.executable, "-m", "dsh_resume")


class Done(NamedTuple):
    code: int
    out: str
    err: str

    def refusal(self, code=1):
        """The message of a failure, which must be the only one, name a next step, and claim no success."""
        assert (self.code, self.out) == (code, ""), self
        assert f"\n{self.err}".count("\nError: ") == 1, self.err
        assert len(self.err.strip().splitlines()) > 1, self.err
        assert "Traceback" not in self.err
        assert "saved" not in self.err.lower()
        return self.err


class Dsh:
    """`dsh("list")` runs in this process, so an exception that the command lets through fails the test."""

    def __init__(self, root):
        self.home, self.project, self.bin = root / "home", root / "home" / "my project", root / "bin"
        self.data = root / "dsh"
        self.config_file, self.store = self.data / "config.yaml", self.data / "store"
        for folder in (self.project, self.bin, self.data):
            folder.mkdir(parents=True)

    def __call__(self, *args):
        from dsh_resume.cli.main import cli

        done = CliRunner().invoke(cli, list(map(str, args)), prog_name="dsh", catch_exceptions=False)
        return Done(done.exit_code, done.stdout, done.stderr)

    def json(self, *args, code=0):
        done = self(*args, "--json")
        assert done.code == code, done
        return json.loads(done.out)

    def process(self, *args, prefix=(), **options):
        """In a process of its own, started through the command `prefix`."""
        command = [*prefix, *COMMAND, *map(str, args)]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", timeout=120, **options
        )
        return Done(done.returncode, done.stdout, done.stderr)

    def terminal(self, *args, keys=""):
        """On a terminal, where the user types `keys`. All that it shows is `out`."""
        ours, theirs = pty.openpty()
        with subprocess.Popen([*COMMAND, *map(str, args)], stdin=theirs, stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            os.write(ours, keys.encode())
            shown = b""
            with suppress(OSError):  # Linux reports the end of a terminal as an error.
                while select.select([ours], [], [], 60)[0] and (chunk := os.read(ours, 4096)):
                    shown += chunk
                process.kill()  # It waits for keys that never come.
        os.close(ours)
        return Done(process.returncode, shown.decode().replace("\r\n", "\n"), "")

    def session(self, agent="cc", *said, **details):
        """A session of this project, where the agent keeps them. See `write_session`."""
        return write_session(self.home, agent, said, **{"cwd": self.project, **details})

    def autosave(self, adapter, session):
        """Saves as a hook does, so that the snapshot may be pruned, and returns its id."""
        from dsh_resume.autosave.save import autosave
        from dsh_resume.ops.discovery import choose_session
        from dsh_resume.ops.runtime import Runtime

        with Runtime() as runtime:
            return autosave(runtime, choose_session(runtime, adapter, session), "turn-end").id

    def configure(self, text):
        self.config_file.write_bytes(text if isinstance(text, bytes) else text.encode())

    def prepare(self, *adapters):
        """Sets the home and the config up for these adapters, as the contract suite does."""
        sections = {name: dict(ADAPTERS[name].contract_setup(self.home, self.project)) for name in set(adapters)}
        if any(sections.values()):
            self.configure(json.dumps({"adapters": sections}, default=os.fspath))

    def program(self, name, script):
        """Puts a shell script on PATH."""
        if IS_WINDOWS:
            (self.bin / f"{name}.cmd").write_text(as_batch_file(script))
            return
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def files(self):
        """All that the home holds, to compare before and after."""
        return {path: path.read_bytes() for path in self.home.rglob("*") if path.is_file()}


@pytest.fixture
def dsh(tmp_path_factory, monkeypatch):
    """PATH has git and the system's tools, and no agent."""
    made = Dsh(tmp_path_factory.mktemp("dsh").resolve())
    folders = [made.bin]
    for found in filter(None, map(shutil.which, ("git", "sh", "bash", "unshare", "mount", "setpriv"))):
        if IS_WINDOWS:  # A program there needs the libraries beside it.
            folders.append(Path(found).parent)
        else:
            (made.bin / Path(found).name).symlink_to(found)
    path = os.pathsep.join(map(str, folders))
    move_home(monkeypatch, made.home)
    for name, value in {"DSH_RESUME_HOME": made.data, "PATH": path, "TERM": "xterm", "COLUMNS": 80}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(made.project)
    return made
