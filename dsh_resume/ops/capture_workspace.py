"""The workspace layer of a capture. Whatever goes wrong here costs the layer, and never the session."""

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
from dsh_resume.workspace import layer
from dsh_resume.workspace.capture import Contents, Reader, Rules
from dsh_resume.workspace.environment import is_folder_here

_MB = 1_000_000

_REREAD_BYTES = 16 * _MB


@contextmanager
def workspace_layer(
    runtime: Runtime, found: DiscoveredSession, environ: Mapping[str, str]
) -> Iterator[list[LayerFile]]:
    """Empty if there is nothing to keep. Of `environ`, only the allow-listed variables are recorded."""
    settings, files = runtime.settings.workspace, []
    with closing(Contents(int(settings.max_file_mb * _MB), int(settings.max_total_mb * _MB))) as contents:
        try:
            with os_errors("read the workspace"):
                if state := _read(runtime, found, contents, environ):
                    document = json.encode(state, order="deterministic")
                    files = [LayerFile(layer.STATE, lambda: io.BytesIO(document))]
                    files += (LayerFile(*each) for each in contents.openers.items())
        except Exception as error:  # noqa: BLE001 (the session must be kept all the same)
            runtime.warnings.add(Note("workspace-not-kept", f"The workspace is not kept. {error}", "warning"))
        yield files


def _read(
    runtime: Runtime, found: DiscoveredSession, contents: Contents, environ: Mapping[str, str]
) -> Workspace | None:
    settings, cwd, source = runtime.settings.workspace, found.summary.cwd, found.source.path
    if not cwd or not is_folder_here(cwd):
        raise DshError(f"The session's folder {cwd} is not here." if cwd else "The session names no folder.")
    ours = (runtime.store_path, runtime.folders.data, runtime.folders.cache)
    private = (*ours, *(Path(f"{source}{ending}") for ending in ("", "-wal", "-shm", "-journal")))
    rules = Rules(settings.all_secrets, settings.not_secrets, int(settings.max_commits_mb * _MB), private)
    reader = Reader(Path(cwd), runtime.user, rules, contents)
    state = reader.tree(found.summary.created)  # First, as the agent may soon go on.
    before = _previous(runtime, found)
    if reader.in_git and _is_long(found):
        known = [*(before.touched if before else ()), *(each.path for each in state.changes)]
        state = reader.completed(state, (f"{state.root}/{path}" for path in known))
    else:
        state = reader.completed(state, _named_paths(found))
    if not (state.git or state.touched or state.skipped):
        return None
    if before and structs.replace(before, variables={}) == state:
        return before  # Capturing from another shell is no change.
    allowed = (name for name in environ if any(fnmatchcase(name, each) for each in settings.variables))
    return structs.replace(state, variables={name: environ[name].encode(errors="replace").decode() for name in allowed})


def _previous(runtime: Runtime, found: DiscoveredSession) -> Workspace | None:
    with suppress(DshError):  # Damage to the past must not fail a capture.
        for each in runtime.store.snapshots(adapter=found.adapter.name, session_id=found.summary.session_id, limit=20):
            if kept := saved_workspace(runtime, each):
                return kept.state
    return None


def _is_long(found: DiscoveredSession) -> bool:
    """Too long to read again at each turn's end."""
    return found.source.thread is None and found.source.path.stat().st_size > _REREAD_BYTES


def _named_paths(found: DiscoveredSession) -> set[str]:
    named: set[str] = set()

    def receive(node: Node) -> None:
        for part in node.parts:
            if isinstance(part, ToolCall):
                named.update(_paths(part.action))
            elif isinstance(part, ToolResult):
                named.update(path for inner in part.nested for path in _paths(inner.call.action))

    with suppress(DshError):  # Making the IR reports it.
        read_nodes(found.adapter, list(found.adapter.collect(found.source)), receive)
    return named


def _paths(action: Action | None) -> list[str]:
    if isinstance(action, Patch):
        return [path for change in action.changes for path in _paths(change)]
    if isinstance(action, Move):
        return [action.path, action.to]
    return [action.path] if isinstance(action, Read | Write | Edit | Delete) else []
