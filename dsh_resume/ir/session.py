"""Defines a session: its head, the environment that it ran in, and its log."""

from typing import NamedTuple

from msgspec import Struct

from dsh_resume.ir.log import Log
from dsh_resume.ir.node import Node, Origin, Subagent
from dsh_resume.ir.notes import Note


class Git(Struct, frozen=True, omit_defaults=True):
    """The repository around the cwd. `remote` never holds credentials. `subfolder` is the cwd, if below the top.

    `root_commit` is the first commit of the history, by first parents. A shallow clone does not know it.
    """

    remote: str | None = None
    branch: str | None = None
    commit: str | None = None
    subfolder: str | None = None
    root_commit: str | None = None


class Environment(Struct, frozen=True, omit_defaults=True):
    """Where and with what a session ran. `cwd` is spelled as on the machine that recorded it."""

    cwd: str | None = None
    git: Git | None = None
    platform: str | None = None
    agent_version: str | None = None
    model: str | None = None


class Overview(Struct, frozen=True, omit_defaults=True):
    """The size of the live branch, and the notes from following its links."""

    messages: int
    turns: int
    notes: tuple[Note, ...] = ()


class Head(Struct, omit_defaults=True, kw_only=True):
    """Everything about a session except its nodes.

    `leaf` ends the live branch. If it is absent, the last node that is not a subagent's does; if it is empty, so is the
    conversation. `notes` are the reader's. `overview` is computed from the nodes, so that they need not be read for it.
    `meta["kind"]` is `subagent` if an agent, not a person, gave the prompts.
    `meta["moved-from"]` is the folder that the session left for its `cwd`, such as the main checkout for a worktree.
    `meta["generation"]` names the format, of an agent that has several.
    `meta["agent"]` is the agent that an imported trajectory names.
    `meta["call-ids"]` is `unstable` if the agent renumbers calls.
    """

    title: str = ""
    adapter: str = ""
    session_id: str = ""
    leaf: str | None = None
    environment: Environment = Environment()
    origin: Origin | None = None
    subagents: tuple[Subagent, ...] = ()
    notes: tuple[Note, ...] = ()
    overview: Overview | None = None
    meta: dict[str, str] | None = None


class Document(Head, kw_only=True):
    """A DSH-Resume session. Messages without an `id` follow each other in order."""

    version: int
    messages: list[Node]


class Session(NamedTuple):
    """A session in the IR: its head and the log of its nodes."""

    head: Head
    log: Log
