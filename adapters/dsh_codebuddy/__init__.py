"""Adapts the sessions of CodeBuddy Code, which is also the engine of WorkBuddy. See docs/agents/codebuddy.md."""

import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from dsh_codebuddy.records import BOOKKEEPING, MAX_RECORDS, RECORDS, SIGNER, blobs_of, folder_name, own_files
from dsh_resume.ir import ContextItem, Head, Node, Report, ToolCall, ToolResult
from dsh_resume.sdk import Owner, SideFile, Source, Stream, Target, Transcript
from dsh_resume.sdk.bases import FileAdapter
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks
from dsh_resume.sdk.providers import CHAT_COMPLETIONS

if TYPE_CHECKING:
    from dsh_codebuddy.settings import Settings
    from dsh_resume.sdk.mcp import McpServers
    from dsh_resume.sdk.original import Original, Placement
    from dsh_resume.sdk.skills import Skills
    from dsh_resume.sdk.tools import ToolMap

__all__ = ["CodeBuddy"]

_WORKBUDDY = (".workbuddy", ".workbuddy-ai")


class CodeBuddy(FileAdapter):
    """Finds, reads and writes the sessions of CodeBuddy Code, and reads those of WorkBuddy."""

    name = "codebuddy"
    title = "CodeBuddy"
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
    variables = ("CODEBUDDY_CONFIG_DIR",)
    session_variable = "CODEBUDDY_SESSION_ID"
    memory_files = ("CODEBUDDY.md", "CODEBUDDY.local.md")
    tested_version = "2.163.0"
    bookkeeping = BOOKKEEPING
    layout = "{project}/{id}.jsonl"
    executable = "codebuddy"
    resume_arguments = ("--resume", "{id}")

    @property
    def session_dir(self) -> Path:
        return self.setup.session_dir or self._home / "projects"

    @property
    def _home(self) -> Path:
        return Path(self.setup.env.get("CODEBUDDY_CONFIG_DIR") or self.setup.home / ".codebuddy")

    def _settings(self, cwd: Path | None) -> "Settings":
        from dsh_codebuddy.settings import Settings

        return Settings(self._home, cwd, self.setup.env)

    def session_dirs(self) -> Sequence[Path]:
        others = () if self.setup.session_dir else (self.setup.home / name / "projects" for name in _WORKBUDDY)
        return [self.session_dir, *others]

    def is_session(self, path: Path) -> bool:
        return any(record.is_message for record in RECORDS.first(path, 1 << 20))

    def layout_fields(self, cwd: Path, now: datetime) -> Mapping[str, str]:
        return {"project": folder_name(cwd)}

    def side_files(self, source: Source) -> Mapping[str, Path]:
        return {**own_files(source.path), **blobs_of(source.path, self._home)}

    def summary_streams(self, source: Source) -> Sequence[Stream]:
        return [Stream.of_file(source.path.name, source.path)]

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        from dsh_codebuddy.read import read

        return read(streams, report)

    def turn_finished(self, source: Source) -> bool:
        messages = [record for record in RECORDS.last(source.path) if record.is_message]
        return bool(messages) and messages[-1].role == "assistant"

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        from dsh_codebuddy.settings import claims
        from dsh_resume.sdk.liveness import by_pid

        return by_pid(sessions, claims({self._home, *(folder.parent for folder in self.session_dirs())}))

    def working_context(self, cwd: Path) -> Iterable[ContextItem]:
        return self._settings(cwd).working_context(cwd)

    def target(self, cwd: Path, now: datetime) -> Target:
        target = super().target(cwd, now)
        return structs.replace(
            target,
            window=self._settings(target.cwd).window,
            signer=SIGNER,
            spill_dir=target.path.with_suffix("") / "tool-results",
            provider=structs.replace(CHAT_COMPLETIONS, items=MAX_RECORDS * 4 // 5),
        )

    def tool_map(self, target: Target) -> "ToolMap":
        from dsh_codebuddy.tools import TOOLS

        return TOOLS

    def present(self, call: ToolCall, result: ToolResult, target: Target) -> ToolResult:
        from dsh_resume.sdk.tools import with_failure_text

        return with_failure_text(result, "Exit Code: {code}", "The call failed.")

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
        from dsh_codebuddy.write import write

        return write(transcript, target)

    def place_original(self, original: "Original", report: Report) -> "Placement":
        from dsh_codebuddy.write import place

        return place(original, self.session_dir / folder_name(original.project.resolve()), self._home)

    def opens(self, source: Source) -> bool:
        """Return false for a session of WorkBuddy, which `codebuddy` does not look for."""
        return source.path.is_relative_to(self.session_dir)

    def prompt_arguments(self, prompt: str) -> Sequence[str]:
        """Return the arguments. Even after `--`, one word may be a subcommand, and `/word` is a command."""
        if re.match(r"\s*/[\w:-]+(\s|$)", prompt):
            return ("--", f"\\{prompt.lstrip()}")
        return ("--", f"{prompt} " if re.fullmatch(r"[\w-]+", prompt) else prompt)

    def health(self) -> Health:
        from dsh_codebuddy.health import CodeBuddyHealth

        return CodeBuddyHealth(self.session_dir, self._settings(None))

    def hooks(self) -> Hooks:
        from dsh_codebuddy.settings import CodeBuddyHooks

        return CodeBuddyHooks(self._home / "settings.json")

    def mcp(self) -> "McpServers":
        from dsh_resume.sdk.mcp import JsonServers

        return JsonServers(self._settings(None).servers_file, {"type": "stdio"}, comments=True)

    def skills(self) -> "Skills":
        from dsh_codebuddy.settings import CodeBuddyStartHook
        from dsh_resume.sdk.skills import Skills

        return Skills(
            self._home / "skills", (self._home / "commands",), CodeBuddyStartHook(self._home / "settings.json")
        )
