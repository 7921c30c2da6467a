"""Runs git safely, asks it about a folder, and compares the addresses of remotes.

No command takes an optional lock, or runs a program that a repository configures.
"""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from dsh_resume.errors import DshError
from dsh_resume.ir import Git
from dsh_resume.system.paths import composed, real_path
from dsh_resume.system.programs import startable

if TYPE_CHECKING:
    from subprocess import Popen

LINK_MODE = "120000"  # the mode of a symbolic link in a tree or in the index

SUBMODULE_MODE = "160000"
COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")

_TIMEOUT = 60
_QUERY_TIMEOUT = 10

_CONFIG_KEYS = r"^(filter\.|hook\..*\.command$|remote\..*\.url$|core\.(autocrlf|eol)$)"

# Of the user's `GIT_*` variables, only those that start with one of these are passed on.
_INHERITED = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH", "GIT_SS", "GIT_ASKPASS")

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

_CREDENTIALS = re.compile(r"^(https?://)[^/]*@|^(\w[\w+.-]*://[^/:@]*):[^/]*(?=@)")
_URL = re.compile(r"[\w+.-]+://(?:[^/]*@)?(?P<host>\[[^]]+\]|[^/:]+)(?::\d*)?(?P<path>/.*)", re.DOTALL)
_SCP = re.compile(r"(?:[^/:]*@)?(?P<host>\[[^]]+\]|[^/:\\]{2,}):(?P<path>.+)", re.DOTALL)
_ON_DRIVE = re.compile(r"[A-Za-z]:[/\\]")
_GATEWAY = re.compile(r"^(?:ssh|altssh|www)\.")  # These subdomains lead to the same repositories as their host.
_AZURE = re.compile(r"^v3/|(?<=/)_git/")  # Azure's ssh and https addresses differ in these parts of the path.


class GitFailed(DshError):
    """Git is missing, failed, or took too long."""


class GitRunner:
    """Runs git in the working tree `root`. `config` has the repository's filters, remotes and line-end settings."""

    def __init__(self, root: Path, *, filters: bool = True) -> None:
        """Read the config, and switch off each filter and hook that it defines.

        `filters=False` skips that, which is safe only for commands that read no file of the working tree.
        """
        self.root = root
        self._settings = dict(_SETTINGS)
        self.config = self._read_config() if filters else {}
        for driver in {key.rpartition(".")[0] for key in self.config if key.startswith("filter.")}:
            self._settings |= {f"{driver}.{key}": "" for key in ("clean", "smudge", "process", "required")}
        for hook in (key.removesuffix(".command") for key in self.config if key.startswith("hook.")):
            self._settings[f"{hook}.enabled"] = "false"  # `core.hooksPath` does not cover a hook in the config.

    def run(
        self, *arguments: str, stdin: bytes = b"", timeout: float | None = _TIMEOUT, protocols: str = "", allow: int = 0
    ) -> bytes:
        """Run a git command and return its output. It may use only the transports in `protocols`, by default none.

        `allow` is an exit code that is no failure.
        """
        import subprocess  # A list of sessions needs this module, but runs no git.

        with self._process(arguments, subprocess.PIPE, subprocess.PIPE, protocols) as process:
            try:
                output, errors = process.communicate(stdin, timeout)
            except subprocess.TimeoutExpired:
                raise GitFailed(f"`git {arguments[0]}` took more than {timeout} seconds.") from None
        if process.returncode not in (0, allow):
            cause = errors.decode(errors="replace").strip().partition("\n")[0].rstrip(".")
            raise GitFailed(f"`git {arguments[0]}` failed: {cause}.", hint="Fix what git reports, and try again.")
        return output

    def attempt(self, *arguments: str, timeout: float = _TIMEOUT) -> bytes | None:
        """Run a git command and return its output, or None if it fails."""
        try:
            return self.run(*arguments, timeout=timeout)
        except GitFailed:
            return None

    @contextmanager
    def reading(self, *arguments: str, stdin: IO[bytes] | None = None) -> Iterator[IO[bytes]]:
        """Run a git command and yield its output as a file. A failure is raised only if that is read to its end."""
        import subprocess

        with self._process(arguments, stdin or subprocess.DEVNULL, subprocess.DEVNULL) as process:
            output = cast(IO[bytes], process.stdout)
            yield output
            at_end = not output.read(1)
            if at_end and process.wait() != 0:
                raise GitFailed(f"`git {arguments[0]}` failed in {self.root}.", hint="Run `git fsck` there.")

    def _read_config(self) -> dict[str, str]:
        output = self.attempt("config", "-z", "--get-regexp", _CONFIG_KEYS) or b""
        settings = (os.fsdecode(setting).partition("\n") for setting in output.split(b"\0") if setting)
        return {key: value for key, _, value in settings}

    @contextmanager
    def _process(
        self, arguments: tuple[str, ...], stdin: IO[bytes] | int, stderr: int, protocols: str = ""
    ) -> Iterator["Popen[bytes]"]:
        """Start git, and kill it if it is still running when the block ends."""
        import subprocess

        try:
            process = subprocess.Popen(
                [startable("git"), "--no-pager", "-C", str(self.root), *arguments],
                env=self._environment(protocols),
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

    def _environment(self, protocols: str) -> dict[str, str]:
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_INHERITED)
        }
        # The settings are passed as variables, since `-c` would split a filter's name at an equals sign.
        for n, (key, value) in enumerate(self._settings.items()):
            env |= {f"GIT_CONFIG_KEY_{n}": key, f"GIT_CONFIG_VALUE_{n}": value}
        env |= _VARIABLES | {"GIT_CONFIG_COUNT": str(len(self._settings))}
        env["GIT_CEILING_DIRECTORIES"] = str(self.root.parent)
        if protocols:
            env["GIT_ALLOW_PROTOCOL"] = protocols
        return env


def root_of(folder: Path) -> Path | None:
    """Return the root of the working tree that holds `folder`, if there is one. This does not run git."""
    return next((parent for parent in (folder, *folder.parents) if os.path.lexists(parent / ".git")), None)


def state_of(folder: Path) -> Git | None:
    """Return the remote, branch and commit of a folder's repository, or None outside a repository or without git."""
    real = Path(real_path(folder))
    root = root_of(real)
    if root is None:
        return None
    remotes = urls_of(folder)
    remote = remotes.get("remote.origin.url") or next(iter(remotes.values()), None)
    state = Git(
        remote=None if remote is None else without_credentials(remote),
        branch=next(iter(_query(folder, "symbolic-ref", "--short", "-q", "HEAD")), None),
        commit=next(iter(_query(folder, "rev-parse", "-q", "--verify", "HEAD")), None),
        subfolder=os.fsencode(composed(real.relative_to(root).as_posix())).decode(errors="replace")
        if real != root
        else None,
    )
    return None if state == Git() else state


def urls_of(folder: Path) -> dict[str, str]:
    """Return the address of each remote of the repository that holds `folder`, by its key in the config."""
    settings = (line.partition(" ") for line in _query(folder, "config", "--get-regexp", r"^remote\..*\.url$"))
    return {key: url for key, _, url in settings}


def remotes_of(folder: Path) -> set[str]:
    """Return the identity of each remote of the repository that holds `folder`."""
    return {remote for url in urls_of(folder).values() if (remote := remote_identity(url))}


def has_commit(folder: Path, commit: str) -> bool:
    """Return whether the repository that holds `folder` has this commit."""
    return bool(_query(folder, "rev-parse", "-q", "--verify", f"{commit}^{{commit}}"))


def commits_among(root: Path, names: Iterable[str]) -> set[str] | None:
    """Return those of these full hashes that are commits of the repository, or None if git cannot tell."""
    lines = "".join(f"{name}\n" for name in names if COMMIT.fullmatch(name))
    try:
        output = GitRunner(root, filters=False).run(
            "cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=lines.encode(), timeout=_QUERY_TIMEOUT
        )
    except GitFailed:
        return None
    return {line.removesuffix(" commit") for line in output.decode().splitlines() if line.endswith(" commit")}


def root_commit_of(folder: Path, commit: str, known: tuple[str, str] | None = None) -> str | None:
    """Return the first commit of a commit's history. With a `known` commit and its root, only what is new is walked."""
    command = ("rev-list", "--first-parent", "--max-parents=0", commit)
    if known and has_commit(folder, known[0]):
        return next(iter(_query(folder, *command, f"^{known[0]}", "--")), known[1])
    return next(iter(_query(folder, *command, "--")), None)


def would_track(path: Path) -> Path | None:
    """Return the root of the repository that holds the folder `path`, unless there is none or it ignores the folder."""
    root = root_of(path)
    if (
        root
        and _query(root, "rev-parse", "--git-dir")
        and not _query(root, "check-ignore", "--", f"{path.as_posix()}/")
    ):
        return root
    return None


def without_credentials(url: str) -> str:
    """Return a URL without its password. An http or https URL also loses its user name, which may be a token."""
    return _CREDENTIALS.sub(lambda match: match[1] or match[2], url)


def remote_identity(address: str | None) -> str | None:
    """Return one spelling for the https, ssh and scp forms of a remote's address.

    A relative path gives None, since it is little more than a name.
    """
    address = (address or "").removeprefix("file://")
    if address.startswith("/"):
        return _normalize_path(address)
    if _ON_DRIVE.match(address):
        return _normalize_path("/" + address.replace("\\", "/").lower())
    match = _URL.fullmatch(address) or _SCP.fullmatch(address)
    if not match:
        return None
    host = _GATEWAY.sub("", match["host"].lower())
    path = _normalize_path(match["path"]).lstrip("/").lower()
    if host == "dev.azure.com":
        path = _AZURE.sub("", path)
    return f"{host}/{path}"


def _normalize_path(path: str) -> str:
    return posixpath.normpath(path).removesuffix(".git").rstrip("/")


def _query(folder: Path, *arguments: str) -> list[str]:
    """Return the lines that git prints for a query that reads no file of the working tree, or none if it fails."""
    output = GitRunner(root_of(folder.resolve()) or folder, filters=False).attempt(*arguments, timeout=_QUERY_TIMEOUT)
    return (output or b"").decode(errors="replace").splitlines()
