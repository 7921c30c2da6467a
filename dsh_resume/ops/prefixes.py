"""Finds the snapshots that need no reading, because a longer one begins with their bytes."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

from dsh_resume.store import Snapshot, Store


def held_by(store: Store, tip: Snapshot, others: Mapping[str, list[tuple[str, int, str]]]) -> set[str]:
    """Those of the others whose every file is the start of the tip's, by one pass over its bytes."""
    starts = set(own := store.files(tip.id))
    wanted: dict[str, set[int]] = {}
    for name, length, _ in {file for files in others.values() for file in files} - starts:
        wanted.setdefault(name, set()).add(length)
    for name, size, _ in own:
        if lengths := [length for length in wanted.get(name, ()) if length < size]:
            starts.update((name, *start) for start in _digests(store.chunks(tip.id, name), lengths))
    return {key for key, files in others.items() if files and starts.issuperset(files)}


def _digests(chunks: Iterable[bytes], lengths: Iterable[int]) -> Iterator[tuple[int, str]]:
    sha, position, left = hashlib.sha256(), 0, sorted(lengths, reverse=True)
    for chunk in chunks:
        rest = memoryview(chunk)
        while left and (step := left[-1] - position) <= len(rest):
            sha.update(rest[:step])
            rest, position = rest[step:], left.pop()
            yield position, sha.hexdigest()
        sha.update(rest)
        position += len(rest)
