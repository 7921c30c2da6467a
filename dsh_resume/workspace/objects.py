"""Reads git objects: as a plain stream in the format of `git cat-file --batch`, and as the files of a commit."""

import hashlib
import io
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.workspace.git import GitFailed, GitRunner

MAX_OBJECTS = 5000

_TYPES = {b"commit": 1, b"tree": 2, b"blob": 3}

_HEADER = re.compile(rb"([0-9a-f]{40}|[0-9a-f]{64}) (commit|tree|blob) (\d{1,15})\n")


class Object(NamedTuple):
    id: str
    type: bytes
    data: bytes


def unpushed(git: GitRunner, commit: str, limit: int, after: str | None = None) -> bytes | None:
    """What `commit` needs and neither a remote nor `after` has, oldest first. `None` if it is too much."""
    revisions = (commit, "--not", "--remotes", *([after] if after else []), "--")
    order = ("--objects", "--no-object-names", "--in-commit-order", "--topo-order", "--reverse")
    with git.reading("rev-list", f"--max-count={MAX_OBJECTS + 1}", *order, *revisions) as output:
        ids = list(islice(output, MAX_OBJECTS + 1))
    if len(ids) > MAX_OBJECTS:
        return None
    if not ids:
        return b""
    sizes = git.run("cat-file", "--batch-check=%(objectsize)", stdin=b"".join(ids)).split()
    if b"missing" in sizes or sum(map(int, sizes)) > limit:
        return None
    return git.run("cat-file", "--batch", stdin=b"".join(ids))


def parse(stream: bytes) -> Iterator[Object]:
    source = io.BytesIO(stream)
    while line := source.readline():
        header = _HEADER.fullmatch(line)
        data = source.read(int(header[3])) if header else b""
        if not header or source.read(1) != b"\n":
            raise DshError("The kept commits are garbled.", hint="Use another snapshot.")
        yield Object(header[1].decode(), header[2], data)


def parents_outside(objects: Sequence[Object]) -> list[str]:
    """The commits that these build on."""
    headers = (each.data.partition(b"\n\n")[0] for each in objects if each.type == b"commit")
    parents = {found.decode() for text in headers for found in re.findall(rb"(?m)^parent ([0-9a-f]{40,64})$", text)}
    return sorted(parents - {each.id for each in objects})


def add(git: GitRunner, objects: Sequence[Object], algorithm: str) -> None:
    """Git computes each id anew, so a false one names nothing."""
    if not objects:
        return
    pack = bytearray(b"PACK" + (2).to_bytes(4) + len(objects).to_bytes(4))
    for each in objects:
        byte, rest = _TYPES[each.type] << 4 | len(each.data) & 15, len(each.data) >> 4
        while rest:
            pack.append(byte | 0x80)
            byte, rest = rest & 0x7F, rest >> 7
        pack += bytes([byte]) + zlib.compress(each.data, 1)
    git.run("index-pack", "--stdin", stdin=bytes(pack) + hashlib.new(algorithm, pack).digest())


def blob_chunks(git: GitRunner, ids: Sequence[str]) -> Iterator[Iterator[bytes]]:
    """Each blob's bytes, which must be read before the next is asked for."""
    with tempfile.TemporaryFile() as wanted:
        wanted.write("".join(f"{each}\n" for each in ids).encode())
        wanted.seek(0)
        with git.reading("cat-file", "--batch", stdin=wanted) as output:
            for each in ids:
                if not (header := _HEADER.fullmatch(output.readline())):
                    raise GitFailed(f"The staged object {each} is missing.", hint="Run `git fsck`.")
                size = int(header[3])
                yield (output.read(min(1 << 20, left)) for left in range(size, 0, -(1 << 20)))
                output.read(1)


class Entry(NamedTuple):
    """A file or link of a commit."""

    mode: str
    id: str
    size: int


class Trees:
    """`scratch` is an empty folder. `roots` are working trees that may have the commits; any may be gone."""

    def __init__(self, scratch: Path, roots: Iterable[str], kept: Sequence[Object], algorithm: str) -> None:
        GitRunner(scratch).run("init", "-q", "--template=", f"--object-format={algorithm}")
        self._git = GitRunner(scratch)
        repositories = (root for root in roots if Path(root).is_absolute() and os.path.lexists(Path(root, ".git")))
        ask = ("rev-parse", "--path-format=absolute", "--git-path", "objects")
        lenders = [GitRunner(Path(root)).attempt(*ask) or b"" for root in repositories]
        add(self._git, kept, algorithm)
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
