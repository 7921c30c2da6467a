"""Runs the daemon as a service of the user's: a systemd user unit, a launchd agent, or a startup script."""

import errno
import os
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dsh_resume.errors import DshError, os_errors
from dsh_resume.system.files import replace_file
from dsh_resume.system.host import is_macos, is_windows
from dsh_resume.system.shell import command_line
from dsh_resume.system.user import User, user_id
from dsh_resume.system.windows_shell import for_batch_file

DAEMON_COMMAND = (sys.executable, "-P", "-m", "dsh_resume", "daemon", "run")
"""The command that runs the daemon. With -P, no module is imported from the current folder."""

_NAME = "dsh-resume"
_UNIT = f"{_NAME}.service"

_OWNERSHIP_SENTENCE = "Written by `dsh daemon install`."
"""An installed service is recognised by these exact words."""

_TIMEOUT_SECONDS = 60
_BOOTSTRAP_PAUSES = (0.2, 0.5, 1, 2, 4)  # seconds


class ServiceManager(ABC):
    """Writes the `file` that defines our service, and has the system's `program` start and stop it."""

    def __init__(self, user: User, program: str, file: Path) -> None:
        self._user = user
        self.program, self.file = program, file

    @abstractmethod
    def render(self, variables: Mapping[str, str]) -> bytes:
        """Return the file of a service that has these environment variables."""

    @abstractmethod
    def enable(self) -> None:
        """Start the service now and at every login."""

    @abstractmethod
    def disable(self) -> None:
        """Stop the service, and unload it."""

    def read_file(self) -> bytes | None:
        """Return the content of the file, or `None` if there is none. Raises `DshError` if we did not write it."""
        with os_errors(f"read {self.file}"):
            content = self.file.read_bytes() if self.file.exists() else None
        if content is not None and _OWNERSHIP_SENTENCE.encode() not in content:
            raise DshError(f"{self.file} was not written by `dsh daemon install`.", hint="Move it away, and try again.")
        return content

    def write_file(self, content: bytes) -> None:
        with os_errors(f"write {self.file}"):
            self.file.parent.mkdir(parents=True, exist_ok=True)
            replace_file(self.file, content, mode=0o644)

    def _run(self, *arguments: str) -> None:
        command = [self.program, *arguments]
        try:
            process = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, env=self._user.env, timeout=_TIMEOUT_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = str(error)
        else:
            if process.returncode == 0:
                return
            problem = process.stderr.decode(errors="replace").strip() or f"code {process.returncode}"
        raise DshError(
            f"`{command_line(command)}` failed: {problem.rstrip('.')}.",
            hint="Without a service manager, use `dsh daemon start` and `dsh daemon stop`.",
        )


def service_manager(user: User) -> ServiceManager:
    """Return the service manager of this system, whether or not its program is installed."""
    return _Launchd(user) if is_macos() else _Startup(user) if is_windows() else _Systemd(user)


def with_cause(message: str) -> str:
    """Return an error of the daemon's, with the cause that only a service of macOS meets, if it may be that."""
    if not (is_macos() and os.strerror(errno.EPERM) in message):
        return message
    return (
        f"{message} macOS keeps a background job out of Desktop, Documents, Downloads and other volumes: "
        f"give {os.path.realpath(sys.executable)} Full Disk Access in System Settings, or use `dsh hooks install`."
    )


class _Systemd(ServiceManager):
    def __init__(self, user: User) -> None:
        config = user.env.get("XDG_CONFIG_HOME") or user.home / ".config"
        super().__init__(user, "systemctl", Path(config, "systemd/user", _UNIT))

    def render(self, variables: Mapping[str, str]) -> bytes:
        lines = [
            f"# {_OWNERSHIP_SENTENCE}",
            "[Unit]",
            "Description=DSH-Resume: saves coding agents' sessions",
            "",
            "[Service]",
            f"ExecStart={' '.join(map(_quote_for_unit, DAEMON_COMMAND))}",
            *(f"Environment={_quote_for_unit(f'{name}={value}')}" for name, value in variables.items()),
            "Restart=on-failure",
            "RestartSec=10",
            "KillMode=mixed",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return "".join(f"{line}\n" for line in lines).encode()

    def enable(self) -> None:
        self._run("--user", "daemon-reload")
        self._run("--user", "enable", "--now", _UNIT)

    def disable(self) -> None:
        self._run("--user", "disable", "--now", _UNIT)


class _Launchd(ServiceManager):
    def __init__(self, user: User) -> None:
        super().__init__(user, "launchctl", user.home / f"Library/LaunchAgents/{_NAME}.plist")
        self._domain = f"gui/{user_id()}"

    def render(self, variables: Mapping[str, str]) -> bytes:
        import plistlib  # It loads an XML parser, which no other user of this module needs.

        agent = {
            "Label": _NAME,
            "Comment": _OWNERSHIP_SENTENCE,
            "ProgramArguments": DAEMON_COMMAND,
            "EnvironmentVariables": dict(variables),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
        }
        return plistlib.dumps(agent)

    def enable(self) -> None:
        for pause in _BOOTSTRAP_PAUSES:  # It fails until launchd has finished with the job that was booted out.
            with suppress(DshError):
                return self._run("bootstrap", self._domain, str(self.file))
            time.sleep(pause)
        return self._run("bootstrap", self._domain, str(self.file))

    def disable(self) -> None:
        self._run("bootout", f"{self._domain}/{_NAME}")


class _Startup(ServiceManager):
    """Windows runs what is in this folder at login, and the user sees it under "Startup apps"."""

    def __init__(self, user: User) -> None:
        data = user.env.get("APPDATA") or user.home / "AppData/Roaming"
        super().__init__(user, sys.executable, Path(data, f"Microsoft/Windows/Start Menu/Programs/Startup/{_NAME}.cmd"))

    def render(self, variables: Mapping[str, str]) -> bytes:
        lines = [
            "@echo off",
            f"rem {_OWNERSHIP_SENTENCE}",
            "chcp 65001 >nul",
            *(f'set "{name}={value}"' for name, value in variables.items()),
            f"{for_batch_file(sys.executable)} {' '.join(DAEMON_COMMAND[1:-1])} start",
        ]
        return "".join(f"{line}\r\n" for line in lines).replace("%", "%%").encode()

    def enable(self) -> None:
        self._run(*DAEMON_COMMAND[1:-1], "start")

    def disable(self) -> None:
        self._run(*DAEMON_COMMAND[1:-1], "stop")


def _quote_for_unit(text: str) -> str:
    """Return the text as one word of a unit file, where `%` begins a specifier."""
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\x{byte:02x}" for byte in os.fsencode(text))
    return '"' + "".join(escaped).replace("%", "%%") + '"'
