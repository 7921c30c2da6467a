"""Defines the adapter protocol, which is all that the core knows of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from dsh_resume.errors import DshError
from dsh_resume.ir import Action, ContextItem, Head, Node, Report, ToolCall, ToolResult
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks
from dsh_resume.sdk.types import Call, Capability, Owner, Setup, SideFile, Source, Stream, Summary, Target, Transcript
from dsh_resume.system.files import write_new
from dsh_resume.system.processes import is_running

if TYPE_CHECKING:
    from dsh_resume.sdk.mcp import McpServers
    from dsh_resume.sdk.original import Original, Placement
    from dsh_resume.sdk.skills import Skills


class Adapter(ABC):
    """Finds, reads and writes the sessions of one agent.

    Register a subclass in the entry-point group `dsh_resume.adapters`, under its `name`.
    Only `install`, `remove`, the two repair methods and a placement's transaction change the disk, though `target` may
    start the agent to ask it.
    Raise `DshError` for what a user can fix, and let `OSError` through.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    """The agent's name in a sentence."""
    aliases: ClassVar[tuple[str, ...]] = ()
    version: ClassVar[int] = 1
    """The reader's version. Increase it when `read` returns something new: older snapshots are then read again."""
    capabilities: ClassVar[frozenset[Capability]] = frozenset({"read"})
    tested_version: ClassVar[str | None] = None
    """The newest release of the agent that the adapter is tested with, or of each major version: `1.19, 2.2`."""
    options: ClassVar[tuple[str, ...]] = ()
    """Keys that the adapter's section of the config may have besides `enabled` and `session_dir`."""
    bookkeeping: ClassVar[frozenset[str] | None] = None
    """The `type` of each record that holds nothing of the conversation. Any other that gives no message is a loss."""
    variables: ClassVar[tuple[str, ...]] = ()
    """Environment variables that say where sessions are. `daemon install` stores their values, so list no secret."""
    session_variable: ClassVar[str | None] = None
    """The environment variable in which the agent tells the commands that it runs their session's id."""
    locates_by_folder: ClassVar[bool] = True
    """Set it to false if `locate` ignores `cwd`, so that the sessions are listed once and not for each folder."""
    memory_files: ClassVar[tuple[str, ...]] = ()
    """Globs for the end of the paths of the memory and prompt-history files that `search --in` reads.

    They must never match credentials.
    """
    append_only: ClassVar[bool] = True
    """Set it to false if the agent changes or deletes what it has recorded, as an undo may.

    A session that has shrunk then raises no alarm, and what it lost counts as abandoned. Its snapshots keep that.
    Another machine sees the states before and after an undo as two heads, since nothing there shows which came first.
    """
    strips_keys: ClassVar[bool] = False
    """Set it if `transcript.origin` may not survive in the agent's files. Our message to the model then holds it."""
    renumbers_calls: ClassVar[bool] = False
    """Set it if the agent may give calls other ids than those that were written, or than it gave them before."""
    restart_hint: ClassVar[str] = ""
    """What a user must do for an agent that is already open to see a new session."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @property
    @abstractmethod
    def session_dir(self) -> Path:
        """The folder in which the agent stores its sessions, or its list of them. It may not exist."""

    @abstractmethod
    def locate(self, cwd: Path | None) -> Iterable[Source]:
        """Return the sessions of a project folder, or all sessions if `cwd` is `None`.

        It should be cheap. Returning too many is fine, because the core filters them by `describe`. Of several copies
        of one session, the last active counts, and of those the first that is returned.
        """

    def locate_id(self, prefix: str) -> Iterable[Source]:
        """Return at least the sessions, of any project, whose id starts with `prefix`.

        Override it if the agent has an index.
        """
        return self.locate(None)

    @abstractmethod
    def recognise(self, path: Path, thread: str | None) -> Source | None:
        """Return the session in a file, or `None` if the file is not this agent's.

        Judge by the content alone: the file may have any name, and be in any folder.
        """

    def sessions_in(self, path: Path) -> Sequence[Source]:
        """Return every session that `recognise` could find in a file. Only a database has several, its threads."""
        source = self.recognise(path, None)
        return [source] if source else []

    @abstractmethod
    def describe(self, source: Source) -> Summary | None:
        """Return what a listing shows of a session, or `None` if it holds no conversation.

        Read as little as possible. Damaged bytes must not make it fail.
        """

    def collect(self, source: Source) -> Sequence[Stream]:
        """Return the session's streams: the main one first, and the others in a stable order.

        Never include credentials or keys.
        """
        return [Stream.of_file(source.path.name, source.path)]

    def inputs(self, source: Source) -> Iterable[Path]:
        """Return the files and folders, present or not, outside which nothing can change what `collect` gives.

        While they and the marker are unchanged, `capture --all` skips the session. Without any, it calls `collect`.
        """
        return ()

    @abstractmethod
    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        """Yield the whole history in native order, then return the head. Use nothing but `streams`.

        If the adapter is `append_only`, a longer session must give the same nodes and then more. Links need no repair:
        the core bridges gaps, and finds parallel calls by `reply` and results by call id. A bad record costs only
        itself, and leaves a note.
        """

    def skim(self, source: Source) -> Sequence[Stream] | None:
        """Return streams that `read` takes for the session without most of its tool use, or `None` if there are none.

        They let the first `dsh find` answer early. Prompts, replies, turns and the last activity must be as in the
        whole session, and so must the id of every compaction and of each node up to the first call.
        """
        return None

    def tail(self, first_line: bytes, rest: bytes) -> bytes | None:
        """Return a main stream that `read` takes, by itself, for the end of a session, or `None` if there is none.

        `rest` is the real stream from a prompt's line on. It spares `dsh find` the reading of all that came before.
        The core reads the whole session after all if the nodes link to earlier ones, or hold a rewind or a compaction.
        """
        return None

    def live(self, sessions: Mapping[str, Source]) -> Mapping[str, bool]:
        """Return, by session id, whether a process has each session loaded. Leave out those for which it is unknown."""
        return {key: owner.is_open for key, owner in self.owners(sessions).items() if owner.is_open is not None}

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        """Return what `live` does, with the pids. It is enough to implement this, with a function of `sdk.liveness`."""
        return {}

    def watched_folders(self) -> Iterable[Path]:
        """Return the folders that the daemon watches for writes, each with its subfolders.

        Its periodic scan finds the sessions that are elsewhere.
        """
        return [self.session_dir]

    def turn_finished(self, source: Source) -> bool:
        """Return whether the agent is known to have ended its last turn. Read only the session's end."""
        return False

    def working_context(self, cwd: Path) -> Iterable[ContextItem]:
        """Return what a session in `cwd` has here: the instruction and memory files, the skills and the MCP servers.

        A restore tells the model what its earlier agent had and this one lacks. Read only names, never a key.
        """
        return ()

    def program(self) -> str | None:
        """Return the agent's executable, or `None` if it is not installed."""
        return None

    def target(self, cwd: Path, now: datetime) -> Target:
        """Choose a new id and path for a session in `cwd`, and look up the agent's settings."""
        raise self._read_only()

    def own_target(self, target: Target, head: Head) -> Target:
        """Return the target for one of this agent's own sessions, if that keeps its model rather than the default."""
        return target

    def express(self, action: Action, target: Target) -> Call | None:
        """Return the single call that performs an action with one of the agent's default tools, or `None`.

        After `None`, the core tries smaller actions, a shell command or text. The action's paths are absolute.
        """
        return None

    def lacks(self, call: ToolCall, target: Target) -> bool:
        """Return whether the agent, as it is set up now, no longer offers the tool of one of its own calls."""
        return False

    def present(self, call: ToolCall, result: ToolResult, target: Target) -> ToolResult:
        """Return another agent's result in the form that this agent's model expects.

        If the format has no flag for errors, this is where to add text that says that the call failed.
        """
        return result

    def keeps_call_id(self, call_id: str) -> bool:
        """Return whether the agent itself copes with one of its own call ids that not every provider accepts."""
        return False

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
        """Yield the records of the new session. Touch no disk, and take the time and all ids from `target`."""
        raise self._read_only()

    def install(self, records: Iterable[bytes], transcript: Transcript, target: Target, report: Report) -> None:
        """Commit the records, all or none, replacing nothing. By default they are the content of a new file."""
        write_new(target.path, records)

    def place_original(self, original: "Original", report: Report) -> "Placement":
        """Return how a saved session is put back as it was, under its own id. Only read, and refuse unknown names.

        If it has `moved`, change only what the agent needs to find it. By default its files go where `target` would put
        a new session, and one that has moved is refused.
        """
        from dsh_resume.sdk.original import beside

        return beside(original, self.target(original.project, original.now))

    def resume_command(self, target: Target) -> Sequence[str]:
        """Return the command that continues a session when run in `target.cwd`. It is empty if there is none.

        For a session that the agent had before, the target has no options.
        """
        raise self._read_only()

    def opens(self, source: Source) -> bool:
        """Return whether the installed agent can continue a session where it lies. If not, `dsh resume` converts it."""
        return True

    def prompt_arguments(self, prompt: str) -> Sequence[str]:
        """Return what to append to `resume_command` so that the agent starts with this message; empty if it cannot.

        The message is text. The agent must not take it for an option, a file or a command, if that can be helped.
        """
        return ()

    def in_use(self, source: Source, session_id: str) -> bool:
        """Return whether a process or another session may need this one.

        By default a session is in use unless `live` knows that it is closed. Without the `liveness` capability, it is
        in use while the agent's program runs.
        """
        if "liveness" in self.capabilities:
            return self.live({session_id: source}).get(session_id, True)
        program = self.program()
        return program is not None and is_running(Path(program).stem)

    def remove(self, source: Source, session_id: str, report: Report) -> None:
        """Remove a restored session that nobody continued, with its side files. By default it is one file."""
        source.path.unlink()

    def repair(self, source: Source, now: datetime, report: Report, *, dry_run: bool) -> bool:
        """Close a thread's unfinished turn in its database, note each step, and return whether there was any.

        Only add to the thread, all or nothing, and refuse while a process has it open. Nothing may stay due to run.
        `resume_command` is then given a `Target` of the thread, without options.
        """
        raise self._read_only()

    def undo_repair(self, source: Source, report: Report, *, dry_run: bool) -> None:
        """Remove what `repair` added. Refuse unless that is still the end of the thread."""
        raise self._read_only()

    def health(self) -> Health:
        """Return the object that answers what `dsh doctor` cannot tell from the nodes alone."""
        return Health()

    def hooks(self) -> Hooks:
        """Return the object that makes the agent call `dsh hook`, and interprets those calls."""
        raise DshError(f"{self.title} has no hooks.", hint="Run `dsh daemon start` to save its sessions.")

    def skills(self) -> "Skills":
        """Return where `dsh handoff install` puts the skills and the start hook."""
        raise DshError(f"{self.title} takes no skills from `dsh`.", hint="Have it run `dsh handoff save` itself.")

    def mcp(self) -> "McpServers":
        """Return the object that registers `dsh mcp` in the agent's settings."""
        raise DshError(
            f"`dsh` cannot add an MCP server to {self.title}.", hint="Register the command `dsh mcp` yourself."
        )

    @classmethod
    def contract_setup(cls, home: Path, project: Path) -> Mapping[str, object]:
        """Prepare an empty `home` for the contract suite, and return the adapter's section of the config there.

        An adapter that cannot write must also put a sample session of `project` where `locate` finds it.
        """
        return {}

    def _read_only(self) -> DshError:
        return DshError(f"The {self.name} adapter cannot write sessions.", hint="Choose another with --adapter.")
