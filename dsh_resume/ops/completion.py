"""Finds the ids that a shell offers as completions. It runs at a key press, so it reads no session."""

from collections.abc import Iterator

from dsh_resume.ops.conversations import conversation_id
from dsh_resume.ops.discovery import cached_summaries
from dsh_resume.ops.membership import Project
from dsh_resume.ops.places import place_of_session, stored_places
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.states import SessionKey
from dsh_resume.term.wording import SHORT_ID

_RECENT_SNAPSHOTS = 200


def known_refs(runtime: Runtime, prefix: str) -> Iterator[tuple[str, str]]:
    """Yield `latest`, and the ids of conversations and of recent snapshots, each with its title.

    A conversation is known once one of its sessions has been listed or saved. Before anything is typed, only those of
    the current project count. A fork has an id of its own here, which selects the same conversation.
    """
    yield "latest", "This project's newest snapshot"
    store = runtime.store
    stored = store.stored_sessions()
    titles, places = {key: session.title for key, session in stored.items()}, stored_places(runtime, stored)
    for adapter, summary in cached_summaries(runtime):
        if not summary.subagent:
            key = adapter, summary.session_id
            titles[key], places[key] = summary.title, place_of_session(summary, places.get(key))
    copies = {(written.adapter, written.session_id) for written in store.written()}
    offered = (set(places) if prefix else Project(runtime, runtime.cwd).members(places)) - copies
    yield from (
        (conversation_id(SessionKey(*key))[:SHORT_ID], title) for key, title in titles.items() if key in offered
    )
    for snapshot in store.snapshots(limit=_RECENT_SNAPSHOTS):
        yield from ((ref, f"Snapshot: {snapshot.title}") for ref in (*snapshot.names, snapshot.id[:SHORT_ID]))
