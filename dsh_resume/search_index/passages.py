"""What of a session is indexed: its places, and the files that it wrote."""

import posixpath
from collections.abc import Iterator
from typing import Literal, NamedTuple

from dsh_resume.ir import Node, Session, dead_branches, turns_of
from dsh_resume.ir.actions import Action, Delete, Edit, FileChange, Move, Patch, Write
from dsh_resume.ir.node import Opaque, Reasoning, Text, ToolCall, ToolResult

Kind = Literal["user", "assistant", "reasoning", "tool"]


class Passage(NamedTuple):
    """One kind of text in one node. `branch` is the number of a dead one, and `time` in seconds since the epoch."""

    node: str
    kind: Kind
    turn: int | None
    branch: int | None
    time: float | None
    text: str


class WrittenFile(NamedTuple):
    """`content` is that of the last recorded write, if any, and `edited` says that edits followed it."""

    content: str | None
    edited: bool


def passages_of(session: Session) -> Iterator[Passage]:
    where = _positions(session)
    for index, node in enumerate(session.log):
        texts: dict[Kind, list[str]] = {}
        for kind, text in _texts(node):
            if text:
                texts.setdefault(kind, []).append(text)
        turn, branch = where.get(index, (None, None))
        for kind, pieces in texts.items():
            yield Passage(node.id, kind, turn, branch, node.time.timestamp() if node.time else None, "\n".join(pieces))


def _positions(session: Session) -> dict[int, tuple[int | None, int | None]]:
    where: dict[int, tuple[int | None, int | None]] = {}
    for number, dead in enumerate(dead_branches(session), 1):
        turn = dead.turns
        for index in reversed(dead.own):
            where[index] = turn or None, number
            turn -= session.log.outline[index].role == "user"
    for live in turns_of(session):
        where.update((index, (live.number, None)) for step in live.steps for index in step)
    return where


def _texts(node: Node) -> Iterator[tuple[Kind, str]]:
    said: Kind = "user" if node.role == "user" else "assistant" if node.role in ("assistant", "compaction") else "tool"
    yield "assistant", node.error or ""
    for part in node.parts:
        if isinstance(part, Reasoning):
            yield "reasoning", part.text
        elif isinstance(part, ToolCall):
            yield "tool", _call_text(part)
        elif isinstance(part, ToolResult):
            contents = [*part.content, *(each for nested in part.nested for each in nested.content)]
            yield from (("tool", each.text) for each in contents if isinstance(each, Text | Opaque))
        elif isinstance(part, Opaque) or (isinstance(part, Text) and not part.injected):
            yield said, part.text


def _call_text(call: ToolCall) -> str:
    """The values as they are: JSON would escape their quotes and line ends."""
    found: list[str] = [call.name]
    pending: list[object] = [call.arguments]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += reversed(value.values())
        elif isinstance(value, list):
            pending += reversed(value)
        elif value is not None:
            found.append(str(value))
    return "\n".join(found)


def files_of(session: Session) -> dict[str, WrittenFile]:
    """By absolute path, where the session has a folder. What a shell command wrote is not known."""
    cwd, files = session.head.environment.cwd or "", dict[str, WrittenFile]()
    unknown = WrittenFile(None, edited=False)
    for change in _changes(session):
        path = _absolute(cwd, change.path)
        if isinstance(change, Write):
            files[path] = WrittenFile(change.content, edited=False)
        elif isinstance(change, Edit):
            files[path] = files.get(path, unknown)._replace(edited=True)
        elif isinstance(change, Move):
            files[_absolute(cwd, change.to)] = files.pop(path, unknown)
    return files


def _absolute(cwd: str, path: str) -> str:
    return path if path[1:2] == ":" else posixpath.normpath(posixpath.join(cwd, path))


def _changes(session: Session) -> Iterator[FileChange]:
    failed = {result.call_id for node in session.log.outline for result in node.results if result.is_error}
    for node in session.log:
        actions: list[Action | None] = [call.action for call in node.calls if call.id not in failed]
        actions += (each.call.action for result in node.results for each in result.nested if not each.is_error)
        for action in actions:
            if isinstance(action, Patch):
                yield from action.changes
            elif isinstance(action, Write | Edit | Delete | Move):
                yield action
