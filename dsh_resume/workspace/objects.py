"""Reads and writes git objects: as a stream in the format of `git cat-file --batch`, and as the files of a commit."""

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

_MAX_OBJECTS = 5000
_MAX_PATHS = 500_000  # Received trees may lead in a circle.
_CHUNK = 1 << 20
_PACK_TYPES = {b"commit": 1, b"tree": 2, b"blob": 3}
_HEADER = re.compile(rb"(?P<id>[0-9a-f]{40}|[0-9a-f]{64}) (?P<type>commit|tree|blob) (?P<size>\d{1,15})\n")
_PARENT = re.compile(rb"(?m)^parent ([0-9a-f]{40,64})$")


class Object(NamedTuple):
    """A git commit, tree or blob."""

    id: str
    type: bytes
    data: bytes


class TreeEntry(NamedTuple):
    """A file or link of a commit."""

    mode: str
    id: str
    size: int


class TreeReader:
    """Reads the files of commits, from saved objects and from the repositories that may still have them."""

    def __init__(self, scratch: Path, roots: Iterable[str], saved: Sequence[Object], algorithm: str) -> None:
        """Make a repository in the empty folder `scratch` that borrows from those in `roots`, if they still exist."""
        GitRunner(scratch).run("init", "-q", "--template=", f"--object-format={algorithm}")
        self._git = GitRunner(scratch)
        repositories = (root for root in roots if Path(root).is_absolute() and os.path.lexists(Path(root, ".git")))
        query = ("rev-parse", "--path-format=absolute", "--git-path", "objects")
        alternates = [GitRunner(Path(root)).attempt(*query) or b"" for root in repositories]
        add(self._git, saved, algorithm)
        (scratch / ".git/objects/info/alternates").write_bytes(b"".join(alternates))

    def files(self, commit: str) -> dict[str, TreeEntry]:
        """Return a commit's files and links by path, without its submodules."""
        entries = {}
        for line in self._git.run("ls-tree", "-rlz", "--end-of-options", commit).split(b"\0")[:-1]:
            fields, _, path = line.partition(b"\t")
            mode, kind, object_id, size = fields.decode().split()
            if kind == "blob":
                if not size.isdigit():
                    raise GitFailed(f"The object {object_id} is missing.")
                entries[os.fsdecode(path)] = TreeEntry(mode, object_id, int(size))
        return entries

    def content(self, entry: TreeEntry) -> bytes:
        """Return a file's bytes, or a link's target."""
        return self._git.run("cat-file", "blob", entry.id)


def unpushed(git: GitRunner, commit: str, limit: int, after: str | None = None) -> bytes | None:
    """Return a stream of the objects that `commit` needs and that neither a remote nor `after` has, oldest first.

    Return None if there are too many, if they take more than `limit` bytes, or if one is missing.
    """
    revisions = [commit, "--not", "--remotes"]
    if after:
        revisions.append(after)
    options = ("--objects", "--no-object-names", "--in-commit-order", "--topo-order", "--reverse")
    with git.reading("rev-list", f"--max-count={_MAX_OBJECTS + 1}", *options, *revisions, "--") as output:
        ids = list(islice(output, _MAX_OBJECTS + 1))
    if len(ids) > _MAX_OBJECTS:
        return None
    if not ids:
        return b""
    sizes = git.run("cat-file", "--batch-check=%(objectsize)", stdin=b"".join(ids)).split()
    if b"missing" in sizes or sum(map(int, sizes)) > limit:
        return None
    return git.run("cat-file", "--batch", stdin=b"".join(ids))


def parse(stream: bytes) -> Iterator[Object]:
    """Yield the objects of a stream that `unpushed` returned."""
    source = io.BytesIO(stream)
    while line := source.readline():
        header = _HEADER.fullmatch(line)
        data = source.read(int(header["size"])) if header else b""
        if not header or source.read(1) != b"\n":
            raise DshError("The stored commits are garbled.", hint="Use another snapshot.")
        yield Object(header["id"].decode(), header["type"], data)


def parents_outside(objects: Sequence[Object]) -> list[str]:
    """Return the ids of the commits that these objects build on but do not include."""
    headers = (obj.data.partition(b"\n\n")[0] for obj in objects if obj.type == b"commit")
    parents = {parent.decode() for header in headers for parent in _PARENT.findall(header)}
    return sorted(parents - {obj.id for obj in objects})


def new_files(objects: Sequence[Object]) -> set[str]:
    """Return the paths under which the commits among these objects have the blobs among them."""
    by_id = {obj.id: obj for obj in objects}
    first_lines = (obj.data.partition(b"\n")[0].decode(errors="replace") for obj in objects if obj.type == b"commit")
    pending = [("", line.removeprefix("tree ")) for line in first_lines]
    seen: set[tuple[str, str]] = set()
    files = set()
    while pending and len(seen) < _MAX_PATHS:
        path, object_id = entry = pending.pop()
        if (obj := by_id.get(object_id)) and entry not in seen:
            seen.add(entry)
            if obj.type == b"blob":
                files.add(path.removeprefix("/"))
            elif obj.type == b"tree":
                entries = re.findall(rb"(?s)\d+ ([^\0]+)\0(.{%d})" % (len(object_id) // 2), obj.data)
                pending += ((f"{path}/{os.fsdecode(name)}", key.hex()) for name, key in entries if key.hex() in by_id)
    return files


def add(git: GitRunner, objects: Sequence[Object], algorithm: str) -> None:
    """Add objects to a repository as one pack. Git computes each id anew, so a forged id names nothing."""
    if not objects:
        return
    pack = bytearray(b"PACK" + (2).to_bytes(4) + len(objects).to_bytes(4))
    for obj in objects:
        pack += _pack_header(obj) + zlib.compress(obj.data, 1)
    git.run("index-pack", "--stdin", stdin=bytes(pack) + hashlib.new(algorithm, pack).digest())


def blob_chunks(git: GitRunner, ids: Sequence[str]) -> Iterator[Iterator[bytes]]:
    """Yield the chunks of each staged blob. The caller must read one blob to its end before it asks for the next."""
    with tempfile.TemporaryFile() as request:
        request.write("".join(f"{object_id}\n" for object_id in ids).encode())
        request.seek(0)
        with git.reading("cat-file", "--batch", stdin=request) as output:
            for object_id in ids:
                header = _HEADER.fullmatch(output.readline())
                if not header:
                    raise GitFailed(f"The staged object {object_id} is missing.", hint="Run `git fsck`.")
                size = int(header["size"])
                yield (output.read(min(_CHUNK, remaining)) for remaining in range(size, 0, -_CHUNK))
                output.read(1)  # the newline after the blob


def _pack_header(obj: Object) -> bytes:
    """Encode an object's type and size for a pack: 4 bits of the size with the type, then 7 in each further byte."""
    header = bytearray()
    size = len(obj.data)
    byte, rest = (_PACK_TYPES[obj.type] << 4) | (size & 0x0F), size >> 4
    while rest:
        header.append(byte | 0x80)
        byte, rest = rest & 0x7F, rest >> 7
    header.append(byte)
    return bytes(header)
