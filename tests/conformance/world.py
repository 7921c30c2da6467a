"""One scratch home and project folder, shared by the real agents, the mock model and `dsh`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, Self

from tests.conformance.agents import ALL_DRIVERS, DRIVERS, Agent
from tests.conformance.install import LATEST, Unavailable, newest_releases
from tests.conformance.mocks import MockModel
from tests.conformance.network import Network
from tests.conformance.processes import describe, kill_tree

RUN_SECONDS = 120  # only a hang takes this long


class World:
    """Nothing run here inherits the caller's environment. Without `root`, the files are deleted on closing."""

    def __init__(self, root: Path | str | None = None, *, project: Path | None = None) -> None:
        with ExitStack() as cleanup:
            self.root = Path(root or cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dsh-"))).resolve()
            self.home = self.root / "home"
            self.project = project or self.home / "my project"  # the space tries the quoting of every path
            self.bin = self.root / "bin"
            for folder in (self.home, self.project, self.bin, self.root / "tmp"):
                folder.mkdir(parents=True, exist_ok=True)
            self.env = {
                "HOME": str(self.home),
                "DSH_RESUME_HOME": str(self.root / "dsh"),
                "PATH": f"{self.bin}:/usr/bin:/bin",
                "TMPDIR": str(self.root / "tmp"),
                "LANG": "C.UTF-8",
                "SHELL": "/bin/sh",
            }
            self.processes: list[subprocess.Popen] = []
            self.network = Network()
            cleanup.callback(self.network.close)
            self.model = MockModel(self.network.listener)
            cleanup.callback(self.model.close)
            self._link_programs()
            self.cleanup = cleanup.pop_all()

    def _link_programs(self) -> None:
        """Put the first four agents on PATH. Any other is installed only when a test asks for it."""
        for key, driver in ALL_DRIVERS.items():
            if key in DRIVERS and not isinstance(programs := _installed(driver, _is_latest(key)), Unavailable):
                self._link(programs)
            elif key in DRIVERS or shutil.which(driver.command, path=self.env["PATH"]):
                # Shadow the name, so that nothing falls through to a copy that the machine has.
                self._link({driver.command: Path("/usr/bin/false")})

    def _link(self, programs: dict[str, Path]) -> None:
        for name, program in programs.items():
            (self.bin / name).unlink(missing_ok=True)
            (self.bin / name).symlink_to(program)

    def agent(self, key: str, **options: Any) -> Agent:
        """Configure an agent for the mock model and return its driver. Asking again replaces the configuration."""
        if isinstance(programs := _installed(ALL_DRIVERS[key], _is_latest(key)), Unavailable):
            raise programs
        if key not in DRIVERS:
            self._link(programs)
        agent = ALL_DRIVERS[key](self, **options)
        agent.configure()
        return agent

    def spawn(self, command: Sequence[str | Path], **options: Any) -> subprocess.Popen:
        """Start a command in the project folder. It ends with the world at the latest."""
        pipe = subprocess.PIPE
        defaults = {"cwd": self.project, "stdin": pipe, "stdout": pipe, "stderr": pipe, "encoding": "utf-8"}
        process = subprocess.Popen([*self.network.prefix, *command], env=self.env, **{**defaults, **options})
        self.processes.append(self.cleanup.enter_context(process))
        self.cleanup.callback(lambda: process.poll() is None and kill_tree(process.pid))
        return process

    def run(self, *command: str | Path, stdin: str = "") -> subprocess.CompletedProcess:
        """Run a command in the project folder to its end, whatever its exit code."""
        process = self.spawn(command)
        stdout, stderr = process.communicate(stdin, timeout=RUN_SECONDS)
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def dsh(self, *args: str | Path) -> subprocess.CompletedProcess:
        return self.run(sys.executable, "-m", "dsh_resume", *args)

    def dsh_json(self, *args: str | Path) -> Any:
        """Run `dsh … --json`, which must succeed, and return the value that it prints."""
        done = self.dsh(*args, "--json")
        assert done.returncode == 0, describe(done)
        return json.loads(done.stdout)

    def close(self) -> None:
        self.cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _is_latest(key: str) -> bool:
    return os.environ.get(LATEST) == key


@cache
def _installed(driver: type[Agent], latest: bool) -> dict[str, Path] | Unavailable:
    """A failure is remembered too: without a network, each attempt can take minutes."""
    try:
        with newest_releases() if latest else nullcontext():
            return driver.install()
    except Unavailable as failure:
        return failure
