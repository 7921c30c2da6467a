"""The files that Synapse keeps in the workspace: long results, and the text of what a compaction hides."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from dsh_resume.ir import Note, Report
from dsh_resume.sdk import DshError, Stream, write_new

FOLDER = "large_tool_results"

# Any other name is ignored: a session's text must not be able to pull a user's files into a snapshot.
_SPILL_NAME = re.compile(rf"/({FOLDER}/(?:[0-9a-f]{{12}}/)?[\w-](?:[\w.-]{{0,200}}[\w-])?)")


def spills_named_in(text: str) -> list[str]:
    """Paths relative to the workspace, which are also the names of their streams."""
    return _SPILL_NAME.findall(text)


def spill_streams(names: Iterable[str], workspace: Path) -> list[Stream]:
    """Those that still exist, and are not reached through a link."""
    root = Path(os.path.realpath(workspace))
    paths = {name: root / name for name in names}
    return [
        Stream.of_file(name, path)
        for name, path in paths.items()
        if os.path.realpath(path) == str(path) and os.access(path, os.R_OK) and path.is_file()
    ]


_HISTORY_NAME = r"conversation_history/[\w-][\w.-]{0,200}\.md"


def history_named_in(line: bytes) -> list[str]:
    """Only in a row with a summary: a listing of the workspace names the files of other threads too."""
    return re.findall(f"/({_HISTORY_NAME})", line.decode(errors="replace")) if b'"summarization"' in line else []


def restore_history(streams: Sequence[Stream], workspace: Path, report: Report) -> None:
    """Where the summary says that it is, unless a file is there. The thread is whole without it."""
    for stream in streams:
        if re.fullmatch(_HISTORY_NAME, stream.name) and not (path := workspace / stream.name).exists():
            try:
                with stream.open() as file:
                    write_new(path, file)
            except (OSError, DshError) as error:
                report.add(
                    Note("history-not-written", f"The summary names {path}, which is missing: {error}", "warning")
                )
