"""Knows the files that a workspace never holds: agents' logins, the rest of a home folder, and filtered files.

A capture leaves them out. `held_by` finds them in a workspace that an earlier release stored.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dsh_resume.ir.workspace import Privacy, Workspace
from dsh_resume.system.user import User
from dsh_resume.workspace import paths
from dsh_resume.workspace.checkout import filters_among
from dsh_resume.workspace.git import GitFailed, GitRunner, root_of
from dsh_resume.workspace.objects import Object, new_files

HOME_FOLDER = r"(?:(?:(?:/var)?/home|(?:[A-Za-z]:|/mnt/[a-z])?/Users)/[^/\n]{1,64}|/root)"
"""A pattern for the usual paths of home folders, with `/` between their parts."""

# Agents that have no adapter are listed too, since any agent may be started in a folder that holds another's files.
_AGENT_FOLDERS = (
    r"\.(?:claude|codex|pi/agent|gemini|qwen|kimi|kimi-code|copilot|codebuddy|cline(?:/data)?|cursor|synapse|dsh)"
    r"|\.(?:config|local/share)/(?:opencode|kilo|cursor|github-copilot|gh)"
)
_FOLDER_VARIABLES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "PI_CODING_AGENT_DIR", "COPILOT_HOME", "DSH_HOME")
# These are logins wherever they lie, these in any agent's folder, and these in the one that is the user's own.
_ANYWHERE = (
    r"\.claude\.json[^/]*|\.credentials\.(?:json|yaml)[^/]*"
    r"|(?:oauth_creds|gemini-credentials|google_accounts|mcp-auth|(?:mcp|a2a)-oauth-tokens[^/]*)\.json"
)
_IN_AGENT_FOLDER = r"(?:auth|oauth|secrets|hosts|apps)\.(?:json|yml)[^/]*|credentials/.+|\.env"
_IN_USERS_FOLDER = r"(?:settings|models|providers|config|mcp|mcp-config|opencode)\.(?:jsonc?|toml)[^/]*"

_HARMLESS_FILTERS = ("", "lfs")  # LFS moves large files elsewhere, and hides nothing.


class PrivateFiles:
    """Tells which files of the workspace at `root` are private. It remembers what git has answered."""

    def __init__(self, root: Path, user: User) -> None:
        self._root, self._home = root, user.home.resolve()
        own = [rf"{re.escape(self._home.as_posix())}/(?:{_AGENT_FOLDERS})"]
        moved = filter(None, map(user.env.get, _FOLDER_VARIABLES))
        own += (re.escape(user.expand(folder).resolve().as_posix()) for folder in moved)
        self._login = re.compile(
            rf"(?:.*/(?:{_ANYWHERE}|(?:{_AGENT_FOLDERS})/(?:{_IN_AGENT_FOLDER}))"
            rf"|(?:{'|'.join(own)})/(?:{_IN_AGENT_FOLDER}|{_IN_USERS_FOLDER}))",
            re.IGNORECASE | re.DOTALL,
        )
        self._is_filtered: dict[str, bool] = {}

    @property
    def home(self) -> str | None:
        """The home folder's path in the workspace, which is `.` for the root, or None if it lies outside."""
        return self._home.relative_to(self._root).as_posix() if self._home.is_relative_to(self._root) else None

    def is_login(self, path: str) -> bool:
        """Return whether an agent keeps its login or its keys in this file."""
        return bool(self._login.fullmatch(f"{self._root.as_posix().rstrip('/')}/{path}"))

    def filtered(self, candidates: Collection[str]) -> set[str]:
        """Return the files that a git filter applies to, in whichever repository each lies. No filter is run."""
        by_folder: dict[Path, list[str]] = {}
        for path in candidates:
            if path not in self._is_filtered and paths.is_safe(path):
                self._is_filtered[path] = False
                by_folder.setdefault((self._root / path).parent, []).append(path)
        by_repository: dict[Path, dict[str, str]] = {}
        for folder, files in by_folder.items():
            if repository := root_of(folder):
                names = {(self._root / path).relative_to(repository).as_posix(): path for path in files}
                by_repository.setdefault(repository, {}).update(names)
        for repository, names in by_repository.items():
            self._is_filtered.update((names[name], True) for name in _filtered_in(repository, names))
        return {path for path in candidates if self._is_filtered.get(path)}

    def logins_in(self, git_objects: Sequence[Object]) -> set[str]:
        """Return the paths of the login files whose content is among the objects of some commits."""
        return set(filter(self.is_login, new_files(git_objects)))

    def held_by(self, state: Workspace, *, home: str | None, touched: Collection[str]) -> dict[str, Privacy]:
        """Return the private files among a saved workspace's changes. `home` is the home folder's path in it."""
        stored = {change.path: change for change in state.changes if change.file or change.staged}
        found: dict[str, Privacy] = {}
        if state.git and home:
            untracked = (path for path, change in stored.items() if change.kind == "untracked")
            found |= {path: "home" for path in untracked if is_within(path, home) and path not in touched}
        with suppress(GitFailed):  # Without git, only the names can tell.
            found |= dict.fromkeys(self.filtered(stored), "filter")
        return found | dict.fromkeys(filter(self.is_login, stored), "login")


def is_within(path: str, folder: str) -> bool:
    """Return whether a path of a workspace lies in one of its folders."""
    return folder == "." or path.startswith(f"{folder}/")


def _filtered_in(repository: Path, names: Iterable[str]) -> list[str]:
    try:
        drivers = filters_among(GitRunner(repository, filters=False), names)
    except GitFailed:
        if (repository / ".gitattributes").exists():
            raise
        return []  # It is a stray `.git`.
    return [name for name, driver in drivers.items() if driver not in _HARMLESS_FILTERS]
