"""Long results, which Synapse moves to `large_tool_results` in the workspace."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from dsh_resume.sdk import Stream

FOLDER = "large_tool_results"
# Any other name is ignored: a session's text must not be able to pull a user's files into a snapshot.
_NAME = re.compile(rf"/({FOLDER}/(?:[0-9a-f]{{12}}/)?[\w-](?:[\w.-]{{0,200}}[\w-])?)")


def named_in(text: str) -> list[str]:
    """Paths relative to the workspace, which are also the names of their streams."""
    return _NAME.findall(text)


def streams_of(names: Iterable[str], workspace: Path) -> list[Stream]:
    """Those that still exist, and are not reached through a link."""
    root = Path(os.path.realpath(workspace))
    paths = {name: root / name for name in names}
    return [
        Stream.of_file(name, path)
        for name, path in paths.items()
        if os.path.realpath(path) == str(path) and os.access(path, os.R_OK) and path.is_file()
    ]
