"""Measures the peak memory of each adapter's writer and reader, on a 500 MB session that goes from agent to agent.

The peak is that of resident memory, in one run. The session is generated in Claude Code's format. It is restored into
Claude Code and Synapse, then into Codex, and that copy is captured and restored into pi. So the last steps include
reading the copy's origin. A Synapse thread gets only the newest part of so long a history.
"""

import json
from pathlib import Path

from benchmarks.support.measure import DSH, Home, judge, scratch_home
from benchmarks.support.sessions import MB, Session


def read(home: Home, agent: str, path: Path) -> None:
    cost = home.run(DSH, "capture", "--adapter", agent, "--session", path, "--json")
    assert json.loads(cost.output)["messages"] > 50_000
    judge(f"capture from {agent}, {path.stat().st_size // MB} MB", cost.memory, 400, "MiB")


def written(home: Home, agent: str, label: str) -> Path:
    cost = home.run(DSH, "restore", "latest", "--adapter", agent, "--json")
    judge(label, cost.memory, 400, "MiB")
    return Path(json.loads(cost.output)["path"])


def main() -> None:
    with scratch_home() as home:
        path = Session(home).grow(500 * MB).path
        read(home, "cc", path)
        written(home, "cc", "restore into cc, from its own records").unlink()
        written(home, "synapse", "restore into synapse").unlink()
        for agent in ("codex", "pi"):
            path.unlink()
            path = written(home, agent, f"restore into {agent}")
            read(home, agent, path)
