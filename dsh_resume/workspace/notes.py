"""Notes on a saved workspace: what it lacks, and which of its files an agent may obey."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from dsh_resume.ir import Note, Report, Tally
from dsh_resume.ir.workspace import Reason, Workspace


def tally(kind: str, sentence: str) -> Tally:
    return Tally(f"workspace-{kind}", "warning", f"{sentence}: {{which}}.", f"{sentence} ({{n}}): {{which}}.")


SKIPPED: dict[Reason, Tally] = {
    "secret": tally("secret", "Likely secrets are not kept"),
    "submodule": tally("submodule", "Submodules are not kept; `git submodule update --init` fetches them"),
    "repository": tally("repository", "Nested repositories are not kept"),
    "unreadable": tally("unreadable", "Files that could not be read are not kept"),
    "name": tally("name", "Files with names that cannot be stored are not kept"),
}

_REFERENCE = tally("reference", "Over the size limit, only a checksum is kept")

_CONFLICT = tally("conflict", "A merge in progress is not kept, only its files with their conflict markers")

_PARTIAL = "There are too many commits that no remote has to keep them all. The rest are only in the repository."


def shortcomings(state: Workspace) -> Report:
    report = Report()
    for each in state.skipped:
        report.count(SKIPPED[each.reason], each.path)
    for change in state.changes:
        if any(blob and blob.reference for blob in (change.file, change.staged)):
            report.count(_REFERENCE, change.path)
    for path in state.git.conflicts if state.git else ():
        report.count(_CONFLICT, path)
    if state.git and state.git.partial:
        report.add(Note("workspace-commits", _PARTIAL, "warning"))
    return report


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
