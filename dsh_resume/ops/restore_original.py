"""Implements `dsh restore --original`: puts a saved session back into its agent, as it was and under its own id."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from dsh_resume.convert.paths import path_below
from dsh_resume.errors import Ambiguous, DshError, NotFound
from dsh_resume.ops.conversations import Conversation, Conversations
from dsh_resume.ops.guard import warning_of
from dsh_resume.ops.projects import Projects
from dsh_resume.ops.refs import continuation_notes, find_snapshot, resolve, select_by_session
from dsh_resume.ops.restore import Restored
from dsh_resume.ops.restore_original_session import LeftAlone, Originals, fullest_snapshot
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.ops.states import SessionKey, State
from dsh_resume.store import Snapshot
from dsh_resume.system.paths import real_path
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import SHORT_SESSION_ID, counted, shortened
from dsh_resume.workspace.environment import is_folder_here


class OtherAgent(DshError):
    """An original was asked for in an agent that it is not from."""


def restore_original(
    ref: str,
    *,
    adapter: str | None = None,
    cwd: StrPath | None = None,
    dry_run: bool = False,
    runtime: Runtime | None = None,
) -> Restored:
    """Put a snapshot's exact files back into its agent, under the same id and title, unless the agent has that id.

    If the agent's session has all of the snapshot, nothing is done and `written` is false. If it has less, that is an
    error. `adapter`, if given, must be the session's own. `cwd` is the project's folder, if it has moved.
    """
    with using(runtime) as runtime:
        originals, conversations = Originals(runtime, dry_run=dry_run), Conversations(runtime)
        folder = _folder(runtime, cwd)
        snapshot = find_snapshot(runtime, ref)
        if snapshot is None and (selection := select_by_session(runtime, conversations, ref)):
            state = selection.named(runtime)
            if state.session:
                _check_agent(runtime, adapter, state.key.adapter)
                return originals.already_there(state.session, state.snapshot or "")
            snapshot = fullest_snapshot(runtime, _own_head(runtime, conversations, state.key))
        snapshot = snapshot or resolve(runtime, ref)
        _check_agent(runtime, adapter, snapshot.adapter)
        return originals.put_back(snapshot, folder, continuation_notes(runtime, snapshot))


def restore_originals(
    *,
    adapter: str | None = None,
    project: StrPath | None = None,
    cwd: StrPath | None = None,
    dry_run: bool = False,
    on_error: Callable[[DshError], None] | None = None,
    runtime: Runtime | None = None,
) -> list[Restored]:
    """Put back the newest state of every saved session that its agent lacks, and return those.

    `adapter` chooses one agent's sessions, and `project` those that ran in or below a folder, on any machine.
    `cwd` is where that folder is now. Restored copies that nobody continued, and subagents, are left out. A session
    that fails does not stop the others: its error goes to `on_error`, or else becomes a warning.
    """
    with using(runtime) as runtime:
        folder = _folder(runtime, cwd)
        agent = adapter and runtime.adapters.get(adapter).name
        stored = [newest for newest in runtime.store.sessions() if agent in (None, newest.adapter)]
        # The last active comes first, so a fork never finds its base at a state that is older than the fork.
        stored.sort(key=lambda newest: newest.updated or newest.created, reverse=True)
        if project is not None:
            below = _in_project(runtime, stored, os.fspath(project))
        else:
            below = _in_only_project(stored, str(folder.resolve())) if folder else dict.fromkeys(stored, "")
        originals, conversations = Originals(runtime, dry_run=dry_run), Conversations(runtime)
        for position, (newest, subfolder) in enumerate(below.items()):
            runtime.progress("Putting sessions back", position, len(below))
            key = SessionKey(newest.adapter, newest.session_id)
            try:
                if not originals.has_restored(key) and (state := _missing_state(runtime, conversations, key)):
                    originals.put_back(fullest_snapshot(runtime, state), folder and folder / subfolder)
            except DshError as error:
                _report(runtime, newest, error, on_error)
        return originals.restored


def undelete(runtime: Runtime, head: State, cwd: StrPath | None, *, dry_run: bool = False) -> Restored | None:
    """Put back a head that only the store has. Return `None` if it was received, or cannot be put back."""
    if head.session or head.received:
        return None
    try:
        return Originals(runtime, dry_run=dry_run).put_back(fullest_snapshot(runtime, head), _folder(runtime, cwd))
    except DshError:
        return None  # The caller converts it, which meets any fault that is not particular to the original.


def _check_agent(runtime: Runtime, asked: str | None, own: str) -> None:
    if asked is not None and runtime.adapters.canonical(asked) != own:
        raise OtherAgent(f"Only {own} can take this session as it was.", hint="Leave out --original or --adapter.")


def _folder(runtime: Runtime, cwd: StrPath | None) -> Path | None:
    if cwd is None:
        return None
    if not is_folder_here(str(folder := runtime.path(cwd))):
        raise DshError(f"{folder} is not a folder.", hint="Give --cwd the project's folder on this machine.")
    return folder


def _own_head(runtime: Runtime, conversations: Conversations, key: SessionKey) -> State:
    """Return a session's newest state. If it went on in several places, they are listed in an error."""
    return Conversation(conversations.states(key)).head(runtime)


def _missing_state(runtime: Runtime, conversations: Conversations, key: SessionKey) -> State | None:
    """Return the session's newest state, if its agent should have that and does not."""
    known_failures = len(conversations.unreadable)
    states = conversations.states(key)
    if any(state.session for state in states):  # Nothing will be written, but the user is told of what it lacks.
        return next((head for head in Conversation(states).heads if not head.session), None)
    for _, error in conversations.unreadable[known_failures:]:
        raise error  # That state may be the newest.
    if all(state.is_export for state in states):
        return None
    head = _own_head(runtime, conversations, key)
    origin = head.trace.origin
    is_spare_copy = head.trace.is_untouched_copy and origin and runtime.store.get(origin.snapshot)
    return None if is_spare_copy or head.trace.is_subagent else head


def _report(runtime: Runtime, newest: Snapshot, error: DshError, on_error: Callable[[DshError], None] | None) -> None:
    """Pass on the error of one session among many, with the session's name in front."""
    name = f'{newest.adapter} {newest.session_id[:SHORT_SESSION_ID]} "{shortened(newest.title, 40)}"'
    error.message = f"{name} is not put back. {error.message}"
    error.hint = error.hint.replace("`dsh restore`", f"`{command_line(['dsh', 'restore', newest.session_id])}`")
    if on_error is None or isinstance(error, LeftAlone):
        runtime.warnings.add(warning_of(error))
    else:
        on_error(error)


def _in_project(runtime: Runtime, stored: Sequence[Snapshot], project: str) -> dict[Snapshot, str]:
    """Return the sessions that ran in or below a folder, or would continue there, each with its subfolder."""
    typed = runtime.path(project)
    spellings = (project, str(typed), real_path(typed))
    below = {newest: _subfolder(newest.cwd, spellings) for newest in stored}
    if is_folder_here(str(typed)):
        with Runtime(cwd=typed, home=runtime.home, env=runtime.env) as there:
            found = dict(_local_folders(there, [newest for newest in stored if below[newest] is None]))
        below |= {newest: _subfolder(folder, spellings) for newest, folder in found.items()}
    members = {newest: subfolder for newest, subfolder in below.items() if subfolder is not None}
    if not members and all(_subfolder(any_state.cwd, spellings) is None for any_state in runtime.store.snapshots()):
        raise NotFound(f"No session in the store ran in {project}.", hint="`dsh status --all` shows each one's folder.")
    return members


def _local_folders(runtime: Runtime, stored: Sequence[Snapshot]) -> Iterator[tuple[Snapshot, str]]:
    projects = Projects(runtime)
    for newest in stored:
        try:
            yield newest, projects.find(newest).folder
        except DshError:
            continue  # It belongs to no folder here, so not to this one.


def _subfolder(folder: str | None, tops: Collection[str]) -> str | None:
    """Return what follows the first of `tops` that has the folder in it."""
    subfolders = (path_below(folder, top) for top in tops if folder and top)
    return next((subfolder for subfolder in subfolders if subfolder is not None), None)


def _in_only_project(stored: Sequence[Snapshot], cwd: str) -> dict[Snapshot, str]:
    """Return every session with its subfolder, provided that those which are not in `cwd` yet are of one project."""
    folders = [newest.cwd for newest in stored if newest.cwd and path_below(newest.cwd, cwd) is None]
    tops: list[str] = []
    for folder in sorted(set(folders)):
        if _subfolder(folder, tops) is None:
            tops.append(folder)
    if len(tops) > 1:
        counts = {top: sum(path_below(folder, top) is not None for folder in folders) for top in tops}
        candidates = [(top, counted(count, "session")) for top, count in counts.items()]
        message = f"--cwd names one folder, but the sessions ran in {len(tops)} projects."
        raise Ambiguous(message, candidates, hint="Choose one with --project, or set `path_map` for all of them.")
    return {newest: _subfolder(newest.cwd, [cwd, *tops]) or "" for newest in stored}
