"""Reads an agent's settings."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec import Raw

from dsh_resume.sdk.json_text import plain_json
from dsh_resume.sdk.values import shaped

__all__ = ["load_settings"]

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
