"""Adapts any application that saves a `messages` channel with LangGraph's `SqliteSaver`."""

import uuid
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from string import Template

from dsh_resume.ir import Head, Node, Report
from dsh_resume.sdk import Adapter, DshError, Owner, Source, Stream, Summary, Target, Transcript
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.original import Original, Placement
from dsh_synapse import collect, database, locate, read, repair, write
from dsh_synapse.records import ThreadInfo

_DATABASE_HINT = (
    "Set `adapters.langgraph.database` in the config to the full path of the application's checkpoint file."
)


class LangGraph(Adapter):
    """Finds, reads, writes and repairs the threads of a LangGraph application."""

    name = "langgraph"
    title = "LangGraph"
    version = read.VERSION
    bookkeeping = read.BOOKKEEPING
    capabilities = frozenset({"read", "write", "images", "tools", "native", "liveness", "remove", "original", "repair"})
    variables = ("DEEPAGENTS_HOME",)
    options = ("database",)
    restart_hint = "Continue it by giving your application the id as its `thread_id`."

    @property
    def session_dir(self) -> Path:
        """Return the folder of deepagents-code, the only application whose folder is known."""
        home = self.setup.env.get("DEEPAGENTS_HOME")
        return self.setup.session_dir or (Path(home) if home else self.setup.home / ".deepagents") / ".state"

    def locate(self, cwd: Path | None) -> Iterable[Source]:
        return self.locate_id("")

    def locate_id(self, prefix: str) -> Iterable[Source]:
        for path in dict.fromkeys([self._database, self.session_dir / "sessions.db"]):
            if path:
                yield from locate.threads_at(path, prefix)

    def recognise(self, path: Path, thread: str | None) -> Source | None:
        sources = locate.threads_in(path, thread, synapse=False)
        return sources[0] if len(sources) == 1 else None

    def sessions_in(self, path: Path) -> Sequence[Source]:
        return locate.threads_in(path, synapse=False)

    def describe(self, source: Source) -> Summary | None:
        return collect.describe(source, ThreadInfo(source.thread or ""))

    def collect(self, source: Source) -> Sequence[Stream]:
        return collect.collect(source, ThreadInfo(source.thread or ""))

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        return read.read(streams, report, virtual=False)

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        return locate.owners(sessions)

    def health(self) -> Health:
        from dsh_synapse.health import GraphHealth

        return GraphHealth()

    def turn_finished(self, source: Source) -> bool:
        return collect.turn_finished(source)

    def target(self, cwd: Path, now: datetime) -> Target:
        if self._database is None:
            raise DshError("No database is set for new LangGraph threads.", hint=_DATABASE_HINT)
        return Target(
            session_id=str(uuid.uuid4()),
            path=self._database,
            cwd=cwd,
            now=now,
            signer="*",
            archive_bytes=write.ARCHIVE_BYTES,
        )

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes]:
        yield write.write(transcript, target, {})

    def install(self, records: Iterable[bytes], transcript: Transcript, target: Target, report: Report) -> None:
        head = write.decode_written(records)
        with database.saving(target.path) as db:
            database.start_thread(db, target.path, target.session_id, head)

    def place_original(self, original: Original, report: Report) -> Placement:
        """Place a thread of deepagents-code in its database, if that is here, and any other in the configured one."""
        from dsh_synapse.original import SavedThread

        thread, deepagents = SavedThread(original, report), self.session_dir / "sessions.db"
        is_deepagents = thread.is_of_deepagents_code and (self._database is None or deepagents.exists())
        if path := deepagents if is_deepagents else self._database:
            return thread.in_database(path)
        raise DshError("No database is set for LangGraph threads.", hint=_DATABASE_HINT)

    def remove(self, source: Source, session_id: str, report: Report) -> None:
        database.remove_thread(source.path, session_id)

    def repair(self, source: Source, now: datetime, report: Report, *, dry_run: bool) -> bool:
        return repair.repair(source, now, report, dry_run)

    def undo_repair(self, source: Source, report: Report, *, dry_run: bool) -> None:
        repair.undo(source, report, dry_run)

    def resume_command(self, target: Target) -> Sequence[str]:
        return ()

    @classmethod
    def contract_setup(cls, home: Path, project: Path) -> Mapping[str, object]:
        return {"database": home / "application.sqlite"}

    @property
    def _database(self) -> Path | None:
        """Return the configured database, with `~` and variables expanded."""
        configured = self.setup.options.get("database")
        if configured in (None, ""):
            return None
        text = Template(str(configured)).safe_substitute(self.setup.env)
        path = self.setup.home / text[2:] if text.startswith("~/") else Path(text)
        if not path.is_absolute():
            raise DshError(
                f"`adapters.langgraph.database` is `{configured}`, which is not a full path.", hint=_DATABASE_HINT
            )
        return path
