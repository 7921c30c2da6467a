"""Long command output, which pi leaves in the temporary folder."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec import Raw

from dsh_resume.sdk import Stream, shaped

# Any other name is ignored: a session's text must not be able to pull a user's files into a snapshot.
_NAME = re.compile(r"[/\\](pi-bash-[0-9a-f]{1,64}\.log)\Z")
MENTION = b'"fullOutputPath"'
_FIELD = re.compile(MENTION + rb'\s*:\s*("(?:[^"\\]|\\.){1,4096}")')


def stream_name(path: str) -> str | None:
    """The stream that holds the file at `path`; `None` if it is not a spill."""
    match = _NAME.search(path)
    return f"outputs/{match[1]}" if match else None


def streams_named_in(lines: Iterable[bytes]) -> list[Stream]:
    """The spills that these lines name and that still exist, in that order."""
    streams: dict[str, Stream] = {}
    for literal in (literal for line in lines for literal in _FIELD.findall(line)):
        spelled = shaped(Raw(literal), str) or ""
        if (name := stream_name(spelled)) and _is_plain_file(Path(spelled)):
            streams.setdefault(name, Stream.of_file(name, Path(spelled)))
    return list(streams.values())


def _is_plain_file(path: Path) -> bool:
    try:
        return path.is_absolute() and path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
    except OSError:
        return False
