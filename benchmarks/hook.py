"""Measures how long an agent waits for its hook, against starting Python.

That is the wall-clock time until the command has ended and closed its pipes, for the exit event of a 1 MB session, as
the median of 31. The detached process that saves the session is not counted.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence

import psutil

from benchmarks.support.measure import DSH, Home, judge, scratch_home
from benchmarks.support.sessions import Session

ROUNDS = 31


def waited(home: Home, command: Sequence[str], event: bytes) -> float:
    """Return the seconds until the command has ended and its pipes are closed. Then wait for what it left running."""
    environment = {"HOME": str(home.path), "PATH": os.defpath}
    start = time.perf_counter()
    subprocess.run(command, input=event, capture_output=True, env=environment, cwd=home.project, check=True)
    seconds = time.perf_counter() - start
    setting = f"DSH_RESUME_HOME={home.data}"
    while any(setting in (process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])):
        time.sleep(0.02)
    return seconds


def main() -> None:
    with scratch_home() as home:
        session = Session(home).grow(1_000_000)
        home.run(DSH, "hooks", "install", "--adapter", "cc")
        settings = json.loads((home.path / ".claude/settings.json").read_text())
        installed = shlex.split(settings["hooks"]["SessionEnd"][0]["hooks"][0]["command"])
        event = json.dumps({"hook_event_name": "SessionEnd", "transcript_path": str(session.path)}).encode()
        commands = {
            "python -c pass": [sys.executable, "-c", "pass"],
            "the installed hook": installed,
            "dsh hook": [str(DSH), *installed[installed.index("hook") :]],
        }
        rounds = [[waited(home, command, event) for command in commands.values()] for _ in range(ROUNDS + 1)][1:]
        if not json.loads(home.run(DSH, "list", "--json").output):
            sys.exit("The hooks saved nothing.")
    python, *hook_times = map(statistics.median, zip(*rounds, strict=True))
    for name, seconds in zip(list(commands)[1:], hook_times, strict=True):
        judge(f"{name} / python -c pass", seconds / python, 3)
        print(f"  {seconds * 1000:.1f} ms / {python * 1000:.1f} ms")
