"""What the user has picked. The command that is shown and the work that is done both come from it."""

import shlex
from typing import NamedTuple

from dsh_resume.browse.entries import Entry, Row
from dsh_resume.config import expanded
from dsh_resume.errors import NotFound
from dsh_resume.ir import Session
from dsh_resume.ops import SHORT_ID
from dsh_resume.ops.agents import guarded
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.restoring.restore import Options, Restored, restore, switch
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.session_choice import choose_session
from dsh_resume.ops.snapshots import resolve
from dsh_resume.sdk.reading import read_session


class Choice(NamedTuple):
    """Without a `snapshot`, it is the session as its agent has it now. `agent` is the one to continue in."""

    entry: Entry
    snapshot: str | None
    agent: str
    turn: int | None = None
    branch: int | None = None
    cwd: str = ""
    launch: bool = False

    @classmethod
    def of(cls, row: Row) -> "Choice":
        """The whole of what the row stands for."""
        entry = row.entry
        snapshot = row.snapshot or (None if entry.in_agent else next(iter(entry.snapshots), None))
        return cls(entry, snapshot.id if snapshot else None, entry.adapter)

    @classmethod
    def at_hit(cls, row: Row) -> "Choice":
        """The turn that a search found, which only an earlier snapshot or a dead branch may still hold."""
        whole, hit = cls.of(row), row.hit
        if hit is None:
            return whole
        if hit.branch is None and any(hit.id == newest.id for newest in row.entry.snapshots[:1]):
            return whole._replace(turn=hit.turn)
        return whole._replace(snapshot=hit.id, turn=hit.turn, branch=hit.branch)

    def options(self, *, dry_run: bool = False) -> Options:
        return Options(expanded(self.cwd) if self.cwd else None, dry_run=dry_run, turn=self.turn, branch=self.branch)

    def command(self) -> str:
        if self.snapshot:
            words = ["restore", self.snapshot[:SHORT_ID], "--adapter", self.agent]
        else:
            words = ["switch", self.agent, "--from", self.entry.adapter, "--session", self.entry.session_id]
        for flag, value in (("--branch", self.branch), ("--turn", self.turn), ("--cwd", self.options().cwd)):
            words += [] if value is None else [flag, str(value)]
        return shlex.join(["dsh", *words, *(["--launch"] if self.launch else [])])

    def restore(self, runtime: Runtime, *, dry_run: bool = False) -> Restored:
        options = self.options(dry_run=dry_run)
        if self.snapshot:
            return restore(runtime, self.snapshot, self.agent, options)
        return switch(runtime, self.agent, self.entry.adapter, self.entry.session_id, options)

    def read(self, runtime: Runtime) -> Session:
        """Reading a session does not capture it."""
        if self.snapshot:
            return Kept(runtime, resolve(runtime, self.snapshot)).session()
        try:
            adapter, source, _ = choose_session(runtime, *self.entry.key)
        except NotFound as error:
            raise NotFound("Its agent no longer has this session.", hint="F5 renews the list.") from error
        with guarded(adapter.name, f"read {source.path}"):
            return read_session(adapter, adapter.collect(source))
