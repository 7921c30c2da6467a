"""Finds and restores Synapse's files in the workspace: spills, and the text of what a compaction hides."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from dsh_resume.ir import Content, Note, Report, Text
from dsh_resume.sdk import DshError, Stream, write_new

FOLDER = "large_tool_results"

# Any other name is ignored: a session's text must not be able to pull a user's files into a snapshot.
_SPILL_NAME = re.compile(rf"/({FOLDER}/(?:[0-9a-f]{{12}}/)?[\w-](?:[\w.-]{{0,200}}[\w-])?)")

_HISTORY_NAME = r"conversation_history/[\w-][\w.-]{0,200}\.md"


def spills_named_in(text: str) -> list[str]:
    """Return the spills that a text names, as paths relative to the workspace, which also name their streams."""
    return _SPILL_NAME.findall(text)


def history_named_in(line: bytes) -> list[str]:
    """Return the history files that a row names, if it has a summary.

    Another row may hold a listing of the workspace, which names the files of other threads too.
    """
    return re.findall(f"/({_HISTORY_NAME})", line.decode(errors="replace")) if b'"summarization"' in line else []


def is_side_file(name: str) -> bool:
    """Return whether a stream has the name of a spill or of a history file."""
    return bool(_SPILL_NAME.fullmatch(f"/{name}") or re.fullmatch(_HISTORY_NAME, name))


def existing_streams(names: Iterable[str], workspace: Path) -> list[Stream]:
    """Return the streams of those files that still exist and are not reached through a link."""
    root = Path(os.path.realpath(workspace))
    paths = {name: root / name for name in names}
    return [
        Stream.of_file(name, path)
        for name, path in paths.items()
        if os.path.realpath(path) == str(path) and os.access(path, os.R_OK) and path.is_file()
    ]


def replace_path(content: Iterable[Content], old: str, new: str) -> tuple[Content, ...]:
    """Replace a spill's path in the text of a result."""
    return tuple(Text(part.text.replace(old, new)) if isinstance(part, Text) else part for part in content)


def restore_history(streams: Sequence[Stream], workspace: Path, report: Report) -> None:
    """Write each history file where the summary says that it is, unless a file is there already.

    A failure is only a warning, since the thread is whole without the file.
    """
    for stream in streams:
        path = workspace / stream.name
        if re.fullmatch(_HISTORY_NAME, stream.name) and not path.exists():
            try:
                with stream.open() as file:
                    write_new(path, file)
            except (OSError, DshError) as error:
                message = f"The summary names {path}, which is missing: {error}"
                report.add(Note("history-not-written", message, "warning"))
