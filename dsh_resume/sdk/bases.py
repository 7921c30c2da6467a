"""Provides base classes that do what most adapters would otherwise repeat."""

import re
import shutil
import uuid
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from glob import escape
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, ClassVar

from dsh_resume.ir import Action, Node, Report
from dsh_resume.sdk.adapter import Adapter
from dsh_resume.sdk.reading import read_nodes
from dsh_resume.sdk.types import Call, Source, Stream, Summary, Target
from dsh_resume.sdk.values import title_from
from dsh_resume.system.programs import which

if TYPE_CHECKING:
    from dsh_resume.sdk.tools import ToolMap

__all__ = ["BaseAdapter", "FileAdapter"]

_FIELD = r"\{\w+\}"
_VERSION_SECONDS = 20


class BaseAdapter(Adapter):
    """Finds and starts the agent's program, writes calls from a `ToolMap`, and describes a session by reading it."""

    executable: ClassVar[str] = ""
    """The name of the agent's program on PATH."""
    resume_arguments: ClassVar[tuple[str, ...]] = ()
    """The arguments with which the program continues the session `{id}`."""

    def program(self) -> str | None:
        return which(self.executable, self.setup.env) if self.executable else None

    def program_version(self) -> str | None:
        """Start the program with `--version`, and return the number that it prints, or `None` if there is none."""
        import subprocess

        if program := self.program():
            with suppress(OSError, subprocess.TimeoutExpired):
                command, env = [program, "--version"], dict(self.setup.env)
                done = subprocess.run(command, env=env, input=b"", capture_output=True, timeout=_VERSION_SECONDS)
                if done.returncode == 0 and (number := re.search(rb"\d+(\.\d+)+", done.stdout)):
                    return number[0].decode()
        return None

    def resume_command(self, target: Target) -> Sequence[str]:
        arguments = [argument.format(id=target.session_id) for argument in self.resume_arguments]
        return [self.executable, *arguments] if arguments else ()

    def tool_map(self, target: Target) -> "ToolMap | None":
        """Return the tools that the target's model is offered."""
        return None

    def express(self, action: Action, target: Target) -> Call | None:
        tools = self.tool_map(target)
        return tools.express(action, target.cwd) if tools else None

    def summary_streams(self, source: Source) -> Sequence[Stream]:
        """Return the streams that `describe` reads. Override this to spare a listing such side files as images."""
        return self.collect(source)

    def describe(self, source: Source) -> Summary | None:
        """Read the whole session. Override this if an index or the ends of a file tell the same."""
        times: list[datetime] = []
        prompt, has_conversation = "", False

        def receive(node: Node) -> None:
            nonlocal prompt, has_conversation
            has_conversation = has_conversation or node.role in ("user", "assistant", "compaction")
            prompt = prompt or (node.text.strip() if node.role == "user" else "")
            if node.time and (node.role != "event" or node.error is not None):
                times.append(node.time)

        head = read_nodes(self, self.summary_streams(source), receive)
        if not has_conversation:
            return None
        return Summary(
            head.session_id or source.thread or source.path.stem,
            head.title or title_from(prompt),
            head.environment.cwd or (str(source.cwd) if source.cwd else None),
            created=min(times, default=None),
            updated=max(times, default=None),
            subagent=(head.meta or {}).get("kind") == "subagent",
            git=head.environment.git,
        )


class FileAdapter(BaseAdapter):
    """Locates, captures, places and removes sessions that each have a main file, such as JSON Lines."""

    layout: ClassVar[str]
    """The main file's path below `session_dir`, such as `{project}/{id}.jsonl`. `layout_fields` fills it in."""
    other_layouts: ClassVar[tuple[str, ...]] = ()
    """Further layouts, which are only read. Of copies of a session that end at one time, the earlier layout wins."""
    locates_by_folder = False

    @abstractmethod
    def is_session(self, path: Path) -> bool:
        """Return whether a file's content is that of a main file."""

    def session_dirs(self) -> Sequence[Path]:
        """Return the folders in which the layouts are looked for. A new session always goes to `session_dir`."""
        return [self.session_dir]

    def watched_folders(self) -> Iterable[Path]:
        return self.session_dirs()

    def layout_fields(self, cwd: Path, now: datetime) -> Mapping[str, str]:
        """Return the fields of `layout` for a new session. `id` is a random UUID unless it is among them."""
        return {}

    def side_files(self, source: Source) -> Mapping[str, Path]:
        """Return the session's other files, shared ones too, by the names of their streams. They need not exist."""
        return {}

    def locate(self, cwd: Path | None) -> Iterable[Source]:
        return self.locate_id("")

    def locate_id(self, prefix: str) -> Iterator[Source]:
        if re.search(r"[/\\]", prefix):
            return
        for path in dict.fromkeys(self._paths(prefix)):
            with suppress(FileNotFoundError):  # It may have been deleted meanwhile.
                if path.is_file():
                    yield self.source_of(path)

    def source_of(self, path: Path) -> Source:
        """Return the source of a main file. Override this if a side file can change what `describe` returns."""
        return Source.of_file(path)

    def recognise(self, path: Path, thread: str | None) -> Source | None:
        return self.source_of(path) if thread is None and path.is_file() and self.is_session(path) else None

    def collect(self, source: Source) -> Sequence[Stream]:
        """Return the main file and the side files that exist. A link is not followed, since it could lead anywhere."""
        files = self.side_files(source).items()
        side = [Stream.of_file(name, path) for name, path in files if path.is_file() and not path.is_symlink()]
        return [Stream.of_file(source.path.name, source.path), *side]

    def target(self, cwd: Path, now: datetime) -> Target:
        cwd = cwd.resolve()
        fields = {"id": str(uuid.uuid4()), **self.layout_fields(cwd, now)}
        return Target(session_id=fields["id"], path=self.session_dir / self.layout.format(**fields), cwd=cwd, now=now)

    def remove(self, source: Source, session_id: str, report: Report) -> None:
        """Remove the main file, and the folder around it or beside it that is named after the session."""
        source.path.unlink()
        depth = len(PurePosixPath(self.layout).parts)
        for folder in (source.path.with_name(session_id), *source.path.parents[: depth - 1]):
            if folder.name == session_id and folder.is_dir() and not folder.is_symlink():
                shutil.rmtree(folder)

    def _paths(self, prefix: str) -> Iterator[Path]:
        for layout in (self.layout, *self.other_layouts):
            pattern = re.sub(_FIELD, lambda field: f"{escape(prefix)}*" if field[0] == "{id}" else "*", layout)
            for folder in self.session_dirs():
                yield from sorted(folder.glob(re.sub(r"\*+", "*", pattern)))
