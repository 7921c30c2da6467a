"""Reads the transcripts that Cursor keeps of its agent's chats. See docs/agents/cursor.md."""

from collections.abc import Generator, Mapping, Sequence
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from dsh_cursor.projects import PROJECT, Projects, slug
from dsh_resume.ir import Head, Node, Report, Session
from dsh_resume.sdk import Source, Stream, Summary, dump_line, modified_at
from dsh_resume.sdk.bases import FileAdapter
from dsh_resume.sdk.health import Ending, Health

if TYPE_CHECKING:
    from dsh_resume.sdk.mcp import McpServers

__all__ = ["Cursor"]


class Cursor(FileAdapter):
    """Finds and reads Cursor's transcripts. Cursor resumes from stores of its own, so nothing is written."""

    name = "cursor"
    title = "Cursor"
    capabilities = frozenset({"read", "mcp"})
    variables = ("CURSOR_DATA_DIR", "CURSOR_CONFIG_DIR")
    bookkeeping = frozenset({"turn_ended"})
    append_only = False  # A transcript is only a copy of a chat, whose prompts can be edited.
    layout = "{project}/agent-transcripts/{id}/{id}.jsonl"
    other_layouts = ("{project}/agent-transcripts/{id}.jsonl",)
    executable = "cursor-agent"

    @property
    def session_dir(self) -> Path:
        return self.session_dirs()[0]

    def session_dirs(self) -> Sequence[Path]:
        if self.setup.session_dir:
            return [self.setup.session_dir]
        moved = [Path(home) for name in self.variables if (home := self.setup.env.get(name))]
        return [home / "projects" for home in (*moved, self.setup.home / ".cursor")]

    @cached_property
    def _projects(self) -> Projects:
        return Projects(self.setup)

    def is_session(self, path: Path) -> bool:
        from dsh_cursor.read import RECORDS

        return any(record.is_message for record in RECORDS.first(path))

    def source_of(self, path: Path) -> Source:
        return Source.of_file(path, self._projects.owner_of(path) or "")

    def side_files(self, source: Source) -> Mapping[str, Path]:
        folder = source.path.parent
        files = sorted(folder.glob("subagents/*.jsonl")) if folder.name == source.path.stem else ()
        return {f"subagents/{file.name}": file for file in files}

    def collect(self, source: Source) -> Sequence[Stream]:
        """Return the files, and the project's folder, which a transcript does not record."""
        owner = self._projects.owner_of(source.path)
        marker = [Stream(PROJECT, partial(BytesIO, owner.encode(errors="replace")))] if owner else []
        return [*super().collect(source), *marker]

    def describe(self, source: Source) -> Summary | None:
        """Take the last activity from the file: only prompts have a time, and only to the minute."""
        summary, written = super().describe(source), modified_at(source.path)
        return summary and structs.replace(summary, created=summary.created or written, updated=written)

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        from dsh_cursor.read import read

        return read(streams, report)

    def mcp(self) -> "McpServers":
        from dsh_resume.sdk.mcp import JsonServers

        return JsonServers(self.setup.home / ".cursor/mcp.json")

    def turn_finished(self, source: Source) -> bool:
        return _has_ended(source.path)

    def health(self) -> Health:
        return _CursorHealth()

    @classmethod
    def contract_setup(cls, home: Path, project: Path) -> Mapping[str, object]:
        key = "00000000-0000-4000-8000-000000000001"
        path = home / ".cursor/projects" / cls.layout.format(project=slug(project), id=key)
        path.parent.mkdir(parents=True)
        said = {"user": "<user_query>Is the lamp lit?</user_query>", "assistant": "It is."}
        path.write_bytes(b"".join(dump_line({"role": role, "message": {"content": said[role]}}) for role in said))
        return {}


class _CursorHealth(Health):
    programs = ("cursor-agent",)

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        return "closed" if guess == "open" and _has_ended(source.path) else guess


def _has_ended(path: Path) -> bool:
    from dsh_cursor.read import RECORDS

    return [record.type for record in RECORDS.last(path)[-1:]] == ["turn_ended"]
