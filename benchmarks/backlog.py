"""Measures `capture --all` on a home of 300 MB: the first beside agentsview, and the next beside a listing.

The home has 326 sessions of Claude Code and Codex: the public corpus, and reworded copies of it. The times include
child processes. A home of 30 MB shows how the time grows, and the memory is that of the largest process.
"""

import json
import time
from functools import partial

from benchmarks.support.corpus import corpus_home
from benchmarks.support.installs import pypi_program
from benchmarks.support.measure import DSH, Cost, Home, judge, medians, show
from dsh_resume.ops.guard import AdapterFailed

AGENTSVIEW_OFFLINE = {
    "AGENTSVIEW_NO_DAEMON": "1",
    "AGENTSVIEW_TELEMETRY_ENABLED": "0",
    "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
}


def first_capture(home: Home) -> Cost:
    home.clear("dsh")
    start = time.monotonic()
    cost = home.run(DSH, "capture", "--all", "--json")
    expected = json.loads((home.path / "sessions.json").read_bytes())
    snapshots = json.loads(cost.output)
    assert len(snapshots) == len(expected), "sessions were left out"
    assert not any(snapshot["unchanged"] for snapshot in snapshots)
    assert AdapterFailed.kind not in {note["kind"] for snapshot in snapshots for note in snapshot["notes"]}
    return cost._replace(output=f"{time.monotonic() - start:.1f} s of wall time")


def next_capture(home: Home) -> Cost:
    cost = home.run(DSH, "capture", "--all")
    assert cost.output.startswith("Nothing new"), cost.output
    return cost


def main() -> None:
    agentsview = pypi_program("agentsview", "0.46.1", "agentsview")
    with corpus_home(300) as home, corpus_home(30) as small:
        home.variables = AGENTSVIEW_OFFLINE

        def first_sync() -> Cost:
            home.clear(".agentsview")
            cost = home.run(agentsview, "sync")
            assert (home.path / ".agentsview").exists(), "agentsview keeps its database elsewhere"
            return cost

        cases = {"dsh": partial(first_capture, home), "agentsview": first_sync, "30 MB": partial(first_capture, small)}
        costs = medians(3, cases)
        judge("first capture --all / agentsview sync", costs["dsh"].cpu / costs["agentsview"].cpu, 0.6)
        judge("300 MB / 30 MB", costs["dsh"].cpu / costs["30 MB"].cpu, 12)
        judge("peak memory of one process", costs["dsh"].memory, 400, "MiB")
        for name, cost in costs.items():
            show(name, cost)
        print(f"  dsh took {costs['dsh'].output}")

        cases = {"capture": partial(next_capture, home), "sessions": partial(home.run, DSH, "sessions", "--all")}
        costs = medians(9, cases)
        judge("with nothing new / sessions --all", costs["capture"].cpu / costs["sessions"].cpu, 2)
        for name, cost in costs.items():
            show(name, cost)
