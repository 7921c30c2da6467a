"""Adapts Qwen Code's sessions. See docs/agents/qwen.md."""

import os
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from dsh_resume.ir import ContextItem, Head, Node, Report, ToolCall, ToolResult
from dsh_resume.sdk import Owner, Source, Stream, Target, Transcript
from dsh_resume.sdk.bases import FileAdapter
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks

if TYPE_CHECKING:
    from dsh_qwen.settings import Settings
    from dsh_resume.sdk.mcp import McpServers
    from dsh_resume.sdk.original import Original, Placement
    from dsh_resume.sdk.skills import Skills
    from dsh_resume.sdk.tools import ToolMap

__all__ = ["Qwen"]


class Qwen(FileAdapter):
    """Finds, reads and writes the sessions of Qwen Code."""

    name = "qwen"
    title = "Qwen Code"
    capabilities = frozenset(
        {
            "read",
            "write",
            "images",
            "tools",
            "compaction",
            "native",
            "liveness",
            "remove",
            "original",
            "hooks",
            "skills",
            "mcp",
        }
    )
    variables = ("QWEN_HOME", "QWEN_RUNTIME_DIR")
    session_variable = "QWEN_CODE_SESSION_ID"
    memory_files = ("QWEN.md", "AGENTS.md")
    tested_version = "0.24.4"
    bookkeeping = frozenset()
    layout = "{project}/chats/{id}.jsonl"
    other_layouts = ("{project}/chats/archive/{id}.jsonl",)
    executable = "qwen"
    resume_arguments = ("--resume", "{id}")

    @property
    def session_dir(self) -> Path:
        return self.setup.session_dir or (self._folder_in("QWEN_RUNTIME_DIR") or self._home) / "projects"

    @property
    def _home(self) -> Path:
        return self._folder_in("QWEN_HOME") or self.setup.home / ".qwen"

    def _folder_in(self, variable: str) -> Path | None:
        value = self.setup.env.get(variable, "")
        return self.setup.home / value[2:] if value[:2] in ("~", "~/") else Path(value).absolute() if value else None

    def _settings(self, cwd: Path) -> "Settings":
        from dsh_qwen.settings import Settings

        return Settings(self._home, cwd, self.setup)

    def layout_fields(self, cwd: Path, now: datetime) -> Mapping[str, str]:
        # JavaScript counts a character beyond the first 65,536 as two.
        name = re.sub(r"[^A-Za-z0-9]", lambda other: "--" if other[0] > "\uffff" else "-", os.path.normcase(cwd))
        return {"project": name}

    def is_session(self, path: Path) -> bool:
        from dsh_qwen.records import is_session

        return is_session(path)

    def locate_id(self, prefix: str) -> Iterator[Source]:
        """Return the sessions, without the files beside them, such as `ID.ledger.jsonl`."""
        return (source for source in super().locate_id(prefix) if "." not in source.path.stem)

    def side_files(self, source: Source) -> Mapping[str, Path]:
        from dsh_qwen.files import side_files

        return side_files(source.path, self.session_dir)

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        from dsh_qwen.read import read

        return read(streams, report)

    def turn_finished(self, source: Source) -> bool:
        from dsh_qwen.records import turn_finished

        return turn_finished(source)

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        from dsh_qwen.files import owners

        return owners(sessions)

    def working_context(self, cwd: Path) -> Iterable[ContextItem]:
        return self._settings(cwd).working_context()

    def target(self, cwd: Path, now: datetime) -> Target:
        # Qwen Code sends its thinking back to whichever provider is configured.
        return structs.replace(super().target(cwd, now), window=self._settings(cwd).window, signer="*")

    def tool_map(self, target: Target) -> "ToolMap":
        from dsh_qwen.tools import TOOLS

        return TOOLS

    def present(self, call: ToolCall, result: ToolResult, target: Target) -> ToolResult:
        from dsh_resume.sdk.tools import with_failure_text

        return with_failure_text(result, "Exit Code: {code}", "The call failed.")

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes]:
        from dsh_qwen.write import write

        return write(transcript, target, self.tested_version)

    def place_original(self, original: "Original", report: Report) -> "Placement":
        from dsh_qwen.files import place

        return place(original, self.target(original.project, original.now), self.session_dir)

    def prompt_arguments(self, prompt: str) -> Sequence[str]:
        """Return the arguments. Without an invisible character before it, `/` or `?` would start a command."""
        guard = "\u200b" if prompt.lstrip().startswith(("/", "?")) else ""
        return [f"--prompt-interactive={guard}{prompt}"]

    def remove(self, source: Source, session_id: str, report: Report) -> None:
        source.path.unlink()
        source.path.with_suffix(".runtime.json").unlink(missing_ok=True)

    def health(self) -> Health:
        from dsh_qwen.health import QwenHealth

        return QwenHealth(self._settings(self.setup.cwd or self.setup.home))

    def hooks(self) -> Hooks:
        from dsh_qwen.settings import QwenHooks

        return QwenHooks(self._home / "settings.json")

    def mcp(self) -> "McpServers":
        from dsh_resume.sdk.mcp import JsonServers

        return JsonServers(self._home / "settings.json", comments=True)

    def skills(self) -> "Skills":
        from dsh_qwen.settings import QwenStartHook
        from dsh_resume.sdk.skills import Skills

        others = self.setup.home / ".agents/skills", self._home / "commands"
        return Skills(self._home / "skills", others, QwenStartHook(self._home / "settings.json"))
