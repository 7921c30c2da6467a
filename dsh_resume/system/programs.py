"""Finds other programs, and runs one on this terminal."""

import errno
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from dsh_resume.system.host import is_windows
from dsh_resume.system.paths import plain_path

_WINDOWS_SUFFIXES = (".com", ".exe", ".bat", ".cmd")


def which(program: str, env: Mapping[str, str]) -> str | None:
    """Return the path of a program on PATH. On Windows, too, the current folder is not searched."""
    if not is_windows():
        import shutil

        return shutil.which(program, path=env.get("PATH", ""))
    # npm puts a shell script without a suffix beside each `.cmd` file, and Windows cannot start that.
    suffixes = ("",) if program.lower().endswith(_WINDOWS_SUFFIXES) else _WINDOWS_SUFFIXES
    folders = [""] if Path(program).is_absolute() else env.get("PATH", "").split(os.pathsep)
    files = (Path(folder.strip('"'), program + suffix) for folder in folders for suffix in suffixes)
    return next((str(file) for file in files if file.is_absolute() and os.path.isfile(file)), None)  # noqa: PTH113 (never raises)


def startable(program: str) -> str:
    """Return the name by which to start a program on PATH. Windows would look for a bare one in the current folder."""
    if not is_windows():
        return program
    if found := which(program, os.environ):
        return found
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), program)


def split_variables(argv: Sequence[str]) -> tuple[dict[str, str], Sequence[str]]:
    """Return the variables that a leading `env NAME=VALUE …` sets, and the rest. Windows has no such program."""
    variables: dict[str, str] = {}
    if argv[0] != "env":
        return variables, argv
    for word in argv[1:-1]:
        name, is_set, value = word.partition("=")
        if not is_set:
            break
        variables[name] = value
    return variables, argv[1 + len(variables) :]


def replace_process(argv: tuple[str, ...], cwd: str) -> None:
    """Run a program in `cwd`, in the place of this process. It returns only by raising `OSError`."""
    if is_windows():  # There this process would end at once, and its shell would share the console with the program.
        raise SystemExit(run_in_terminal(argv, cwd))
    os.chdir(cwd)
    os.execvpe(argv[0], argv, {**os.environ, "PWD": cwd})


def run_in_terminal(argv: tuple[str, ...], cwd: str) -> int:
    """Run a program in `cwd` on this terminal, and return its exit code as a shell would. Ctrl-C is for it alone."""
    import signal
    import subprocess

    command, variables = _windows_command(argv) if is_windows() else (argv, {"PWD": cwd})
    previous = signal.signal(signal.SIGINT, lambda _number, _frame: None)  # Unlike SIG_IGN, this is not inherited.
    try:
        code = subprocess.call(command, cwd=plain_path(cwd), env={**os.environ, **variables})
    finally:
        signal.signal(signal.SIGINT, previous)
    return code if code >= 0 else 128 - code


def _windows_command(argv: Sequence[str]) -> tuple[Sequence[str] | str, dict[str, str]]:
    """Return the command that starts a program, and the variables that it needs.

    A `.cmd` file is run by cmd, which would take `&` or `|` in an argument as its own. It leaves alone what it has
    expanded in quotes, so the arguments reach it as variables.
    """
    from dsh_resume.system.windows_shell import for_batch_file

    variables, (name, *arguments) = split_variables(argv)
    program = startable(name)
    if not program.lower().endswith((".bat", ".cmd")):
        return [program, *arguments], variables
    if any("\n" in argument or "\r" in argument for argument in arguments):
        raise OSError(errno.EINVAL, "a .cmd file cannot be given more than one line")
    if any("%" in argument for argument in arguments):
        raise OSError(errno.EINVAL, "a .cmd file might take a % for the start of a variable")
    words = {f"DSH_RESUME_WORD_{n}": for_batch_file(word) for n, word in enumerate([program, *arguments])}
    shell = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "cmd.exe")
    line = " ".join(f"%{word}%" for word in words)
    # The file may start `node` by name, which must not be one in the project.
    return f'"{shell}" /d /v:off /s /c "{line}"', variables | words | {"NoDefaultCurrentDirectoryInExePath": "1"}
