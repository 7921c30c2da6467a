"""Skips, each with its reason, the tests that need what Windows or Wine lacks."""

import os
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

IS_WINDOWS = os.name == "nt"
IS_WINE = IS_WINDOWS and "WINECONFIGDIR" in os.environ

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


def pytest_ignore_collect(collection_path):
    """The real agents are installed and run only on Linux."""
    return True if IS_WINDOWS and collection_path.name == "conformance" else None


def pytest_runtest_setup(item):
    for mark in item.iter_markers("posix") if IS_WINDOWS else ():
        pytest.skip(mark.args[0])
    if IS_WINDOWS and item.get_closest_marker("conformance"):
        pytest.skip("the real agents are installed only on Linux")


@pytest.fixture(scope="session", autouse=True)
def skips_on_windows():
    """A test is skipped at the point where it would run a missing tool, or make a link or a pipe."""
    run, symlink_to = subprocess.run, Path.symlink_to

    def run_or_skip(command, *arguments, **options):
        if str(command[0]) in _TOOLS:
            pytest.skip(f"this Windows has no {command[0]}")
        return run(command, *arguments, **options)

    def link_or_skip(path, *arguments, **options):
        symlink_to(path, *arguments, **options)
        if not (path.is_symlink() or path.name.endswith("current")):  # That one is pytest's own.
            pytest.skip("Wine makes no symbolic link")

    with pytest.MonkeyPatch.context() as patch:
        if IS_WINDOWS:
            patch.setattr(subprocess, "run", run_or_skip)
            patch.setattr(Path, "symlink_to", link_or_skip)
            patch.setattr(os, "geteuid", lambda: pytest.skip("Windows has no modes or mounts"), raising=False)
            patch.setattr(os, "mkfifo", lambda *_: pytest.skip("Windows has no pipe in a folder"), raising=False)
        yield
