"""Reads the settings of Claude Code that a restore depends on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Raw, Struct

from dsh_resume.sdk import shaped

T = TypeVar("T")

_STANDARD_WINDOW = 200_000
_LONG_WINDOW = 1_000_000


class _Settings(Struct):
    model: str | None = None
    env: dict[str, Any] = {}


def load_json(path: Path, kind: type[T]) -> T | None:
    """Decode a JSON file as a `kind`. Return `None` if it is absent or broken."""
    try:
        return shaped(Raw(path.read_bytes()), kind)
    except OSError:
        return None


def window(config_dir: Path, cwd: Path, env: Mapping[str, str]) -> int:
    """Return the context window that every Claude model has, unless the configured model names the long one."""
    paths = (cwd / ".claude/settings.local.json", cwd / ".claude/settings.json", config_dir / "settings.json")
    scopes = [settings for path in paths if (settings := load_json(path, _Settings))]
    models = (
        *(settings.env.get("ANTHROPIC_MODEL") for settings in scopes),
        env.get("ANTHROPIC_MODEL"),
        *(settings.model for settings in scopes),
    )
    model = next((str(name) for name in models if name), "")
    return _LONG_WINDOW if model.lower().endswith("[1m]") else _STANDARD_WINDOW
