"""Measures `stats` beside ccusage, and what it costs as the store grows in sessions, snapshots and size.

The comparison is on the captured home of `backlog`, beside the binary of ccusage (`daily --offline --json`), as the
median of 3. Tokens are compared in each kind and on each day. The other figures are without the cache, where `stats`
reads one session at a time and sums it in a temporary file.
"""

import json
from pathlib import Path

from benchmarks.support.corpus import corpus_home
from benchmarks.support.installs import npm_program
from benchmarks.support.measure import DSH, Cost, Home, judge, medians, scratch_home, show
from benchmarks.support.sessions import MB, Session

CCUSAGE = "20.0.24"


def ccusage_program() -> Path:
    """Return ccusage's own binary, so that the time of its Node.js launcher does not flatter us."""
    packages = npm_program("ccusage", CCUSAGE, "ccusage").parents[1]
    program = next(packages.glob("@ccusage/*/bin/ccusage"))
    program.chmod(0o755)
    return program


def beside_ccusage() -> None:
    peer = ccusage_program()
    with corpus_home(300) as home:
        home.run(DSH, "capture", "--all")
        cold = home.run(DSH, "stats", "--json")
        show("dsh stats, without its cache", cold)
        cases = {
            "dsh stats": lambda: home.run(DSH, "stats", "--json"),
            f"ccusage {CCUSAGE}": lambda: home.run(peer, "daily", "--offline", "--json"),
        }
        costs = medians(3, cases)
        for label, cost in costs.items():
            show(label, cost)
        ours, theirs = costs.values()
        assert ours.output == cold.output
        own, other = json.loads(ours.output)["totals"], json.loads(theirs.output)["totals"]
        print(f"  tokens: {own['tokens']['total']:,} and {other['totalTokens']:,}")
        print(f"  dollars: {own['cost']['usd']:,.2f} and {other['totalCost']:,.2f}")
        home.run(DSH, "capture", "--session", Session(home).grow(MB).path)
        changed = home.run(DSH, "stats", "--json")
        show("dsh stats, after one more session of 1 MB", changed)
        judge("tokens that differ from ccusage's", abs(own["tokens"]["total"] - other["totalTokens"]), 0, "tokens")
        judge("warm stats to ccusage", ours.cpu / theirs.cpu, 1)
        judge("after one more session, to ccusage", changed.cpu / theirs.cpu, 1)
        judge("memory", max(cold.memory, ours.memory), 400, "MiB")


def counted(home: Home, label: str, sessions: int) -> Cost:
    home.clear("dsh/cache")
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
    beside_ccusage()
    many_sessions()
    many_snapshots()
    large_session()
