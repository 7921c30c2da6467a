"""Measures `log` over thousands of unread snapshots, and `diff`, beside reading the session once.

A session of 22 MB has 2,000 automatic snapshots, in a project with 200 other sessions. `diff` compares the middle
snapshot with the last, from their edits. Each figure is the median of 3, after a first `log` that also reads the
session and the others.
"""

from functools import partial

from benchmarks.support.measure import DSH, judge, medians, scratch_home, show
from benchmarks.support.sessions import Session
from dsh_resume.store import Store

SNAPSHOTS, OTHER_SESSIONS = 2000, 200


def main() -> None:
    with scratch_home() as home:
        for seed in range(OTHER_SESSIONS):
            Session(home, seed + 1).grow(100_000)
        home.run(DSH, "capture", "--all")
        session, ids = Session(home), []
        details = {"title": "Long", "cwd": str(home.project), "updated": None, "observed": b"", "trigger": "mid-turn"}
        with Store(home.data / "store") as store:
            for _ in range(SNAPSHOTS):
                files = [(session.path.name, partial(session.grow(1).path.open, "rb"))]
                ids.append(store.save("cc", session.id, files, **details)[0].id)
        print(f"{SNAPSHOTS:,} snapshots of {session.path.stat().st_size / 1e6:.0f} MB, {OTHER_SESSIONS} other sessions")
        show("the first log", home.run(DSH, "log"))
        commands = {
            "inspect --transcript": ("inspect", "latest", "--transcript"),
            "log": ("log",),
            "diff": ("diff", ids[SNAPSHOTS // 2], ids[-1]),
        }
        costs = medians(3, {name: partial(home.run, DSH, *words) for name, words in commands.items()})
        for name, cost in costs.items():
            show(name, cost)
        for name in ("log", "diff"):
            judge(f"{name} / inspect --transcript", costs[name].cpu / costs["inspect --transcript"].cpu, 2)
        print(costs["log"].output)
