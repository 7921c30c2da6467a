"""Reads Synapse's settings.

Its files hold API keys, so nothing but paths, names and a window leaves this module.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Raw

from dsh_resume.ir import ContextItem
from dsh_resume.sdk import Setup, shaped
from dsh_synapse.messages import section

FOLDER = ".synapse"

CHAT_COMPLETIONS = "openai"
"""The name of the provider behind any endpoint that speaks OpenAI's protocols."""

_OTHER_PROTOCOLS = ("anthropic", "google")

# In thinking mode these models refuse a history with a response that has no `reasoning_content`.
_NEEDS_REASONING = re.compile(r"deepseek|kimi|moonshot|mimo", re.IGNORECASE)

_VARIABLES = {
    "workspace": "WORKSPACE",
    "checkpoint_path": "CHECKPOINT_PATH",
    "sessions_path": "SESSIONS_PATH",
    "project_catalog_path": "PROJECT_CATALOG_PATH",
    "models_config_path": "AGENT_MODELS_CONFIG",
    "models_json": "MODELS_JSON",
    "active_model": "AGENT_ACTIVE_MODEL",
    "model": "MODEL",
    "openai_base_url": "OPENAI_BASE_URL",
    "virtual_mode": "VIRTUAL_MODE",
    "enable_memory": "AGENT_ENABLE_MEMORY",
    "memory_paths": "MEMORY_PATHS",
    "skills_paths": "SKILLS_PATHS",
    "enable_mcp": "AGENT_ENABLE_MCP",
    "mcp_config_path": "AGENT_MCP_CONFIG",
    "mcp_servers_json": "MCP_SERVERS_JSON",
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
    def names_a_workspace(self) -> bool:
        """Return whether a setting chooses the workspace, so that Synapse does not take the folder it is started in."""
        return bool(self._string("workspace"))

    def profile_of(self, model: str) -> str | None:
        """Return the name of a profile that has this model: the default one if it does."""
        default, profiles = self._profiles
        return next((name for name in (default, *profiles) if profiles.get(name, {}).get("model") == model), None)

    @property
    def window(self) -> int | None:
        sizes = (shaped(self._profile.get(key), int) for key in ("context_window", "contextwindow", "max_input_tokens"))
        return next((size for size in sizes if size and size > 0), None)

    @property
    def provider(self) -> str | None:
        provider, colon, _ = self._model.partition(":")
        if not colon:
            return None
        return provider if provider.startswith(_OTHER_PROTOCOLS) else CHAT_COMPLETIONS

    @property
    def needs_reasoning(self) -> bool:
        url = self._profile.get("base_url") or self._string("openai_base_url")
        return self.provider in (None, CHAT_COMPLETIONS) and bool(_NEEDS_REASONING.search(f"{self._model} {url}"))

    def working_context(self) -> Iterator[ContextItem]:
        """Yield the instruction and memory files, the skills and the MCP servers that a thread has here."""
        if _text(instructions := self.workspace / "AGENTS.md").strip():
            yield ContextItem("instructions", str(instructions))
        # With virtual paths, Synapse looks for the full paths of these below the workspace, and so loads none.
        if not self._flag("virtual_mode", default=True):
            if self._flag("enable_memory", default=False):
                paths = self._paths("memory_paths", ["MEMORY.md", f"{FOLDER}/MEMORY.md"])
                yield from (ContextItem("memory", str(path)) for path in paths if _text(path))
            for folder in self._paths("skills_paths", ["skills"]):
                yield from (ContextItem("skill", path.parent.name) for path in sorted(folder.glob("*/SKILL.md")))
        if self._flag("enable_mcp", default=True):
            yield from (ContextItem("mcp", name) for name, enabled in self._mcp_servers().items() if enabled)

    @property
    def _model(self) -> str:
        return str(self._profile.get("model") or self._string("model"))

    def _mcp_servers(self) -> dict[str, bool]:
        """Return whether each server is enabled. A file holds a list of servers, one under `servers`, or one server."""
        servers = {}
        for text in (*self._layers("mcp_config_path", "mcp.json"), self._string("mcp_servers_json")):
            config = _object(text)
            listed = shaped(config.get("servers") or Raw(text.encode(errors="replace")), list[Any]) or [config]
            for server in listed:
                match server:
                    case {"name": str(name), **rest}:
                        servers[name.strip()] = bool(rest.get("enabled", True))
        return servers

    def _layers(self, key: str, name: str) -> list[str]:
        """Return the text of the file that a setting names, or else of the user's and the project's file `name`."""
        configured = self._path(key)
        return [_text(path) for path in ([configured] if configured else [folder / name for folder in self._folders])]

    @property
    def _profile(self) -> dict[str, Any]:
        """Return the settings of the model that a new thread will use."""
        default, profiles = self._profiles
        return profiles.get(default, {})

    @cached_property
    def _profiles(self) -> tuple[str, dict[str, dict[str, Any]]]:
        """Return the name of the default profile, and the settings of each profile."""
        texts = self._layers("models_config_path", "models.json")
        configs = [_object(text) for text in (*texts, self._string("models_json"))]
        names = [name for config in configs for name in section(config, "models")]
        defaults = [config["default"] for config in configs if config.get("default") in names]
        profiles: dict[str, dict[str, Any]] = {name: {} for name in names}
        for config in configs:
            for name, profile in profiles.items():
                profile |= section(section(config, "models"), name)
        return self._string("active_model") or next(iter(defaults[::-1] + names), ""), profiles

    @cached_property
    def _values(self) -> dict[str, object]:
        """Return the settings by key. `settings.json` overrides `.env`, which overrides the environment."""
        dotenv = _text(self.workspace / ".env") or _text(self._setup.home / ".env")
        env = {**self._setup.env, **{name: "".join(value) for name, *value in _ASSIGNMENT.findall(dotenv)}}
        scopes = [{key: env.get(name) for key, name in _VARIABLES.items()}]
        scopes += (_object(_text(folder / "settings.json")) for folder in self._folders)
        return {key: scope[key] for scope in scopes for key in _VARIABLES if scope.get(key) not in (None, "")}

    def _string(self, key: str) -> str:
        return shaped(self._values.get(key), str) or ""

    def _flag(self, key: str, *, default: bool) -> bool:
        return str(self._values.get(key, default)).lower() in ("true", "1", "yes", "on")

    def _paths(self, key: str, default: list[str]) -> list[Path]:
        """Return a setting that lists paths. A variable holds the list as JSON."""
        value = self._values.get(key, default)
        names = shaped(Raw(value.encode(errors="replace")) if isinstance(value, str) else value, list[str]) or []
        return [self.workspace / name for name in names if "\0" not in name]

    def _path(self, key: str) -> Path | None:
        text = self._string(key)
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
