"""Adapts the sessions of DeepSeek Harness. See docs/agents/deepseek.md."""

import re
import uuid
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from dsh_deepseek import files
from dsh_deepseek.records import BOOKKEEPING, FORMAT, header_of, last_reason
from dsh_deepseek.settings import Settings, find_program, is_from_pypi
from dsh_resume.ir import ContextItem, Head, Node, Note, Report, ToolCall, ToolResult
from dsh_resume.sdk import Owner, SideFile, Source, Stream, Summary, Target, Transcript, parse_time
from dsh_resume.sdk.bases import FileAdapter
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks

if TYPE_CHECKING:
    from dsh_resume.sdk.mcp import McpServers
    from dsh_resume.sdk.original import Original, Placement
    from dsh_resume.sdk.skills import Skills
    from dsh_resume.sdk.tools import ToolMap

__all__ = ["DeepSeek"]


class DeepSeek(FileAdapter):
    """Finds, reads and writes the sessions of DeepSeek Harness."""

    name = "deepseek"
    title = "DeepSeek Harness"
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
    tested_version = "0.2.1"
    variables = ("DSH_HOME",)
    session_variable = "DSH_SESSION_ID"
    memory_files = ("AGENTS.md", "CLAUDE.md", "AGENTS.local.md", "CLAUDE.local.md")
    bookkeeping = BOOKKEEPING
    restart_hint = "The web app lists a new session under Ungrouped. With `headless`, type a message and press Ctrl+D."
    layout = "{project}/{id}/{file}"

    @cached_property
    def _settings(self) -> Settings:
        return Settings(self.setup)

    @property
    def session_dir(self) -> Path:
        return self.setup.session_dir or self._settings.session_dir

    def layout_fields(self, cwd: Path, now: datetime) -> Mapping[str, str]:
        file = f"session.v{FORMAT}.jsonl{'.zstd' if self._settings.compresses else ''}"
        return {"project": files.project_name(cwd), "id": f"session-{uuid.uuid4()}", "file": file}

    def locate_id(self, prefix: str) -> Iterator[Source]:
        """Yield the newest format in each folder. A migration leaves the older files, which no longer grow."""
        found = (source for source in super().locate_id(prefix) if re.fullmatch(files.MAIN, source.path.name))
        ordered = sorted(found, key=lambda source: files.format_of(source.path))
        return iter({source.path.parent: source for source in ordered}.values())

    def is_session(self, path: Path) -> bool:
        return header_of(Stream.of_file(path.name, path)) is not None

    def side_files(self, source: Source) -> Mapping[str, Path]:
        return files.side_files(source.path, self._settings.objects)

    def summary_streams(self, source: Source) -> Sequence[Stream]:
        return [Stream.of_file(source.path.name, source.path)]

    def describe(self, source: Source) -> Summary | None:
        """Describe a session. One in a newer format cannot be read, but is listed so that it can be kept."""
        header = header_of(Stream.of_file(source.path.name, source.path))
        if header and header.version > FORMAT:
            created = parse_time(header.created_at)
            return Summary(header.id, f"(in format {header.version})", header.cwd, created, created)
        summary = super().describe(source)
        if summary and header is None and files.format_of(source.path) >= 0:
            return structs.replace(summary, session_id=source.path.parent.name)
        return summary

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        from dsh_deepseek.read import read

        return read(streams, report)

    def turn_finished(self, source: Source) -> bool:
        return last_reason(source.path) is not None

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        from dsh_resume.sdk.liveness import by_lock

        return by_lock({key: source.path.with_name("session.lock") for key, source in sessions.items()})

    def working_context(self, cwd: Path) -> Iterable[ContextItem]:
        return self._settings.working_context(cwd)

    def program(self) -> str | None:
        return find_program(self.setup.env)

    def target(self, cwd: Path, now: datetime) -> Target:
        # The Harness itself sends a signature only to the model that made it.
        return structs.replace(super().target(cwd, now), window=self._settings.window, signer="*")

    def tool_map(self, target: Target) -> "ToolMap":
        from dsh_deepseek.tools import TOOLS

        return TOOLS

    def present(self, call: ToolCall, result: ToolResult, target: Target) -> ToolResult:
        from dsh_resume.sdk.tools import with_failure_text

        return with_failure_text(result, "[exit code: {code}]", "Error:")

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
        from dsh_deepseek.write import write

        return write(transcript, target, self._settings.objects)

    def install(self, records: Iterable[bytes], transcript: Transcript, target: Target, report: Report) -> None:
        if 0 <= max((files.format_of(source.path) for source in self.locate(None)), default=-1) < FORMAT:
            message = f"Your sessions are all in an older format. Only {self.title} 0.2 or later opens this one."
            report.add(Note("agent-outdated", message, "warning"))
        super().install(files.packed(records, target.path), transcript, target, report)

    def place_original(self, original: "Original", report: Report) -> "Placement":
        from dsh_deepseek.original import place

        return place(original, self.session_dir, self._settings.objects, report)

    def resume_command(self, target: Target) -> Sequence[str]:
        """Return the command with the program's full path, since a bare `dsh` might be ours.

        The web app is its only interactive interface. The build on PyPI lacks a part of that, so it takes one message
        from standard input. It also has no default for its home.
        """
        program = self.program()
        if program is None or not is_from_pypi(program):
            return [program, "web"] if program else ["npx", "@deepseek-ai/dsh", "web"]
        command = [program, "--profile", "headless", "--session-id", target.session_id, "-"]
        return command if self.setup.env.get("DSH_HOME") else ["env", f"DSH_HOME={self._settings.home}", *command]

    def hooks(self) -> Hooks:
        from dsh_deepseek.hooks import DeepSeekHooks

        return DeepSeekHooks(self._settings.patch_file)

    def mcp(self) -> "McpServers":
        from dsh_deepseek.patches import DeepSeekServers

        return DeepSeekServers(self._settings.patch_file)

    def skills(self) -> "Skills":
        from dsh_resume.sdk.skills import Skills

        return Skills(self._settings.home / "skills", (self.setup.home / ".agents/skills",))

    def health(self) -> Health:
        from dsh_deepseek.health import DeepSeekHealth

        return DeepSeekHealth()
