"""Reads the files of commits, in a scratch repository that borrows the project's objects and writes none there."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from dsh_resume.workspace import objects
from dsh_resume.workspace.objects import Object
from dsh_resume.workspace.plumbing import GitFailed, Plumbing


class Entry(NamedTuple):
    """A file or link of a commit."""

    mode: str
    id: str
    size: int


class Trees:
    """`scratch` is an empty folder. `roots` are working trees that may have the commits; any may be gone."""

    def __init__(self, scratch: Path, roots: Iterable[str], kept: Sequence[Object], algorithm: str) -> None:
        Plumbing(scratch).run("init", "-q", "--template=", f"--object-format={algorithm}")
        self._git = Plumbing(scratch)
        repositories = (root for root in roots if Path(root).is_absolute() and os.path.lexists(Path(root, ".git")))
        ask = ("rev-parse", "--path-format=absolute", "--git-path", "objects")
        lenders = [Plumbing(Path(root)).attempt(*ask) or b"" for root in repositories]
        objects.add(self._git, kept, algorithm)
        (scratch / ".git/objects/info/alternates").write_bytes(b"".join(lenders))

    def files(self, commit: str) -> dict[str, Entry]:
        """Without submodules."""
        found = {}
        for line in self._git.run("ls-tree", "-rlz", "--end-of-options", commit).split(b"\0")[:-1]:
            about, _, path = line.partition(b"\t")
            mode, kind, key, size = about.decode().split()
            if kind == "blob":
                if not size.isdigit():
                    raise GitFailed(f"The object {key} is missing.")
                found[os.fsdecode(path)] = Entry(mode, key, int(size))
        return found

    def content(self, entry: Entry) -> bytes:
        return self._git.run("cat-file", "blob", entry.id)
