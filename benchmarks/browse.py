"""Measures the longest stall of the browser's event loop while it opens a 50 MB session, and a small one."""

import asyncio
import gc
import json
import statistics
import sys
import time
from pathlib import Path

from benchmarks.support.measure import DSH, judge, scratch_home
from benchmarks.support.sessions import Session

SMALL, LARGE, RUNS = 200_000, 50_000_000, 3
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


def child() -> None:
    from dsh_resume.tui.app import responsive

    gc.set_threshold(200_000)  # As the `dsh` command does.
    with responsive():
        print(json.dumps(asyncio.run(_drive())))


def _measured(size: int, *, stored: bool) -> dict[str, list[float]]:
    """Measure a session that only its agent has or, if `stored`, that only the store has."""
    root = str(Path(__file__).resolve().parents[1])
    script = f"import sys; sys.path.insert(0, {root!r}); from benchmarks.browse import child; child()"
    with scratch_home() as home:
        Session(home).grow(size)
        if stored:
            home.run(DSH, "capture")
            home.clear(".claude")
        runs = []
        for _ in range(RUNS):
            home.clear(*() if stored else ("dsh",))
            runs.append(json.loads(home.run(sys.executable, "-c", script).output))
    return {step: [statistics.median(run[step][at] for run in runs) for at in (0, 1)] for step in STEPS}


def main() -> None:
    for label, stored in (("never captured", False), ("a snapshot", True)):
        small, large = (_measured(size, stored=stored) for size in (SMALL, LARGE))
        print(f"{label}: the longest stall for 200 kB and for 50 MB, and the latter's time until it is shown")
        for step in STEPS:
            print(
                f"  {step:<20} {small[step][0] * 1000:6.0f} ms {large[step][0] * 1000:6.0f} ms {large[step][1]:6.2f} s"
            )
        judge("longest stall, 50 MB / 200 kB, worst step", max(large[step][0] / small[step][0] for step in STEPS), 3)
