"""Runs git so that it starts no program that a repository names, and takes no optional lock."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from dsh_resume.errors import DshError

_TIMEOUT = 60
_ASKED = r"^(filter\.|remote\..*\.url$|core\.(autocrlf|eol)$)"
_USERS_OWN = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH", "GIT_SS", "GIT_ASKPASS")
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_FLUSH": "0",
}
_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.alternateRefsCommand": "true",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
}


class GitFailed(DshError):
    """Git is missing, refused, or took too long."""


class Plumbing:
    """Git in the working tree `root`. `config` has its filters, remotes and line-end settings."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._settings = dict(_SETTINGS)
        listed = self.attempt("config", "-z", "--get-regexp", _ASKED) or b""
        self.config = dict(os.fsdecode(entry).partition("\n")[::2] for entry in listed.split(b"\0") if entry)
        for driver in {key.rpartition(".")[0] for key in self.config if key.startswith("filter.")}:
            self._settings |= {f"{driver}.{key}": "" for key in ("clean", "smudge", "process", "required")}

    def run(self, *arguments: str, stdin: bytes = b"", timeout: float | None = _TIMEOUT, protocols: str = "") -> bytes:
        with self._started(arguments, subprocess.PIPE, subprocess.PIPE, protocols) as process:
            try:
                output, errors = process.communicate(stdin, timeout)
            except subprocess.TimeoutExpired:
                raise GitFailed(f"`git {arguments[0]}` took more than {timeout} seconds.") from None
        if process.returncode:
            cause = errors.decode(errors="replace").strip().partition("\n")[0].rstrip(".")
            raise GitFailed(f"`git {arguments[0]}` failed: {cause}.", hint="Mend what git names, and try again.")
        return output

    def attempt(self, *arguments: str) -> bytes | None:
        """`None` if it fails."""
        try:
            return self.run(*arguments)
        except GitFailed:
            return None

    @contextmanager
    def reading(self, *arguments: str, stdin: IO[bytes] | None = None) -> Iterator[IO[bytes]]:
        """Its output, which need not be read to the end. If it is, a failure is raised."""
        with self._started(arguments, stdin or subprocess.DEVNULL, subprocess.DEVNULL) as process:
            output = cast(IO[bytes], process.stdout)
            yield output
            if not output.read(1) and process.wait():
                raise GitFailed(f"`git {arguments[0]}` failed in {self.root}.", hint="Run `git fsck` there.")

    @contextmanager
    def _started(
        self, arguments: tuple[str, ...], stdin: IO[bytes] | int, stderr: int, protocols: str = ""
    ) -> Iterator[subprocess.Popen[bytes]]:
        env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith(_USERS_OWN)}
        # As variables, since `-c` would split a filter's name at an equals sign.
        for n, (key, value) in enumerate(self._settings.items()):
            env |= {f"GIT_CONFIG_KEY_{n}": key, f"GIT_CONFIG_VALUE_{n}": value}
        env |= _VARIABLES | {"GIT_CONFIG_COUNT": str(len(self._settings))}
        env["GIT_CEILING_DIRECTORIES"] = str(self.root.parent)
        if protocols:
            env["GIT_ALLOW_PROTOCOL"] = protocols
        try:
            process = subprocess.Popen(
                ["git", "--no-pager", "-C", str(self.root), *arguments],
                env=env,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,  # Without a terminal, ssh cannot prompt.
            )
        except OSError as error:
            raise GitFailed(f"Cannot run git: {error.strerror}.", hint="Install git 2.31 or later.") from error
        with process:
            try:
                yield process
            finally:
                process.kill()
