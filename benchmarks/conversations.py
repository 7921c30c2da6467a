"""Measures `status` and `resume --print` against `sessions --all`, with 2,000 sessions in 200 projects.

The sessions have 100 kB, each project is a git repository, and the cache is warm. Each figure is the median of 9. The
store is first empty, then has every session, and then also a move through three agents. One more run of `status` has no
cache, and must give the same answer.
"""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from functools import partial

from benchmarks.support.measure import DSH, Home, judge, medians, scratch_home, show
from benchmarks.support.sessions import Session
from tests.support.agents import PLAYERS

SESSIONS, PROJECTS, SIZE = 2000, 200, 100_000


def fill(home: Home) -> None:
    """Give each project a git repository and its sessions. The commands then run in the last of them."""
    for project in range(PROJECTS):
        home.project = home.path / "src" / f"project-{project}"
        home.project.mkdir(parents=True)
        git = ["git", "-C", str(home.project), "-c", "user.name=A", "-c", "user.email=a@example.invalid"]
        for arguments in (
            "init -q",
            f"remote add origin https://example.invalid/{project}",
            f"commit -q --allow-empty -m {project}",
        ):
            subprocess.run([*git, *arguments.split()], env={"HOME": str(home.path), "PATH": os.defpath}, check=True)
        for seed in range(project, SESSIONS, PROJECTS):
            Session(home, seed).grow(SIZE)


def move(home: Home) -> None:
    """Take the last conversation to Codex, to pi and back, with a turn in each."""
    for agent in ("codex", "pi", "cc"):
        resumed = json.loads(home.run(DSH, "resume", "--in", agent, "--json").output)
        PLAYERS[agent](resumed["path"], resumed["session_id"], home.project, partial(datetime.now, UTC)).turn(
            f"Go on in {agent}."
        )


def measure(home: Home, label: str) -> None:
    rows = json.loads(home.run(DSH, "status", "--json").output)["conversations"]
    resumed = json.loads(home.run(DSH, "resume", "--json").output)
    if len(rows) != SESSIONS // PROJECTS or resumed["action"] != "open":
        sys.exit(f"{label}: there are {len(rows)} conversations, and `resume` would {resumed['action']}.")
    commands = ["sessions --all", "status", "resume --print", f"resume --print {rows[0]['id'][:12]}"]
    costs = medians(9, {command: partial(home.run, DSH, *command.split()) for command in commands})
    baseline, *others = costs.values()
    print(label)
    for name, cost in zip(("status", "resume --print", "resume --print ID"), others, strict=True):
        judge(f"{name} / sessions --all", cost.cpu / baseline.cpu, 1.5)
    judge("their peak memory", max(cost.memory for cost in others), 100, "MiB")
    for name, cost in costs.items():
        show(name, cost)
    home.clear("dsh/cache")
    cold = home.run(DSH, "status", "--json")
    if json.loads(cold.output)["conversations"] != rows:
        sys.exit(f"{label}: the answer is another without the cache.")
    print(f"{'status without a cache / sessions --all':<46} {cold.cpu / baseline.cpu:8.2f} x")


def main() -> None:
    with scratch_home() as home:
        fill(home)
        measure(home, "Nothing is captured")
        home.run(DSH, "capture", "--all")
        measure(home, "Everything is captured")
        move(home)
        measure(home, "The last conversation has also been through three agents")
