"""Measures a warm search over 1 GB of sessions, beside `grep -r` on the originals.

The 100 sessions are generated from Python's own source. A search asks for 20 hits. Its CPU time includes the check of
the store and leaves out start-up, and is the median of 5. `grep -rcF` reads cached files, and is the median of 3.
"""

import os
import statistics
import time
from functools import partial

from benchmarks.support.measure import DSH, Home, judge, medians, scratch_home, show
from benchmarks.support.sessions import Session
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.search import index_file, search

SESSIONS, SIZE = 100, 10_000_000
WORDS = ("zebra_crossing", "getaddrinfo", "module_17.py", "return")


def main() -> None:
    with scratch_home() as home:
        for seed in range(SESSIONS):
            Session(home, seed + 1).grow(SIZE)
        home.run(DSH, "capture", "--all")
        measure(home)


def measure(home: Home) -> None:
    show("the first search, which builds the index", home.run(DSH, "search", WORDS[0]))
    os.environ.update(HOME=str(home.path), DSH_RESUME_HOME=str(home.data))
    # Counting keeps grep's output small. It exits with 1 when it finds nothing.
    script = 'grep -rcF -- "$0" "$1"; [ $? -le 1 ]'
    greps = medians(
        3, {word: partial(home.run, "/bin/sh", "-c", script, word, home.path / ".claude") for word in WORDS}
    )
    with Runtime() as runtime:
        print(f"The index has {index_file(runtime).stat().st_size / 1e6:.0f} MB")
        for word in WORDS:
            times = []
            for _ in range(5):
                start = time.process_time()
                hits = search(word, runtime=runtime)
                times.append(time.process_time() - start)
            ours, theirs = statistics.median(times), greps[word].cpu
            print(f"  {word}: {len(hits)} hits in {ours:.3f} s, grep {theirs:.3f} s")
            judge(f"search / grep -r, {word}", ours / theirs, 0.1)
