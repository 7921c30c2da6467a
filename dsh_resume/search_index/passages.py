"""Extracts what is indexed of a session: its passages of text, and the files that it wrote."""

import ntpath
import posixpath
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from dsh_resume.ir import Node, Session, dead_branches, turns_of
from dsh_resume.ir.actions import Action, Delete, Edit, FileChange, Move, Patch, Write
from dsh_resume.ir.node import Opaque, Reasoning, Text, ToolCall, ToolResult

_ON_WINDOWS = re.compile(r"[A-Za-z]:[/\\]|\\\\")  # a drive or a network share

PassageKind = Literal["user", "assistant", "reasoning", "tool"]

_KIND_BY_ROLE: dict[str, PassageKind] = {"user": "user", "assistant": "assistant", "compaction": "assistant"}


class Passage(NamedTuple):
    """One kind of text in one node. `branch` is the number of a dead branch; `time` is in seconds since the epoch."""

    node: str
    kind: PassageKind
    turn: int | None
    branch: int | None
    time: float | None
    text: str


class WrittenFile(NamedTuple):
    """A file that a session changed. `content` is its last recorded write, and `edited` says that edits followed."""

    content: str | None
    edited: bool


def passages_of(session: Session) -> Iterator[Passage]:
    """Yield the passages of every node, on the live branch and on dead ones."""
    positions = dict(dead_places(session))
    for live_turn in turns_of(session):
        positions.update((index, (live_turn.number, None)) for step in live_turn.steps for index in step)
    for index, node in enumerate(session.log):
        texts: dict[PassageKind, list[str]] = {}
        for kind, text in texts_of(node):
            if text:
                texts.setdefault(kind, []).append(text)
        turn, branch = positions.get(index, (None, None))
        for kind, pieces in texts.items():
            yield Passage(node.id, kind, turn, branch, node.time.timestamp() if node.time else None, "\n".join(pieces))


def files_of(session: Session) -> dict[str, WrittenFile]:
    """Return the files that the session wrote or edited. What a shell command wrote is not known.

    The paths are absolute if the session has a folder.
    """
    cwd = session.head.environment.cwd or ""
    files: dict[str, WrittenFile] = {}
    unknown = WrittenFile(None, edited=False)
    for change in _file_changes(session):
        path = absolute_path(cwd, change.path)
        if isinstance(change, Write):
            files[path] = WrittenFile(change.content, edited=False)
        elif isinstance(change, Edit):
            files[path] = files.get(path, unknown)._replace(edited=True)
        elif isinstance(change, Move):
            files[absolute_path(cwd, change.to)] = files.pop(path, unknown)
    return files


def dead_places(session: Session) -> Iterator[tuple[int, tuple[int | None, int | None]]]:
    """Yield the index of each node on a dead branch, with the numbers of its turn and of that branch."""
    for number, dead in enumerate(dead_branches(session), 1):
        turn = dead.turns
        for index in reversed(dead.own):
            yield index, (turn or None, number)
            turn -= session.log.outline[index].role == "user"


def texts_of(node: Node) -> Iterator[tuple[PassageKind, str]]:
    """Yield each text of a node that is worth finding."""
    if node.error:
        yield "assistant", node.error
    for part in node.parts:
        if isinstance(part, Reasoning):
            yield "reasoning", part.text
        elif isinstance(part, ToolCall):
            yield "tool", _call_text(part)
        elif isinstance(part, ToolResult):
            blocks = [*part.content, *(block for nested in part.nested for block in nested.content)]
            yield from (("tool", block.text) for block in blocks if isinstance(block, (Text, Opaque)))
        elif isinstance(part, Text) and part.supplied:
            yield "tool", part.text
        elif isinstance(part, Opaque) or (isinstance(part, Text) and not part.injected):
            yield _KIND_BY_ROLE.get(node.role, "tool"), part.text


def _call_text(call: ToolCall) -> str:
    """Return the tool's name and its arguments' values as they are. JSON would escape their quotes and line ends."""
    texts: list[str] = [call.name]
    pending: list[object] = [call.arguments]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += reversed(value.values())
        elif isinstance(value, list):
            pending += reversed(value)
        elif value is not None:
            texts.append(str(value))
    return "\n".join(texts)


def absolute_path(cwd: str, path: str) -> str:
    """Return one spelling for a recorded path, by the rules of the system that recorded it."""
    is_of_windows = _ON_WINDOWS.match(path) or (_ON_WINDOWS.match(cwd) and not path.startswith("/"))
    rules = ntpath if is_of_windows else posixpath
    return str(rules.normpath(rules.join(cwd, path)))


def _file_changes(session: Session) -> Iterator[FileChange]:
    """Yield the changes of every call that is not known to have failed."""
    failed_ids = {result.call_id for node in session.log.outline for result in node.results if result.is_error}
    for node in session.log:
        actions: list[Action | None] = [call.action for call in node.calls if call.id not in failed_ids]
        actions += (nested.call.action for result in node.results for nested in result.nested if not nested.is_error)
        for action in actions:
            yield from changes_in(action)


def changes_in(action: Action | None) -> tuple[FileChange, ...]:
    if isinstance(action, Patch):
        return action.changes
    return (action,) if isinstance(action, (Write, Edit, Delete, Move)) else ()
