"""Adapts Synapse's threads."""

import secrets
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from dsh_resume.ir import Action, ContextItem, Head, Node, Report, ToolCall, ToolResult
from dsh_resume.sdk import Adapter, Call, DshError, Owner, Source, Stream, Summary, Target, Transcript
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.host import which
from dsh_resume.sdk.mcp import JsonServers, McpServers
from dsh_resume.sdk.original import Original, Placement
from dsh_synapse import collect, database, locate, read, register, repair, side_files, tools, write
from dsh_synapse.repair import TranscriptUpdate
from dsh_synapse.settings import FOLDER, Settings


class Synapse(Adapter):
    """Finds, reads, writes and repairs the threads of Synapse."""

    name = "synapse"
    title = "Synapse"
    version = read.VERSION
    bookkeeping = read.BOOKKEEPING
    capabilities = frozenset(
        {"read", "write", "images", "tools", "compaction", "native", "liveness", "remove", "original", "repair", "mcp"}
    )
    variables = ("CHECKPOINT_PATH", "SESSIONS_PATH", "PROJECT_CATALOG_PATH")
    tested_version = "0.1.61"
    restart_hint = "In a Synapse that is already open, type /switch and the id."

    @property
    def session_dir(self) -> Path:
        return self.setup.session_dir or self.setup.home / FOLDER

    def locate(self, cwd: Path | None) -> Iterable[Source]:
        return self._threads(cwd, "")

    def locate_id(self, prefix: str) -> Iterable[Source]:
        return self._threads(None, prefix)

    def _threads(self, cwd: Path | None, prefix: str) -> Iterator[Source]:
        workspaces = [cwd] if cwd else locate.workspaces(self.setup, self._cwd)
        for workspace in workspaces:
            settings = Settings(self.setup, workspace)
            try:
                yield from locate.threads_of(settings, prefix)
            except (DshError, OSError):
                if cwd:
                    raise
                yield Source(settings.checkpoints, "unreadable", "")  # `describe` says why; other projects are listed.

    def recognise(self, path: Path, thread: str | None) -> Source | None:
        sources = locate.threads_in(path, thread, synapse=True)
        return locate.with_workspace(self.setup, sources[0], self._cwd) if len(sources) == 1 else None

    def sessions_in(self, path: Path) -> Sequence[Source]:
        sources = locate.threads_in(path, synapse=True)
        return [locate.with_workspace(self.setup, source, self._cwd) for source in sources]

    def describe(self, source: Source) -> Summary | None:
        return collect.describe(source, locate.info_of(self.setup, source))

    def collect(self, source: Source) -> Sequence[Stream]:
        return collect.collect(source, locate.info_of(self.setup, source))

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        return read.read(streams, report, virtual=True)

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        return locate.owners(sessions)

    def watched_folders(self) -> Iterable[Path]:
        """Return only Synapse's own folders: a database that was put elsewhere may be at the top of a large tree."""
        return [self.session_dir, *(workspace / FOLDER for workspace in locate.workspaces(self.setup, self._cwd))]

    def health(self) -> Health:
        from dsh_synapse.health import SynapseHealth

        return SynapseHealth(self.setup)

    def turn_finished(self, source: Source) -> bool:
        return collect.turn_finished(source)

    def working_context(self, cwd: Path) -> Iterable[ContextItem]:
        return Settings(self.setup, cwd).working_context()

    def mcp(self) -> McpServers:
        return JsonServers(self.session_dir / "mcp.json", {"transport": "stdio"}, key="servers", listed=True)

    def program(self) -> str | None:
        return which("synapse", self.setup.env)

    def target(self, cwd: Path, now: datetime) -> Target:
        settings, thread = Settings(self.setup, cwd), secrets.token_hex(6)
        return Target(
            session_id=thread,
            path=settings.checkpoints,
            cwd=cwd,
            now=now,
            window=settings.window,
            signer=settings.provider or "*",
            spill_dir=cwd / side_files.FOLDER / thread,
            archive_bytes=write.ARCHIVE_BYTES,
            options={"sessions": settings.sessions, "needs_reasoning": settings.needs_reasoning},
        )

    def express(self, action: Action, target: Target) -> Call | None:
        return tools.express(action, target.cwd)

    def present(self, call: ToolCall, result: ToolResult, target: Target) -> ToolResult:
        return tools.present(call, result)

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes]:
        yield write.write(transcript, target, locate.SYNAPSE_METADATA)

    def install(self, records: Iterable[bytes], transcript: Transcript, target: Target, report: Report) -> None:
        head = write.decode_written(records)
        with (
            register.registering(target.options["sessions"], head, transcript, target, report),
            database.saving(target.path) as db,
        ):
            database.start_thread(db, target.path, target.session_id, head)
        side_files.restore_history(transcript.streams, target.cwd, report)

    def place_original(self, original: Original, report: Report) -> Placement:
        from dsh_synapse.original import SavedThread

        return SavedThread(original, report).in_synapse(Settings(self.setup, original.project))

    def remove(self, source: Source, session_id: str, report: Report) -> None:
        database.remove_thread(source.path, session_id)
        register.remove_listing(locate.sessions_file(self.setup, source), source.cwd, session_id)

    def repair(self, source: Source, now: datetime, report: Report, *, dry_run: bool) -> bool:
        return repair.repair(source, now, report, dry_run, self._transcript_update(source, report))

    def undo_repair(self, source: Source, report: Report, *, dry_run: bool) -> None:
        repair.undo(source, report, dry_run, self._transcript_update(source, report))

    def _transcript_update(self, source: Source, report: Report) -> TranscriptUpdate:
        return partial(
            register.writing_transcript, locate.sessions_file(self.setup, source), source.thread or "", report
        )

    def resume_command(self, target: Target) -> Sequence[str]:
        workspace_option = ["-w", str(target.cwd)] if Settings(self.setup, target.cwd).names_a_workspace else []
        return ["synapse", *workspace_option, "--thread-id", target.session_id]

    @property
    def _cwd(self) -> Path:
        return self.setup.cwd or self.setup.home
