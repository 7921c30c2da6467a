"""Measures how soon the browser lists 2,000 sessions, and its longest stall while it opens a 50 MB session.

The sessions have 100 kB and lie in 200 projects. The time to the first rows includes start-up, with a cold cache.

A timer on the browser's event loop asks to run every millisecond, at 120 by 40 cells without a terminal. A stall is how
late it comes, in wall-clock time, so a busy machine lengthens it. Each figure is the median of 3 runs' longest stalls.
"""

import asyncio
import gc
import json
import statistics
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.support.measure import DSH, Cost, Home, judge, medians, scratch_home, show
from benchmarks.support.sessions import Session

SMALL, LARGE, RUNS = 200_000, 50_000_000, 3
SESSIONS, PROJECTS, SESSION_SIZE = 2000, 200, 100_000
TICK, QUIET = 0.001, 0.3
STEPS = {"open": ["ctrl+o"], "turn, unfold all": ["left", "a", "end"], "two dry runs": ["r", "right"]}


async def _drive() -> dict[str, tuple[float, float]]:
    """Return, for each step, the longest that a timer was late, and the whole step's time."""
    from textual.events import Key

    from dsh_resume.tui.app import Browser

    async def worst(browser: Browser) -> float:
        late, quiet = 0.0, time.perf_counter()
        while (before := time.perf_counter()) - quiet < QUIET:
            await asyncio.sleep(TICK)
            late = max(late, time.perf_counter() - before - TICK)
            quiet = time.perf_counter() if browser.busy else quiet
        return late

    browser, timings = Browser(), {}
    async with browser.run_test(size=(120, 40)):
        await worst(browser)
        for step, keys in STEPS.items():
            start, stalls = time.perf_counter(), []
            for key in keys:
                browser.post_message(Key(key, None))
                stalls.append(await worst(browser))
            timings[step] = max(stalls), time.perf_counter() - start - QUIET * len(keys)
        browser.post_message(Key("enter", None))
        await asyncio.sleep(QUIET)
    if not getattr(browser.return_value, "turn", None):
        sys.exit("The session was not read, or its dry run failed.")
    return timings


async def _first_rows() -> None:
    """Open the browser, and quit once it has rows."""
    from dsh_resume.tui.app import Browser
    from dsh_resume.tui.widgets import Rows

    async with Browser().run_test(size=(120, 40)) as pilot:
        while not pilot.app.screen.query_one(Rows).count:
            await asyncio.sleep(0.02)


def child(*, only_start: bool = False) -> None:
    from dsh_resume.tui.app import responsive

    gc.set_threshold(200_000)  # As the `dsh` command does.
    with responsive():
        print(json.dumps(asyncio.run(_first_rows() if only_start else _drive())))


def _child_command(arguments: str = "") -> tuple[str, ...]:
    root = str(Path(__file__).resolve().parents[1])
    script = f"import sys; sys.path.insert(0, {root!r}); from benchmarks.browse import child; child({arguments})"
    return sys.executable, "-c", script


def _measure_start() -> None:
    def cold(home: Home, *command: str | Path) -> Cost:
        home.clear("dsh")
        return home.run(*command)

    with scratch_home() as few, scratch_home() as many:
        for number in range(SESSIONS):
            folder = many.path / f"other-{number % PROJECTS}" if number % PROJECTS else None
            for home in (many,) if folder else (few, many):
                Session(home, number, folder).grow(SESSION_SIZE)
        start = _child_command("only_start=True")
        cases = {
            "first rows, this project alone": partial(cold, few, *start),
            "first rows, 2,000 sessions": partial(cold, many, *start),
            "status --all, 2,000 sessions": partial(cold, many, DSH, "status", "--all"),
        }
        alone, among_all, _ = (costs := medians(RUNS, cases)).values()
    judge("first rows, cold cache, 2,000 / 10 sessions", among_all.cpu / alone.cpu, 1.5)
    for label, cost in costs.items():
        show(label, cost)


def _measured(size: int, *, stored: bool) -> dict[str, list[float]]:
    """Measure a session that only its agent has or, if `stored`, that only the store has."""
    with scratch_home() as home:
        Session(home).grow(size)
        if stored:
            home.run(DSH, "capture")
            home.clear(".claude")
        runs = []
        for _ in range(RUNS):
            home.clear(*() if stored else ("dsh",))
            runs.append(json.loads(home.run(*_child_command()).output))
    return {step: [statistics.median(run[step][at] for run in runs) for at in (0, 1)] for step in STEPS}


def main() -> None:
    _measure_start()
    for label, stored in (("never captured", False), ("a snapshot", True)):
        small, large = (_measured(size, stored=stored) for size in (SMALL, LARGE))
        print(f"{label}: the longest stall for 200 kB and for 50 MB, and the latter's time until it is shown")
        for step in STEPS:
            print(
                f"  {step:<20} {small[step][0] * 1000:6.0f} ms {large[step][0] * 1000:6.0f} ms {large[step][1]:6.2f} s"
            )
        judge("longest stall, 50 MB / 200 kB, worst step", max(large[step][0] / small[step][0] for step in STEPS), 3)
