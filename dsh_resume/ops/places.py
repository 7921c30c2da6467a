"""Gathers what is known of where each session ran: its folder, and the facts that tell which project that held."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from msgspec import MsgspecError, json

from dsh_resume.errors import DshError
from dsh_resume.ir import Environment, Git, IRError
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.withheld import is_excluded
from dsh_resume.sdk import Summary
from dsh_resume.system.cache import read_checked, write_checked
from dsh_resume.workspace.environment import Observation
from dsh_resume.workspace.git import COMMIT, remote_identity, without_credentials

if TYPE_CHECKING:
    from dsh_resume.store.model import Snapshot, StoredSession

_CACHE_VERSION = 1
_MAX_LENGTH = 4096
_EPOCH = datetime.fromtimestamp(0, UTC)


class Facts(NamedTuple):
    """What identified a session's project. `subfolder` is empty at a repository's root, and `None` if unknown.

    The ids are those of an `Observation`, so only a capture on this machine gives them.
    """

    remote: str | None = None
    commit: str | None = None
    root_commit: str | None = None
    subfolder: str | None = None
    folder_id: str | None = None
    repository_id: str | None = None

    @property
    def commits(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.root_commit, self.commit)))


NO_FACTS = Facts()


class Place(NamedTuple):
    """Where a session ran. It was last `active`, and its facts were `seen`, at these seconds since the epoch."""

    cwd: str | None
    facts: Facts = NO_FACTS
    received: bool = False
    active: float = 0
    seen: float = 0


def place_of(
    cwd: str | None,
    recorded: Git | None,
    observed: Environment,
    *,
    received: bool,
    updated: int | None,
    saved: int,
) -> Place:
    """Return a snapshot's place, from what its agent recorded and its capture observed. Times are in milliseconds."""
    facts = _facts_of(observed.git)
    if isinstance(observed, Observation) and not received:
        facts = facts._replace(folder_id=observed.folder_id, repository_id=observed.repository_id)
    active = min(max(updated or 0, 0), saved) / 1000
    return _with_recorded(Place(_usable(cwd), facts, received, active, saved / 1000), recorded)


def place_of_session(summary: Summary, stored: Place | None) -> Place:
    """Return the place of a session that an agent holds. `stored` is that of its newest snapshot."""
    active = ((summary.updated or summary.created or _EPOCH) - _EPOCH).total_seconds()
    # A received session that has gone on since did so on this machine, of which its snapshot says nothing.
    if stored and stored.cwd == summary.cwd and not (stored.received and active > stored.active + 1):
        place = Place(stored.cwd, stored.facts, stored.received, active, stored.seen)
    else:
        place = Place(_usable(summary.cwd), NO_FACTS, False, active)
    return _with_recorded(place, summary.git)


def place_of_snapshot(runtime: Runtime, snapshot: "Snapshot") -> Place:
    """Return a snapshot's place, without reading its session. If its folder was gone, an earlier capture's counts."""
    from dsh_resume.ir.codec import decode_head

    store, recorded, observed, saved, received = runtime.store, None, Observation(), snapshot.created, False
    with suppress(DshError, MsgspecError, IRError):  # Whatever uses the snapshot reports that.
        received = store.is_received(snapshot.id)
        if witness := store.last_observed(snapshot.id):
            observed, saved = json.decode(store.observed(witness.id), type=Observation), witness.created
        if snapshot.reader is not None:
            recorded = decode_head(store.ir_head(snapshot.id)).environment.git
    return place_of(snapshot.cwd, recorded, observed, received=received, updated=snapshot.updated, saved=saved)


def stored_places(runtime: Runtime, stored: Mapping[tuple[str, str], "StoredSession"]) -> dict[tuple[str, str], Place]:
    """Return the place of each stored session. It is cached until the session has another newest snapshot."""
    file = runtime.folders.cache / f"places-{_CACHE_VERSION}"
    cached = (read_checked(file, dict[str, Place]) or {}) if stored else {}
    places, entries = {}, {}
    for index, (key, session) in enumerate(stored.items()):
        stamp = f"{session.stamp}/{session.has_ir:d}"
        place = cached.get(stamp)
        if place is None:
            runtime.progress("Looking at projects", index, len(stored))
            place = Place(_usable(session.cwd))
            with suppress(DshError):
                if snapshot := runtime.store.get(session.newest):
                    place = place_of_snapshot(runtime, snapshot)
        places[key] = place
        # A name that is not valid text cannot be cached.
        if (place.cwd or "").isprintable() and not is_excluded(place.cwd, runtime.settings.exclude):
            entries[stamp] = place
    if entries.keys() != cached.keys():
        write_checked(file, entries)
    return places


def _with_recorded(place: Place, recorded: Git | None) -> Place:
    """Add what the agent recorded as it ran. A later capture that saw another remote may have seen another project."""
    if recorded is None or (own := _facts_of(recorded)) == NO_FACTS:
        return place
    facts = place.facts
    if not own.remote or own.remote == facts.remote or remote_identity(own.remote) == remote_identity(facts.remote):
        merged = (new if old is None else old for old, new in zip(own, facts, strict=True))
        own = Facts(*merged)
    return Place(place.cwd, own, place.received, place.active, place.active)


def _facts_of(git: Git | None) -> Facts:
    """Return those of the recorded values that are well-formed. They may come from anywhere."""
    if git is None:
        return NO_FACTS
    remote = _usable(git.remote)
    commit, root = (name if name and COMMIT.fullmatch(name) else None for name in (git.commit, git.root_commit))
    if not (remote or commit or root):
        return NO_FACTS
    return Facts(remote and without_credentials(remote), commit, root, git.subfolder or ("" if root else None))


def _usable(text: str | None) -> str | None:
    return text if text and len(text) <= _MAX_LENGTH and "\0" not in text else None
