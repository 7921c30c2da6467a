"""`daemon install` and `uninstall`: a systemd user unit, or a launchd agent."""

import os
import plistlib
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ops import daemon
from dsh_resume.ops.runtime import Runtime
from dsh_resume.system.files import replace_file
from dsh_resume.system.shell import command_line
from dsh_resume.system.user import User, is_macos

_NAME = "dsh-resume"

_MARK = "Written by `dsh daemon install`."

_FOLDER_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME")

_TIMEOUT = 60


class Installed(Struct, frozen=True):
    """`changed` says whether the file was written or removed."""

    path: str
    changed: bool


class _Manager(NamedTuple):
    """A service manager, and the arguments with which its program starts and stops us."""

    program: str
    file: Path
    content: Callable[[Mapping[str, str]], bytes]
    enable: Sequence[Sequence[str]]
    disable: Sequence[str]


def installed_file(runtime: Runtime) -> Path | None:
    file = _manager(runtime.user).file
    return file if os.path.lexists(file) else None


def install(runtime: Runtime) -> Installed:
    """Repeating it renews the file, and restarts the daemon."""
    manager = _manager(runtime.user)
    content, before = manager.content(_variables(runtime)), _ours(manager.file)
    if not runtime.user.which(manager.program):
        raise DshError(f"There is no `{manager.program}` here.", hint="Have `dsh daemon start` run when you log in.")
    if before is not None:
        with suppress(DshError):  # it may not be loaded
            _run(manager, manager.disable)
    with os_errors(f"write {manager.file}"):
        manager.file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(manager.file, content, mode=0o644)
    stopped = False
    try:
        stopped = daemon.stop(runtime).changed  # one that was started by hand holds the lock
        for arguments in manager.enable:
            _run(manager, arguments)
    except DshError:
        if before is None:
            manager.file.unlink(missing_ok=True)
        if stopped:
            daemon.start(runtime)
        raise
    return Installed(str(manager.file), content != before)


def uninstall(runtime: Runtime) -> Installed:
    manager = _manager(runtime.user)
    if _ours(manager.file) is None:
        return Installed(str(manager.file), False)
    with runtime.warn_on_error():
        _run(manager, manager.disable)
    with os_errors(f"remove {manager.file}"):
        manager.file.unlink()
    return Installed(str(manager.file), True)


def _variables(runtime: Runtime) -> dict[str, str]:
    """A service does not get the shell's environment. Only what says where files lie is written down."""
    names = [*_FOLDER_VARIABLES, *(name for adapter in runtime.adapters.chosen(None) for name in adapter.variables)]
    return {name: runtime.env[name] for name in names if runtime.env.get(name)} | daemon.own_variables(runtime)


def _ours(file: Path) -> bytes | None:
    with os_errors(f"read {file}"):
        content = file.read_bytes() if file.exists() else None
    if content is not None and _MARK.encode() not in content:
        raise DshError(f"{file} was not written by `dsh daemon install`.", hint="Move it away, and try again.")
    return content


def _manager(user: User) -> _Manager:
    if is_macos():
        file, domain = user.home / f"Library/LaunchAgents/{_NAME}.plist", f"gui/{os.getuid()}"
        return _Manager("launchctl", file, _plist, [["bootstrap", domain, str(file)]], ["bootout", f"{domain}/{_NAME}"])
    unit = f"{_NAME}.service"
    file = Path(user.env.get("XDG_CONFIG_HOME") or user.home / ".config", "systemd/user", unit)
    enable = [["--user", "daemon-reload"], ["--user", "enable", "--now", unit]]
    return _Manager("systemctl", file, _unit, enable, ["--user", "disable", "--now", unit])


def _unit(variables: Mapping[str, str]) -> bytes:
    lines = [
        f"# {_MARK}",
        "[Unit]",
        "Description=DSH-Resume: keeps coding agents' sessions",
        "",
        "[Service]",
        f"ExecStart={' '.join(map(_quoted, daemon.COMMAND))}",
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
        "Restart=on-failure",
        "RestartSec=10",
        "KillMode=mixed",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def _quoted(text: str) -> str:
    """One word of a unit file, where `%` begins a specifier."""
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\x{byte:02x}" for byte in os.fsencode(text))
    return '"' + "".join(plain).replace("%", "%%") + '"'


def _plist(variables: Mapping[str, str]) -> bytes:
    agent = {
        "Label": _NAME,
        "Comment": _MARK,
        "ProgramArguments": daemon.COMMAND,
        "EnvironmentVariables": dict(variables),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
    }
    return plistlib.dumps(agent)


def _run(manager: _Manager, arguments: Sequence[str]) -> None:
    command = [manager.program, *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT)
        problem = (done.stderr.decode(errors="replace").strip() or f"code {done.returncode}") if done.returncode else ""
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    if problem:
        raise DshError(
            f"`{command_line(command)}` failed: {problem.rstrip('.')}.",
            hint="Without a service manager, use `dsh daemon start` and `dsh daemon stop`.",
        )
