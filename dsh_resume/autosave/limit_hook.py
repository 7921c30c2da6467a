"""Tells a user whose agent has stopped at a usage limit how to go on in another."""

import sys

from msgspec import Struct, json

from dsh_resume.ops.autosave_log import hook_log
from dsh_resume.ops.resume import other_agents
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.traces import USAGE_LIMIT
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_SESSION_ID


class _Failure(Struct):
    """A failed turn, as `Hooks.limit_files` has an agent report it."""

    session_id: str
    error: str


def print_offer(adapter: str, payload: bytes) -> None:
    """Print the command if the turn failed at a limit and another agent is here. A failure is only logged."""
    try:
        failure = json.decode(payload, type=_Failure)
        if not USAGE_LIMIT.search(failure.error):
            return
        with Runtime() as runtime:
            others = other_agents(runtime, runtime.adapters.canonical(adapter))
        if others:
            # The id keeps it this session, whichever was active last by the time that the user runs it.
            command = command_line(["dsh", "resume", "--in", others[0], failure.session_id[:SHORT_SESSION_ID]])
            rest = f" (or in {', '.join(others[1:])})" if others[1:] else ""
            sys.stdout.buffer.write(f"To go on in another agent, run `{command}`{rest}.".encode())
    except Exception as error:  # noqa: BLE001 (an offer is never worth a second error on the user's screen)
        hook_log(adapter).error(error)
