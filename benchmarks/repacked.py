"""Measures what saving in haste costs in space, before and after `gc`, beside release 0.1.0.

The environment variable `DSH_BASELINE` names that release's `dsh`.
"""

import os
from pathlib import Path

from benchmarks.support.corpus import corpus_home
from benchmarks.support.measure import DSH, judge


def sizes(program: Path, label: str) -> list[int]:
    """Return the size of the store after `capture --all`, and after `gc`."""
    found = []
    with corpus_home(30) as home:
        for command in (["capture", "--all"], ["gc"]):
            cost = home.run(program, *command)
            found.append(sum(file.stat().st_size for file in (home.data / "store").glob("store.db*")))
            print(f"  {label}, after {command[0]}: {found[-1]:,} bytes, {cost.cpu:.1f} s, {cost.memory:.0f} MiB")
    return found


def main() -> None:
    after_gc = sizes(DSH, "now")[-1]
    if baseline := os.environ.get("DSH_BASELINE"):
        judge("the store after gc / that of 0.1.0", after_gc / sizes(Path(baseline), "0.1.0")[-1], 1)
    else:
        print("Not compared with 0.1.0: set DSH_BASELINE to that release's `dsh`.")
