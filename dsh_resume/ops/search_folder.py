"""Searches a folder for what remains when no transcript does: agents' memory files, prompt histories and file names."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from itertools import islice
from json import detect_encoding
from pathlib import Path

from msgspec import MsgspecError, Struct, json

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Tally
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.search import checked_words
from dsh_resume.search_index.database import Words

_SKIPPED_FOLDERS = frozenset(
    {".git", ".hg", ".svn", "node_modules", ".venv", "venv", "site-packages", "__pycache__", ".cache", ".npm", ".tox"}
)

_UNREADABLE = Tally("unreadable", "warning", "Could not read {which}.", "Could not read {n} files or folders: {which}.")

_TOO_DEEP = Tally(
    "too-deep",
    "warning",
    "1 folder lies deeper than --depth: {which}.",
    "{n} folders lie deeper than --depth: {which}.",
)


class FolderHit(Struct, frozen=True):
    """A line of a file that contains the words. If `line` is `None`, the file's name contains them."""

    path: str
    line: int | None
    excerpt: str


def search_folder(
    words: str | Sequence[str],
    folder: StrPath,
    *,
    adapter: str | None = None,
    depth: int = 6,
    limit: int = 20,
    runtime: Runtime | None = None,
) -> list[FolderHit]:
    """Find words in the file names, agents' memory files and prompt histories in a folder, as `dsh search --in` does.

    It looks `depth` levels below the folder, and skips files and folders whose names suggest secrets.
    """
    query = Words(checked_words(words, limit))
    if depth < 0:
        raise DshError(f"A search cannot go {depth} folders deep.", hint="Give a `depth` of 0 or more.")
    with using(runtime) as runtime:
        root = runtime.path(folder)
        with os_errors(f"search {root}"):
            os.scandir(root).close()
        patterns = [pattern for agent in runtime.adapters.select(adapter) for pattern in agent.memory_files]
        return list(islice(_hits(runtime, root.resolve(), query, patterns, depth), limit))


def _hits(runtime: Runtime, root: Path, words: Words, patterns: Sequence[str], depth: int) -> Iterator[FolderHit]:
    for path in _walk_files(runtime, root, depth):
        if words.excerpt(path.name):
            yield FolderHit(str(path), None, path.name)
        try:
            # A link could lead to a credential, and a pipe would never end.
            if any(map(path.match, patterns)) and not path.is_symlink() and path.is_file():
                yield from _hits_in_file(path, words)
        except OSError:
            runtime.warnings.count(_UNREADABLE, str(path))


def _walk_files(runtime: Runtime, root: Path, depth: int) -> Iterator[Path]:
    def is_secret(name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in runtime.settings.workspace.all_secrets)

    def warn(error: OSError) -> None:
        runtime.warnings.count(_UNREADABLE, str(error.filename))

    for folder, subfolders, names in os.walk(root, onerror=warn):
        subfolders[:] = sorted(name for name in subfolders if name not in _SKIPPED_FOLDERS and not is_secret(name))
        if len(Path(folder).relative_to(root).parts) >= depth:
            while subfolders:
                runtime.warnings.count(_TOO_DEEP, str(Path(folder, subfolders.pop())))
        yield from (Path(folder, name) for name in sorted(names) if not is_secret(name))


def _hits_in_file(path: Path, words: Words) -> Iterator[FolderHit]:
    with path.open("rb") as file:
        encoding = detect_encoding(file.read(4))
    with path.open(encoding=encoding, errors="replace") as text:
        for number, line in enumerate(text, 1):
            if excerpt := words.excerpt(_record_text(line) if path.suffix == ".jsonl" else line):
                yield FolderHit(str(path), number, excerpt)


def _record_text(line: str) -> str:
    """Return the values of a JSON record without their escapes, or the line itself if it is not a record."""
    try:
        record = json.decode(line, type=dict[str, object])
    except (MsgspecError, RecursionError):
        return line
    return " ".join(str(value) for value in record.values() if value)
