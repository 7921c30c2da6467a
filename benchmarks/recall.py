"""Measures warm calls of `dsh mcp` beside the same shell commands, and the server's memory over 1,000 calls.

The home is that of `find`, and the project has 19 of its sessions. One server answers 250 calls of each kind, and the
shell's figure is the mean of five or more runs. The server also redacts. Its `show` keeps the session that it read
last, and does not look for a newer state.
"""

import json
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import psutil

from benchmarks.support.corpus import corpus_home
from benchmarks.support.measure import DSH, Home, judge, offline

CALLS = 1000
QUERIES = ("error", "fix the failing test", "goreleasr", "commit message", "README install")

Arguments = dict[str, str]


class Client:
    def __init__(self, server: "subprocess.Popen[str]") -> None:
        self._server, self._process = server, psutil.Process(server.pid)
        self.calls = 0
        client = {"name": "benchmark", "version": "0"}
        self._request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._send(method="notifications/initialized")

    @property
    def cpu(self) -> float:
        return sum(self._process.cpu_times()[:4])

    @property
    def peak(self) -> float:
        status = Path(f"/proc/{self._server.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def mean_cpu(self, tool: str, cases: Sequence[Arguments], calls: int) -> float:
        before = self.cpu
        for arguments in islice(cycle(cases), calls):
            result = self._request("tools/call", name=tool, arguments=arguments)
            assert not result.get("isError"), result
        self.calls += calls
        return (self.cpu - before) / calls

    def find(self, query: str) -> str:
        return str(self._request("tools/call", name="find", arguments={"query": query})["content"][0]["text"])

    def _send(self, **message: object) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._server.stdin, flush=True)

    def _request(self, method: str, **params: object) -> Any:
        assert self._server.stdout
        self._send(id=1, method=method, params=params)
        return json.loads(self._server.stdout.readline())["result"]


@contextmanager
def client_of(home: Home) -> Iterator[Client]:
    command, pipe = [*offline(), str(DSH), "mcp"], subprocess.PIPE
    with subprocess.Popen(
        command, env=home.environment, cwd=home.project, stdin=pipe, stdout=pipe, text=True
    ) as server:
        yield Client(server)


def bring_a_project_here(home: Home) -> list[dict[str, Any]]:
    """Move the largest project to the home's own folder, and return its sessions, the smallest first."""
    sessions = json.loads((home.path / "sessions.json").read_text())
    folder = max(
        {each["cwd"] for each in sessions}, key=lambda cwd: sum(s["size"] for s in sessions if s["cwd"] == cwd)
    )
    own = [each for each in sessions if each["cwd"] == folder]
    for path in (home.path / each["file"] for each in own):
        path.write_bytes(path.read_bytes().replace(folder.encode(), bytes(home.project)))
    return sorted(own, key=lambda each: each["size"])


def shell_cpu(home: Home, tool: str, cases: Sequence[Arguments]) -> float:
    def command(case: Arguments) -> list[str]:
        return ["--here", case["query"]] if tool == "find" else [case["id"], f"--turn={case['turn']}"]

    runs = list(islice(cycle(cases), max(len(cases), 5)))
    return sum(home.run(DSH, tool, *command(case)).cpu for case in runs) / len(runs)


def measure(home: Home, sessions: Sequence[dict[str, Any]], calls: int) -> None:
    home.run(DSH, "find", "--wait", QUERIES[0])
    rows = json.loads(home.run(DSH, "status", "--json").output)["conversations"]  # It also fills the caches of `show`.
    with_turns = {head["session_id"] for row in rows for head in row["heads"] if head["turns"]}
    shows = [{"id": each["id"], "turn": "1"} for each in sessions if each["id"] in with_turns]
    kinds = {
        "find": ("find", [{"query": query} for query in QUERIES]),
        "show, the median session": ("show", [shows[len(shows) // 2]]),
        "show, the largest session": ("show", shows[-1:]),
        "show, another session each time": ("show", shows[::-3]),
    }
    with client_of(home) as client:
        print(f"  The server starts in {client.cpu:.2f} s and {client.peak:.0f} MiB")
        for name, (tool, cases) in kinds.items():
            client.mean_cpu(tool, cases, len(cases))
            ours, shell = client.mean_cpu(tool, cases, calls // len(kinds)), shell_cpu(home, tool, cases)
            judge(f"MCP / shell, {name}", ours / shell, 0.3)
            print(f"  {ours:.3f} s and {shell:.3f} s")
        judge(f"Peak memory over {client.calls:,} calls", client.peak, 150, "MiB")


def first_find(home: Home) -> None:
    """Ask a server without an index, and let it make the rest of one."""
    with client_of(home) as client:
        answer, cpu = client.find(QUERIES[0]), client.cpu
        assert "being indexed" in answer, answer
        while "being indexed" in client.find(QUERIES[0]):
            time.sleep(10)
        print(f"  No index: an answer after {cpu:.1f} s, all after {client.cpu:.1f} s, in {client.peak:.0f} MiB")


def main() -> None:
    with corpus_home(300) as home:
        sessions = bring_a_project_here(home)
        sizes = [each["size"] / 1e6 for each in sessions]
        print(f"  {len(sizes)} sessions here; median {sizes[len(sizes) // 2]:.1f}, largest {sizes[-1]:.1f} MB")
        first_find(home)
        measure(home, sessions, CALLS)
