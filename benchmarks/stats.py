"""Measures what `stats` costs as the store grows: in sessions, in snapshots of a session, and in the size of one."""

import json

from benchmarks.support.measure import DSH, Cost, Home, judge, scratch_home, show
from benchmarks.support.sessions import MB, Session


def counted(home: Home, label: str, sessions: int) -> Cost:
    cost = home.run(DSH, "stats", "--json")
    assert json.loads(cost.output)["totals"]["sessions"] == sessions
    show(label, cost)
    return cost


def many_sessions() -> None:
    with scratch_home() as home:
        costs = []
        for start, end in ((0, 10), (10, 100)):
            for seed in range(start, end):
                Session(home, seed).grow(3 * MB)
            home.run(DSH, "capture", "--all")
            costs.append(counted(home, f"{end} sessions of 3 MB", end))
        judge("memory, 100 sessions to 10", costs[1].memory / costs[0].memory, 1.5)


def many_snapshots() -> None:
    costs = []
    for count in (1, 20):
        with scratch_home() as home:
            session = Session(home)
            for _ in range(count):
                home.run(DSH, "capture", "--session", session.grow(20 * MB // count).path)
            costs.append(counted(home, f"a session of 20 MB in {count} snapshots", 1))
    judge("time, 20 snapshots to 1", costs[1].cpu / costs[0].cpu, 1.5)


def large_session() -> None:
    with scratch_home() as home:
        home.run(DSH, "capture", "--session", Session(home).grow(500 * MB).path)
        judge("memory, a session of 500 MB", counted(home, "a session of 500 MB", 1).memory, 400, "MiB")


def main() -> None:
    many_sessions()
    many_snapshots()
    large_session()
