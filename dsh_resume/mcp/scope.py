"""Says which sessions the server may show, and which of them an id means.

To a client, a session outside the scope is one that does not exist: no answer and no error tells it apart.
"""

from functools import cached_property

from dsh_resume.errors import Ambiguous, NotFound
from dsh_resume.ops.conversations import Conversations, conversation_id
from dsh_resume.ops.discovery import DiscoveredSession, Survey
from dsh_resume.ops.refs import LATEST
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.ops.states import SessionKey, State
from dsh_resume.ops.withheld import Withheld
from dsh_resume.store import Snapshot

Recorded = Snapshot | DiscoveredSession


class Scope:
    """The current project's sessions, or with `mcp.all_projects` everyone's, without the excluded and the forgotten."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._withheld = runtime, Withheld(runtime)
        self._survey = survey = Survey(runtime)
        is_wide = runtime.settings.mcp.all_projects
        self.name = "any project" if is_wide else f"the project in {runtime.cwd}"
        self.of_all_projects = survey.of_all_projects
        sessions = self.of_all_projects.sessions if is_wide else survey.listing.sessions
        self._live = {_key_of(session): session for session in sessions}
        members = survey.stored_members()  # It raises if the store, which knows what is forgotten, is unusable.
        stored = survey.stored if is_wide else members
        folders = [(SessionKey(*key), survey.stored[key].cwd) for key in stored]
        folders += ((key, session.summary.cwd) for key, session in self._live.items())
        self.keys = {key for key, _ in folders} - {key for key, cwd in folders if self._withheld.holds(*key, cwd)}

    def is_withheld(self, snapshot: Snapshot) -> bool:
        return self._withheld.holds(snapshot.adapter, snapshot.session_id, snapshot.cwd)

    def select(self, ref: str) -> Recorded:
        """Return what an id means, in the order of `dsh show`. Without one, it is the project's last active session."""
        if ref in ("", LATEST):
            return self._last_active()
        snapshots = list(filter(self._has, self._runtime.store.matching(ref) if ref.isprintable() else ()))
        if snapshots:
            _check_unique(ref, [snapshot.id for snapshot in snapshots])
            return snapshots[0]
        keys = sorted(self.keys)
        sessions = [key for key in keys if key.session_id == ref]
        if sessions := sessions or [key for key in keys if key.session_id.startswith(ref)]:
            _check_unique(ref, [key.session_id for key in sessions])
            return self._newest(sessions[0], of_conversation=False)
        if firsts := [key for key in keys if conversation_id(key).startswith(ref)]:
            _check_unique(ref, list(map(conversation_id, firsts)))
            return self._newest(firsts[0], of_conversation=True)
        raise NotFound(f"No conversation of {self.name} has the id `{ref[:80]}`.", hint="The tool `find` gives ids.")

    def _last_active(self) -> DiscoveredSession:
        for session in self._survey.listing.sessions:
            if _key_of(session) in self.keys and not session.summary.subagent:
                return session
        raise NotFound("No agent has a session of this project.", hint="Give an `id`. The tool `find` gives ids.")

    def _newest(self, key: SessionKey, *, of_conversation: bool) -> Recorded:
        """Return the newest state of a session, or of the part of its conversation that is in the scope."""
        stored = self._survey.stored.get(key)
        if key in self._live and not of_conversation and not (stored and stored.received):
            return self._live[key]
        finder = Conversations(self._runtime)
        found = finder.containing(key)
        states = [state for state in found.states if state.key in self.keys] if found else []
        if found is None or not states:
            hint = f"`dsh show {key.session_id}` in a terminal says why."
            raise NotFound(f"Session {key.session_id} cannot be read.", hint=hint)
        heads = found.ancestry.heads(states if of_conversation else [state for state in states if state.key == key])
        if len(heads) > 1:
            candidates = [(found.selector(head), head.key.adapter) for head in heads]
            raise Ambiguous(f"It went on in {len(heads)} places.", candidates, hint="Give one of these as `id`.")
        return self._recorded(heads[0])

    def _recorded(self, state: State) -> Recorded:
        recorded = state.session or self._runtime.store.get(str(state.snapshot))
        if recorded is None:
            raise NotFound(f"Snapshot {state.snapshot} has just been removed.", hint="Try again.")
        return recorded

    def _has(self, snapshot: Snapshot) -> bool:
        is_member = (snapshot.adapter, snapshot.session_id) in self.keys
        return not self.is_withheld(snapshot) and (is_member or snapshot.id in self._origins)

    @cached_property
    def _origins(self) -> set[str]:
        """The snapshots that the user restored into the project, wherever they ran. Its sessions refer to them."""
        runtime, origins = self._runtime, set()
        for written in runtime.store.written():
            if (written.adapter, written.session_id) in self.keys and (snapshot := runtime.store.get(written.origin)):
                origins.add(snapshot.id)
                with runtime.warn_on_error():
                    origins.update(each.origin.snapshot for each in SnapshotReader(runtime, snapshot).ancestors())
        return origins


def _key_of(session: DiscoveredSession) -> SessionKey:
    return SessionKey(session.adapter.name, session.summary.session_id)


def _check_unique(ref: str, ids: list[str]) -> None:
    if len(ids) > 1:
        raise Ambiguous(f"{len(ids)} ids match `{ref}`.", [(each, "") for each in ids], hint="Give more of the `id`.")
