"""Skips, each with its reason, the tests that need what Windows or Wine lacks."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

IS_WINDOWS = os.name == "nt"
IS_WINE = IS_WINDOWS and "WINECONFIGDIR" in os.environ

END = '"' if IS_WINDOWS else ""
"""What closes a printed command that runs in a folder."""

# The tests of a release never change, so they cannot have marks.
_RELEASED = {
    r"test_installed\.py::(?!test_the_command_of|test_a_daemon)": "0.1.0 installed no hook or service on Windows",
    r"test_json\.py": "the frozen scenario needs git, sh and symbolic links",
    r"test_restored\.py::test_tidy": "Windows cannot tell that each agent's session is closed, so `tidy` keeps some",
    r"test_stored\.py::test_nothing_is_sent": "the frozen fixture spells its remote's folder with `/`",
}
_RELEASED_WITH_GIT = r"tests/released/test_stored\.py::(test_the_store_holds_all|test_a_new_store_pulls)"
_TOOLS = {tool for tool in ("git", "sh", "bash", "unshare", "setpriv") if not shutil.which(tool)}


class _Missing:
    """Stands for a module that Windows lacks, and skips the test that uses it."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith(("_", "pytest")):  # These are asked for when tests are collected.
            raise AttributeError(attribute)
        pytest.skip(f"Windows has no module {self._name}")


fcntl, pty, resource = (_Missing(name) if IS_WINDOWS else import_module(name) for name in ("fcntl", "pty", "resource"))


def need(tool):
    """Skip the test on a Windows that lacks this tool."""
    if IS_WINDOWS and tool in _TOOLS:
        pytest.skip(f"this Windows has no {tool}")


def is_private(path):
    """Return whether a file has mode 0600, or on Windows an access list that names no group of users."""
    if not IS_WINDOWS:
        return path.stat().st_mode & 0o777 == 0o600
    descriptor, size, text = ctypes.create_string_buffer(4096), ctypes.c_ulong(), ctypes.c_wchar_p()
    assert ctypes.windll.advapi32.GetFileSecurityW(str(path), 4, descriptor, 4096, ctypes.byref(size))
    convert = ctypes.windll.advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW
    assert convert(descriptor, 1, 4, ctypes.byref(text), None)
    users = {entry.rpartition(";")[2] for entry in text.value.split(")")[:-1]}
    return bool(users) and not users & {"WD", "BU", "AU"}  # everyone, all users, and all who are logged in


def slashed(text):
    """Return text with `/` in place of the backslashes of Windows's paths. Elsewhere it is unchanged."""
    return str(text).replace(os.sep, "/")


def split_command(line):
    """Return the words of a command that `dsh` printed. On Windows a backslash is part of a path."""
    return shlex.split(line.replace("\\", "\\\\") if IS_WINDOWS else line)


def going_to(folder):
    """Return how a printed command starts that runs in a folder."""
    return f'cmd /c "cd /d {folder} && ' if IS_WINDOWS else f"cd {shlex.quote(str(folder))} && "


def in_json(text):
    """Return text or a path as it stands inside a JSON string, where a backslash is doubled."""
    return str(text).replace("\\", "\\\\")


def as_batch_file(script):
    """Return a shell script that only prints words and exits as the text of a `.cmd` file. Any other is skipped."""
    commands = [command for command in script.split("; ") if command not in ("", "true")]
    if not all(re.fullmatch(r"echo [\w .]+|exit( \d+)?", command) for command in commands):
        pytest.skip("Windows runs no shell script")
    return "".join(f"@{command}\n" for command in (*commands, "exit 0")).replace("@exit", "@exit /b")


def pytest_ignore_collect(collection_path):
    """The real agents are installed and run only on Linux."""
    return True if IS_WINDOWS and collection_path.name == "conformance" else None


def pytest_runtest_setup(item):
    for mark in item.iter_markers("posix") if IS_WINDOWS else ():
        pytest.skip(mark.args[0])
    for name, reason in _RELEASED.items() if IS_WINDOWS else ():
        if re.match(f"tests/released/{name}", item.nodeid):
            pytest.skip(reason)
    if IS_WINDOWS and re.match(_RELEASED_WITH_GIT, item.nodeid):
        need("git")
    for mark in item.iter_markers("not_wine") if IS_WINE else ():
        pytest.skip(mark.args[0])
    if IS_WINDOWS and item.get_closest_marker("conformance"):
        pytest.skip("the real agents are installed only on Linux")


@pytest.fixture(scope="session", autouse=True)
def skips_on_windows():
    """A test is skipped at the point where it would run a missing tool, or make a link or a pipe."""
    run, symlink_to = subprocess.run, Path.symlink_to

    def run_or_skip(command, *arguments, **options):
        need(Path(command[0]).name)
        if "preexec_fn" in options:
            pytest.skip("Windows cannot limit the size of a process's files")
        return run(command, *arguments, **options)

    def link_or_skip(path, *arguments, **options):
        symlink_to(path, *arguments, **options)
        if not (path.is_symlink() or path.name.endswith("current")):  # That one is pytest's own.
            pytest.skip("Wine makes no symbolic link")

    with pytest.MonkeyPatch.context() as patch:
        if IS_WINDOWS:
            patch.delenv("PYTHONUTF8", raising=False)  # A process of `dsh` has to do without it.
            patch.setattr(subprocess, "run", run_or_skip)
            patch.setattr(Path, "symlink_to", link_or_skip)
            patch.setattr(os, "geteuid", lambda: pytest.skip("Windows has no modes or mounts"), raising=False)
            patch.setattr(os, "mkfifo", lambda *_: pytest.skip("Windows has no pipe in a folder"), raising=False)
        yield
