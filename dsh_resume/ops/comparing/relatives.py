"""Finds the sessions that share a past: by recorded origins, and by an equal first prompt for an agent's own forks."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from msgspec import DecodeError, json

from dsh_resume.errors import DshError
from dsh_resume.ops.caches import write_cache
from dsh_resume.ops.comparing.positions import mark_of, stored_head
from dsh_resume.ops.kept import Kept
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import Snapshot

SessionName = tuple[str, str]


def name_of(snapshot: Snapshot) -> SessionName:
    return snapshot.adapter, snapshot.session_id


def relatives(runtime: Runtime, snapshot: Snapshot) -> set[SessionName]:
    """Its own session too. A session that a restore wrote is among them even if it has no snapshot yet."""
    heads = {name_of(each): each for each in runtime.store.sessions()} | {name_of(snapshot): snapshot}
    links: defaultdict[SessionName, set[SessionName]] = defaultdict(set)
    for copy, source in _restores(runtime, heads):
        links[copy].add(source)
        links[source].add(copy)
    openings = _Openings(runtime)
    found, waiting = {name_of(snapshot)}, [name_of(snapshot)]
    while waiting:
        name = waiting.pop()
        near = links[name]
        if (head := heads.get(name)) and (opening := openings.of(head)):
            others = (each for key, each in heads.items() if key not in found and _could_be_fork(each, head))
            near |= {name_of(each) for each in others if openings.of(each) == opening}
            if origin := (known := stored_head(runtime, runtime.store.get(head.id) or head)) and known.origin:
                near.add((origin.adapter, origin.session_id))
        waiting += near - found
        found |= near
    openings.save({each.id for each in heads.values()})
    return found


def _could_be_fork(one: Snapshot, other: Snapshot) -> bool:
    """Only these are opened. A fork into another folder keeps its title, which is its first prompt."""
    return one.adapter == other.adapter and (one.cwd == other.cwd or one.title == other.title)


def _restores(runtime: Runtime, heads: dict[SessionName, Snapshot]) -> Iterator[tuple[SessionName, SessionName]]:
    for written in runtime.store.written():
        if source := runtime.store.get(written.origin):
            yield (written.adapter, written.session_id), name_of(source)
    for name, snapshot in heads.items():  # These also tell of restores on other machines.
        if (head := stored_head(runtime, snapshot)) and head.origin:
            yield name, (head.origin.adapter, head.origin.session_id)


class _Openings:
    """The mark of each snapshot's first prompt, in a cache that may be missing, damaged or unwritable."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._file = runtime, runtime.folders.cache / "openings.json"
        self._saved: dict[str, str] = {}
        with suppress(OSError, ValueError, DecodeError):
            self._saved = json.decode(self._file.read_bytes(), type=dict[str, str])
        self._marks = dict(self._saved)

    def of(self, snapshot: Snapshot) -> str:
        """Empty if it has no prompt, or cannot be read."""
        if snapshot.id not in self._marks:
            try:
                log = Kept(self._runtime, snapshot).session().log
            except DshError:
                return ""
            prompts = (at for at, node in enumerate(log.outline) if node.role == "user" and node.thread is None)
            self._marks[snapshot.id] = next((mark_of(log[at]) for at in prompts), "")
        return self._marks[snapshot.id]

    def save(self, current: set[str]) -> None:
        if self._marks != self._saved:
            write_cache(self._file, json.encode({key: self._marks[key] for key in current & self._marks.keys()}))
