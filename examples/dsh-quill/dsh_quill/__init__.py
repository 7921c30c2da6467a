"""A DSH-Resume adapter for Quill, a made-up agent with tools. `records.py` describes its format.

Wherever Quill is used, each listing imports this module, so it imports the others only when needed.
"""

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from dsh_resume.ir import Head, Node, Report
from dsh_resume.sdk import Owner, Source, Stream, Target, Transcript
from dsh_resume.sdk.bases import FileAdapter
from dsh_resume.sdk.hooks import Hooks
from dsh_resume.sdk.providers import ANTHROPIC

if TYPE_CHECKING:
    from dsh_resume.sdk.tools import ToolMap

__all__ = ["Quill"]


class Quill(FileAdapter):
    name = "quill"
    title = "Quill"
    capabilities = frozenset(
        {"read", "write", "images", "tools", "compaction", "native", "liveness", "remove", "original", "hooks"}
    )
    variables = ("QUILL_HOME",)
    bookkeeping = frozenset({"permission", "heartbeat"})
    append_only = False  # A later record can replace a message.
    layout = "{project}/{id}.jsonl"
    executable = "quill"
    resume_arguments = ("--resume", "{id}")

    @property
    def session_dir(self) -> Path:
        return self.setup.session_dir or self._home / "sessions"

    @property
    def _home(self) -> Path:
        return Path(self.setup.env.get("QUILL_HOME") or self.setup.home / ".quill")

    def layout_fields(self, cwd: Path, now: datetime) -> Mapping[str, str]:
        return {"project": re.sub(r"[^A-Za-z0-9]", "-", str(cwd))}

    def is_session(self, path: Path) -> bool:
        from dsh_quill.records import RECORDS

        return any(record.type == "quill" for record in RECORDS.first(path))

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        from dsh_quill.read import read

        return read(streams, report)

    def target(self, cwd: Path, now: datetime) -> Target:
        from dsh_quill.records import SIGNER, Settings
        from dsh_resume.sdk.settings import load_settings

        settings = load_settings(self._home / "settings.json", Settings) or Settings()
        return structs.replace(super().target(cwd, now), window=settings.window, signer=SIGNER, provider=ANTHROPIC)

    def tool_map(self, target: Target) -> "ToolMap":
        from dsh_quill.tools import TOOLS

        return TOOLS

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes]:
        from dsh_quill.write import write

        return write(transcript, target)

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        from dsh_resume.sdk.liveness import by_lock

        return by_lock({session_id: source.path.with_suffix(".lock") for session_id, source in sessions.items()})

    def hooks(self) -> Hooks:
        from dsh_quill.hooks import QuillHooks

        return QuillHooks(self._home / "settings.json")
