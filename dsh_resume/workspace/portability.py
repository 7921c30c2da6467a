"""Tells which files of a workspace from another system cannot be as they were on this one."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from dsh_resume.system.paths import composed, ignores_case
from dsh_resume.workspace.notes import workspace_tally

UNNAMEABLE = workspace_tally(
    "unnameable", "Files whose names this system does not allow are left out; git sees them as deleted"
)
SAME_NAME = workspace_tally("same-name", "These names are one file on this system, which has the content of only one")
NO_LINK = workspace_tally("no-link", "Links cannot be made here, so each of these is a file that holds its target")


def clashing(tree: Path, names: Iterable[str]) -> list[str]:
    """Return the names that differ from another only in what the file system of `tree` ignores."""
    is_blind = ignores_case(tree)
    keys = {name: composed(name.lower() if is_blind else name) for name in names}
    counts = Counter(keys.values())
    return sorted(name for name, key in keys.items() if counts[key] > 1)
