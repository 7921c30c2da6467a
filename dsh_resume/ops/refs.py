"""Finds the snapshot, session or conversation that a user means. Any id that `dsh` prints works for each of them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from dsh_resume.errors import Ambiguous, DshError, NotFound
from dsh_resume.ir import Note
from dsh_resume.ops.conversations import Conversation, Conversations, conversation_id
from dsh_resume.ops.discovery import DiscoveredSession, Survey, choose_session
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.ops.states import SessionKey, State
from dsh_resume.ops.traces import Position, trace_of
from dsh_resume.store import Snapshot
from dsh_resume.store.model import AddedSnapshot
from dsh_resume.term.wording import SHORT_ID, SHORT_SESSION_ID, ago, counted, local_time

LATEST = "latest"


class SnapshotInfo(Struct, frozen=True):
    """A snapshot as `dsh list` shows it. `name` is its newest name. `created` is when it was saved."""

    id: str
    adapter: str
    session_id: str
    name: str | None
    title: str
    created: datetime
    cwd: str | None
    parent: str | None
    trigger: str


def snapshot_info(snapshot: Snapshot) -> SnapshotInfo:
    return SnapshotInfo(
        id=snapshot.id,
        adapter=snapshot.adapter,
        session_id=snapshot.session_id,
        name=snapshot.names[-1] if snapshot.names else None,
        title=snapshot.title,
        created=datetime.fromtimestamp(snapshot.created / 1000, UTC),
        cwd=snapshot.cwd,
        parent=snapshot.parent,
        trigger=snapshot.trigger,
    )


class Selection(NamedTuple):
    """A conversation, and the state in it that an id names. A conversation's own id names none."""

    conversation: Conversation
    state: State | None = None

    def named(self, runtime: Runtime) -> State:
        """Return the state that was named, or else the only head."""
        return self.state or self.conversation.head(runtime)

    def head(self, runtime: Runtime) -> State:
        """Return the only head that is or continues the state that was named."""
        return self.conversation.head(runtime, after=self.state)


def resolve(runtime: Runtime, ref: str) -> Snapshot:
    """Return the snapshot that a ref selects: `latest`, or a snapshot's id, name or unique prefix.

    Failing those, a session's id selects its newest state, and a conversation's id its head. That is saved if need be.
    """
    if snapshot := find_snapshot(runtime, ref):
        return snapshot
    if selection := select_by_session(runtime, Conversations(runtime), ref):
        return snapshot_of(runtime, selection.named(runtime))
    raise NotFound(
        f"No snapshot in {runtime.store_path} has the id or name `{ref}`, and no session or conversation has that id.",
        hint="`dsh status` shows the conversations, and `dsh list` the snapshots.",
    )


def resolve_and_check(runtime: Runtime, ref: str) -> Snapshot:
    """Return what `resolve` does, with a warning if the conversation has gone on since."""
    snapshot = resolve(runtime, ref)
    runtime.warnings.add(*continuation_notes(runtime, snapshot))
    return snapshot


def find_snapshot(runtime: Runtime, ref: str) -> Snapshot | None:
    """Return the snapshot that `latest`, a snapshot's id, its name or a unique prefix selects."""
    if ref == LATEST:
        return _latest_snapshot(runtime)
    matches = runtime.store.matching(ref) if ref and ref.isprintable() else []
    if len(matches) > 1:
        candidates = [
            (info.id, f"{info.adapter}, captured {local_time(info.created)}: {info.title}")
            for info in map(snapshot_info, matches)
        ]
        raise Ambiguous(f"{len(matches)} snapshots match `{ref}`.", candidates, hint="Name one by its id.")
    return matches[0] if matches else None


def select(runtime: Runtime, conversations: Conversations, ref: str) -> Selection | None:
    """Return the conversation that any id or name selects, or `None` if nothing has it."""
    snapshot = find_snapshot(runtime, ref)
    if snapshot is None:
        return select_by_session(runtime, conversations, ref)
    conversation = conversations.containing(SessionKey(snapshot.adapter, snapshot.session_id))
    if conversation is None:
        return None
    return Selection(conversation, next((state for state in conversation.states if state.contains(snapshot.id)), None))


def select_by_session(
    runtime: Runtime, conversations: Conversations, ref: str, adapter: str | None = None
) -> Selection | None:
    """Return what the id of a session or of a conversation selects, or a unique prefix of one."""
    keys = [key for key in conversations.keys() if adapter in (None, key.adapter)] if ref else []  # noqa: SIM118
    sessions = [key for key in keys if key.session_id == ref] or [key for key in keys if key.session_id.startswith(ref)]
    matches = sessions or [key for key in keys if conversation_id(key).startswith(ref)]
    if len(matches) > 1:
        candidates = [
            (key.session_id if sessions else conversation_id(key), f"{key.adapter}: {conversations.title_of(key)}")
            for key in matches
        ]
        raise Ambiguous(f"{len(matches)} sessions match `{ref}`.", candidates, hint="Give more of the id.")
    if matches and (conversation := conversations.containing(matches[0])):
        return Selection(conversation, conversation.newest_of(matches[0]) if sessions else None)
    if not matches and re.fullmatch("[0-9a-f]{8,32}", ref):  # Its first session may be gone, or on another machine.
        return next((Selection(other) for other in conversations.everywhere() if other.id.startswith(ref)), None)
    for _, error in conversations.unreadable:
        raise error
    return None


def select_session(runtime: Runtime, adapter: str | None, selector: str | None) -> DiscoveredSession:
    """Return what `choose_session` does. A snapshot's id also selects its session, and a conversation's its head."""
    try:
        return choose_session(runtime, adapter, selector)
    except NotFound:
        selection = select(runtime, Conversations(runtime), selector) if selector and selector != LATEST else None
        if selection is None:
            raise
    key = selection.named(runtime).key
    session = next(
        (state.session for state in selection.conversation.states if state.key == key and state.session), None
    )
    if session is None:
        message = f"Only the store has {key.adapter} session {key.session_id}; its agent does not."
        raise NotFound(message, hint=f"`dsh resume {selector}` continues it.")
    return session


def snapshot_of(runtime: Runtime, state: State) -> Snapshot:
    """Return a snapshot of the state. The agent's file is saved, unless it came from the machine where it ran."""
    snapshot_id = state.snapshot
    if state.session and not state.received:
        from dsh_resume.ops.snapshot_writer import capture_session  # Opening a session saves nothing.

        snapshot_id = capture_session(runtime, state.session).id
    return resolve(runtime, str(snapshot_id))


def continuation_notes(runtime: Runtime, snapshot: Snapshot, session: DiscoveredSession | None = None) -> list[Note]:
    """Return a warning if the snapshot is not its conversation's only head. `session` is its file, if that is known."""
    conversations, key = Conversations(runtime), SessionKey(snapshot.adapter, snapshot.session_id)
    if session:
        conversations.add(session)
    with runtime.warn_on_error():
        if conversations.stands_alone(key, snapshot.id):
            return []
        conversation = conversations.containing(key, quick=True)
        state = (
            next((state for state in conversation.states if state.contains(snapshot.id)), None)
            if conversation
            else None
        )
        if conversation and state:
            trace = state.trace if state.equals(snapshot.id) else trace_of(SnapshotReader(runtime, snapshot).session())
            position = conversation.position_of(trace)
            others = [head for head in conversation.heads if conversation.tip(head) != position]
            return [_continuation_note(runtime, conversation, head, position) for head in others]
    return []


def _continuation_note(runtime: Runtime, conversation: Conversation, head: State, position: Position) -> Note:
    selector = conversation.selector(head)
    where = f"{head.key.adapter} session {head.key.session_id[:SHORT_SESSION_ID]}"
    size = f"{counted(head.trace.turns, 'turn')}, {ago(runtime.now() - head.updated)}"
    if conversation.holds(head, position):
        message = f"This is not the newest state: the conversation went on in {where} ({size})."
    else:
        message = f"The conversation also went on in {where} ({size}), which this state lacks."
    data = {"adapter": head.key.adapter, "session_id": head.key.session_id, "id": selector}
    return Note("newer-state", f"{message} `dsh resume {selector}` continues that.", "warning", data=data)


def stored_session(runtime: Runtime, adapter: str | None, session: str) -> tuple[str, str]:
    """Return the adapter and the id of the session that `session` selects.

    The store is searched first, because the agent may have deleted the session.
    """
    heads = [head for head in runtime.store.sessions(session) if adapter in (None, head.adapter)]
    matches = [head for head in heads if head.session_id == session]
    if session and not matches:
        matches = [head for head in heads if head.session_id.startswith(session)]
    if len(matches) > 1:
        candidates = [(head.session_id, f"{head.adapter}: {head.title}") for head in matches]
        raise Ambiguous(
            f"{len(matches)} sessions match `{session}`.", candidates, hint="Give more of the id, or --adapter."
        )
    if matches:
        return matches[0].adapter, matches[0].session_id
    try:
        discovered = choose_session(runtime, adapter, session)
    except NotFound:
        selection = select(runtime, Conversations(runtime), session) if session != LATEST else None
        if selection is None:
            raise
        return selection.named(runtime).key
    return discovered.adapter.name, discovered.summary.session_id


def is_valid_name(name: str) -> bool:
    """Return whether the text may be a snapshot's name."""
    return name != LATEST and bool(name.strip()) and name.isprintable()


def check_name(name: str) -> None:
    """Raise `DshError` unless the text may be a snapshot's name."""
    if not is_valid_name(name):
        raise DshError(f"{name!r} cannot name a snapshot.", hint=f"Use printable text, other than `{LATEST}`.")


def _latest_snapshot(runtime: Runtime) -> Snapshot:
    """Return the snapshot that a user captured last in this project, unless a newer state was stored since.

    Within a conversation, ancestry decides what is newer. Between conversations, the times of their messages do.
    """
    pinned, added = runtime.store.since_pin(Survey(runtime, with_agents=False).stored_members())
    if snapshot := _newest(runtime, pinned, added) if added else pinned:
        return snapshot
    hint = "Run `dsh capture` first."
    if other := runtime.store.latest():
        hint = f"The newest of any project is {other.id[:SHORT_ID]}: give that id, or pick one from `dsh list`."
    raise NotFound(f"The project {runtime.cwd} has no snapshot.", hint=hint)


def _newest(runtime: Runtime, pinned: Snapshot | None, added: Sequence[AddedSnapshot]) -> Snapshot | None:
    if pinned is None and len(added) == 1:
        return runtime.store.get(added[0].id)
    conversations, added_ids = Conversations(runtime, with_agents=False), {snapshot.id for snapshot in added}
    updated = {snapshot.id: snapshot.updated for snapshot in added}
    seen: set[SessionKey] = set()
    candidates: list[str] = []
    if pinned and (own := conversations.containing(SessionKey(pinned.adapter, pinned.session_id), quick=True)):
        seen = {state.key for state in own.states}
        heads = [head for head in own.heads if head.snapshot in added_ids]
        candidates += (str(head.snapshot) for head in heads)
        state = next((state for state in own.states if state.contains(pinned.id)), None)
        if state and any(head is state or own.continues(head, state) for head in heads):
            pinned = None
    oldest_first = sorted(added, key=lambda snapshot: snapshot.updated)  # Of two at one time, the later added wins.
    for snapshot in reversed(oldest_first):
        key = SessionKey(snapshot.adapter, snapshot.session_id)
        if key not in seen and (other := conversations.containing(key, quick=True)):
            seen |= {state.key for state in other.states}
            if heads := [head for head in other.heads if head.snapshot in added_ids or pinned is None]:
                candidates.append(str(heads[0].snapshot))
                updated.setdefault(candidates[-1], int(heads[0].updated.timestamp() * 1000))
                break
    best = max(candidates, key=updated.__getitem__, default=None)
    if best and (pinned is None or updated[best] >= (pinned.updated or pinned.created)):
        return runtime.store.get(best)
    return pinned or runtime.store.get(added[-1].id)  # If none can be read, the command says why.
