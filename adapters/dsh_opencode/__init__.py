"""Adapts the sessions of OpenCode 1 and 2, and of its fork Kilo. See docs/agents/opencode.md.

Every listing imports this module, so it imports the others only where they are used.
"""

import sqlite3
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from dsh_resume.ir import ContextItem, Head, Node, Report, ToolCall, ToolResult
from dsh_resume.sdk import DshError, Owner, Source, Stream, Summary, Target, Transcript
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks
from dsh_resume.sdk.sqlite import Row, SqliteAdapter, columns, is_database, reading, writing

if TYPE_CHECKING:
    from dsh_opencode.settings import Settings
    from dsh_resume.sdk.mcp import McpServers
    from dsh_resume.sdk.original import Original, Placement
    from dsh_resume.sdk.skills import Skills
    from dsh_resume.sdk.tools import ToolMap

__all__ = ["Kilo", "OpenCode"]


class OpenCode(SqliteAdapter):
    """Finds, reads and writes the sessions of OpenCode. A `generation` is `1` or `2`, after its major version."""

    name = "opencode"
    title = "OpenCode"
    executable = "opencode"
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
    tested_version = "1.19.5, 2.2.5"
    variables: ClassVar[tuple[str, ...]] = ("OPENCODE_DB", "XDG_DATA_HOME")
    session_variable = "OPENCODE_SESSION_ID"
    memory_files = ("AGENTS.md", "CLAUDE.md")
    resume_arguments = ("--session", "{id}")
    bookkeeping = frozenset({"todo", "blob", "blob_ref"})
    tables: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("session", "session_v2"), "id"),
        **dict.fromkeys(("message", "part", "todo"), "session_id"),
        **dict.fromkeys(("session_message", "session_part", "session_inbox", "blob_ref"), "session_id"),
    }
    shared_tables = ("blob",)

    releases: ClassVar[Mapping[str, str]] = {"1": "1.19.5", "2": "2.2.5"}
    """For each generation, the version that a written session names."""
    default_mode: ClassVar[str] = "build"
    """What the program calls the agent that may change files."""

    @property
    def session_dir(self) -> Path:
        data = Path(self.setup.env.get("XDG_DATA_HOME") or self.setup.home / ".local/share")
        return self.setup.session_dir or data / self.name

    @property
    def database(self) -> Path:
        chosen = None if self.setup.session_dir else self.setup.env.get(f"{self.name.upper()}_DB")
        return self.session_dir / (chosen or f"{self.name}.db")

    def watched_folders(self) -> Iterable[Path]:
        return [self.database.parent]

    def locate(self, cwd: Path | None) -> Iterable[Source]:
        sources = list(super().locate(cwd))
        if (tree := self.session_dir / "storage/session").is_dir():
            from dsh_opencode.documents import tree_sources

            sources += tree_sources(tree, but={source.thread for source in sources})
        return sources

    def locate_id(self, prefix: str) -> Iterable[Source]:
        return [source for source in self.locate(None) if (source.thread or source.path.stem).startswith(prefix)]

    def markers(self, db: sqlite3.Connection) -> Mapping[str, str]:
        from dsh_opencode import database

        if not database.generations(db):
            raise self.unknown_schema("it has no known table of sessions")
        return database.markers(db)

    def sessions_in(self, path: Path) -> Sequence[Source]:
        """Return the sessions in a file. Both programs have the same formats, so the recorded version tells whose."""
        from dsh_opencode import database, documents

        if not is_database(path):
            version = documents.version_in(path)
            return [Source.of_file(path)] if version is not None and self._released(version) else []
        with reading(path) as db:
            is_ours = database.generations(db) and (path == self.database or self._released(database.version(db)))
        return super().sessions_in(path) if is_ours else []

    def describe(self, source: Source) -> Summary | None:
        from dsh_opencode import database

        if source.thread:
            with reading(source.path) as db:
                summary = database.summary(db, source.thread)
            if summary is None or summary.title:
                return summary
        return super().describe(source)

    def rows(self, db: sqlite3.Connection, session_id: str) -> Iterable[Row]:
        from dsh_opencode import database

        return database.rows(db, session_id)

    def collect(self, source: Source) -> Sequence[Stream]:
        from dsh_opencode import database, documents

        if source.thread:
            with reading(source.path) as db:
                streams = database.streams(db, source.thread)
        else:
            streams = [documents.stream(source.path)]
        return [*streams, *database.spills(streams[0], self.session_dir)]

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        from dsh_opencode.read import read

        return read(streams, report)

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        from dsh_resume.sdk.liveness import by_open_file

        return by_open_file({session_id: source.path for session_id, source in sessions.items()})

    def turn_finished(self, source: Source) -> bool:
        from dsh_opencode.database import turn_finished

        return turn_finished(source)

    def health(self) -> Health:
        from dsh_opencode.health import OpenCodeHealth

        return OpenCodeHealth()

    def working_context(self, cwd: Path) -> Iterable[ContextItem]:
        return self._settings(cwd).working_context()

    def hooks(self) -> Hooks:
        from dsh_opencode.plugins import saving

        return saving(self._settings().config_dir, str(self.session_variable))

    def mcp(self) -> "McpServers":
        from dsh_resume.sdk.mcp import JsonServers

        file, key = self._settings().place_of_servers()
        return JsonServers(file, {"type": "local"}, key=key, comments=True, one_list=True)

    def skills(self) -> "Skills":
        from dsh_opencode.plugins import starting
        from dsh_resume.sdk.skills import Skills

        folder = self._settings().config_dir
        others = (self.setup.home / ".agents/skills", folder / "commands")
        return Skills(folder / "skills", others, starting(folder))

    def target(self, cwd: Path, now: datetime) -> Target:
        from dsh_opencode.write import new_session_id

        self.require_database()
        options = {"release": self.releases[self._generation], "mode": self.default_mode}
        target = Target(
            session_id=new_session_id(now),
            path=self.database,
            cwd=cwd.resolve(),
            now=now,
            generation=self._generation,
            options=options,
        )
        return self._settings(cwd).with_model(target, self.database)

    def own_target(self, target: Target, head: Head) -> Target:
        """Return the target for the session's last model, with which the program itself would resume it."""
        model = (head.meta or {}).get("model")
        return self._settings(target.cwd).with_model(target, self.database, model) if model else target

    def tool_map(self, target: Target) -> "ToolMap":
        from dsh_opencode.tools import offered

        return offered(target)

    def lacks(self, call: ToolCall, target: Target) -> bool:
        from dsh_opencode.tools import lacks

        return lacks(call, target)

    def present(self, call: ToolCall, result: ToolResult, target: Target) -> ToolResult:
        from dsh_resume.sdk.tools import with_failure_text

        return with_failure_text(result, "Exited with code {code}")

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes]:
        from dsh_opencode.write import write

        return write(transcript, target)

    def complete(self, db: sqlite3.Connection, session_id: str, cwd: Path) -> None:
        from dsh_opencode import database

        database.complete(db, session_id, cwd)

    def place_original(self, original: "Original", report: Report) -> "Placement":
        """Insert the rows of the session, and of those of its subagents that are gone too."""
        from dsh_opencode import database
        from dsh_resume.sdk import SideFile
        from dsh_resume.sdk.original import Placement, chunks_of

        self.require_database()
        original.check_names(database.MAIN, f"{database.SUBAGENT}|{database.SPILL}")
        main, *others = original.streams
        if (generation := database.generation_in(main)) != self._generation:
            raise original.refusal(f"its format is of version {generation}, and version {self._generation} is in use")
        spills = [stream for stream in others if not stream.name.startswith("subagents/")]
        children = {Path(stream.name).stem: stream for stream in others if stream not in spills}

        @contextmanager
        def inserting(_: Report) -> Iterator[None]:
            with writing(self.database) as db:
                self.insert(db, main, original.session_id, original.project)
                for child, stream in children.items():
                    if database.generation_of(db, child) is None:
                        self.insert(db, stream, child, original.project)
                yield

        files = [SideFile(self.session_dir / stream.name, chunks_of(stream)) for stream in spills]
        return Placement(self.database, files, inserting)

    def remove(self, source: Source, session_id: str, report: Report) -> None:
        """Delete the session's rows, and with its sequence the log of its events."""
        with writing(source.path) as db:
            for table, key in (*reversed(list(self.tables.items())), ("event_sequence", "aggregate_id")):
                if columns(db, table):
                    db.execute(f"DELETE FROM {table} WHERE {key} = ?", [session_id])

    def opens(self, source: Source) -> bool:
        """Return whether the session is in the tables of the installed version. Neither opens any other."""
        from dsh_opencode import database

        if source.thread is None or source.path != self.database:
            return False
        with reading(source.path) as db:
            generation = database.generation_of(db, source.thread)
        return generation == self._generation

    def prompt_arguments(self, prompt: str) -> Sequence[str]:
        return [f"--prompt={prompt}"] if self._generation == "2" else []

    @classmethod
    def contract_setup(cls, home: Path, project: Path) -> Mapping[str, object]:
        from dsh_opencode.schema import create

        create(home / f".local/share/{cls.name}/{cls.name}.db")
        return {}

    @cached_property
    def _generation(self) -> str:
        """The format in use. A database that has both is asked of the program, since a user may have gone back."""
        from dsh_opencode import database

        with reading(self.database) as db:
            found = [generation for generation in database.generations(db) if generation in self.releases]
        if not found:
            raise self.unknown_schema("it has no known table of sessions")
        if not found[1:] or self.program() is None:
            return found[-1]
        if (version := self.program_version()) is None:
            message = f"{self.database} has the tables of two versions, and `opencode --version` did not answer."
            raise DshError(message, hint="See that this command works, and try again.")
        return "1" if version.startswith("1.") else "2"

    def _settings(self, cwd: Path | None = None) -> "Settings":
        from dsh_opencode.settings import Settings

        return Settings(self.setup, self.name, cwd)

    def _released(self, version: str) -> bool:
        """Return whether a version is of this program. Kilo's numbers start at 7."""
        major = version.partition(".")[0]
        return (major.isdecimal() and int(major[:9]) >= 7) == (self.name == "kilo")


class Kilo(OpenCode):
    """Kilo's command line and its editor extensions have the formats of OpenCode 1, under their own name."""

    name = "kilo"
    title = "Kilo"
    aliases = ("kilocode",)
    executable = "kilo"
    tested_version = "7.7.9"
    variables = ("KILO_DB", "XDG_DATA_HOME")
    session_variable = "KILO_SESSION_ID"
    releases: ClassVar[Mapping[str, str]] = {"1": "7.7.9"}
    default_mode = "code"
