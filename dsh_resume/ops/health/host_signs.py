"""What an agent host's log says when a session is stuck. This is all data: `host_log` applies it."""

from collections.abc import Mapping
from typing import NamedTuple

HEAD = r"\[(?P<time>\d{4}[/-]\d\d?[/-]\d\d?[ T]\d\d?:\d\d:\d\d(?:\.\d+)?)[^\]]*\](?:\s*\[\w+\]\s*\[pid=(?P<pid>\d+)\])?"
SESSION = r"""\bsession(?:_?[iI]d)?["']?[=:]\s?["']?([\w-]+)"""
ECHO = ("ProcessOutput", "content=")

SIGNS: Mapping[str, tuple[str, ...]] = {
    "parked": (r"\broute=parkInQueue\b", r"\bhasWaiter=false\b"),
    "taken": (r"\broute=resolveWaiter\b",),
    "no-state": (r"No state found for connectionId",),
    "stop": (r"""\bfinish_reason=\\?["']?stop\b""",),
    "tool-calls": (r"""\bfinish_reason=\\?["']?tool_calls\b""",),
    "closed": (r"sendToClient:", r"SSE is closed"),
    "write-failed": (r"diagnostic log write failed", r"\bEPERM\b"),
    "dropped": (r"\bdroppedLines\b",),
}
"""A line shows a sign if it matches all of its patterns."""


class Cause(NamedTuple):
    """Found when `sign` stands `times` times, with as many of each other sign as it `needs`.

    Only lines after the last of `reset_by` count, and `sign` only after the last of `outdated_by`.
    The signs of `confirmed_by` and a `counter` that rises add to the evidence.
    """

    kind: str
    sign: str
    message: str
    advice: str
    times: int = 1
    needs: tuple[tuple[str, int], ...] = ()
    reset_by: tuple[str, ...] = ()
    outdated_by: tuple[str, ...] = ()
    confirmed_by: tuple[tuple[str, int], ...] = ()
    counter: str | None = None


CAUSES = (
    Cause(
        "parked",
        "parked",
        "Prompts went into a queue that nothing is waiting on.",
        "Reopen the session in the client, and send nothing more.",
        reset_by=("taken",),
        confirmed_by=(("no-state", 3),),
        counter="queueLen",
    ),
    Cause(
        "undelivered",
        "stop",
        "The work is done, but the answer did not get out: the client's connection was closed.",
        "Reopen the session in the client to read the answer. Do not send the prompt again.",
        needs=(("closed", 3),),
        reset_by=("taken",),
        outdated_by=("tool-calls",),
    ),
    Cause(
        "looping",
        "tool-calls",
        "The model asks for tools over and over, and never gives a final answer.",
        "Look at the calls in the client, since a long turn logs the same. If they repeat, cancel the turn.",
        times=20,
        reset_by=("stop", "taken"),
    ),
)

CAPPED = Cause(
    "log-capped",
    "write-failed",
    "The log is full and the host cannot rotate it, so newer lines are lost.",
    "Run `dsh repair --log` on this file: it renames the log and its older part aside.",
    confirmed_by=(("dropped", 1),),
    counter="droppedLines",
)
FULL = range(9 << 20, 11 << 20)
"""The sizes in bytes that count as about 10 MiB."""
