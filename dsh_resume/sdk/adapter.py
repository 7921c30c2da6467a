"""The adapter protocol: all that the core knows of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from dsh_resume.errors import DshError
from dsh_resume.ir import Action, Head, Node, Report, ToolCall, ToolResult
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks
from dsh_resume.sdk.types import Call, Capability, Setup, SideFile, Source, Stream, Summary, Target, Transcript
from dsh_resume.system.files import write_new

if TYPE_CHECKING:
    from dsh_resume.sdk.skills import Skills


class Adapter(ABC):
    """Register a subclass in the entry-point group `dsh_resume.adapters`, under its `name`.

    Only `install`, `remove` and the two repair methods change the disk.
    Raise `DshError` for what a user can mend, and let `OSError` through.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    """The agent's name in a sentence."""
    aliases: ClassVar[tuple[str, ...]] = ()
    version: ClassVar[int] = 1
    """Raise it when `read` gives something new: older snapshots are then read again."""
    capabilities: ClassVar[frozenset[Capability]] = frozenset({"read"})
    tested_version: ClassVar[str | None] = None
    """The newest release of the agent that the adapter is proven with."""
    options: ClassVar[tuple[str, ...]] = ()
    """Keys that the adapter's section of the config may have besides `enabled` and `session_dir`."""
    variables: ClassVar[tuple[str, ...]] = ()
    """Environment variables that say where sessions lie. `daemon install` writes them down, so never a secret."""
    session_variable: ClassVar[str | None] = None
    """The environment variable in which the agent tells the commands that it runs their session's id."""
    memory_files: ClassVar[tuple[str, ...]] = ()
    """Globs for the end of a path: the memory and prompt-history files that `search --in` reads. Never credentials."""
    restart_hint: ClassVar[str] = ""
    """What a user must do for an agent that is already open to see a new session."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @property
    @abstractmethod
    def session_dir(self) -> Path:
        """Where the agent keeps its sessions, or its list of them. It may not exist."""

    @abstractmethod
    def locate(self, cwd: Path | None) -> Iterable[Source]:
        """The sessions of a project folder, or all. Be cheap: the core filters by `describe`, so too many is fine."""

    def locate_id(self, prefix: str) -> Iterable[Source]:
        """At least the sessions, of any project, whose id starts with `prefix`. For an agent that has an index."""
        return self.locate(None)

    @abstractmethod
    def recognise(self, path: Path, thread: str | None) -> Source | None:
        """The session in a file of any name, anywhere, judged by its content; `None` if it is not this agent's."""

    def sessions_in(self, path: Path) -> Sequence[Source]:
        """All that `recognise` would find in a file, whichever thread is named. Only a database has several."""
        source = self.recognise(path, None)
        return [source] if source else []

    @abstractmethod
    def describe(self, source: Source) -> Summary | None:
        """`None` if it holds no conversation. Read as little as will do; damaged bytes must not make it fail."""

    def collect(self, source: Source) -> Sequence[Stream]:
        """The session's bytes, the main stream first, the others in a stable order. Never credentials or keys."""
        return [Stream.of_file(source.path.name, source.path)]

    @abstractmethod
    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        """Yield the whole history in native order, then return the head. Use nothing but `streams`.

        A longer session must give the same nodes and then more. Links need no repair: the core bridges gaps, and
        finds parallel calls by `reply` and results by call id. A bad record costs only itself, and leaves a note.
        """

    def live(self, sessions: Mapping[str, Source]) -> Mapping[str, bool]:
        """Whether a process has each session loaded, by session id. Leave out those for which it cannot be known."""
        return {}

    def watched_folders(self) -> Iterable[Path]:
        """Where a write makes the daemon look at once, with all below them. Its sweep finds what lies elsewhere."""
        return [self.session_dir]

    def turn_finished(self, source: Source) -> bool:
        """Whether the agent is known to have ended its last turn. Read only the session's end."""
        return False

    def program(self) -> str | None:
        """The agent's executable, if it is installed."""
        return None

    def target(self, cwd: Path, now: datetime) -> Target:
        """Choose a new id and place for a session in `cwd`, and look up the agent's settings."""
        raise self._read_only()

    def express(self, action: Action, target: Target) -> Call | None:
        """The one call of a tool that the agent offers by default which does this; `None` if there is none.

        The core then tries smaller actions, a shell command or text. Paths are absolute.
        """
        return None

    def lacks(self, call: ToolCall, target: Target) -> bool:
        """Whether the agent, as it is set up now, no longer offers the tool of this call of its own."""
        return False

    def present(self, call: ToolCall, result: ToolResult, target: Target) -> ToolResult:
        """Another agent's result as this one's model expects it: say here that it failed, if the format has no flag."""
        return result

    def keeps_call_id(self, call_id: str) -> bool:
        """Whether the agent itself copes with this id of its own, which not every provider accepts as it is."""
        return False

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
        """The records of the new session. Touch no disk, and take the time and all ids from `target`."""
        raise self._read_only()

    def install(self, records: Iterable[bytes], transcript: Transcript, target: Target, report: Report) -> None:
        """Commit the records, all or none, replacing nothing. By default they are the content of a new file."""
        write_new(target.path, records)

    def resume_command(self, target: Target) -> Sequence[str]:
        """The command that continues the new session when it is run in `target.cwd`; empty if there is none."""
        raise self._read_only()

    def in_use(self, source: Source, session_id: str) -> bool:
        """Whether a process or another session may need this one. By default, unless `live` knows it to be closed."""
        return "liveness" in self.capabilities and self.live({session_id: source}).get(session_id, True)

    def remove(self, source: Source, session_id: str, report: Report) -> None:
        """Undo `install` and the side files, for a session that nobody continued. By default it is one file."""
        source.path.unlink()

    def repair(self, source: Source, now: datetime, report: Report, *, dry_run: bool) -> bool:
        """Close a thread's unfinished turn in its database, note each step, and return whether there was any.

        Only add to the thread, all or nothing, and refuse while a process has it open. Nothing may stay due to run.
        `resume_command` is then given a `Target` of the thread, without options.
        """
        raise self._read_only()

    def undo_repair(self, source: Source, report: Report, *, dry_run: bool) -> None:
        """Take back what `repair` added. Refuse unless that is still the thread's end."""
        raise self._read_only()

    def health(self) -> Health:
        """What `dsh doctor` cannot tell from the nodes alone."""
        return Health()

    def hooks(self) -> Hooks:
        """How the agent is made to call `dsh hook`, and what its calls mean."""
        raise DshError(f"{self.title} has no hooks.", hint="`dsh daemon start` keeps its sessions.")

    def skills(self) -> "Skills":
        """Where `dsh handoff install` puts its skills and its start hook."""
        raise DshError(f"{self.title} takes no skills from `dsh`.", hint="Have it run `dsh handoff save` itself.")

    @classmethod
    def contract_setup(cls, home: Path, project: Path) -> Mapping[str, object]:
        """Prepare an empty `home` for the contract suite, and return the adapter's section of the config there.

        An adapter that cannot write must also put a sample session of `project` where `locate` finds it.
        """
        return {}

    def _read_only(self) -> DshError:
        return DshError(f"The {self.name} adapter cannot write sessions.", hint="Choose another with --adapter.")
