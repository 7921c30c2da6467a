"""Finds the snapshot that `latest` means: the one that a user captured last, unless a newer state was stored since.

Within a conversation, ancestry decides what is newer. Between conversations, and between the heads of one, only the
times of their messages can.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dsh_resume.errors import NotFound
from dsh_resume.ops.conversations import Conversation, Conversations
from dsh_resume.ops.discovery import Survey
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.states import SessionKey, State
from dsh_resume.store import Snapshot
from dsh_resume.store.model import AddedSnapshot
from dsh_resume.term.wording import SHORT_ID

_SAME_TIME = 300_000  # In milliseconds. Clocks that differ by less are taken to agree.

_Project = set[tuple[str, str]]
"""The adapter and id of each of a project's sessions."""


class _Rank(NamedTuple):
    """When something was active. A new `era` begins whenever this machine's clock is behind what is stored already."""

    era: int
    time: float


class _Candidate(NamedTuple):
    rank: _Rank
    position: int  # Of two at one time, the later added wins.
    id: str


def latest_snapshot(runtime: Runtime) -> Snapshot:
    """Return the current project's `latest`."""
    sessions = Survey(runtime, with_agents=False).stored_members()
    pinned, added = runtime.store.since_pin(sessions)
    newest = _newest(runtime, set(sessions), pinned, added) if added else None
    if snapshot := runtime.store.get(newest) if newest else pinned:
        return snapshot
    hint = "Run `dsh capture` first."
    if other := runtime.store.latest():
        hint = f"The newest of any project is {other.id[:SHORT_ID]}: give that id, or pick one from `dsh list`."
    raise NotFound(f"The project {runtime.cwd} has no snapshot.", hint=hint)


def _newest(runtime: Runtime, project: _Project, pinned: Snapshot | None, added: Sequence[AddedSnapshot]) -> str:
    """Return the id of the newest snapshot. Conversations are read only as long as one of them can still win."""
    if pinned is None and len(added) == 1:
        return added[0].id
    pin = _Candidate(_Rank(0, pinned.updated or pinned.created), -1, pinned.id) if pinned else None
    bounds = {candidate.id: candidate for candidate in _upper_bounds(pin, added)}
    conversations = Conversations(runtime, with_agents=False)
    seen: set[SessionKey] = set()

    def candidates(key: SessionKey) -> Iterator[_Candidate]:
        conversation = None if key in seen else conversations.containing(key, quick=True)
        seen.update([key], (state.key for state in conversation.states) if conversation else ())
        return _new_heads(conversation, project, bounds, pin) if conversation else iter(())

    best = max([pin, *candidates(SessionKey(pinned.adapter, pinned.session_id))]) if pinned and pin else None
    for snapshot in sorted(added, key=lambda snapshot: bounds[snapshot.id], reverse=True):
        if best and best >= bounds[snapshot.id]:
            break
        best = max(filter(None, [best, *candidates(SessionKey(snapshot.adapter, snapshot.session_id))]), default=None)
    return best.id if best else added[-1].id  # If none can be read, the command says why.


def _upper_bounds(pin: _Candidate | None, added: Sequence[AddedSnapshot]) -> Iterator[_Candidate]:
    """Rank the snapshots by the last write to their files. Merely opening a session may have been that."""
    era, highest = pin.rank if pin else (0, 0)
    for position, snapshot in enumerate(added):
        was_just_active = not snapshot.received and abs(snapshot.created - snapshot.updated) < _SAME_TIME
        if was_just_active and snapshot.created < highest - _SAME_TIME:
            era, highest = era + 1, 0
        highest = max(highest, snapshot.updated)
        yield _Candidate(_Rank(era, snapshot.updated), position, snapshot.id)


def _new_heads(
    conversation: Conversation, project: _Project, bounds: dict[str, _Candidate], pin: _Candidate | None
) -> Iterator[_Candidate]:
    """Yield the conversation's heads in this project that were stored since the pin. None ranks below its past."""
    states = [state for state in conversation.states if state.key in project and not state.is_export]
    for head in conversation.ancestry.heads(states):
        if own := bounds.get(head.snapshot or ""):
            past = [state for state in states if state is head or conversation.continues(head, state)]
            bound = max(bounds[key].rank for state in past for key in state.snapshots if key in bounds)
            worked_on = [state for state in past if state is head or not state.trace.is_untouched_copy]
            rank = _Rank(bound.era, min(bound.time, max(map(_last_message, worked_on))))
            if pin and any(state.contains(pin.id) for state in past):
                rank = max(rank, pin.rank)
            yield own._replace(rank=rank)


def _last_message(state: State) -> float:
    return state.trace.peak.timestamp() * 1000 if state.trace.peak else float("inf")
