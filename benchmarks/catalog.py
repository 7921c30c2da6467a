"""Measures `list` and `inspect` in a store of 100,000 snapshots, against one of 100.

The large store has 5,000 sessions in 200 projects. Each figure is the median of 5.
"""

import io
from functools import partial

from benchmarks.support.measure import DSH, Home, judge, medians, scratch_home, show
from benchmarks.support.sessions import Session
from dsh_resume.store import Store

IN_A_SESSION, IN_A_PROJECT = 20, 500


def fill(home: Home, count: int) -> dict[str, list[str]]:
    """Fill the store, and return the commands to measure. The last snapshot is a real capture; the others are tiny."""
    with Store(home.data / "store", compression=False) as store:
        for number in range(count - 1):
            session, step = divmod(number, IN_A_SESSION)
            files = [("session.jsonl", partial(io.BytesIO, b"%d\n" % session * (step + 1)))]
            cwd = str(home.path / f"project-{number // IN_A_PROJECT}")
            store.save("cc", f"session-{session}", files, title=f"Task {session}", cwd=cwd, updated=0, observed=b"")
    last = Session(home).grow(100_000)
    home.run(DSH, "capture", "--session", last.path, "--name", "last")
    return {
        "list": ["list"],
        "list --session": ["list", "--session", last.id[:8]],
        "inspect latest": ["inspect", "latest"],
        "inspect NAME": ["inspect", "last"],
    }


def main() -> None:
    with scratch_home() as few, scratch_home() as many:
        homes = {"100 snapshots": few, "100,000 snapshots": many}
        fill(few, 100)
        for label, command in fill(many, 100_000).items():
            costs = medians(5, {name: partial(home.run, DSH, *command) for name, home in homes.items()})
            judge(f"{label}, 100,000 / 100 snapshots", costs["100,000 snapshots"].cpu / costs["100 snapshots"].cpu, 2)
            for name, cost in costs.items():
                show(name, cost)
