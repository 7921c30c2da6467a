"""Compares DSH-Resume with the converters on PyPI: starting, listing 1,000 sessions, and converting one of 50 MB.

The peers get an environment in the user's cache folder. The tools take turns, after a round that warms the caches. The
figures are the medians of 21 starts, 5 listings and 3 conversions. The sessions come from `support/sessions.py`, and
those of the listing have 160 kB. harness-convert and seshport cannot write pi's format, so they write Codex's.

`dsh switch` parses once, as a converter does, but also saves a snapshot and fits the history to the model's window.
`capture` and `restore` also store the IR and read it back, and do not save in haste.
"""

import hashlib
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.support.measure import DSH, Cost, Home, judge, medians, scratch_home, show
from benchmarks.support.sessions import MB, Session

PEERS = ("session-migrate==0.12.0", "unisessions==0.5.0", "harness-convert==0.6.0", "seshport==0.3.0")
SESSIONS = 1000


def installed() -> Path:
    """Return the folder of the peers' programs, in an environment of their own that is made once."""
    key = hashlib.sha256(repr((PEERS, sys.version)).encode()).hexdigest()[:12]
    folder = user_cache_path("dsh-resume-benchmarks") / key
    if not (folder / "complete").exists():
        pip = [folder / "bin" / "python", "-m", "pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([*pip, "install", *PEERS], check=True)
        # With it, unisessions would download a vocabulary. Without, it estimates tokens, which is faster.
        subprocess.run([*pip, "uninstall", "--yes", "tiktoken"], check=True)
        (folder / "complete").touch()
    return folder / "bin"


def compare(
    title: str, runs: int, cases: Mapping[str, Callable[[], Cost]], rivals: tuple[str, ...] = ()
) -> dict[str, Cost]:
    """Compare `dsh` with the fastest of the `rivals`, by default all the others, and return the costs."""
    costs = medians(runs, cases)
    fastest = min(costs[name].cpu for name in rivals or costs if name != "dsh")
    judge(f"{title} / the fastest Python peer", costs["dsh"].cpu / fastest, 1)
    for name, cost in costs.items():
        show(name, cost)
    return costs


def start(home: Home, peers: Path) -> None:
    programs = {
        "dsh": [DSH],
        "session-migrate": [peers / "smigrate"],
        "unisessions": [peers / "python", "-m", "unisessions"],
        "harness-convert": [peers / "hc"],
    }
    compare("--help", 21, {name: partial(home.run, *program, "--help") for name, program in programs.items()})


def listing(home: Home, peers: Path) -> None:
    ids = [Session(home, seed).grow(160_000).id for seed in range(SESSIONS)]
    home.run(peers / "smigrate", "catalog", "refresh")

    def listed(*command: str | Path) -> Cost:
        cost = home.run(*command)
        assert all(key[:8] in cost.output for key in ids), f"{command} left sessions out"
        return cost

    cases = {
        "dsh": partial(listed, DSH, "sessions", "--all"),
        "session-migrate": partial(listed, peers / "smigrate", "catalog", "list", "--limit", str(SESSIONS)),
        "unisessions": partial(listed, peers / "python", "-m", "unisessions", "list", "claude"),
        "harness-convert": partial(listed, peers / "hc", "list", "--from", "claude", "-n", str(SESSIONS)),
    }
    compare("sessions --all", 5, cases)


def conversion(home: Home, peers: Path) -> None:
    session = Session(home).grow(50 * MB)

    def converted(*commands: list[str | Path]) -> Cost:
        home.clear("dsh", ".pi", ".codex", ".local")
        cost = Cost(0, 0)
        for command in commands:
            cost = cost.then(home.run(*command))
        written = [path for agent in (".pi", ".codex") for path in (home.path / agent).rglob("*.jsonl")]
        assert sum(path.stat().st_size for path in written) > 10 * MB, f"{commands} wrote no whole session"
        return cost

    cases: dict[str, list[list[str | Path]]] = {
        "dsh": [[DSH, "capture", "--session", session.id], [DSH, "restore", "latest", "--adapter", "pi"]],
        "dsh switch": [[DSH, "switch", "pi", "--session", session.id]],
        "session-migrate": [[peers / "smigrate", "transfer", session.id, "--from", "claude", "--to", "pi"]],
        "unisessions": [[peers / "python", "-m", "unisessions", "claude-to-pi", session.id, "--write", "--new-id"]],
        "harness-convert (to Codex)": [[peers / "hc", "--from", "claude", "--to", "codex", session.id, "-y"]],
        "seshport (Rust, to Codex)": [[peers / "seshport", session.path, "codex"]],
    }
    runs = {name: partial(converted, *commands) for name, commands in cases.items()}
    costs = compare("50 MB to pi", 3, runs, rivals=("session-migrate", "unisessions"))
    judge("dsh switch / unisessions", costs["dsh switch"].cpu / costs["unisessions"].cpu, 1.3)


def main() -> None:
    peers = installed()
    for measure in (start, listing, conversion):
        with scratch_home() as home:
            measure(home, peers)
