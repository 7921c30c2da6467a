"""Reads the workspace layer of a capture. A failure here loses only that layer, and never the session."""

import io
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import json, structs

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Action, Delete, Edit, Move, Node, Note, Patch, Read, ToolCall, ToolResult, Write
from dsh_resume.ir.workspace import Workspace
from dsh_resume.ops.discovery import DiscoveredSession
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import saved_workspace
from dsh_resume.sdk.reading import read_nodes
from dsh_resume.store import LayerFile
from dsh_resume.workspace.capture import CaptureRules, LayerContents, WorkspaceReader
from dsh_resume.workspace.environment import is_folder_here
from dsh_resume.workspace.journal import Journal
from dsh_resume.workspace.paths import STATE

_MB = 1_000_000

_MAX_REPARSED_BYTES = 16 * _MB


@contextmanager
def workspace_layer(runtime: Runtime, session: DiscoveredSession, env: Mapping[str, str]) -> Iterator[list[LayerFile]]:
    """Yield the layer's files, or none if there is nothing to save. Only allow-listed variables of `env` go in."""
    files = []
    with closing(_new_contents(runtime)) as contents:
        try:
            with os_errors("read the workspace"):
                if state := _read_workspace(runtime, session, contents, env):
                    document = json.encode(state, order="deterministic")
                    files = [LayerFile(STATE, lambda: io.BytesIO(document))]
                    files += (LayerFile(name, opener) for name, opener in contents.openers.items())
        except Exception as error:  # noqa: BLE001 (the session must be saved all the same)
            runtime.warnings.add(Note("workspace-not-kept", f"The workspace is not stored. {error}", "warning"))
        yield files


def has_changed_since_saved(runtime: Runtime, session: DiscoveredSession) -> bool:
    """Return whether the session has a saved workspace, and its folder's commit or changes now differ from that."""
    previous = _previous_workspace(runtime, session)
    if previous is None:
        return False
    with closing(_new_contents(runtime)) as contents, suppress(DshError, OSError):  # The next capture reports that.
        now = _read_workspace(runtime, session, contents, {}, previous)
        return now is not None and _work_of(now) != _work_of(previous)
    return False


def _new_contents(runtime: Runtime) -> LayerContents:
    """Return an empty layer with the configured size limits."""
    settings = runtime.settings.workspace
    return LayerContents(int(settings.max_file_mb * _MB), int(settings.max_total_mb * _MB))


def _work_of(state: Workspace) -> object:
    return state.git and state.git.commit, state.changes


def _read_workspace(
    runtime: Runtime,
    session: DiscoveredSession,
    contents: LayerContents,
    env: Mapping[str, str],
    previous: Workspace | None = None,
) -> Workspace | None:
    """Return the state of the session's folder, or `None` if it says nothing. Changed files go into `contents`."""
    settings, cwd, source = runtime.settings.workspace, session.summary.cwd, session.source.path
    if not cwd or not is_folder_here(cwd):
        raise DshError(f"The session's folder {cwd} is not here." if cwd else "The session names no folder.")
    dsh_folders = (runtime.store_path, runtime.folders.data, runtime.folders.cache)
    session_files = (Path(f"{source}{suffix}") for suffix in ("", "-wal", "-shm", "-journal"))
    excluded = (*dsh_folders, *session_files)
    rules = CaptureRules(settings.all_secrets, settings.not_secrets, int(settings.max_commits_mb * _MB), excluded)
    reader = WorkspaceReader(Path(cwd), runtime.user, rules, contents)
    state = reader.read_tree(session.summary.created)  # This comes first, as the agent may soon change the files.
    if runtime.undo_path.exists() and Journal(runtime.undo_path, Path(state.root)).is_pending:
        raise DshError(f"--apply has changed only some of the files in {state.root}. Run it again, or `dsh undo`.")
    previous = previous or _previous_workspace(runtime, session)
    if reader.in_git and not reader.home and _is_too_long_to_reparse(session):
        known_paths = [*(previous.touched if previous else ()), *(change.path for change in state.changes)]
        state = reader.add_touched(state, (f"{state.root}/{path}" for path in known_paths))
    else:
        state = reader.add_touched(state, _paths_in_session(runtime, session))
    if not (state.git or state.touched or state.skipped):
        return None
    if previous and structs.replace(previous, variables={}) == state:
        return previous  # Capturing from another shell is no change.
    allowed = (name for name in env if any(fnmatchcase(name, pattern) for pattern in settings.variables))
    return structs.replace(state, variables={name: env[name].encode(errors="replace").decode() for name in allowed})


def _previous_workspace(runtime: Runtime, session: DiscoveredSession) -> Workspace | None:
    """Return the newest workspace among the session's recent snapshots."""
    with suppress(DshError):  # Damage to an earlier snapshot must not fail a capture.
        recent = runtime.store.snapshots(adapter=session.adapter.name, session_id=session.summary.session_id, limit=20)
        for snapshot in recent:
            if workspace := saved_workspace(runtime, snapshot):
                return workspace.state
    return None


def _is_too_long_to_reparse(session: DiscoveredSession) -> bool:
    """Return whether parsing the session again at the end of each turn would take too long."""
    return session.source.thread is None and session.source.path.stat().st_size > _MAX_REPARSED_BYTES


def _paths_in_session(runtime: Runtime, session: DiscoveredSession) -> set[str]:
    """Return the paths that the session's file tools read or changed."""
    paths: set[str] = set()

    def receive(node: Node) -> None:
        for part in node.parts:
            if isinstance(part, ToolCall):
                paths.update(paths_of(part.action))
            elif isinstance(part, ToolResult):
                paths.update(path for nested in part.nested for path in paths_of(nested.call.action))

    with suppress(DshError):  # Making the IR reports it.
        held, streams = runtime.holder.hold(session) if runtime.holder else (None, None)
        if held and held.files:
            for node in held.parsed().log:
                receive(node)
        else:
            read_nodes(session.adapter, streams or session.adapter.collect(session.source), receive)
    return paths


def paths_of(action: Action | None) -> list[str]:
    """Return the paths of the files that an action reads or changes."""
    if isinstance(action, Patch):
        return [path for change in action.changes for path in paths_of(change)]
    if isinstance(action, Move):
        return [action.path, action.to]
    return [action.path] if isinstance(action, Read | Write | Edit | Delete) else []
