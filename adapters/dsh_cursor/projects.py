"""Finds the project of a transcript. Only the name of a folder tells it, and that name has lost all punctuation."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from dsh_resume.sdk import Setup
from dsh_resume.sdk.settings import LayeredSettings

PROJECT = "project"
"""The stream that holds the project's path."""


def slug(path: Path | str) -> str:
    """Return what Cursor makes of a path in the name of a folder."""
    return re.sub(r"[^A-Za-z0-9]+", "-", str(path)).strip("-")


class Projects:
    def __init__(self, setup: Setup) -> None:
        self._here = [setup.cwd, *setup.cwd.parents] if setup.cwd else []
        self._root = Path(setup.home.anchor)
        self._owners = cache(self._owner)

    def owner_of(self, transcript: Path) -> str | None:
        """Return the project's folder, or `None` if no folder here has that name, or several have."""
        holder = next((folder for folder in transcript.parents[:3] if folder.name == "agent-transcripts"), None)
        return self._owners(holder.parent) if holder else None

    def _owner(self, folder: Path) -> str | None:
        if trusted := LayeredSettings(folder / ".workspace-trusted").get("workspacePath", str):
            return trusted
        name = _key(folder.name)
        found = list(islice(_folders_named(name, self._root), 2))
        if len(found) != 1:  # A name in another script leaves no trace, so a subfolder may have its parent's.
            found = [each for each in self._here if _key(each) == name][:1]
        return str(found[0]) if found else None


def _key(path: Path | str) -> str:
    return os.path.normcase(slug(path))


def _folders_named(name: str, folder: Path) -> Iterator[Path]:
    """Yield the folders, from this one down, whose whole path gives this name. Links are not followed."""
    own = _key(folder)
    if own == name:
        yield folder
    if not own or f"{name}-".startswith(f"{own}-"):
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if _key(entry.name) in name and entry.is_dir(follow_symlinks=False):
                    yield from _folders_named(name, Path(entry.path))
