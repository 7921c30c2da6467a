"""Reads what pi's settings say about sessions and the model. API keys are in the same files, and are never decoded."""

import re
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import Raw

from dsh_pi.records import Record
from dsh_resume.sdk import Setup, shaped

T = TypeVar("T")

_CUSTOM_MODEL_WINDOW = 128_000  # pi assumes this for a model in `models.json` that states none.
_STRING = rb'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(_STRING + rb"|//[^\n]*")
_TRAILING_COMMA = re.compile(_STRING + rb"|,(?=\s*[}\]])")


class _Settings(Record):
    default_provider: str | None = None
    default_model: str | None = None
    session_dir: str | None = None


class _ModelEntry(Record):
    id: str = ""
    context_window: int | None = None


class _Provider(Record):
    models: tuple[_ModelEntry, ...] = ()
    model_overrides: dict[str, _ModelEntry] | None = None


class _Models(Record):
    providers: dict[str, Raw]


class Model(NamedTuple):
    """A model, as pi's settings name it."""

    provider: str
    id: str


class Settings:
    """The settings in force in `cwd`, where the project's override the user's. A broken file counts as absent."""

    def __init__(self, setup: Setup, cwd: Path | None = None) -> None:
        self._setup, self._cwd = setup, cwd
        self.agent_dir = self._path(setup.env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
        self._user = _load(self.agent_dir / "settings.json", _Settings) or _Settings()
        self._project = (_load(cwd / ".pi" / "settings.json", _Settings) if cwd else None) or _Settings()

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

    @property
    def model(self) -> Model | None:
        provider = self._project.default_provider or self._user.default_provider
        name = self._project.default_model or self._user.default_model
        return Model(provider, name) if provider and name else None

    @property
    def window(self) -> int | None:
        """Return the default model's context window.

        It is unknown for a built-in model without an override, since that list is part of pi's code.
        """
        model, models = self.model, _load(self.agent_dir / "models.json", _Models)
        provider = shaped(models.providers.get(model.provider), _Provider) if model and models else None
        if not model or not provider:
            return None
        override = (provider.model_overrides or {}).get(model.id, _ModelEntry()).context_window
        listed = (entry.context_window or _CUSTOM_MODEL_WINDOW for entry in provider.models if entry.id == model.id)
        window = override or next(listed, 0)
        return window if window > 0 else None

    def _path(self, text: str) -> Path:
        if text == "~" or text.startswith("~/"):
            return self._setup.home / text[2:]
        return ((self._cwd or Path()) / text).absolute()


def _load(path: Path, kind: type[T]) -> T | None:
    """Decode a JSON file that may have comments and trailing commas. Return `None` if it is absent or broken."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    return shaped(Raw(_TRAILING_COMMA.sub(rb"\1", _COMMENT.sub(rb"\1", data))), kind)
