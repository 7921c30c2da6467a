"""Runs git, and asks it about a folder. No command takes an optional lock or runs what a repository configures."""

import os
import posixpath
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from dsh_resume.errors import DshError
from dsh_resume.ir import Git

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


class GitRunner:
    """Git in the working tree `root`. `config` has its filters, remotes and line-end settings."""

    def __init__(self, root: Path, *, filters: bool = True) -> None:
        """Without `filters`, the config is not read: that suits only commands that read no file of the tree."""
        self.root = root
        self._settings = dict(_SETTINGS)
        listed = (self.attempt("config", "-z", "--get-regexp", _ASKED) if filters else None) or b""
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

    def attempt(self, *arguments: str, timeout: float = _TIMEOUT) -> bytes | None:
        """`None` if it fails."""
        try:
            return self.run(*arguments, timeout=timeout)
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


_CREDENTIALS = re.compile(r"^(https?://)[^/]*@|^(\w[\w+.-]*://[^/:@]*):[^/]*(?=@)")

_QUERY_TIMEOUT = 10


def root_of(folder: Path) -> Path | None:
    """The top of the working tree that holds `folder`."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def state_of(folder: Path) -> Git | None:
    """`None` outside a repository, or without git."""
    real = Path(os.path.realpath(folder))
    if (root := root_of(real)) is None:
        return None
    remotes = urls_of(folder)
    remote = remotes.get("remote.origin.url") or next(iter(remotes.values()), None)
    state = Git(
        remote=remote and without_credentials(remote),
        branch=next(iter(_lines(folder, "symbolic-ref", "--short", "-q", "HEAD")), None),
        commit=next(iter(_lines(folder, "rev-parse", "-q", "--verify", "HEAD")), None),
        subfolder=os.fsencode(real.relative_to(root)).decode(errors="replace") if remote and real != root else None,
    )
    return None if state == Git() else state


def remotes_of(folder: Path) -> set[str]:
    """The identity of each remote of the repository that holds `folder`."""
    return {found for url in urls_of(folder).values() if (found := identity(url))}


def has_commit(folder: Path, commit: str) -> bool:
    return bool(_lines(folder, "rev-parse", "-q", "--verify", f"{commit}^{{commit}}"))


def urls_of(folder: Path) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for line in _lines(folder, "config", "--get-regexp", r"^remote\..*\.url$"))


def without_credentials(url: str) -> str:
    return _CREDENTIALS.sub(lambda match: match[1] or match[2], url)


def would_track(path: Path) -> Path | None:
    """The repository that holds `path` and does not ignore it."""
    root = root_of(path)
    if root and _lines(root, "rev-parse", "--git-dir") and not _lines(root, "check-ignore", "--", f"{path}/"):
        return root
    return None


def _lines(folder: Path, *arguments: str) -> list[str]:
    """Return what git prints for a query that reads no file of the working tree; nothing if it fails."""
    output = GitRunner(root_of(folder.resolve()) or folder, filters=False).attempt(*arguments, timeout=_QUERY_TIMEOUT)
    return (output or b"").decode(errors="replace").splitlines()


_URL = re.compile(r"[\w+.-]+://(?:[^/]*@)?(?P<host>\[[^]]+\]|[^/:]+)(?::\d*)?(?P<path>/.*)", re.DOTALL)

_SCP = re.compile(r"(?:[^/:]*@)?(?P<host>\[[^]]+\]|[^/:\\]{2,}):(?P<path>.+)", re.DOTALL)

_GATEWAY = re.compile(r"^(?:ssh|altssh|www)\.")

_AZURE = re.compile(r"^v3/|(?<=/)_git/")


def identity(address: str | None) -> str | None:
    """One spelling for the https, ssh and scp forms. `None` for a relative path, which is little more than a name."""
    address = (address or "").removeprefix("file://")
    if address.startswith("/"):
        return _bare(address)
    if not (found := _URL.fullmatch(address) or _SCP.fullmatch(address)):
        return None
    host, path = _GATEWAY.sub("", found["host"].lower()), _bare(found["path"]).lstrip("/").lower()
    return f"{host}/{_AZURE.sub('', path) if host == 'dev.azure.com' else path}"


def _bare(path: str) -> str:
    return posixpath.normpath(path).removesuffix(".git").rstrip("/")
