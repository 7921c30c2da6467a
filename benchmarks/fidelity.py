"""Counts what each converter brings from Claude Code to the model of Codex, with the real agents and a mock model.

Claude Code records the marked session of the conformance tests, which has 13 kinds of content. Each tool converts a
copy of it in a home of its own. Codex resumes the result, and the tests' judge grades its first request. A kind counts
only in its proper place: a call as a structured call, and a result as the result of that call. A call fits if that
request offers a tool of its name, whose schema accepts its arguments.

Codex ties a session to a model provider, and the peers name one other than the mock. So that name is replaced in each
written file, and nothing else is.
"""

import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.peers import installed
from benchmarks.support.measure import DSH
from tests.conformance import marked
from tests.conformance.compare import misfits
from tests.conformance.processes import describe
from tests.conformance.recordings import Recordings
from tests.conformance.request import Request
from tests.conformance.world import World

_ID = "ID"


def commands(peers: Path) -> dict[str, list[str | Path]]:
    return {
        "dsh": [DSH, "switch", "codex", "--session", _ID],
        "session-migrate": [peers / "smigrate", "transfer", _ID, "--from", "claude", "--to", "codex"],
        "unisessions": [peers / "python", "-m", "unisessions", "claude-to-codex", _ID, "--write", "--new-id"],
        "harness-convert": [peers / "hc", "--from", "claude", "--to", "codex", _ID, "-y"],
    }


def point_at_mock(rollout: Path) -> str:
    """Make the mock the provider of a Codex session, and return the session's id."""
    first, rest = rollout.read_bytes().split(b"\n", 1)
    header = json.loads(first)
    header["payload"]["model_provider"] = "mock"
    rollout.write_bytes(json.dumps(header).encode() + b"\n" + rest)
    return header["payload"]["id"]


def request_after(command: Sequence[str | Path], recordings: Recordings) -> Request:
    with World(project=recordings.project("cc")) as world:
        if not world.network.isolated:
            sys.exit("This benchmark runs commands without a network, and needs `unshare --net` for that (Linux).")
        session, codex = recordings.copy_to(world.agent("cc")), world.agent("codex")
        done = world.run(*(session.id if word == _ID else word for word in command))
        if done.returncode:
            sys.exit(describe(done))
        (rollout,) = world.home.glob(".codex/sessions/**/*.jsonl")
        return codex.resume(point_at_mock(rollout))


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="dsh-benchmark-") as folder:
        recordings = Recordings(Path(folder))
        for name, command in commands(installed()).items():
            request = request_after(command, recordings)
            kinds = marked.grade(request)
            fitting = sum(not any(misfits(replace(request, items=[call]))) for call in request.calls)
            print(f"{name}: {sum(kinds.values())} of {len(kinds)} kinds; {fitting} of {len(request.calls)} calls fit")
            print("  missing:", ", ".join(marked.missing(request)) or "nothing")
            print("  misfits:", "; ".join(dict.fromkeys(misfits(request))) or "none")
            print("  the request:", "; ".join(request.problems) or "is valid")
