"""Finds the ids that a shell offers as completions. It runs at a key press, so it reads no session."""

from collections.abc import Iterator

from dsh_resume.ops.conversations import conversation_id
from dsh_resume.ops.discovery import cached_summaries
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.states import SessionKey
from dsh_resume.term.wording import SHORT_ID
from dsh_resume.workspace.environment import is_among, project_folders

_RECENT_SNAPSHOTS = 200


def known_refs(runtime: Runtime, prefix: str) -> Iterator[tuple[str, str]]:
    """Yield `latest`, and the ids of conversations and of recent snapshots, each with its title.

    A conversation is known once one of its sessions has been listed or saved. Before anything is typed, only those of
    the current project count. A fork has an id of its own here, which selects the same conversation.
    """
    yield "latest", "This project's newest snapshot"
    store = runtime.store
    sessions = {SessionKey(*key): (stored.title, stored.cwd) for key, stored in store.stored_sessions().items()}
    for adapter, summary in cached_summaries(runtime):
        if not summary.subagent:
            sessions[SessionKey(adapter, summary.session_id)] = summary.title, summary.cwd
    copies = {(written.adapter, written.session_id) for written in store.written()}
    folders = set() if prefix else {str(folder) for folder in project_folders(runtime.cwd, runtime.home)}
    for key, (title, cwd) in sessions.items():
        if key not in copies and (prefix or is_among(cwd, folders)):
            yield conversation_id(key)[:SHORT_ID], title
    for snapshot in store.snapshots(limit=_RECENT_SNAPSHOTS):
        yield from ((ref, f"Snapshot: {snapshot.title}") for ref in (*snapshot.names, snapshot.id[:SHORT_ID]))
