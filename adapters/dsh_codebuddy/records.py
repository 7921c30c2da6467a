"""Declares CodeBuddy's records, and says where a session's files lie."""

import re
from functools import reduce
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from dsh_resume.ir import Origin
from dsh_resume.sdk import Lines

SIGNER = "codebuddy"
"""Thinking has no signature. CodeBuddy sends its own back to whichever model goes on."""

MAX_RECORDS = 1000
"""CodeBuddy loads about this many records from the end of a file, and silently forgets the rest."""

BOOKKEEPING = frozenset(
    {"custom-title", "ai-title", "summary", "topic", "session-meta", "file-history-snapshot", "resend-fork-notice"}
    | {"goal-result", "goal-progress", "turn-metrics", "acp-terminal-state", "model-usage", "credit-usage"}
)

BLOB = r"blobs/[0-9a-f]{64}\.\w+"
OWN_FILE = r"outputs/[^/]+|subagents/.+"

_MESSAGE_TYPES = ("message", "reasoning", "function_call", "function_call_result")
_BLOB_ID = re.compile(rb'"blob_id\\*": ?\\*"([0-9a-f]{64})')
_FOLDERS = {"outputs": "tool-results", "subagents": "subagents"}
_LONGEST_NAME, _KEPT_OF_A_LONG_NAME = 255, 180


class Ours(Struct, omit_defaults=True):
    """What we put in `providerData.dsh`. A record of a type of our own would stop older releases."""

    role: str | None = None
    origin: Origin | None = None
    cwd: str | None = None


class Record(Struct, rename="camel"):
    type: str = ""
    id: str | None = None
    parent_id: str | None = None
    logical_parent_id: str | None = None
    timestamp: Any = None
    session_id: str | None = None
    cwd: str | None = None
    role: str | None = None
    status: str | None = None
    content: Any = None
    raw_content: Any = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    output: Any = None
    custom_title: str | None = None
    ai_title: str | None = None
    provider_data: dict[str, Any] | None = field(default_factory=dict)

    @property
    def data(self) -> dict[str, Any]:
        return self.provider_data or {}

    @property
    def is_message(self) -> bool:
        """Whether it is a message, a thought, a call or a result. Other agents have such types, but no such time."""
        return self.type in _MESSAGE_TYPES and isinstance(self.timestamp, int) and bool(self.id)


RECORDS = Lines(Record)


def folder_name(cwd: Path | str) -> str:
    """Return the name of a project's folder of sessions. A long one is cut, and gets a hash."""
    name = re.sub(r"[-/\\:]+", "-", str(cwd)).strip("-")
    data = name.encode(errors="replace")
    if len(data) <= _LONGEST_NAME:
        return name
    number, digits = reduce(lambda total, byte: (33 * total ^ byte) & 0xFFFFFFFF, data, 5381), ""
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{data[:_KEPT_OF_A_LONG_NAME].decode(errors='ignore')}-{digits or 0}"


def own_files(path: Path) -> dict[str, Path]:
    """Return the long outputs and the subagents' files of a session, by the names of their streams."""
    folders = {kind: path.with_suffix("") / name for kind, name in _FOLDERS.items()}
    files = {
        f"{kind}/{file.relative_to(folder).as_posix()}": file
        for kind, folder in folders.items()
        for file in sorted(folder.rglob("*"))
    }
    return {name: file for name, file in files.items() if re.fullmatch(OWN_FILE, name)}


def place_of(stream: str, path: Path) -> Path:
    """Return where one of the `own_files` of the session in `path` belongs."""
    kind, _, name = stream.partition("/")
    return path.with_suffix("") / _FOLDERS[kind] / name


def blobs_of(path: Path, home: Path) -> dict[str, Path]:
    """Return the images that a session names. They are found by their hashes: a recorded path could lead anywhere."""
    with path.open("rb") as file:
        ids = {found.decode() for line in file if b"blob_id" in line for found in _BLOB_ID.findall(line)}
    homes = [home, *path.parents[2:3]]
    files = (file for key in sorted(ids) for each in homes for file in each.glob(f"blobs/{key[:2]}/{key}.*"))
    return {name: file for file in files if re.fullmatch(BLOB, name := f"blobs/{file.name}")}
