"""Reads the settings of Claude Code that a restore depends on. Of each file, only the keys named here are decoded."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Raw, Struct

from dsh_resume.sdk import shaped
from dsh_resume.sdk.host import is_macos, is_windows

T = TypeVar("T")

MANAGED_DIR = Path(
    "/Library/Application Support/ClaudeCode"
    if is_macos()
    else "C:/Program Files/ClaudeCode"
    if is_windows()
    else "/etc/claude-code"
)
"""The folder of the settings and instructions that an administrator gives to all users."""

_STANDARD_WINDOW = 200_000
_LONG_WINDOW = 1_000_000

_FAMILIES_BY_ALIAS = {
    **{family: (family,) for family in ("opus", "sonnet", "haiku", "fable")},
    **dict.fromkeys(("default", "best"), ("opus",)),
    "opusplan": ("opus", "sonnet"),
}

_FIRST_WITH_LONG_WINDOW = {"opus": (4, 7), "sonnet": (5, 0), "haiku": (5, 0), "fable": (5, 0), "mythos": (5, 0)}

_MODEL_ID = re.compile(r"claude-(?:3-|([a-z]+)-(\d)(?:[-.](\d)(?!\d))?)")
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE")


class _File(Struct, rename="camel"):
    model: Any = None
    env: dict[str, Raw] = {}
    auto_memory_enabled: Any = None
    auto_memory_directory: Any = None
    enabled_plugins: Any = None


class Settings:
    """The settings of a session in `cwd`: the managed, local, project and user files, and then the environment."""

    def __init__(self, config_dir: Path, cwd: Path, env: Mapping[str, str]) -> None:
        paths = (
            *sorted(MANAGED_DIR.glob("managed-settings.d/*.json"), reverse=True),
            MANAGED_DIR / "managed-settings.json",
            cwd / ".claude/settings.local.json",
            cwd / ".claude/settings.json",
            config_dir / "settings.json",
        )
        self._files = [file for path in paths if (file := load_json(path, _File))]
        self._env = env

    @property
    def has_other_endpoint(self) -> bool:
        """Return whether requests go to a server other than Anthropic's own."""
        url = self._variable("ANTHROPIC_BASE_URL")
        return bool(url) and url.rstrip("/") != "https://api.anthropic.com"

    @property
    def window(self) -> int:
        """Return the context window of the configured model."""
        limit = shaped(self._variable("CLAUDE_CODE_MAX_CONTEXT_TOKENS"), int) or 0
        if limit > 0 and self._is_set("DISABLE_COMPACT"):
            return limit
        configured = (
            self._variable("ANTHROPIC_MODEL"),
            self._first("model"),
            self._variable("ANTHROPIC_DEFAULT_MODEL"),
        )
        model = next((str(name).strip().lower() for name in configured if name), "default")
        return min(self._window_of(name, limit) for name in self._resolved(model))

    @property
    def has_memory(self) -> bool:
        return self._first("auto_memory_enabled") is not False and not self._is_set("CLAUDE_CODE_DISABLE_AUTO_MEMORY")

    @property
    def memory_dir(self) -> str | None:
        return shaped(self._first("auto_memory_directory"), str)

    @property
    def plugins(self) -> list[str]:
        """Return the names of the enabled plugins, each as `NAME@MARKETPLACE`."""
        tables = (shaped(file.enabled_plugins, dict[str, Any]) or {} for file in reversed(self._files))
        switches = {name: enabled for table in tables for name, enabled in table.items()}
        return [name for name, enabled in switches.items() if enabled]

    def _resolved(self, model: str) -> Iterator[str]:
        """Yield the models that a name stands for. An alias stays as it is unless the user has mapped it."""
        if model not in _FAMILIES_BY_ALIAS:
            yield model
        for family in _FAMILIES_BY_ALIAS.get(model, ()):
            yield self._variable(f"ANTHROPIC_DEFAULT_{family.upper()}_MODEL").lower() or family

    def _window_of(self, model: str, limit: int) -> int:
        """Return a model's window. `limit` is what the user has set for a model that Claude Code does not know."""
        long = _STANDARD_WINDOW if self._is_set("CLAUDE_CODE_DISABLE_1M_CONTEXT") else _LONG_WINDOW
        if "[1m]" in model and long == _LONG_WINDOW:
            return long
        if model.removesuffix("[1m]") in _FAMILIES_BY_ALIAS:  # In a cloud, an alias may stand for an older model.
            return _STANDARD_WINDOW if any(self._is_set(f"CLAUDE_CODE_USE_{cloud}") for cloud in _CLOUDS) else long
        if known := _MODEL_ID.search(model):
            family, major, minor = known.groups("0")
            first = _FIRST_WITH_LONG_WINDOW.get(family)
            return long if first and (int(major), int(minor)) >= first else _STANDARD_WINDOW
        # Claude Code assumes the long window for a foreign model, but few have it.
        return limit if limit > 0 else _STANDARD_WINDOW

    def _first(self, key: str) -> object:
        return next((value for file in self._files if (value := getattr(file, key)) is not None), None)

    def _variable(self, name: str) -> str:
        for file in self._files:
            if name in file.env:
                value = shaped(file.env[name], object)
                return "" if value is None else str(value).strip()
        return self._env.get(name, "").strip()

    def _is_set(self, name: str) -> bool:
        return self._variable(name).lower() in ("1", "true", "yes", "on")


def load_json(path: Path, kind: type[T]) -> T | None:
    """Decode a JSON file as a `kind`. Return `None` if it is absent or broken."""
    try:
        return shaped(Raw(path.read_bytes()), kind)
    except OSError:
        return None
