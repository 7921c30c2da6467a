"""Claude Code's settings, as far as a restore depends on them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Raw, Struct

from dsh_resume.sdk import shaped

T = TypeVar("T")

_STANDARD_WINDOW, _LONG_WINDOW = 200_000, 1_000_000


class _Settings(Struct):
    model: str | None = None
    env: dict[str, Any] = {}


def load(path: Path, kind: type[T]) -> T | None:
    """A JSON file as a `kind`; `None` if it is absent or broken."""
    try:
        return shaped(Raw(path.read_bytes()), kind)
    except OSError:
        return None


def window(config_dir: Path, cwd: Path, env: Mapping[str, str]) -> int:
    """The window that every Claude model has, unless the configured one asks for the long window by name."""
    paths = (cwd / ".claude/settings.local.json", cwd / ".claude/settings.json", config_dir / "settings.json")
    layers = [settings for path in paths if (settings := load(path, _Settings))]
    choices = (
        *(settings.env.get("ANTHROPIC_MODEL") for settings in layers),
        env.get("ANTHROPIC_MODEL"),
        *(settings.model for settings in layers),
    )
    model = next((str(choice) for choice in choices if choice), "")
    return _LONG_WINDOW if model.lower().endswith("[1m]") else _STANDARD_WINDOW
