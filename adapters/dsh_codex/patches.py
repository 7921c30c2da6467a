"""The language of `apply_patch`, read and written."""

from collections.abc import Sequence

from dsh_resume.ir import Delete, Edit, FileChange, Hunk, Move, Patch, Write
from dsh_resume.sdk.edits import old_lines

_BEGIN, _END, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
_ADD, _DELETE, _UPDATE, _MOVE = "*** Add File: ", "*** Delete File: ", "*** Update File: ", "*** Move to: "


def as_action(changes: Sequence[FileChange]) -> FileChange | Patch | None:
    if not changes:
        return None
    return changes[0] if len(changes) == 1 else Patch(tuple(changes))


def parse_patch(text: str) -> FileChange | Patch | None:
    """What a patch does; `None` if it is malformed."""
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


def _parse_section(header: str, body: list[str]) -> list[FileChange] | None:
    path = header.partition(": ")[2].strip()
    if header.startswith(_DELETE):
        return None if any(body) else [Delete(path)]
    if header.startswith(_ADD):
        if not all(line.startswith("+") for line in body):
            return None
        return [Write(path, "".join(line[1:] + "\n" for line in body))]
    moves = [Move(path, body.pop(0).removeprefix(_MOVE).strip())] if body and body[0].startswith(_MOVE) else []
    hunks = _parse_hunks(body)
    if hunks is None:
        return None
    return [Edit(path, hunks=hunks), *moves] if hunks else [*moves]


def _parse_hunks(body: list[str]) -> tuple[Hunk, ...] | None:
    hunks: list[tuple[str | None, list[str]]] = [(None, [])]
    for line in body:
        if line.startswith("@@"):
            hunks.append((line[3:] or None, []))
        elif line[:1] in ("", " ", "-", "+"):
            hunks[-1][1].append(line or " ")
        elif line.strip() != _END_OF_FILE:
            return None
    return tuple(Hunk(tuple(lines), anchor=anchor) for anchor, lines in hunks if lines)


def format_patch(changes: Sequence[FileChange]) -> str | None:
    """A patch with exactly the effect of `changes`; `None` if there is none."""
    sections: list[list[str]] = []
    for before, change in zip((None, *changes), changes, strict=False):
        if isinstance(change, Move):
            # A patch can rename only a file that it also changes.
            if not (isinstance(before, Edit) and before.path == change.path and _is_plain(change.to)):
                return None
            sections[-1].insert(1, _MOVE + change.to)
        elif _is_plain(change.path) and (section := _format_section(change)):
            sections.append(section)
        else:
            return None
    lines = [line for section in sections for line in section]
    if not lines or any("\r" in line or "\n" in line for line in lines):
        return None
    return "\n".join([_BEGIN, *lines, _END, ""])


def _is_plain(path: str) -> bool:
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
    """Without the file, a replacement is known to cover whole lines only if line ends enclose it."""
    if len(edit.replacements) != 1:
        return ()
    (only,) = edit.replacements
    if only.everywhere or not all(text.startswith("\n") and text.endswith("\n") for text in (only.old, only.new)):
        return ()
    old, new = only.old[1:].split("\n")[:-1], only.new[1:].split("\n")[:-1]
    return (Hunk((*("-" + line for line in old), *("+" + line for line in new))),) if old else ()
