"""The state in which the daemon last saw each session, so that a restart reads only what has changed."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from dsh_resume.errors import DshError
from dsh_resume.ops.caches import write_cache
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk import Source

_Seen = dict[str, dict[bytes, tuple[bytes, str | None]]]
"""By adapter and place: the marker, and the snapshot if there is one."""


class Markers:
    """A cache. It vouches for nothing that the store does not hold."""

    def __init__(self, runtime: Runtime) -> None:
        name = hashlib.sha256(os.fsencode(runtime.store_path)).hexdigest()[:16]
        self._file = runtime.folders.cache / f"daemon-{name}.msgpack"
        self._seen: _Seen = {}
        self._changed = False
        with suppress(OSError, ValueError, msgspec.DecodeError, DshError):
            for adapter, seen in msgspec.msgpack.decode(self._file.read_bytes(), type=_Seen).items():
                self._seen[adapter] = {
                    place: (marker, kept) for place, (marker, kept) in seen.items() if kept and runtime.store.get(kept)
                }

    def changed(self, adapter: str, sources: Iterable[Source]) -> list[Source]:
        """Those of all an adapter's sources that are new or different. Vanished ones are dropped."""
        before, now, changed = self._seen.get(adapter, {}), {}, []
        for source in sources:
            place = _place(source)
            if (seen := before.get(place)) and seen[0] == _bytes(source.marker):
                now[place] = seen
            else:
                changed.append(source)
        self._seen[adapter] = now
        return changed

    def record(self, adapter: str, source: Source, snapshot_id: str | None) -> None:
        """The marker dates from before the bytes were read, so whatever came meanwhile is a change."""
        self._seen[adapter][_place(source)] = _bytes(source.marker), snapshot_id
        self._changed = True

    def save(self) -> None:
        if self._changed and write_cache(self._file, msgspec.msgpack.encode(self._seen)):
            self._changed = False


def _place(source: Source) -> bytes:
    return _bytes(f"{source.path}#{source.thread or ''}")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
