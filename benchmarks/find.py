"""Measures `dsh find` beside fast-resume: the first answer, an answer after one more turn, and the ranking.

The home has 300 MB in 326 sessions of Claude Code and Codex: 40 published ones, and reworded copies of them.
fast-resume runs offline, and indexes only prompts and replies. Our first answer (the median of 3) is from titles,
prompts and replies, and the background process that adds the tool output is not counted in it. Warm commands are the
median of 5.

Each query has one model-labelled right session. Both sets were at hand while the ranking was written, so neither is
held out. They are asked once among the published sessions, and once among all.
"""

import json
import os
import statistics
import time
import uuid
from datetime import UTC, datetime
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.support.corpus import SHARED, corpus_home
from benchmarks.support.installs import pypi_program
from benchmarks.support.measure import DSH, Cost, Home, judge, medians, scratch_home, show
from benchmarks.support.sessions import MB, Session
from dsh_resume.api import Runtime, find
from dsh_resume.sdk import dump_line, format_time
from dsh_resume.system.locks import file_lock

QUERIES = {
    "first": SHARED / "finding" / "queries.json",
    "second": Path(__file__).with_name("support") / "find_queries.json",
}
WORD, TITLE = "BadZipFile", "been a while"  # Both homes have this session.


def main() -> None:
    peer = pypi_program("fast-resume", "2.14.0", "fr")
    with corpus_home(30) as small, corpus_home(300) as home:
        first_answer(home, small, peer)
        ranking(home, peer, "with copies")
        one_more_turn(home)
        without_index(home)
    with corpus_home(300) as home:
        for each in listed(home):
            if each["round"]:
                (home.path / each["file"]).unlink()
        ranking(home, peer, "originals only")
    with scratch_home() as home:
        long_session(home)


def listed(home: Home) -> list[dict[str, Any]]:
    sessions: list[dict[str, Any]] = json.loads((home.path / "sessions.json").read_text())
    return sessions


def first_answer(home: Home, small: Home, peer: Path) -> None:
    """It leaves the whole index of both programs in `home`."""

    def found(where: Home, *command: str | Path) -> Cost:
        cost = where.run(*command)
        assert TITLE in cost.output, f"{command} did not find the session"
        return cost

    def cold(where: Home, cache: str, *command: str | Path) -> Cost:
        where.clear(cache)
        return found(where, *command)

    def early(where: Home) -> Cost:
        where.clear("dsh")
        (where.data / "cache").mkdir(parents=True)
        with file_lock(where.data / "cache" / "find.lock"):  # So no process is left to add the tool output.
            return found(where, DSH, "find", WORD)

    cases = {
        "fast-resume": partial(cold, home, ".cache", peer, "--list", WORD),
        "first find, 30 MB": partial(early, small),
        "first find": partial(early, home),
    }
    costs = medians(3, cases)
    for name, where in (("whole index, 30 MB", small), ("whole index", home)):
        costs[name] = cold(where, "dsh", DSH, "find", "--wait", WORD)
    judge("Nothing to the first find / fast-resume", costs["first find"].cpu / costs["fast-resume"].cpu, 4)
    for name in ("first find", "whole index"):
        judge(f"300 MB / 30 MB, {name}", costs[name].cpu / costs[f"{name}, 30 MB"].cpu, 12)
    judge("Peak memory", max(cost.memory for name, cost in costs.items() if name != "fast-resume"), 400, "MiB")
    for name, cost in costs.items():
        show(name, cost)
    print(f"  The index has {(home.data / 'cache' / 'find.sqlite').stat().st_size / MB:.0f} MB")


def without_index(home: Home) -> None:
    """A folder in the index's place stands for a cache that cannot be written."""
    home.clear("dsh")
    (home.data / "cache" / "find.sqlite").mkdir(parents=True)
    show("no index can be written", home.run(DSH, "find", WORD))
    cost = home.run(DSH, "find", "--wait", WORD)
    show("the same with --wait", cost)
    judge("Peak memory, index in memory", cost.memory, 400, "MiB")


def add_turn(path: Path, prompt: str) -> None:
    """Append a prompt and its answer to a Claude Code session."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - MB, 0))
        records = map(json.loads, reversed(file.readlines()[1:]))
        last = next(record for record in records if record.get("uuid") and not record.get("isSidechain"))
    with path.open("ab") as file:
        for role, text in (("user", prompt), ("assistant", "Done.")):
            links = {"type": role, "uuid": str(uuid.uuid4()), "parentUuid": last["uuid"]}
            last = links | {"sessionId": last["sessionId"], "cwd": last["cwd"]}
            message = {"role": role, "content": [{"type": "text", "text": text}]}
            file.write(dump_line(last | {"timestamp": format_time(datetime.now(UTC)), "message": message}))


def after_a_turn(home: Home, path: Path) -> Cost:
    word = f"w{uuid.uuid4().hex}"
    add_turn(path, f"Now look into {word}")
    cost = home.run(DSH, "find", word)
    assert word in cost.output, "the new turn was not found"
    return cost


def one_more_turn(home: Home) -> None:
    """The turn goes to the longest Claude Code session."""
    longest = max((each for each in listed(home) if each["agent"] == "cc"), key=lambda each: int(each["size"]))
    cases = {
        "sessions --all": partial(home.run, DSH, "sessions", "--all"),
        "find after one more turn": partial(after_a_turn, home, home.path / longest["file"]),
        "find, a rare word": partial(home.run, DSH, "find", WORD),
        "find, a typo": partial(home.run, DSH, "find", "goreleasr"),
        "find, five common words": partial(home.run, DSH, "find", "fix", "the", "failing", "test", "error"),
    }
    for title in ("never captured", "all captured"):
        costs = medians(5, cases)
        judge(
            f"One more turn / sessions --all, {title}",
            costs["find after one more turn"].cpu / costs["sessions --all"].cpu,
            2,
        )
        for name, cost in costs.items():
            show(name, cost)
        if title == "never captured":
            home.run(DSH, "capture", "--all")


def long_session(home: Home) -> None:
    session = Session(home).grow(500 * MB)
    cost = home.run(DSH, "find", "--wait", "getaddrinfo")
    judge("Peak memory, one session of 500 MB", cost.memory, 400, "MiB")
    show("its whole index", cost)
    show("find after one more turn", after_a_turn(home, session.path))


def ranking(home: Home, peer: Path, title: str) -> None:
    """Count the queries whose right session is among the first three, and time the function in a warm process.

    A reworded copy that still has a query's words is as good an answer as its original, so both counts are given.
    """
    sessions, times = listed(home), []

    def ours(query: str) -> str:
        start = time.process_time()
        with Runtime(home=home.path, env={"DSH_RESUME_HOME": os.fspath(home.data)}) as runtime:
            rows = find(query, limit=3, wait=True, runtime=runtime)
        times.append(time.process_time() - start)
        return repr([row.heads for row in rows])

    def theirs(query: str) -> str:
        return " ".join(home.run(peer, "--list", query).output.splitlines()[2:5])

    for (name, file), (tool, top_three) in product(QUERIES.items(), (("dsh", ours), ("fast-resume", theirs))):
        queries, originals, relatives = json.loads(file.read_text()), 0, 0
        for query in queries:
            rows = top_three(query["query"])
            rounds = {each["round"] for each in sessions if each["source"] == query["source"] and each["id"] in rows}
            originals, relatives = originals + (0 in rounds), relatives + bool(rounds)
        print(f"Top 3, {title}, {name} set, {tool}: {originals} of {len(queries)} (or a copy: {relatives})")
    print(f"  A warm call of the function takes {statistics.median(times):.3f} s")
