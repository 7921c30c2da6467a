"""Installs the programs that the benchmarks compare with, once, into the user's cache folder."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


def made_once(name: str, make: Callable[[Path], None]) -> Path:
    """Return a folder in the cache, which `make` fills unless an earlier call has finished that."""
    folder = user_cache_path("dsh-resume-benchmarks", ensure_exists=True) / name
    with FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "complete").touch()
    return folder


def pypi_program(package: str, version: str, command: str) -> Path:
    """Return a program of a package on PyPI, which gets an environment of its own."""

    def install(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [folder / "bin" / "python", "-m", "pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", f"{package}=={version}"], check=True)

    return made_once(f"{package}-{version}", install) / "bin" / command


def npm_program(package: str, version: str, command: str) -> Path:
    """Return a program of a package on npm."""

    def install(folder: Path) -> None:
        npm = shutil.which("npm") or sys.exit(f"npm is not on PATH, so {package} cannot be installed.")
        quiet = ["--silent", "--no-audit", "--no-fund"]
        subprocess.run([npm, "install", "--prefix", folder, *quiet, f"{package}@{version}"], check=True)

    return made_once(f"{package}-{version}", install) / "node_modules" / ".bin" / command
