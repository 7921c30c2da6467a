"""Parses and formats the patches of the `apply_patch` tool, which several agents offer to OpenAI's models."""

from collections.abc import Sequence

from dsh_resume.ir import Action, Delete, Edit, FileChange, Hunk, Move, Patch, Write
from dsh_resume.sdk.edits import old_lines

__all__ = ["as_action", "format_patch", "parse_patch", "patch_of"]

_BEGIN = "*** Begin Patch"
_END = "*** End Patch"
_END_OF_FILE = "*** End of File"
_ADD = "*** Add File: "
_DELETE = "*** Delete File: "
_UPDATE = "*** Update File: "
_MOVE = "*** Move to: "


def as_action(changes: Sequence[FileChange]) -> FileChange | Patch | None:
    """Return one change as it is, several as a patch, and none as `None`."""
    if not changes:
        return None
    return changes[0] if len(changes) == 1 else Patch(tuple(changes))


def parse_patch(text: str) -> FileChange | Patch | None:
    """Return what a patch does, or `None` if it is malformed."""
    lines = text.strip().replace("\r\n", "\n").split("\n")
    if lines[0].strip() != _BEGIN or lines[-1].strip() != _END:
        return None
    sections: list[list[str]] = []
    for line in lines[1:-1]:
        if line.startswith((_ADD, _DELETE, _UPDATE)):
            sections.append([])
        elif not sections:
            return None
        sections[-1].append(line)
    changes: list[FileChange] = []
    for header, *body in sections:
        if not (parsed := _parse_section(header, body)):
            return None
        changes += parsed
    return as_action(changes)


def format_patch(changes: Sequence[FileChange]) -> str | None:
    """Return a patch with exactly the effect of `changes`, or `None` if there is no such patch."""
    sections: list[list[str]] = []
    for previous, change in zip((None, *changes), changes, strict=False):
        if isinstance(change, Move):
            # A patch can rename only a file that it also changes.
            if not (isinstance(previous, Edit) and previous.path == change.path and _fits_header(change.to)):
                return None
            sections[-1].insert(1, _MOVE + change.to)
        elif _fits_header(change.path) and (section := _format_section(change)):
            sections.append(section)
        else:
            return None
    lines = [line for section in sections for line in section]
    if not lines or any("\r" in line or "\n" in line for line in lines):
        return None
    return "\n".join([_BEGIN, *lines, _END, ""])


def patch_of(action: Action) -> str | None:
    """Return the patch that performs an action, or `None` if it is of another kind or there is no such patch."""
    if isinstance(action, Patch):
        return format_patch(action.changes)
    return format_patch([action]) if isinstance(action, FileChange) else None


def _parse_section(header: str, body: list[str]) -> list[FileChange] | None:
    path = header.partition(": ")[2].strip()
    if header.startswith(_DELETE):
        return None if any(body) else [Delete(path)]
    if header.startswith(_ADD):
        if not all(line.startswith("+") for line in body):
            return None
        return [Write(path, "".join(line[1:] + "\n" for line in body))]
    moves = []
    if body and body[0].startswith(_MOVE):
        moves.append(Move(path, body[0].removeprefix(_MOVE).strip()))
        body = body[1:]
    hunks = _parse_hunks(body)
    if hunks is None:
        return None
    return [Edit(path, hunks=hunks), *moves] if hunks else [*moves]


def _parse_hunks(body: list[str]) -> tuple[Hunk, ...] | None:
    lines: list[str] = []
    hunks: list[tuple[str | None, list[str]]] = [(None, lines)]  # Each is an anchor and its lines.
    for line in body:
        if line.startswith("@@"):
            lines = []
            hunks.append((line[3:] or None, lines))
        elif line[:1] in ("", " ", "-", "+"):
            lines.append(line or " ")
        elif line.strip() != _END_OF_FILE:
            return None
    return tuple(Hunk(tuple(lines), anchor=anchor) for anchor, lines in hunks if lines)


def _fits_header(path: str) -> bool:
    return bool(path) and path == path.strip()


def _format_section(change: Write | Edit | Delete) -> list[str] | None:
    if isinstance(change, Delete):
        return [_DELETE + change.path]
    if isinstance(change, Write):
        if not change.content.endswith("\n"):  # A patch ends every line.
            return None
        return [_ADD + change.path, *("+" + line for line in change.content[:-1].split("\n"))]
    hunks = change.hunks or _whole_line_hunks(change)
    # A patch has no line numbers: it would put a hunk without old lines at the end of the file.
    if not hunks or any(hunk.start is not None and not old_lines(hunk) for hunk in hunks):
        return None
    lines = [_UPDATE + change.path]
    for hunk in hunks:
        lines += [f"@@ {hunk.anchor}" if hunk.anchor else "@@", *hunk.lines]
    return lines


def _whole_line_hunks(edit: Edit) -> tuple[Hunk, ...]:
    """Return an edit's one replacement as a hunk, if it covers whole lines.

    Without the file, that is known only if line ends enclose it.
    """
    if len(edit.replacements) != 1:
        return ()
    (change,) = edit.replacements
    if change.everywhere or not all(text.startswith("\n") and text.endswith("\n") for text in (change.old, change.new)):
        return ()
    old, new = change.old[1:].split("\n")[:-1], change.new[1:].split("\n")[:-1]
    return (Hunk((*("-" + line for line in old), *("+" + line for line in new))),) if old else ()
