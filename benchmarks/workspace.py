"""Measures what the workspace adds to a capture in a repository of 50,000 files with ten changed, over `git status`.

The figure is wall-clock time, as the median of 11. The session is short, and start-up is not counted. One repository
has a commit that its remote lacks. The other has no remote, and is too large for its commits to be kept.
"""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dsh_resume.ops.discovery import DiscoveredSession, choose_session
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import saved_workspace
from dsh_resume.ops.snapshot_writer import save_snapshot
from tests.support.sessions import write_session

FILES, CHANGED, RUNS = 50_000, 10, 11


def git(project: Path, *arguments: str) -> None:
    settings = ("-c", "user.name=B", "-c", "user.email=b@example.com", "-c", "gc.auto=0")
    subprocess.run(["git", *settings, "-C", project, *arguments], check=True, stdout=subprocess.DEVNULL)


def file(project: Path, number: int) -> Path:
    return project / f"package{number // 1000}" / f"module{number // 25}" / f"file{number}.py"


def populate(project: Path) -> None:
    for number in range(FILES):
        file(project, number).parent.mkdir(parents=True, exist_ok=True)
        file(project, number).write_text(f"value = {number}\n" * 20)
    git(project, "init", "-q", "-b", "main")
    git(project, "-c", "core.bigFileThreshold=1", "add", ".")  # straight into a pack, as in a clone
    git(project, "commit", "-qm", "Start")
    time.sleep(1)  # Git reads a file again if it is as new as the index.


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ratio(runtime: Runtime, discovered: DiscoveredSession, project: Path) -> float:
    ratios = []
    for _ in range(RUNS):
        for number in range(0, FILES, FILES // CHANGED):
            with file(project, number).open("a") as changed:
                changed.write("value += 1\n")
        git(project, "status")  # It may write the index, which is not to be timed.
        status = seconds(partial(git, project, "status"))
        without = seconds(partial(save_snapshot, runtime, discovered))
        ratios.append((seconds(partial(save_snapshot, runtime, discovered, with_workspace=True)) - without) / status)
        saved = saved_workspace(runtime, runtime.store.snapshots(limit=1)[0])
        if not saved or saved.content("package0/module0/file0.py") != file(project, 0).read_bytes():
            raise SystemExit("The workspace was not saved.")
    return statistics.median(ratios)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home, path = Path(folder).resolve(), os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=str(home), DSH_RESUME_HOME=str(home / "dsh"), PATH=path)
        populate(project := home / "project")
        session = write_session(home, "cc", cwd=project)
        with Runtime() as runtime:
            discovered = choose_session(runtime, "cc", str(session.path))
            print(f"no remote             {ratio(runtime, discovered, project):.2f} x git status")
            git(project, "update-ref", "refs/remotes/origin/main", "HEAD")
            git(project, "commit", "-qam", "Not pushed")
            print(f"one commit not pushed {ratio(runtime, discovered, project):.2f} x git status")


if __name__ == "__main__":
    main()
