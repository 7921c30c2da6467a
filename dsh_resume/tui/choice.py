"""Describes what the user has chosen in the browser.

The command that is shown and the work that is done both come from the same choice.
"""

from typing import Any, NamedTuple

from dsh_resume.errors import NoConversation, NotFound
from dsh_resume.ir import Session
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.guard import read_streams
from dsh_resume.ops.refs import resolve
from dsh_resume.ops.restore import Restored, restore, switch
from dsh_resume.ops.restore_history import dead_leaf
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.transcript_view.model import TranscriptView
from dsh_resume.tui.listing import Entry, Row


class Resume(NamedTuple):
    """The choice to run `dsh resume` with this id."""

    id: str

    @classmethod
    def of(cls, row: Row) -> "Resume":
        if row.entry is None:
            return cls(row.conversation.id[:SHORT_ID])
        snapshot = row.snapshot.id if row.snapshot else row.entry.stored
        return cls(snapshot[:SHORT_ID] if snapshot else row.entry.key.session_id)

    def command(self) -> str:
        return command_line(["dsh", "resume", self.id])


class Choice(NamedTuple):
    """What to read or restore: a snapshot, or without one the session as its agent has it now.

    `agent` is the one to continue in. The fields after it are the flags of `dsh restore` and `dsh switch`.
    """

    entry: Entry
    snapshot: str | None
    agent: str
    turn: int | None = None
    branch: int | None = None
    cwd: str = ""
    launch: bool = False

    @classmethod
    def of(cls, row: Row) -> "Choice":
        """Choose the whole of the row. A conversation stands for its first head."""
        entry = row.entry or row.conversation.entries[0]
        return cls(entry, row.snapshot.id if row.snapshot else entry.stored, entry.key.adapter)

    @classmethod
    def at_hit(cls, row: Row) -> "Choice":
        """Choose the turn that a search found, which only an earlier snapshot or a dead branch may still hold."""
        hit = row.hit
        if hit is None:
            return cls.of(row)
        match = hit.match
        entry = row.entry or next(
            each for each in row.conversation.entries if each.key == (match.adapter, match.session_id)
        )
        return cls(entry, match.snapshot, entry.key.adapter, hit.turn, match.branch)

    def command(self) -> str:
        """Return the shell command that does what `restore` does."""
        if self.snapshot:
            words = ["restore", self.snapshot[:SHORT_ID], "--adapter", self.agent]
        else:
            words = ["switch", self.agent, "--from", self.entry.key.adapter, "--session", self.entry.key.session_id]
        for flag, value in (("--branch", self.branch), ("--turn", self.turn), ("--cwd", self.cwd or None)):
            if value is not None:
                words += [flag, str(value)]
        if self.launch:
            words.append("--launch")
        return command_line(["dsh", *words])

    def restore(self, runtime: Runtime, *, dry_run: bool = False) -> Restored:
        options: dict[str, Any] = {"cwd": self.cwd or None, "turn": self.turn, "branch": self.branch}
        options |= {"dry_run": dry_run, "runtime": runtime}
        if self.snapshot:
            return restore(self.snapshot, adapter=self.agent, **options)
        return switch(self.agent, source=self.entry.key.adapter, session=self.entry.key.session_id, **options)

    def transcript(self, runtime: Runtime) -> TranscriptView:
        """Read the snapshot or the session. Reading a session does not capture it."""
        session = self._session(runtime)
        transcript = TranscriptView(
            session, dead_leaf(session, self.snapshot or "", self.branch) if self.branch else None
        )
        if not transcript.headings:
            raise NoConversation(
                "This session holds no conversation.", hint="`dsh doctor` tells whether it is damaged."
            )
        return transcript

    def _session(self, runtime: Runtime) -> Session:
        if self.snapshot:
            return SnapshotReader(runtime, resolve(runtime, self.snapshot)).session()
        try:
            adapter, source, _ = choose_session(runtime, *self.entry.key)
        except NotFound as error:
            raise NotFound("Its agent no longer has this session.", hint="F5 reloads the list.") from error
        return read_streams(adapter, adapter.collect(source), source.path)
