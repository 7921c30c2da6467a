"""Finds the snapshot, session or conversation that a user means. Any id that `dsh` prints works for each of them."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from dsh_resume.errors import Ambiguous, DshError, NotFound
from dsh_resume.ir import Note
from dsh_resume.ops.conversations import Conversation, Conversations, conversation_id
from dsh_resume.ops.discovery import DiscoveredSession, choose_session
from dsh_resume.ops.latest import latest_snapshot
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.ops.states import SessionKey, State
from dsh_resume.ops.traces import Position
from dsh_resume.store import Snapshot
from dsh_resume.term.wording import SHORT_SESSION_ID, ago, counted, local_time

LATEST = "latest"
NEWER_STATE = "newer-state"

UNMISTAKABLE = 8
"""A prefix of this length is not a word, and does not fit another id by chance."""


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
    """A conversation, and the session and the state in it that an id names. A conversation's own id names neither."""

    conversation: Conversation
    state: State | None = None
    session: SessionKey | None = None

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
        from dsh_resume.ops.gc import collector_of
        from dsh_resume.store.gc import SessionName

        state = selection.named(runtime)
        if state.snapshot is None and collector_of(runtime).is_forgotten(SessionName(*state.key)):
            # Saving it here would also let autosave and pushes take it up again, which the user has not asked for.
            hint = f"`dsh capture --session {state.key.session_id}` saves it again."
            raise NotFound(f"Session {state.key.session_id} was forgotten, so it has no snapshot.", hint=hint)
        return snapshot_of(runtime, state)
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
        return latest_snapshot(runtime)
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
    return _selection(conversations, SessionKey(snapshot.adapter, snapshot.session_id), snapshot.id)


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
    if matches:
        selection = _selection(conversations, matches[0])
        return selection if sessions or selection is None else Selection(selection.conversation)
    if re.fullmatch(f"[0-9a-f]{{{UNMISTAKABLE},32}}", ref):  # Its first session may be gone, or on another machine.
        return next((Selection(other) for other in conversations.everywhere() if other.id.startswith(ref)), None)
    return None


def _selection(conversations: Conversations, key: SessionKey, snapshot_id: str | None = None) -> Selection | None:
    """Return the conversation of a session or of one of its snapshots. If that cannot be read, raise the reason."""
    conversation = conversations.containing(key)
    if conversation and any(state.key == key for state in conversation.states):
        state = conversation.state_with(snapshot_id) if snapshot_id else conversation.newest_of(key)
        return Selection(conversation, state, key)
    for other, error in conversations.unreadable:
        if other == key:
            raise error
    return None


def select_session(runtime: Runtime, adapter: str | None, selector: str | None) -> DiscoveredSession:
    """Return what `choose_session` does. A snapshot's id also selects its session, and a conversation's its head."""
    try:
        return choose_session(runtime, adapter, selector)
    except NotFound:
        if selector is None or (key := _session_meant(runtime, adapter, selector)) is None:
            raise
    try:
        return choose_session(runtime, *key)
    except NotFound:
        message = f"Only the store has {key.adapter} session {key.session_id}; its agent does not."
        raise NotFound(message, hint=f"`dsh resume {key.session_id}` continues it.") from None


def _session_meant(runtime: Runtime, adapter: str | None, ref: str) -> SessionKey | None:
    """Return the session that any id or name selects, if it is one of `adapter`."""
    conversations = Conversations(runtime)
    if snapshot := find_snapshot(runtime, ref) if ref != LATEST else None:
        key = SessionKey(snapshot.adapter, snapshot.session_id)
    elif not re.fullmatch("[0-9a-f]+", ref) and not any(key.session_id.startswith(ref) for key in conversations.stored):
        return None  # Only a conversation's id is a reason to list every agent's sessions.
    elif selection := select_by_session(runtime, conversations, ref):
        key = selection.session or selection.named(runtime).key
    else:
        return None
    return key if adapter is None or runtime.adapters.canonical(adapter) == key.adapter else None


def snapshot_of(runtime: Runtime, state: State) -> Snapshot:
    """Return a snapshot of the state. The agent's file is saved, unless it came from the machine where it ran."""
    snapshot_id = state.snapshot
    if state.session and not state.received:
        from dsh_resume.ops.snapshot_writer import capture_session  # Opening a session saves nothing.

        snapshot_id = capture_session(runtime, state.session).id
    return resolve(runtime, str(snapshot_id))


def continuation_notes(
    runtime: Runtime, snapshot: Snapshot, session: DiscoveredSession | None = None, *, with_forks: bool = True
) -> list[Note]:
    """Return a warning for each head of the snapshot's conversation that is another state.

    `session` is the file from which it has just been saved, if it was. What that has gained since does not count.
    Without `with_forks`, the agent's other sessions are not listed just to find a fork among them.
    """
    conversations, key = Conversations(runtime), SessionKey(snapshot.adapter, snapshot.session_id)
    if session:
        conversations.add(session)
    try:
        head = SnapshotReader(runtime, snapshot).head
    except DshError:  # Whatever uses the snapshot reports that.
        return []
    with runtime.warn_on_error():
        if head.origin is None and conversations.stands_alone(key, snapshot.id, with_forks=with_forks):
            return []
        conversation = conversations.containing(key, quick=True)
        if conversation and (state := conversation.state_with(snapshot.id)):
            tip = state.trace.tip if session else state.trace.graph().position_of(head.leaf or "")
            tip = state.trace_at(snapshot.id).tip if tip is None else tip
            return head_notes(runtime, conversation, conversation.ancestry.resolved(state, tip))
    return []


def session_notes(runtime: Runtime, session: DiscoveredSession) -> list[Note]:
    """Return a warning for each head of the conversation that is another state than the agent's file."""
    conversations = Conversations(runtime)
    key = conversations.add(session)
    with runtime.warn_on_error():
        if conversation := conversations.containing(key, quick=True):
            for state in conversation.states:
                if state.key == key and state.session:
                    return head_notes(runtime, conversation, conversation.tip(state))
    return []


def head_notes(runtime: Runtime, conversation: Conversation, position: Position) -> list[Note]:
    """Return a warning for each head that is at another position."""
    others = (head for head in conversation.heads if conversation.tip(head) != position)
    return [_continuation_note(runtime, conversation, head, position) for head in others]


def _continuation_note(runtime: Runtime, conversation: Conversation, head: State, position: Position) -> Note:
    selector = conversation.selector(head)
    where = f"{head.key.adapter} session {head.key.session_id[:SHORT_SESSION_ID]}"
    size = f"{counted(head.trace.turns, 'turn')}, {ago(runtime.now() - head.updated)}"
    if conversation.holds(head, position):
        message = f"This is not the newest state: the conversation went on in {where} ({size})."
    else:
        message = f"The conversation also went on in {where} ({size}), which this state lacks."
    data = {
        "adapter": head.key.adapter,
        "session_id": head.key.session_id,
        "id": selector,
        "saved": bool(head.snapshot),
    }
    return Note(NEWER_STATE, f"{message} `dsh resume {selector}` continues that.", "warning", data=data)


def stored_session(runtime: Runtime, adapter: str | None, session: str, *, any_id: bool = True) -> tuple[str, str]:
    """Return the adapter and the id of the session that `session` selects.

    The store is searched first, because the agent may have deleted the session. With `any_id`, a snapshot's id also
    selects its session, and a conversation's its head.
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
        if not any_id or (key := _session_meant(runtime, adapter, session)) is None:
            raise
        return key
    return discovered.adapter.name, discovered.summary.session_id


def is_valid_name(name: str) -> bool:
    """Return whether the text may be a snapshot's name."""
    return name != LATEST and bool(name.strip()) and name.isprintable()


def check_name(name: str) -> None:
    """Raise `DshError` unless the text may be a snapshot's name."""
    if not is_valid_name(name):
        raise DshError(f"{name!r} cannot name a snapshot.", hint=f"Use printable text, other than `{LATEST}`.")
