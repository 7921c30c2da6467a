"""Makes the notes about a saved workspace: what it lacks, and which of its files an agent may obey."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from dsh_resume.ir import Note, Report, Tally
from dsh_resume.ir.workspace import Privacy, Reason, Workspace


def workspace_tally(kind: str, sentence: str) -> Tally:
    """Return the tally for a warning of the kind `workspace-KIND`, which lists paths after the sentence."""
    return Tally(f"workspace-{kind}", "warning", f"{sentence}: {{which}}.", f"{sentence} ({{n}}): {{which}}.")


_HOME = "The repository is the home folder, so of its untracked files only those that the session used are stored."

SKIPPED: dict[Reason | Privacy, Tally] = {
    "login": workspace_tally("login", "An agent's login files are never stored"),
    "committed-login": workspace_tally("login", "The unpushed commits are not stored, as they hold an agent's login"),
    "home": Tally("workspace-home", "warning", _HOME, _HOME),
    "filter": workspace_tally("filtered", "Changes to files under a git filter, such as git-crypt, are not stored"),
    "secret": workspace_tally("secret", "Likely secrets are not stored"),
    "submodule": workspace_tally("submodule", "Submodules are not stored; `git submodule update --init` fetches them"),
    "repository": workspace_tally("repository", "Nested repositories are not stored"),
    "unreadable": workspace_tally("unreadable", "Files that could not be read are not stored"),
    "name": workspace_tally("name", "Files with unsupported names are not stored"),
}
_REFERENCE = workspace_tally("reference", "Only a checksum is stored for files over the size limit")
_CONFLICT = workspace_tally("conflict", "A merge in progress is not stored, only its files with their conflict markers")
_PARTIAL = "There are too many unpushed commits to store them all. The rest are only in the repository."

# Matches the files that an agent may obey. It goes by their shape rather than by agent: settings lie in a hidden
# folder or file, and instructions in a Markdown file with a name in capitals.
_AGENT_SETTINGS = re.compile(
    r"(?:^|/)(?:\.(?!git(?:hub|lab)?/)[^/]+/.+|\.[^/]*(?:\.(?:jsonc?|toml|ya?ml)|rules)|\.envrc|\.github/.*instructions.*"
    r"|(?!readme|changelog|contributing|license)(?-i:[A-Z]+)(?:\.\w+)?\.md|(?:agents|claude)\.md)$",
    re.IGNORECASE | re.DOTALL,
)
# Of the names in capitals, only these are an agent's instructions. The rest, such as TODO.md, it reads only on request.
_PLAIN_DOCUMENT = re.compile(
    r"(?:[^./][^/]*/)*(?!(?:agents?|claude|gemini|qwen|codebuddy|copilot|crush|kimi|skill|warp)\.)[^./][^/]*\.md",
    re.IGNORECASE,
)
_OTHER_SETTINGS = re.compile(r"(?:^|/)(?:(?:opencode|kilo|kilocode|crush|mcp)\.jsonc?|lefthook[^/]*)$", re.IGNORECASE)
_INSIDE_HIDDEN_FOLDER = re.compile(r"((?:^|/)\.[^/]+/).+", re.DOTALL)

_MAX_UNGROUPED = 8  # With more files than this, a note names each hidden folder instead of the files in it.
_MAX_NAMED = 32


def report_omissions(state: Workspace) -> Report:
    """Return a report of what a saved workspace lacks."""
    report = Report()
    for skipped in state.skipped:
        report.count(SKIPPED[skipped.private or skipped.reason], skipped.path)
    for change in state.changes:
        if any(blob and blob.reference for blob in (change.file, change.staged)):
            report.count(_REFERENCE, change.path)
    if state.git:
        for path in state.git.conflicts:
            report.count(_CONFLICT, path)
        if state.git.partial and all(skipped.private != "committed-login" for skipped in state.skipped):
            report.add(Note("workspace-commits", _PARTIAL, "warning"))
    return report


def is_agent_setting(path: str) -> bool:
    """Return whether an agent or git may load this file unasked, for instructions, permissions or hooks."""
    return bool(_OTHER_SETTINGS.search(path) or (_AGENT_SETTINGS.search(path) and not _PLAIN_DOCUMENT.fullmatch(path)))


def agent_settings_notes(paths: Iterable[str]) -> Iterator[Note]:
    """Yield one warning if any of these files can give an agent instructions, permissions or hooks."""
    matches = sorted(path for path in set(paths) if _AGENT_SETTINGS.search(path) or _OTHER_SETTINGS.search(path))
    if len(matches) > _MAX_UNGROUPED:
        matches = sorted({_INSIDE_HIDDEN_FOLDER.sub(r"\1", path, count=1) for path in matches})
    if matches:
        names = ", ".join(path.encode(errors="replace").decode() for path in matches[:_MAX_NAMED])
        more = ", and more" if len(matches) > _MAX_NAMED else ""
        message = (
            f"The workspace has files that can give an agent instructions, permissions or hooks: {names}{more}. "
            "Read them before you start an agent there."
        )
        yield Note("agent-settings", message, "warning", len(matches))


def files_in(root: Path) -> Iterator[str]:
    """Yield the relative path of each file under `root`, except git's own. A link to a folder is given as `LINK/*`."""
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != ".git"]
        links = (f"{name}/*" for name in subfolders if Path(folder, name).is_symlink())
        yield from (Path(folder, name).relative_to(root).as_posix() for name in (*files, *links))
