"""Adapts Gemini CLI's sessions. See docs/agents/gemini.md."""

import uuid
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from dsh_gemini.projects import MARKER, Projects, is_hashed
from dsh_resume.ir import ContextItem, Head, Node, Report, ToolCall, ToolResult
from dsh_resume.sdk import Owner, SideFile, Source, Stream, Target, Transcript
from dsh_resume.sdk.bases import FileAdapter
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks
from dsh_resume.sdk.providers import GEMINI

if TYPE_CHECKING:
    from dsh_gemini.settings import Settings
    from dsh_resume.sdk.mcp import McpServers
    from dsh_resume.sdk.original import Original, Placement
    from dsh_resume.sdk.skills import Skills
    from dsh_resume.sdk.tools import ToolMap

__all__ = ["Gemini"]

_SHORT_ID = 8


class Gemini(FileAdapter):
    """Finds, reads and writes the sessions of Gemini CLI."""

    name = "gemini"
    title = "Gemini CLI"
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
    variables = ("GEMINI_CLI_HOME",)
    memory_files = ("GEMINI.md",)
    tested_version = "0.72.0"
    bookkeeping = frozenset()
    append_only = False  # The file only grows, but a later line can change or remove a message.
    layout = "{project}/chats/session-{time}-{id}.jsonl"
    other_layouts = ("{project}/chats/session-{time}-{id}.json",)
    executable = "gemini"
    resume_arguments = ("--resume", "{id}")

    @property
    def session_dir(self) -> Path:
        return self.setup.session_dir or self._home / ".gemini/tmp"

    @property
    def _home(self) -> Path:
        return Path(self.setup.env.get("GEMINI_CLI_HOME") or self.setup.home)

    @cached_property
    def _projects(self) -> Projects:
        return Projects(self.session_dir, self.setup.cwd)

    def _settings(self, cwd: Path | None) -> "Settings":
        from dsh_gemini.settings import Settings

        return Settings(self._home, cwd, self.setup.env)

    def is_session(self, path: Path) -> bool:
        from dsh_gemini.records import header_of

        return header_of(path) is not None

    def locate_id(self, prefix: str) -> Iterator[Source]:
        """Return the sessions, with those last that Gemini CLI may have copied to a newer folder."""
        sources = super().locate_id(prefix[:_SHORT_ID])
        return iter(sorted(sources, key=lambda source: is_hashed(source.path.parents[1])))

    def source_of(self, path: Path) -> Source:
        return Source.of_file(path, self._projects.owner_of(path) or "")

    def collect(self, source: Source) -> Sequence[Stream]:
        """Return the files, and the name of the project's folder, which the session does not record."""
        owner = self._projects.owner_of(source.path)
        marker = [Stream(MARKER, partial(BytesIO, owner.encode(errors="replace")))] if owner else []
        return [*super().collect(source), *marker]

    def side_files(self, source: Source) -> Mapping[str, Path]:
        from dsh_gemini.records import header_of, side_folders

        header = header_of(source.path)
        folders = side_folders(source.path, header.session_id) if header else {}
        return {f"{name}/{file.name}": file for name, folder in folders.items() for file in sorted(folder.glob("*"))}

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        from dsh_gemini.read import read

        return read(streams, report)

    def turn_finished(self, source: Source) -> bool:
        from dsh_gemini.records import turn_finished

        return turn_finished(source.path)

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        from dsh_resume.sdk.liveness import by_folder

        files = {session_id: source.path for session_id, source in sessions.items()}
        return by_folder(files, self._projects.owner_of, names=["gemini"], scripts=["gemini"])

    def working_context(self, cwd: Path) -> Iterable[ContextItem]:
        return self._settings(cwd).working_context(cwd)

    def target(self, cwd: Path, now: datetime) -> Target:
        from dsh_gemini.records import SIGNER, side_folders

        # The id must be random from its start: sessions whose ids begin alike are deleted together.
        cwd, session_id = cwd.resolve(), str(uuid.uuid4())
        folder, settings = self._projects.folder_for(cwd), self._settings(cwd)
        path = folder / f"chats/session-{now.astimezone(UTC):%Y-%m-%dT%H-%M}-{session_id[:_SHORT_ID]}.jsonl"
        return Target(
            session_id=session_id,
            path=path,
            cwd=cwd,
            now=now,
            window=settings.window,
            signer=SIGNER,
            spill_dir=None if is_hashed(folder) else side_folders(path, session_id)["outputs"],
            provider=GEMINI,
            options={"model": settings.model},
        )

    def tool_map(self, target: Target) -> "ToolMap":
        from dsh_gemini.tools import TOOLS

        return TOOLS

    def present(self, call: ToolCall, result: ToolResult, target: Target) -> ToolResult:
        from dsh_resume.sdk.tools import with_failure_text

        return with_failure_text(result, "Exit Code: {code}")

    def keeps_call_id(self, call_id: str) -> bool:
        """Return whether the id starts with its tool's name, which Gemini CLI takes off before it sends the id."""
        return "__" in call_id

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
        from dsh_gemini.write import write

        return write(transcript, target)

    def place_original(self, original: "Original", report: Report) -> "Placement":
        from dsh_gemini.write import place

        cwd = original.project.resolve()
        return place(original, self._projects.folder_for(cwd), self._settings(cwd).max_age, report)

    def prompt_arguments(self, prompt: str) -> Sequence[str]:
        """Return none: Gemini CLI sends a first prompt before it has loaded the session, and so without its history."""
        return ()

    def remove(self, source: Source, session_id: str, report: Report) -> None:
        import shutil

        from dsh_gemini.records import side_folders

        source.path.unlink()
        for folder in side_folders(source.path, session_id).values():
            if folder.is_dir():
                shutil.rmtree(folder)

    def health(self) -> Health:
        from dsh_gemini.health import GeminiHealth

        return GeminiHealth(self._home, self._projects, self.setup)

    def hooks(self) -> Hooks:
        from dsh_gemini.settings import GeminiHooks

        return GeminiHooks(self._home / ".gemini/settings.json")

    def mcp(self) -> "McpServers":
        from dsh_resume.sdk.mcp import JsonServers

        advice = "Gemini CLI starts MCP servers only in a folder that you trust."
        return JsonServers(self._home / ".gemini/settings.json", comments=True, advice=advice)

    def skills(self) -> "Skills":
        """Return no start hook: with `-p`, its output goes before the prompt, and a resume then drops them both."""
        from dsh_resume.sdk.skills import Skills

        return Skills(self._home / ".gemini/skills", (self._home / ".agents/skills",))
