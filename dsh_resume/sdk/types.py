"""Defines the values that pass between the core and an adapter."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from msgspec import Struct

from dsh_resume.ir import Git, Node, Origin
from dsh_resume.sdk.providers import ANY_PROVIDER, Provider

Capability = Literal[
    "read",
    "write",
    "images",
    "tools",
    "compaction",
    "native",
    "liveness",
    "remove",
    "original",
    "repair",
    "hooks",
    "skills",
    "mcp",
]
"""What an adapter can do. A restore leaves out, with a note, what the target does not declare.

`images`, `tools`, `compaction`: `write` takes such content. `native`: `write` takes the records that `read` attaches.
Without `tools`, calls become text. Without `compaction`, a summary becomes a `context` message.
`liveness` needs `owners` or `live`, `original` needs `place_original`, and `repair` also needs `undo_repair`. Each of
the others needs the method of its name. A default implementation counts.
"""


class Setup(Struct, frozen=True):
    """All that an adapter may know of the machine. `session_dir` and `options` are its section of the config.

    `cwd` is where `dsh` runs: a project that the agent's own list may lack.
    """

    home: Path
    env: Mapping[str, str] = {}
    session_dir: Path | None = None
    options: Mapping[str, Any] = {}
    cwd: Path | None = None


class Source(Struct, frozen=True):
    """The location of a session. `thread` picks it out of a database. `marker` changes whenever the session does.

    `cwd` is the project in which it was found, for an agent whose sessions do not record theirs.
    """

    path: Path
    marker: str
    thread: str | None = None
    cwd: Path | None = None

    @classmethod
    def of_file(cls, path: Path, extra: str = "") -> "Source":
        """Return the source of a session that is one file.

        `extra` goes into the marker. It is for what describes the session from outside, such as a title in an index.
        """
        status = path.stat()
        return cls(path, f"{status.st_size}:{status.st_mtime_ns}:{status.st_ino}{extra}")


class Summary(Struct, frozen=True, omit_defaults=True):
    """What a listing shows of a session. `updated` is its last activity. A `subagent` is captured only on request.

    `git` is what the session recorded of the repository around `cwd`. It finds the project after a move.
    """

    session_id: str
    title: str = ""
    cwd: str | None = None
    created: datetime | None = None
    updated: datetime | None = None
    subagent: bool = False
    git: Git | None = None


class Stream(NamedTuple):
    """One named file of a session. The name is a relative POSIX path: `export --format native` writes the file there.

    `open` may be called many times, and returns a seekable file.
    """

    name: str
    open: Callable[[], BinaryIO]

    @classmethod
    def of_file(cls, name: str, path: Path) -> "Stream":
        """Return a stream that reads the file at `path`."""
        return cls(name, partial(_open_binary, path))


def file_of(stream: Stream) -> Path | None:
    """Return the file that a stream reads, if `Stream.of_file` made it."""
    opener = stream.open
    return opener.args[0] if isinstance(opener, partial) and opener.func is _open_binary else None


def _open_binary(path: Path) -> BinaryIO:
    return path.open("rb")


class Target(Struct, frozen=True, kw_only=True):
    """A session that is about to be written.

    `window` is the model's context window in tokens, where the agent's config tells it. `signer` names the provider
    that will be sent the history: reasoning and compactions sealed by another are left out. It is `*` if the agent
    continues with the provider that the session used. `spill_dir` is the agent's folder for long tool outputs, if it
    has one. `archive_bytes` limits the history before the last compaction, for an agent that holds a session whole:
    the oldest turns are left out. `options` is for the adapter's own use.

    `provider` has the limits of the model's API. `result_length` is the most characters of one result that the agent
    sends. `generation` names the format that will be written, for an agent that has several: a session whose
    `Head.meta["generation"]` is another is converted like another agent's.
    """

    session_id: str
    path: Path
    cwd: Path
    now: datetime
    window: int | None = None
    signer: str | None = None
    spill_dir: Path | None = None
    archive_bytes: int | None = None
    options: Mapping[str, Any] = {}
    provider: Provider = ANY_PROVIDER
    result_length: int | None = None
    generation: str | None = None

    def verifies(self, signer: str | None) -> bool:
        """Return whether what `signer` signed or sealed, in a session of this same agent, can be sent again."""
        return signer is not None and self.signer in (signer, "*")


class Transcript(NamedTuple):
    """The conversation that an adapter is to write. The core has made it valid, so a writer drops and invents nothing:

    - It is one line of history. Ignore the nodes' `id`, `parent` and `keeps`. Every node has a `time`.
    - A response's assistant nodes are followed at once by one tool node for each call. Call ids are unique.
    - A compaction replaces all before it. Its parts are text.
    - The last node is our message to the model, a `context` node.
    - A node with `native` set comes from this agent: write that record, under the new id, without recorded
      permissions. Events, injected text, reasoning and opaque parts occur only in such nodes.
    - Any other node holds only text that is not blank, valid images, calls and results. Write each text as it is, so
      that reading gives it back. A result may be empty, unless it is an error; an error holds only text.

    `streams` are the files of the newest snapshot of this same agent that the history comes from, if there is one.
    If `received`, that snapshot came from another store: copy nothing but conversation from them.
    `plan_mode` says that the session ended in plan mode. Our message says so; switch it on too if the format can.
    """

    title: str
    origin: Origin
    nodes: Iterable[Node]
    streams: Sequence[Stream] = ()
    received: bool = False
    plan_mode: bool = False


class SideFile(NamedTuple):
    """A new file that belongs to a written session. The core creates it, and removes it if the restore fails."""

    path: Path
    chunks: Iterable[bytes]


class SharedFile(SideFile):
    """A side file that is named after its content, so that other sessions may have it too. If it is there, it stays."""

    __slots__ = ()


class Owner(NamedTuple):
    """Whether a process has a session open, where that is known, and the pid of one that has or may have."""

    is_open: bool | None
    pid: int | None = None


class Call(NamedTuple):
    """A call of one of the agent's own tools."""

    name: str
    arguments: dict[str, Any] | str
