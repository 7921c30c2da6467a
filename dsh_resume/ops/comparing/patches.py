"""One file's change as a unified diff."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from dsh_resume.ir import Hunk
from dsh_resume.sdk.edits import format_unified, hunks_between

LARGEST = 2 << 20
PLAIN_MODE = "100644"
_NO_END = "\0"  # Stands for a missing last line end: no text file holds it.
_ESCAPED = frozenset(b'"\\\x7f' + bytes(range(32)))


class FileDiff(Struct, frozen=True):
    """`patch` is in git's format."""

    path: str
    status: Literal["added", "deleted", "modified", "renamed"]
    patch: str


class Version(NamedTuple):
    """A file on one side. `data` is `None` if it is too large to compare, or to keep."""

    data: bytes | None
    mode: str = PLAIN_MODE


def between(path: str, old: Version | None, new: Version | None) -> FileDiff | None:
    """`None` for a side means that it lacks the file. `None` as the result, that they are equal."""
    if old == new and (old is None or old.data is not None):
        return None
    lines = [_header(path, path)]
    if old and new and old.mode != new.mode:
        lines += [f"old mode {old.mode}", f"new mode {new.mode}"]
    lines += [f"new file mode {new.mode}"] if new and not old else []
    lines += [f"deleted file mode {old.mode}"] if old and not new else []
    names = _quoted(f"a/{path}") if old else "/dev/null", _quoted(f"b/{path}") if new else "/dev/null"
    datas = [side.data if side else b"" for side in (old, new)]
    before, after = map(_text, datas)
    if None in datas:
        lines.append(f"Large files {names[0]} and {names[1]} differ")
    elif before is None or after is None:
        lines += [f"Binary files {names[0]} and {names[1]} differ"] if datas[0] != datas[1] else []
    elif before != after:
        head, _, body = format_unified(hunks_between(before, after)).partition("\n")
        head = head.replace("-1,0 ", "-0,0 ").replace("+1,0 ", "+0,0 ")
        body = body.replace(_NO_END, "\n\\ No newline at end of file").removesuffix("\n")
        lines += [f"--- {names[0]}", f"+++ {names[1]}", head, body]
    return FileDiff(path, "modified" if old and new else "added" if new else "deleted", "\n".join(lines) + "\n")


def of_hunks(path: str, hunks: Sequence[Hunk]) -> FileDiff:
    """For a file whose whole text is not known."""
    names = f"--- {_quoted(f'a/{path}')}\n+++ {_quoted(f'b/{path}')}\n"
    return FileDiff(path, "modified", f"{_header(path, path)}\n{names}{''.join(format_unified([h]) for h in hunks)}")


def renamed(path: str, to: str) -> FileDiff:
    return FileDiff(to, "renamed", f"{_header(path, to)}\nrename from {_quoted(path)}\nrename to {_quoted(to)}\n")


def _header(old: str, new: str) -> str:
    return f"diff --git {_quoted(f'a/{old}')} {_quoted(f'b/{new}')}"


def _quoted(name: str) -> str:
    """As git does, so that a name cannot pose as further lines of the patch."""
    if not any(ord(each) in _ESCAPED for each in name):
        return name
    return '"' + "".join(f"\\{ord(each):03o}" if ord(each) in _ESCAPED else each for each in name) + '"'


def _text(data: bytes | None) -> str | None:
    try:
        text = None if data is None or b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None
    return text + _NO_END + "\n" if text and not text.endswith("\n") else text
