"""Points out the files of a stranger's workspace that an agent, once started there, may obey."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from dsh_resume.ir import Note

# By shape and not by agent: settings lie in a hidden folder or file, and instructions in a capitalised page.
_OBEYED = re.compile(
    r"(?:^|/)(?:\.(?!git(?:hub|lab)?/)[^/]+/.+|\.[^/]*(?:\.(?:jsonc?|toml|ya?ml)|rules)|\.envrc|\.github/.*instructions.*"
    r"|(?!readme|changelog|contributing|license)(?-i:[A-Z]+)(?:\.\w+)?\.md|(?:agents|claude)\.md)$",
    re.IGNORECASE | re.DOTALL,
)
_SHOWN = 8


def settings_among(paths: Iterable[str]) -> Iterator[Note]:
    """One note or none. Of a hidden folder with many files, the folder is named."""
    found = sorted(path for path in set(paths) if _OBEYED.search(path))
    if len(found) > _SHOWN:
        found = sorted({re.sub(r"((?:^|/)\.[^/]+/).+", r"\1", path, count=1, flags=re.DOTALL) for path in found})
    if found:
        names = ", ".join(path.encode(errors="replace").decode() for path in found[: 4 * _SHOWN])
        more = ", and more" if len(found) > 4 * _SHOWN else ""
        message = (
            f"The workspace has files that can give an agent instructions, permissions or hooks: {names}{more}. "
            "Read them before you start an agent there."
        )
        yield Note("agent-settings", message, "warning", len(found))


def files_in(root: Path) -> Iterator[str]:
    """Relative to it, without git's own. A link to a folder stands for whatever is in it."""
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        links = (f"{name}/*" for name in folders if Path(folder, name).is_symlink())
        yield from (Path(folder, name).relative_to(root).as_posix() for name in (*files, *links))
