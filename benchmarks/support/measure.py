"""Runs a command with a scratch home, an empty environment and no network, and reports what it cost."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

DSH = Path(sys.executable).with_name("dsh")


class Cost(NamedTuple):
    """User and system seconds, and the peak of resident memory in MiB."""

    cpu: float
    memory: float
    output: str = ""

    def then(self, other: "Cost") -> "Cost":
        return Cost(self.cpu + other.cpu, max(self.memory, other.memory), other.output)


class Home:
    def __init__(self, path: Path) -> None:
        self.path, self.project, self.data = path, path / "project", path / "dsh"
        self.project.mkdir()
        self.variables: dict[str, str] = {}
        """More of the environment, such as a peer's switches for telemetry and update checks."""

    @property
    def environment(self) -> dict[str, str]:
        return {"HOME": str(self.path), "PATH": os.defpath, "DSH_RESUME_HOME": str(self.data)} | self.variables

    def run(self, *command: str | Path) -> Cost:
        """Run a command, and return its cost. One that fails has measured nothing, and ends the benchmark."""
        with tempfile.TemporaryDirectory() as scratch:
            meter, usage = Path(__file__).with_name("meter.py"), Path(scratch, "usage")
            process = subprocess.run(
                [*offline(), sys.executable, "-IS", meter, usage, *command],
                env=self.environment,
                cwd=self.project,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=False,
            )
            if process.returncode:
                sys.exit(f"{' '.join(map(str, command))} failed:\n{process.stdout[-2000:]}{process.stderr[-2000:]}")
            cpu, memory = map(float, usage.read_text().split())
        return Cost(cpu, memory, process.stdout)

    def clear(self, *folders: str) -> None:
        for folder in folders:
            shutil.rmtree(self.path / folder, ignore_errors=True)


@contextmanager
def scratch_home() -> Iterator[Home]:
    with tempfile.TemporaryDirectory(prefix="dsh-benchmark-") as folder:
        yield Home(Path(folder).resolve())


@cache
def offline() -> list[str]:
    if unshare := shutil.which("unshare"):
        for prefix in ([unshare, "--net"], [unshare, "--net", "--map-root-user"]):
            if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode == 0:
                return prefix
    sys.exit("The benchmarks run commands without a network, and need `unshare --net` for that (Linux).")


def medians(runs: int, cases: Mapping[str, Callable[[], Cost]]) -> dict[str, Cost]:
    """Return each case's median cost. They take turns, so that a busy moment hits all. A first round warms caches."""
    rounds = [[case() for case in cases.values()] for _ in range(runs + 1)][1:]
    return {
        name: Cost(statistics.median(cost.cpu for cost in costs), max(cost.memory for cost in costs), costs[-1].output)
        for name, costs in zip(cases, zip(*rounds, strict=True), strict=True)
    }


def show(label: str, cost: Cost) -> None:
    print(f"  {label:<44} {cost.cpu:8.3f} s {cost.memory:6.0f} MiB")


def judge(label: str, value: float, target: float, unit: str = "x") -> None:
    print(f"{label:<46} {value:8.2f} {unit}, target {target:g}: {'met' if value <= target else 'MISSED'}")
