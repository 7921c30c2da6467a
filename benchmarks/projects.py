"""Measures the commands for one project, among 2,000 sessions in 200 projects, against `sessions --all`."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.support.measure import DSH, Home, judge, medians, scratch_home, show
from benchmarks.support.sessions import Session

PROJECTS, IN_A_PROJECT = 200, 10
COMMANDS = ("sessions --all", "sessions", "status", "resume --print")


def _git(folder: Path, *arguments: str) -> None:
    command = ["git", "-C", str(folder), "-c", "user.name=Dev", "-c", "user.email=dev@example.invalid", *arguments]
    subprocess.run(command, env={"PATH": "/usr/bin:/bin", "HOME": str(folder)}, check=True, capture_output=True)


def fill(home: Home) -> list[Path]:
    """Make the projects and their sessions. Each is a repository, and every fifth has no remote."""
    own, folders = home.project, [home.project, *(home.path / "src" / f"project-{n}" for n in range(1, PROJECTS))]
    for number, folder in enumerate(folders):
        folder.mkdir(parents=True, exist_ok=True)
        _git(folder, "init")
        _git(folder, "commit", "--allow-empty", "-m", folder.name)
        if number % 5 != 4:
            _git(folder, "remote", "add", "origin", f"git@example.invalid:team/{folder.name}")
        home.project = folder
        for seed in range(IN_A_PROJECT):
            Session(home, number * IN_A_PROJECT + seed).grow(1_000)
    home.project = own
    return folders


def _measure(label: str, home: Home) -> None:
    if len(json.loads(home.run(DSH, "status", "--json").output)["conversations"]) != IN_A_PROJECT:
        sys.exit("The project does not have its own conversations.")
    costs = medians(7, {command: partial(home.run, DSH, *command.split()) for command in COMMANDS})
    print(label)
    for command, cost in costs.items():
        show(command, cost)
    for command, target in zip(COMMANDS[1:], (1, 1.5, 1.5), strict=True):
        judge(f"{command} / sessions --all", costs[command].cpu / costs["sessions --all"].cpu, target)


def main() -> None:
    with scratch_home() as home:
        folders = fill(home)
        _measure("No session is stored", home)
        home.run(DSH, "capture", "--all")
        for folder in folders[5::10]:
            shutil.rmtree(folder)
        home.project = home.project.rename(home.path / "renamed")
        _measure("All are stored, this project is renamed, and a tenth of the others are gone", home)
