"""Defines the `original` capability: putting a saved session back into its agent as it was, under its own id."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dsh_resume.errors import DshError
from dsh_resume.ir import Report
from dsh_resume.sdk.types import SideFile, Stream, Target

__all__ = ["Original", "Placement", "chunks_of"]


class Original(Struct, frozen=True, kw_only=True):
    """A saved session that its agent no longer has. `streams` are those that `collect` gave.

    `cwd` is the project's folder on this machine, or `None` if neither the session nor the user names one. If `moved`,
    the session records another. `updated` is its last activity.

    If `received`, all of it came from another store. Even so, the id and each stream's name are relative paths that
    never go up. Whether they are names that the agent gives its files is for the adapter to check.
    """

    session_id: str
    title: str
    streams: Sequence[Stream]
    cwd: Path | None
    moved: bool
    updated: datetime
    now: datetime
    received: bool

    @property
    def project(self) -> Path:
        """Return `cwd`, for an agent that cannot do without it."""
        if self.cwd is None:
            raise DshError("The session does not say where it ran.", hint="Say where the project is with --cwd DIR.")
        return self.cwd

    def check_names(self, main: str, side: str) -> None:
        """Refuse the session unless the main stream's name matches one pattern, and every other name the other."""
        for position, stream in enumerate(self.streams):
            if not re.fullmatch(side if position else main, stream.name):
                raise self.refusal(f"its agent keeps no file named {stream.name!r} for it")

    def refusal(self, cause: str) -> DshError:
        """Return the error that says why the session cannot be put back."""
        return DshError(
            f"Session {self.session_id} cannot be put back as it was: {cause}.",
            hint="Without --original, `dsh restore` writes it as a new session.",
        )


class Placement(NamedTuple):
    """How a saved session is put back. `path` will be its `Source.path`: one of `files`, or else a database.

    The core creates `files` inside `transaction`, with `path` last, and removes them if either fails. It replaces
    none: a side file that is there stays. A database's rows, or an entry in an index, are for `transaction` to add.
    It is not entered in a dry run.

    `bases` are the ids of other sessions whose files this one reads its past from. The core puts those back first if
    the agent lacks them and the store has them, and then asks for the placement again.
    """

    path: Path
    files: Sequence[SideFile] = ()
    transaction: Callable[[Report], AbstractContextManager[object]] = nullcontext
    bases: Sequence[str] = ()


def chunks_of(stream: Stream, *tail: bytes) -> Iterator[bytes]:
    """Yield a stream's bytes, and then the lines in `tail`. The first of those starts a line of its own."""
    chunk = b"\n"
    with stream.open() as file:
        for chunk in iter(partial(file.read, 1 << 20), b""):
            yield chunk
    if tail and not chunk.endswith(b"\n"):
        yield b"\n"
    yield from tail


def beside(original: Original, target: Target) -> Placement:
    """Place the streams in the folder that a new session would get, with the old id for the new one in its path.

    A folder that sessions share may hold settings too, so there each name must have the id in its first part.
    """
    if original.moved:
        raise original.refusal("it ran in another folder, and its adapter cannot move it")
    key = original.session_id
    folder = Path(*(part.replace(target.session_id, key) for part in target.path.parent.parts))
    owned = rf"[^/]*{re.escape(key)}[^/]*" if folder == target.path.parent else "[^/]+"
    original.check_names(f"(?={owned}$).*{re.escape(target.path.suffix)}", f"{owned}(/.+)?")
    files = [SideFile(folder / stream.name, chunks_of(stream)) for stream in original.streams]
    return Placement(files[0].path, files)
