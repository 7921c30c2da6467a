"""`search --in`: what is left when no transcript is, in agents' memory and prompt-history files and in file names."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from msgspec import MsgspecError, Struct, json

from dsh_resume.errors import os_errors
from dsh_resume.ir import Tally
from dsh_resume.ops.runtime import Runtime
from dsh_resume.search_index.database import Words

_PRUNED = frozenset(
    {".git", ".hg", ".svn", "node_modules", ".venv", "venv", "site-packages", "__pycache__", ".cache", ".npm", ".tox"}
)

_UNREADABLE = Tally("unreadable", "warning", "Could not read {which}.", "Could not read {n} places: {which}.")

_TOO_DEEP = Tally(
    "too-deep",
    "warning",
    "1 folder lies deeper than --depth: {which}.",
    "{n} folders lie deeper than --depth: {which}.",
)


class Trace(Struct, frozen=True):
    """Without a `line`, it is the file's name that matches."""

    path: str
    line: int | None
    excerpt: str


def search_folder(
    runtime: Runtime, folder: Path, words: Sequence[str], *, adapter: str | None, depth: int, limit: int
) -> list[Trace]:
    with os_errors(f"look through {folder}"):
        os.scandir(folder).close()
    patterns = [pattern for each in runtime.adapters.chosen(adapter) for pattern in each.memory_files]
    return list(islice(_traces(runtime, folder.resolve(), Words(words), patterns, depth), limit))


def _traces(runtime: Runtime, top: Path, words: Words, patterns: Sequence[str], depth: int) -> Iterator[Trace]:
    for path in _files(runtime, top, depth):
        if words.excerpt(path.name):
            yield Trace(str(path), None, path.name)
        try:
            # A link could lead to a credential, and a pipe would never end.
            if any(map(path.match, patterns)) and not path.is_symlink() and path.is_file():
                yield from _lines(path, words)
        except OSError:
            runtime.warnings.count(_UNREADABLE, str(path))


def _files(runtime: Runtime, top: Path, depth: int) -> Iterator[Path]:
    def wanted(name: str) -> bool:
        return not any(fnmatch(name, secret) for secret in runtime.settings.workspace.all_secrets)

    for folder, folders, names in os.walk(top, onerror=lambda e: runtime.warnings.count(_UNREADABLE, str(e.filename))):
        folders[:] = sorted(name for name in folders if name not in _PRUNED and wanted(name))
        if len(Path(folder).relative_to(top).parts) >= depth:
            while folders:
                runtime.warnings.count(_TOO_DEEP, str(Path(folder, folders.pop())))
        yield from (Path(folder, name) for name in sorted(names) if wanted(name))


def _lines(path: Path, words: Words) -> Iterator[Trace]:
    with path.open("rb") as file:
        encoding = "utf-16" if file.read(2) in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    with path.open(encoding=encoding, errors="replace") as text:
        for number, line in enumerate(text, 1):
            if excerpt := words.excerpt(_unescaped(line) if path.suffix == ".jsonl" else line):
                yield Trace(str(path), number, excerpt)


def _unescaped(line: str) -> str:
    try:
        record = json.decode(line, type=dict[str, object])
    except (MsgspecError, RecursionError):
        return line
    return " ".join(str(value) for value in record.values() if value)
