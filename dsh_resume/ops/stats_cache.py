"""Keeps the sums of each session between runs of `stats`, so that only the sessions that changed are read.

Sessions that share a message, as forks do, cannot be summed apart. So each session also has links, which are digests of
all that it may share, and the sessions that links connect are summed as one group.
"""

import hashlib
import os
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress

from msgspec import Struct

from dsh_resume import __version__
from dsh_resume.errors import DshError
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.stats_prices import price_table
from dsh_resume.ops.stats_sums import Sums
from dsh_resume.ops.withheld import Withheld
from dsh_resume.store import Snapshot
from dsh_resume.system.cache import read_checked, write_checked

_CACHE_VERSION = 1

_LINKS_AT_ONCE = 100_000

_Session = tuple[str, str]
"""An adapter and a session's id."""


class CountedSession(Struct, array_like=True):
    """What reading a session found. `sums` count it as if it were the only one.

    `links` are sorted 64-bit numbers. `origins` says whether each snapshot that it was restored from was stored.
    `unread` has the kind and the snapshot of each failure; unless the session `is_final`, reading it again may help.
    """

    sums: Sums
    links: bytes
    snapshots: int
    plain_bytes: int
    folders: list[bytes]
    origins: dict[str, bool]
    unread: list[tuple[str, str]]
    is_final: bool


class _Contents(Struct, array_like=True):
    """The cache file. A key is a digest of all that its value was made from."""

    version: str
    sessions: dict[bytes, CountedSession] = {}
    groups: dict[bytes, Sums] = {}


class StatsCache:
    """Gives the sums of every stored session. Its file may be missing, damaged or unwritable at any time.

    The file is replaced as a whole, so commands that run at once neither wait for each other nor see half of it.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        store_name = hashlib.sha256(os.fsencode(runtime.store_path)).hexdigest()[:16]
        self._file = runtime.folders.cache / f"stats-{store_name}"
        version = f"{_CACHE_VERSION}/{__version__}/{price_table().digest}"
        stored = read_checked(self._file, _Contents)
        self._stored = stored if stored and stored.version == version else _Contents(version)
        self._fresh = _Contents(version)  # It takes what this run may keep.
        self._withheld = Withheld(runtime)

    def count(self) -> tuple[list[CountedSession], list[Sums]]:
        """Return each session, and the sums of each group. What was read is kept, also after an interruption."""
        keys = self._keys()
        counted = {session: found for session, key in keys.items() if (found := self._cached(session, key))}
        try:
            changed = [session for session in keys if session not in counted]
            for number, session in enumerate(changed):
                self._runtime.progress("Counting", number, len(changed))
                counted[session] = self._keep(session, keys[session], _read(self._runtime, [session]))
            sessions = sorted(counted)
            groups = [
                [sessions[index] for index in group] for group in _connected([counted[s].links for s in sessions])
            ]
            return [counted[session] for session in sessions], [self._sums(group, keys, counted) for group in groups]
        finally:
            self._save(keys)

    def _keys(self) -> dict[_Session, bytes]:
        stored, versions = self._runtime.store.stored_sessions(), {}
        for name in {adapter for adapter, _ in stored}:
            with suppress(DshError):  # Reading its sessions reports that.
                adapter = self._runtime.adapters.installed(name)
                versions[name] = adapter and adapter.version
        return {session: _digest(session, each.stamp, versions.get(session[0])) for session, each in stored.items()}

    def _cached(self, session: _Session, key: bytes) -> CountedSession | None:
        found = self._stored.sessions.get(key)
        with suppress(DshError):
            if found and all(bool(self._runtime.store.get(name)) == was for name, was in found.origins.items()):
                return self._keep(session, key, found)
        return None

    def _keep(self, session: _Session, key: bytes, counted: CountedSession) -> CountedSession:
        folders = [folder.decode(errors="surrogatepass") for folder in counted.folders]
        if counted.is_final and not any(self._withheld.holds(*session, folder) for folder in folders or [""]):
            self._fresh.sessions[key] = counted
        return counted

    def _sums(
        self, group: Sequence[_Session], keys: Mapping[_Session, bytes], counted: Mapping[_Session, CountedSession]
    ) -> Sums:
        if len(group) == 1:
            return counted[group[0]].sums
        key = _digest([(keys[session], counted[session].origins) for session in group])
        may_keep = all(keys[session] in self._fresh.sessions for session in group)
        sums = self._stored.groups.get(key) if may_keep else None
        if sums is None:
            self._runtime.progress("Comparing forks", 0, 0)
            together = _read(self._runtime, group)
            sums, may_keep = together.sums, may_keep and together.is_final
        if may_keep:
            self._fresh.groups[key] = sums
        return sums

    def _save(self, keys: Mapping[_Session, bytes]) -> None:
        if self._fresh == self._stored:
            return
        write_checked(self._file, self._fresh)
        # `forget` erases and then clears the caches. If it did so during this run, the file has brought something back.
        with suppress(DshError, OSError):
            if keys.keys() - self._runtime.store.stored_sessions().keys():
                self._file.unlink()


def _read(runtime: Runtime, sessions: Sequence[_Session]) -> CountedSession:
    """Read sessions from the store, and count them together. A past that they share goes to the first active one."""
    from dsh_resume.ops.stats_facts import FactReader  # With a warm cache, no snapshot is read.
    from dsh_resume.ops.stats_table import FactTable

    warnings = len(runtime.warnings.notes)
    histories = [runtime.store.snapshots(adapter=adapter, session_id=session_id) for adapter, session_id in sessions]
    with closing(FactTable()) as table:
        reader = FactReader(runtime, table)
        for number, snapshots in enumerate(sorted(filter(None, histories), key=_activity_order)):
            reader.read(number, snapshots)
        folders = {snapshot.cwd for snapshots in histories for snapshot in snapshots if snapshot.cwd}
        return CountedSession(
            links=table.links(),
            sums=table.sums(),
            snapshots=sum(map(len, histories)),
            plain_bytes=reader.plain_bytes,
            folders=sorted(folder.encode(errors="surrogatepass") for folder in folders),
            origins=reader.origins,
            unread=reader.unread,
            is_final=reader.is_final and len(runtime.warnings.notes) == warnings,
        )


def _activity_order(snapshots: list[Snapshot]) -> tuple[int, int, str]:
    times = [snapshot.updated or 0 for snapshot in snapshots]
    return min(times), max(times), snapshots[0].session_id


def _connected(links: Sequence[bytes]) -> list[list[int]]:
    """Return the indexes of the sessions in each group that shared links connect."""
    leaders = list(range(len(links)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for one, other in _sharing_pairs([memoryview(each).cast("Q") for each in links]):
        leaders[leader(one)] = leader(other)
    groups: dict[int, list[int]] = {}
    for index in range(len(links)):
        groups.setdefault(leader(index), []).append(index)
    return list(groups.values())


def _sharing_pairs(links: Sequence[Sequence[int]]) -> Iterator[tuple[int, int]]:
    """Yield pairs of sessions with a common link. One range of numbers is compared at a time, which bounds memory."""
    ranges = sum(map(len, links)) // _LINKS_AT_ONCE + 1
    for number in range(ranges):
        low, high = (number << 64) // ranges, (number + 1 << 64) // ranges
        holders: dict[int, int] = {}
        for index, own in enumerate(links):
            part = own[bisect_left(own, low) : bisect_left(own, high)]
            yield from ((index, other) for other in {holders[link] for link in holders.keys() & part})
            holders.update(dict.fromkeys(part, index))


def _digest(*values: object) -> bytes:
    return hashlib.sha256(ascii(values).encode()).digest()[:16]
