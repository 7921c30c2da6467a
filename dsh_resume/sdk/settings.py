"""Reads an agent's settings."""

from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Raw

from dsh_resume.sdk.json_text import plain_json
from dsh_resume.sdk.values import shaped

__all__ = ["LayeredSettings", "load_settings"]

T = TypeVar("T")


def load_settings(path: Path, kind: type[T]) -> T | None:
    """Return a file of settings as a `kind`, or `None` if it is absent or broken.

    It is TOML if its name says so, and otherwise JSON that may have comments and trailing commas. Give `kind` only the
    fields that are needed: keys are often in the same file.
    """
    with suppress(OSError, ValueError, RecursionError):
        text = path.read_text("utf-8-sig", "replace")
        if path.suffix == ".toml":
            import tomllib

            return shaped(tomllib.loads(text), kind)
        return shaped(Raw(text.encode()), kind) or shaped(Raw(plain_json(text).encode()), kind)
    return None


class LayeredSettings:
    """Files of settings, of which each overrides those before it. A wrong value costs only itself."""

    def __init__(self, *paths: Path) -> None:
        self._layers = [load_settings(path, dict[str, Any]) for path in reversed(paths)]

    def get(self, key: str, kind: type[T]) -> T | None:
        """Return the value at a dotted key, from the last file that has one of this kind."""
        values = (shaped(value, kind) for value in self._values(key))
        return next((value for value in values if value is not None), None)

    def texts(self, key: str) -> list[str]:
        """Return the value of a setting that may be one text or a list of them."""
        return self.get(key, list[str]) or [text for text in [self.get(key, str)] if text]

    def keys(self, key: str) -> list[str]:
        """Return the keys that the object at a dotted key has in any file."""
        return sorted({name for value in self._values(key) if isinstance(value, dict) for name in value})

    def _values(self, key: str) -> list[Any]:
        values: list[Any] = self._layers
        for name in key.split("."):
            values = [value[name] for value in values if isinstance(value, dict) and name in value]
        return values
