"""Reads what pi's settings say about sessions and the model. API keys are in the same files, and are never decoded."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec import Raw

from dsh_pi.records import Record
from dsh_resume.sdk import Setup, shaped

T = TypeVar("T")

_STRING = rb'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(_STRING + rb"|//[^\n]*")
_TRAILING_COMMA = re.compile(_STRING + rb"|,(?=\s*[}\]])")


class _Settings(Record):
    default_provider: str | None = None
    default_model: str | None = None
    session_dir: str | None = None
    default_project_trust: Any = None
    skills: Any = None


class Model(NamedTuple):
    """A model, as pi's settings name it."""

    provider: str
    id: str


class Settings:
    """The settings in force in `cwd`, where a trusted project's override the user's. A broken file counts as absent."""

    def __init__(self, setup: Setup, cwd: Path | None = None) -> None:
        self._setup, self._cwd = setup, cwd
        self.agent_dir = self._path(setup.env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
        self._user = load(self.agent_dir / "settings.json", _Settings) or _Settings()
        self._project = (load(cwd / ".pi" / "settings.json", _Settings) if cwd else None) or _Settings()

    @property
    def flat_dir(self) -> Path | None:
        """Return the one folder for all sessions, if pi is set to use that in place of a folder for each project."""
        from_env = self._setup.env.get("PI_CODING_AGENT_SESSION_DIR")
        folder = from_env or self._project.session_dir or self._user.session_dir
        return self._path(folder) if folder else None

    @property
    def session_dir(self) -> Path:
        """Return the folder in which pi itself looks for sessions."""
        return self.flat_dir or self.agent_dir / "sessions"

    @cached_property
    def is_trusted(self) -> bool:
        """Return whether pi is known to load the project's `.pi` folder. Only `sessionDir` needs no trust.

        The decision for the nearest folder holds. Without one, pi asks on a terminal, and otherwise does not trust.
        """
        if self._cwd is None:
            return False
        stored = load(self.agent_dir / "trust.json", dict[str, bool | None]) or {}
        decisions = {os.path.normcase(folder): decision for folder, decision in stored.items()}
        real = Path(os.path.realpath(self._cwd))
        found = (decisions.get(os.path.normcase(folder)) for folder in (real, *real.parents))
        default: bool = self._user.default_project_trust == "always"
        return next((decision for decision in found if decision is not None), default)

    @property
    def model(self) -> Model | None:
        project = self._project if self.is_trusted else _Settings()
        provider = project.default_provider or self._user.default_provider
        name = project.default_model or self._user.default_model
        return Model(provider, name) if provider and name else None

    @property
    def skill_paths(self) -> list[Path]:
        """Return the files and folders that the `skills` settings name. Their exclusions are not applied."""
        layers = [(self._user, self.agent_dir)]
        if self._cwd and self.is_trusted:
            layers.append((self._project, self._cwd / ".pi"))
        return [
            self._path(text.removeprefix("+"), folder)
            for layer, folder in layers
            for text in shaped(layer.skills, list[str]) or ()
            if not text.startswith(("!", "-"))
        ]

    def _path(self, text: str, folder: Path | None = None) -> Path:
        if text == "~" or text.startswith("~/"):
            return self._setup.home / text[2:]
        return ((folder or self._cwd or Path()) / text).absolute()


def load(path: Path, kind: type[T]) -> T | None:
    """Decode a JSON file that may have comments and trailing commas. Return `None` if it is absent or broken."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    return shaped(Raw(_TRAILING_COMMA.sub(rb"\1", _COMMENT.sub(rb"\1", data))), kind)
