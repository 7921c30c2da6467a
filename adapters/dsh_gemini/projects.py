"""Maps a project to its folder of sessions, and back.

The folder is named after the project's last part, and holds the project's path in a marker. An older release named it
after the hash of that path, and left no marker.
"""

import hashlib
import os
import re
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path

from msgspec import Struct

MARKER = ".project_root"

_HASH = re.compile(r"[0-9a-f]{64}")


class _Registry(Struct):
    projects: dict[str, str] = {}


def project_hash(cwd: Path | str) -> str:
    return hashlib.sha256(os.fsencode(cwd)).hexdigest()


def is_hashed(folder: Path) -> bool:
    return _HASH.fullmatch(folder.name) is not None


class Projects:
    """The projects below `root`. `here` is one more that may own a hashed folder."""

    def __init__(self, root: Path, here: Path | None) -> None:
        self.root, self._here = root, here

    def owner_of(self, session: Path) -> str | None:
        """Return the project of a session's file, if its place tells."""
        if session.parent.name != "chats":
            return None
        folder = session.parent.parent
        return _marked_owner(folder) or self._unmarked.get(folder.name)

    def folder_for(self, cwd: Path) -> Path:
        """Return the folder in which Gemini CLI will find a new session of `cwd`."""
        folder, older = self._named_folder(os.path.normcase(cwd)), self.root / project_hash(cwd)
        # It copies the older folder only into an empty one, so a file there would hide the user's older sessions.
        is_empty = all(path.name == MARKER for path in folder.glob("*"))
        return older if is_empty and older.is_dir() else folder

    def _named_folder(self, cwd: str) -> Path:
        registry = self._registry()
        if cwd in registry and self._is_free(registry[cwd], cwd):
            return self.root / registry[cwd]
        for folder in sorted(self.root.glob("*")):
            if _marked_owner(folder) == cwd and not is_hashed(folder):
                return folder
        slug = re.sub(r"[^a-z0-9]+", "-", Path(cwd).name.lower()).strip("-") or "project"
        names = (f"{slug}-{number}" if number else slug for number in count())
        return self.root / next(name for name in names if name not in registry.values() and self._is_free(name, cwd))

    def _is_free(self, name: str, cwd: str) -> bool:
        """Return whether no other project has this name, here or among the checkpoints."""
        return all(_marked_owner(base / name) in (None, cwd) for base in (self.root, self.root.parent / "history"))

    def _registry(self) -> dict[str, str]:
        from dsh_resume.sdk.settings import load_settings

        projects = (load_settings(self.root.parent / "projects.json", _Registry) or _Registry()).projects
        return {cwd: name for cwd, name in projects.items() if re.fullmatch(r"[a-z0-9-]+", name)}

    @cached_property
    def _unmarked(self) -> dict[str, str]:
        """The known projects, by the names that their folders may have."""
        registry = self._registry()
        known = [*registry, *map(_marked_owner, self.root.glob("*")), self._here]
        return {project_hash(cwd): str(cwd) for cwd in known if cwd} | {name: cwd for cwd, name in registry.items()}


def _marked_owner(folder: Path) -> str | None:
    with suppress(OSError):
        return (folder / MARKER).read_text("utf-8-sig", "replace").strip() or None
    return None
