"""Reads Synapse's settings.

Its files hold API keys, so nothing but paths, a provider's name and a window leaves this module.
"""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Raw

from dsh_resume.sdk import Setup, shaped
from dsh_synapse.messages import section

FOLDER = ".synapse"
_VARIABLES = {
    "checkpoint_path": "CHECKPOINT_PATH",
    "sessions_path": "SESSIONS_PATH",
    "project_catalog_path": "PROJECT_CATALOG_PATH",
    "models_config_path": "AGENT_MODELS_CONFIG",
    "models_json": "MODELS_JSON",
    "active_model": "AGENT_ACTIVE_MODEL",
}
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"(.*?)"|'(.*?)'|(.*?))(?:[ \t]+#.*)?[ \t]*$""", re.MULTILINE
)


class Settings:
    """The settings as Synapse sees them in `workspace`. A file that cannot be read counts as empty."""

    def __init__(self, setup: Setup, workspace: Path) -> None:
        self._setup, self.workspace = setup, workspace
        self._user_folder = setup.session_dir or setup.home / FOLDER
        self._folders = (self._user_folder, workspace / FOLDER)

    @property
    def checkpoints(self) -> Path:
        return self._path("checkpoint_path") or self.workspace / FOLDER / "checkpoints.sqlite"

    @property
    def sessions(self) -> Path:
        return self._path("sessions_path") or self.workspace / FOLDER / "sessions.sqlite"

    @property
    def catalog(self) -> Path:
        return self._path("project_catalog_path") or self._user_folder / "catalog.sqlite"

    @property
    def window(self) -> int | None:
        sizes = (shaped(self._profile.get(key), int) for key in ("context_window", "contextwindow", "max_input_tokens"))
        return next((size for size in sizes if size and size > 0), None)

    @property
    def provider(self) -> str | None:
        provider, colon, _ = str(self._profile.get("model")).partition(":")
        return provider if colon else None

    @cached_property
    def _profile(self) -> dict[str, Any]:
        """Return the settings of the model that a new thread will use."""
        configured = self._path("models_config_path")
        paths = [configured] if configured else [folder / "models.json" for folder in self._folders]
        texts = [_text(path) for path in paths]
        configs = [_object(text) for text in (*texts, self._values.get("models_json", ""))]
        names = [name for config in configs for name in section(config, "models")]
        defaults = [config["default"] for config in configs if config.get("default") in names]
        name = self._values.get("active_model") or next(iter(defaults[::-1] + names), "")
        profile: dict[str, Any] = {}
        for config in configs:
            profile |= section(section(config, "models"), name)
        return profile

    @cached_property
    def _values(self) -> dict[str, str]:
        """Return the settings by key. `settings.json` overrides `.env`, which overrides the environment."""
        dotenv = _text(self.workspace / ".env") or _text(self._setup.home / ".env")
        env = {**self._setup.env, **{name: "".join(value) for name, *value in _ASSIGNMENT.findall(dotenv)}}
        scopes = [{key: env.get(name) for key, name in _VARIABLES.items()}]
        scopes += (_object(_text(folder / "settings.json")) for folder in self._folders)
        return {key: text for scope in scopes for key in _VARIABLES if (text := shaped(scope.get(key), str))}

    def _path(self, key: str) -> Path | None:
        text = self._values.get(key)
        if not text or "\0" in text:
            return None
        return self._setup.home / text[2:] if text.startswith("~/") else self.workspace / text


def _text(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            return path.read_text(encoding="utf-8-sig", errors="replace")
    return ""


def _object(text: str) -> dict[str, Any]:
    return shaped(Raw(text.encode(errors="replace")), dict[str, Any]) or {}
