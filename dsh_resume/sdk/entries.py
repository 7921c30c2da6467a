"""Entry points, as `importlib.metadata` finds them. Loading that module alone takes a tenth of a short command."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path


def entry_points(group: str) -> list[tuple[str, str]]:
    """Each name with its `module:attribute`, sorted by name."""
    return sorted(_in_folders(group) if _all_in_folders() else _anywhere(group), key=lambda entry: entry[0])


def _all_in_folders() -> bool:
    """False with a zip file, an egg or a bundler's own finder."""
    return not any(each.endswith(".egg") or Path(each).is_file() for each in map(str, sys.path)) and all(
        finder is PathFinder or not hasattr(finder, "find_distributions") for finder in sys.meta_path
    )


def _anywhere(group: str) -> Iterator[tuple[str, str]]:
    from importlib import metadata

    return ((entry.name, entry.value) for entry in metadata.entry_points(group=group))


def _in_folders(group: str) -> Iterator[tuple[str, str]]:
    for folder in _distributions():
        with suppress(OSError):
            text = Path(folder, "entry_points.txt").read_text("utf-8", "replace")
            section = None
            for line in map(str.strip, text.splitlines() if group in text else ()):
                if line.startswith("["):
                    section = line.strip("[]")
                elif section == group and "=" in line and not line.startswith("#"):
                    name, _, value = line.partition("=")
                    yield name.strip(), value.partition("[")[0].strip()


def _distributions() -> list[str]:
    """Their folders of metadata. One that is installed twice counts where it comes first."""
    found: dict[str, str] = {}
    for place in sys.path:
        with suppress(OSError), os.scandir(place or ".") as entries:
            for entry in entries:
                stem, _, suffix = entry.name.lower().rpartition(".")
                if suffix in ("dist-info", "egg-info"):
                    found.setdefault(re.sub(r"[_.]+", "_", stem.partition("-")[0]), entry.path)
    return list(found.values())
