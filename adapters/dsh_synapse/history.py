"""The text of what a compaction hides, which Synapse keeps in the workspace and names in the summary."""

import re
from collections.abc import Sequence
from pathlib import Path

from dsh_resume.ir import Note, Report
from dsh_resume.sdk import DshError, Stream, write_new

_NAME = r"conversation_history/[\w-][\w.-]{0,200}\.md"


def named_in(line: bytes) -> list[str]:
    """Only in a row with a summary: a listing of the workspace names the files of other threads too."""
    return re.findall(f"/({_NAME})", line.decode(errors="replace")) if b'"summarization"' in line else []


def put_back(streams: Sequence[Stream], workspace: Path, report: Report) -> None:
    """Where the summary says that it is, unless a file is there. The thread is whole without it."""
    for stream in streams:
        if re.fullmatch(_NAME, stream.name) and not (path := workspace / stream.name).exists():
            try:
                with stream.open() as file:
                    write_new(path, file)
            except (OSError, DshError) as error:
                report.add(
                    Note("history-not-written", f"The summary names {path}, which is missing: {error}", "warning")
                )
