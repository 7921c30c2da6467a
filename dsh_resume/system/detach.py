"""Leaves the caller behind, or takes its place. A hook imports this while an agent waits, so it imports little."""

import os
import select
import time
from collections.abc import Callable


def read_stdin(seconds: float) -> bytes:
    """Read all of standard input, but do not wait longer than `seconds` for a writer that leaves the pipe open."""
    chunks = []
    deadline = time.monotonic() + seconds
    while select.select([0], [], [], max(0, deadline - time.monotonic()))[0]:
        chunk = os.read(0, 1 << 20)
        if not chunk:
            break
        chunks.append(chunk)
    return b"".join(chunks)


def detach() -> bool:
    """Fork a process that is in no session, group or tree of the caller's, and holds none of its pipes.

    Return `True` in that process, and `False` in this one.
    """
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


def run_in_background(work: Callable[[], None]) -> None:
    """Call `work` in a detached process of low priority. Where there can be none, it is not called."""
    try:
        is_detached = hasattr(os, "fork") and detach()
    except OSError:
        return
    if is_detached:
        try:
            lower_priority()
            work()
        finally:
            os._exit(0)


def lower_priority() -> None:
    """Let the user's programs go before this process, where the system allows that."""
    if hasattr(os, "nice"):
        os.nice(10)


def replace_process(argv: tuple[str, ...], cwd: str) -> None:
    """Run a program in `cwd`, in the place of this process. It returns only by raising `OSError`."""
    os.chdir(cwd)
    os.execvpe(argv[0], argv, {**os.environ, "PWD": cwd})


def run_in_terminal(argv: tuple[str, ...], cwd: str) -> int:
    """Run a program in `cwd` on this terminal, and return its exit code as a shell would. Ctrl-C is for it alone."""
    import signal
    import subprocess

    previous = signal.signal(signal.SIGINT, lambda _number, _frame: None)  # Unlike SIG_IGN, this is not inherited.
    try:
        code = subprocess.call(argv, cwd=cwd, env={**os.environ, "PWD": cwd})
    finally:
        signal.signal(signal.SIGINT, previous)
    return code if code >= 0 else 128 - code
