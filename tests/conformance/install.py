"""Install the real agents, at pinned versions, into a cache that all test processes share."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path

import platformdirs

from tests.support.isolation import installer_environment

OLDEST_NODE = (22, 19)
INSTALL_SECONDS = 900

LATEST = "DSH_RESUME_TEST_LATEST"
"""The environment variable with the key of the one agent that runs in its newest release."""

_releases: ContextVar[list[tuple[str, str, str]] | None] = ContextVar("releases", default=None)


class Unavailable(Exception):
    """Something that a test needs cannot be had on this machine. The message says why."""


@contextmanager
def newest_releases() -> Iterator[list[tuple[str, str, str]]]:
    """Install the newest release in place of each pinned one. The list gets each package, its pin and that release."""
    token = _releases.set(found := [])
    try:
        yield found
    finally:
        _releases.reset(token)


def _release(package: str, pinned: str, newest: Callable[[str, str], str]) -> str:
    if (found := _releases.get()) is None:
        return pinned
    found.append((package, pinned, newest(package, pinned)))
    return found[-1][2]


def _newest_on_npm(package: str, _pinned: str) -> str:
    return _npm("view", package, "version").strip()


def _newest_on_pypi(package: str, pinned: str) -> str:
    """A pre-release counts only for an agent that is pinned to one."""
    options = ["--ignore-requires-python", *["--pre"] * bool(re.search("[a-z]", pinned))]
    listing = run_installer(sys.executable, "-m", "pip", "index", "versions", *options, package)
    return listing.partition("(")[2].partition(")")[0]  # It begins with `name (version)`.


def cache_dir() -> Path:
    return Path(os.environ.get("DSH_RESUME_TEST_CACHE") or platformdirs.user_cache_dir("dsh-resume-tests")).absolute()


def build_once(folder: Path, build: Callable[[Path], None]) -> Path:
    """Return `folder`, which `build` creates once however many processes ask at the same time.

    Installers record absolute paths, so the folder is built in place and a marker tells a whole one from a torn one.
    """
    marker = folder / ".complete"
    if marker.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{folder.name}.lock").open("w") as lock:
        import fcntl  # Windows lacks it, and its tests import this module.

        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            marker.touch()
    return folder


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """Return the cache folder `name`, which outlives the test run."""
    if os.name == "nt":
        raise Unavailable(f"{name} is installed only on Linux")
    try:
        return build_once(cache_dir() / name, build)
    except OSError as error:
        raise Unavailable(f"cannot install {name} in {cache_dir()}: {error}") from error


def run_installer(*command: str | Path, env: dict[str, str] | None = None) -> str:
    """Run a package manager with the user's own settings, so that mirrors and proxies apply."""
    shown = " ".join([Path(command[0]).name, *map(str, command[1:])])
    env = {**installer_environment(), **(env or {})}
    try:
        done = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=INSTALL_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise Unavailable(f"`{shown}` did not finish in {INSTALL_SECONDS} s") from error
    if done.returncode:
        raise Unavailable(f"`{shown}` failed: {(done.stderr or done.stdout).strip()[-600:]}")
    return done.stdout


def node() -> Path:
    """Return a Node.js that every agent accepts: the one on PATH, else conda-forge's."""
    found = shutil.which("node")
    if found and _node_version(found) >= OLDEST_NODE:
        return Path(found)
    return cached("node-22", _install_node) / "bin" / "node"


def npm_program(package: str, version: str, command: str) -> Path:
    """Return the executable `command` of an npm package."""
    version = _release(package, version, _newest_on_npm)

    def build(folder: Path) -> None:
        folder.mkdir()
        _npm("install", "--prefix", folder, "--no-audit", "--no-fund", f"{package}@{version}")

    return cached(f"{command}-{version}", build) / "node_modules" / ".bin" / command


def _npm(*arguments: str | Path) -> str:
    path = f"{node().parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    npm = shutil.which("npm", path=path)
    if not npm:
        raise Unavailable("npm is not on PATH, so the agent cannot be installed")
    return run_installer(npm, *arguments, "--no-update-notifier", env={"PATH": path})


def python(version: str) -> Path:
    """Return a Python of this minor version: the one on PATH, else conda-forge's."""
    if found := shutil.which(f"python{version}"):
        # A version manager's shim is on PATH even when it cannot run, and a venv needs a module that Debian splits off.
        probe = [found, "-c", "import ensurepip, sys; print(sys.executable)"]
        done = subprocess.run(probe, env=installer_environment(), capture_output=True, text=True)
        if done.returncode == 0:
            return Path(done.stdout.strip())
    install = partial(_from_conda_forge, f"python={version}", f"Python {version}")
    return cached(f"python-{version}", install) / "bin" / "python"


def python_environment(name: str, pins: Sequence[str], *, version: str | None = None) -> Path:
    """Return the `bin` folder of a virtual environment with `pins`, on Python `version` or else on ours."""
    package, _, pinned = pins[0].partition("==")
    if (release := _release(package, pinned, _newest_on_pypi)) != pinned:
        pins = [f"{package}=={release}"]  # The other pins are the libraries of the earlier release.

    def build(folder: Path) -> None:
        run_installer(python(version) if version else sys.executable, "-m", "venv", folder)
        options = ["--quiet", "--disable-pip-version-check", "--no-compile"]  # most modules are never imported
        run_installer(folder / "bin/python", "-m", "pip", "install", *options, *pins)

    return cached(f"{name}-{hashlib.sha256(' '.join(pins).encode()).hexdigest()[:8]}", build) / "bin"


def python_package(name: str, version: str) -> Path:
    """Return a folder with the files of one wheel: without its dependencies, and whichever Python it asks for."""
    version = _release(name, version, _newest_on_pypi)

    def build(folder: Path) -> None:
        options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--no-deps", "--ignore-requires-python"]
        run_installer(sys.executable, "-m", "pip", "install", *options, "--target", folder, f"{name}=={version}")

    return cached(f"{name}-{version}", build)


def _node_version(program: str) -> tuple[int, ...]:
    printed = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    return tuple(map(int, re.findall(r"\d+", printed)))


def _install_node(folder: Path) -> None:
    oldest = ".".join(map(str, OLDEST_NODE))
    _from_conda_forge(f"nodejs>={oldest},<23", f"Node.js {oldest} or newer", folder)


def _from_conda_forge(package: str, need: str, folder: Path) -> None:
    micromamba = shutil.which("micromamba")
    if not micromamba:
        raise Unavailable(f"the agents need {need}: put it, or micromamba, on PATH")
    channel = ["--override-channels", "--channel", "conda-forge"]
    run_installer(micromamba, "create", "--yes", "--prefix", folder, *channel, package)


def age() -> Path:
    """The folder that has the programs `age` and `age-keygen`."""
    if found := shutil.which("age"):
        return Path(found).parent
    return cached("age", partial(_from_conda_forge, "age>=1.1", "age")) / "bin"


def ripgrep() -> Path:
    """The program `rg`, which some agents would otherwise download."""
    if found := shutil.which("rg"):
        return Path(found)
    return cached("ripgrep", partial(_from_conda_forge, "ripgrep", "ripgrep")) / "bin/rg"
