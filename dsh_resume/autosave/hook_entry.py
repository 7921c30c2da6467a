"""`dsh hook AGENT`: takes the event and returns. The agent waits for this, so it imports next to nothing."""

import os
import select
import time

_INPUT_SECONDS = 1


def is_hook_call(arguments: list[str]) -> bool:
    """Otherwise a person typed it, and the command line explains."""
    return bool(arguments) and not arguments[0].startswith("-") and not os.isatty(0)


def run(adapter: str, variables: list[str]) -> None:
    _set(variables)
    try:
        payload = _input()
        detached = _detach()
    except OSError as error:
        from dsh_resume.ops.autosave_log import hook_log

        hook_log(adapter).error(error)
        return
    if detached:
        from dsh_resume.autosave.hook import handle

        handle(adapter, payload)


def run_at_start(adapter: str, variables: list[str]) -> None:
    """The one hook that does not detach: the agent gives its model what this prints."""
    _set(variables)
    from dsh_resume.autosave.start_hook import brief

    brief(adapter, _input())


def _set(variables: list[str]) -> None:
    """`variables` are NAME=VALUE: they choose the folders of the install, whatever the agent's environment says."""
    for name, _, value in (variable.partition("=") for variable in variables):
        if name:
            os.environ[name] = value


def _input() -> bytes:
    """All of it, or the agent would meet a broken pipe; but an agent that leaves the pipe open is not waited for."""
    chunks = []
    deadline = time.monotonic() + _INPUT_SECONDS
    while select.select([0], [], [], max(0, deadline - time.monotonic()))[0] and (chunk := os.read(0, 1 << 20)):
        chunks.append(chunk)
    return b"".join(chunks)


def _detach() -> bool:
    """True in a new process that is in no session, group or tree of the agent's, and holds none of its pipes."""
    if child := os.fork():
        if os.waitpid(child, 0)[1]:
            raise OSError("cannot start a process")
        return False
    try:
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nothing, descriptor)
        if os.fork():
            os._exit(0)
    except OSError:
        os._exit(1)
    os.closerange(3, 256)
    return True
