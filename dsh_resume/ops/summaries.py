"""A cache of what adapters say about each session, so that a list opens only the files that changed."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from dsh_resume import __version__
from dsh_resume.ops.agents import guarded
from dsh_resume.ops.caches import write_cache
from dsh_resume.sdk import Adapter, Source, Summary

_Entries = dict[bytes, tuple[bytes, Summary | None]]


class SummaryCache:
    """It may be missing, damaged or unwritable at any time."""

    def __init__(self, folder: Path, adapter: Adapter) -> None:
        self._adapter = adapter
        self._file = folder / f"sessions-{adapter.name}.msgpack"
        self._version = f"{__version__}/{adapter.version}"
        self._old: _Entries = {}
        self._seen: _Entries = {}
        with suppress(OSError, ValueError, msgspec.DecodeError):
            version, entries = msgspec.msgpack.decode(self._file.read_bytes(), type=tuple[str, _Entries])
            self._old = entries if version == self._version else {}

    def describe(self, source: Source) -> Summary | None:
        """Raises `DshError` if the adapter cannot read it."""
        key, marker = os.fsencode(f"{source.path}#{source.thread or ''}"), os.fsencode(source.marker)
        entry = self._old.get(key)
        if entry is None or entry[0] != marker:
            entry = marker, summary_of(self._adapter, source)
        self._seen[key] = entry
        return entry[1]

    def save(self, *, complete: bool) -> None:
        """After a `complete` listing, sessions that were not seen are forgotten."""
        entries = self._seen if complete else self._old | self._seen
        if entries != self._old:
            with suppress(UnicodeError):
                write_cache(self._file, msgspec.msgpack.encode((self._version, entries)))


def summary_of(adapter: Adapter, source: Source) -> Summary | None:
    """Without the cache. Raises `DshError` if the adapter cannot read it."""
    with guarded(adapter.name, f"read {source.path}"):
        return _checked(adapter.describe(source))


def _checked(summary: Summary | None) -> Summary | None:
    """One adapter's summaries are sorted and printed among all the others, where a wrong type would break the list."""
    if summary is not None:
        if not (isinstance(summary.session_id, str) and isinstance(summary.title, str)):
            raise TypeError("a summary's id and title must be text")
        if any(time and time.utcoffset() is None for time in (summary.created, summary.updated)):
            raise TypeError("a summary's times must have a time zone")
    return summary
