"""Leaves the caller behind. A hook imports this while an agent waits, so it imports little."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence

TYPE_CHECKING = False  # `typing` is slow to import.
if TYPE_CHECKING:
    from subprocess import Popen
    from typing import IO


def read_stdin(seconds: float) -> bytes:
    """Read all of standard input, but do not wait longer than `seconds` for a writer that leaves the pipe open."""
    chunks: list[bytes] = []
    if sys.platform == "win32":  # There `select` takes only sockets.
        import threading

        source = os.dup(0)  # At its exit Python looks at descriptor 0, and would wait for a read of that.
        reader = threading.Thread(target=_read_to_end, args=(source, chunks), daemon=True)
        reader.start()
        reader.join(seconds)
    else:
        import select

        deadline = time.monotonic() + seconds
        while select.select([0], [], [], max(0, deadline - time.monotonic()))[0] and (chunk := os.read(0, 1 << 20)):
            chunks.append(chunk)
    return b"".join(chunks)


def _read_to_end(descriptor: int, chunks: list[bytes]) -> None:
    try:
        while chunk := os.read(descriptor, 1 << 20):
            chunks.append(chunk)
    except OSError:
        return


def call_detached(function: str, *arguments: str, data: bytes = b"") -> None:
    """Have a process that outlives this one call a `module:function` with the arguments, and last with `data`.

    That process is in no session, group or tree of the caller's, and holds none of its pipes. Raises `OSError` if
    there can be none.
    """
    if sys.platform == "win32":
        import tempfile

        with tempfile.TemporaryFile() as stdin:  # Writing to a pipe would wait until the process has started.
            stdin.write(data)
            stdin.seek(0)
            spawn([sys.executable, "-EP", "-m", __name__, function, *arguments], stdin=stdin)
    elif _fork_twice():
        try:
            _call(function, arguments, data)
        finally:
            os._exit(0)


def spawn(
    command: Sequence[str],
    *,
    stdin: "IO[bytes] | None" = None,
    stderr: "IO[bytes] | None" = None,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
) -> "Popen[bytes]":
    """Start a program that outlives this process and its terminal."""
    import subprocess

    def start(flags: int) -> "Popen[bytes]":
        nothing = subprocess.DEVNULL
        return subprocess.Popen(
            command,
            stdin=stdin or nothing,
            stdout=nothing,
            stderr=stderr or nothing,
            cwd=cwd,
            env=env,
            creationflags=flags,
            start_new_session=True,
        )

    if sys.platform == "win32":
        # Its console is hidden. With none at all, each git that it starts would open a window.
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        try:
            return start(flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
        except PermissionError:  # The caller's job lets no process leave.
            return start(flags)
    else:
        return start(0)


def leave_folder() -> None:
    """Stop using the current folder where, as on Windows, that would keep the user from removing it."""
    if sys.platform == "win32":
        os.chdir(os.sep)


def lower_priority() -> None:
    """Let the user's programs go before this process."""
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetPriorityClass(ctypes.c_void_p(-1), 0x4000)  # this process, below normal
    else:
        os.nice(10)


def orphan_check() -> Callable[[], bool]:
    """Return a function that tells whether this process's parent has ended. On Windows it never does."""
    if sys.platform == "win32":  # There an orphan keeps its parent's id.
        return lambda: False
    else:
        parent = os.getppid()
        return lambda: os.getppid() != parent


def _call(function: str, arguments: Sequence[str], data: bytes) -> None:
    from importlib import import_module

    module, _, name = function.partition(":")
    getattr(import_module(module), name)(*arguments, data)


if sys.platform != "win32":

    def _fork_twice() -> bool:
        """Return `True` in the detached process, and `False` in this one."""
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


if __name__ == "__main__":
    _call(sys.argv[1], sys.argv[2:], sys.stdin.buffer.read())
