"""The workspace and the handoff note of a redacted snapshot."""

import sys
from collections.abc import Iterator

from msgspec import json, structs

from dsh_resume.ir import Note, Report
from dsh_resume.ir.workspace import Blob, Change, Repository, Skipped, Workspace
from dsh_resume.ops.handoff import places as handoffs
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.workspaces import kept_workspace
from dsh_resume.screen.finding import as_bytes, as_text
from dsh_resume.screen.redacting import Redactor
from dsh_resume.screen.scanning import Scanner
from dsh_resume.screen.unpacking import unpacked
from dsh_resume.store import LayerFile, Snapshot
from dsh_resume.workspace import layer, objects
from dsh_resume.workspace.contents import Contents
from dsh_resume.workspace.notes import tally

_BINARY = tally("unredactable", "Files that are not plain text and hold a likely secret are left out")
_COMMITS = Note(
    "workspace-commits-dropped",
    "The unpushed commits hold something to redact, and are left out. The changed files lie on the commit before them.",
    "warning",
)


class _Unredactable(Exception):
    """A placeholder would garble the file."""


class Layers:
    def __init__(self, runtime: Runtime, snapshot: Snapshot, redactor: Redactor, scanner: Scanner) -> None:
        self._runtime, self._snapshot, self._redactor, self._scanner = runtime, snapshot, redactor, scanner
        self._contents = {name: Contents(sys.maxsize, sys.maxsize) for name in (layer.LAYER, handoffs.LAYER)}
        self._report = Report()

    def close(self) -> None:
        for contents in self._contents.values():
            contents.close()

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._report.notes

    def redacted(self) -> dict[str, list[LayerFile]]:
        if kept := kept_workspace(self._runtime, self._snapshot):
            contents = self._contents[layer.LAYER]
            contents.put(layer.STATE, b"")  # It must be the first.
            contents.put(layer.STATE, json.encode(self._workspace(kept.state), order="deterministic"))
        for name, _, _ in self._runtime.store.files(self._snapshot.id, handoffs.LAYER):
            self._contents[handoffs.LAYER].put(self._redactor.text(name), self._note(self._read(name, handoffs.LAYER)))
        return {name: [LayerFile(*file) for file in each.openers.items()] for name, each in self._contents.items()}

    def _note(self, data: bytes) -> bytes:
        """JSON stays JSON."""
        try:
            return json.encode(self._redactor.value(json.decode(data)))
        except (ValueError, RecursionError):
            return as_bytes(self._redactor.text(as_text(data)))

    def _workspace(self, state: Workspace) -> Workspace:
        git = state.git and self._repository(state.git)
        changes, skipped = [], list(state.skipped)
        for change in state.changes:
            try:
                changes.append(self._change(change))
            except _Unredactable:
                skipped.append(Skipped(change.path, "secret"))
                self._report.count(_BINARY, self._redactor.text(change.path))
        # The checksum of a file as it was would let a short password be guessed.
        same = {change.path for change in set(changes) & set(state.changes)}
        changed = {change.path for change in state.changes}

        def holds(path: str) -> bool:
            return path in same or (path not in changed and git == state.git)

        rest = structs.replace(
            state,
            git=git,
            changes=(),
            skipped=tuple(skipped),
            locks={path: each for path, each in state.locks.items() if holds(path)},
            touched={path: each for path, each in state.touched.items() if holds(path)},
        )
        return structs.replace(self._redactor.value(rest), changes=tuple(changes))

    def _repository(self, git: Repository) -> Repository:
        if not git.commits:
            return git
        stream = self._read(layer.COMMITS)
        kept = list(objects.parse(stream))
        if not any(self._is_tainted(each.data) for each in kept):
            self._contents[layer.LAYER].put(layer.COMMITS, stream)
            return git
        self._report.add(_COMMITS)
        return structs.replace(git, commit=next(iter(objects.parents_outside(kept)), None), commits=0, partial=False)

    def _change(self, change: Change) -> Change:
        path = self._redactor.text(change.path)
        file, staged = (
            self._cleaned(self._read(name)) if blob and not blob.reference else None
            for blob, name in ((change.file, layer.file_name(change.path)), (change.staged, layer.staged_name(change)))
        )
        staged_name = layer.index_name(path) if staged != file else layer.file_name(path)
        return structs.replace(
            change,
            path=path,
            file=self._put(layer.file_name(path), change.file, file),
            staged=self._put(staged_name, change.staged, staged),
        )

    def _put(self, name: str, blob: Blob | None, data: bytes | None) -> Blob | None:
        if blob is None or data is None:
            return blob
        return self._contents[layer.LAYER].add(name, [data], blob.mode, link=blob.link)

    def _cleaned(self, data: bytes) -> bytes:
        if b"\0" not in data:
            return as_bytes(self._redactor.text(as_text(data)))
        if self._is_tainted(data):
            raise _Unredactable
        return data

    def _is_tainted(self, data: bytes) -> bool:
        return any(self._scanner.scan(unpacked([data]))) or any(map(self._redactor.touches, _views(data)))

    def _read(self, name: str, of: str = layer.LAYER) -> bytes:
        return b"".join(self._runtime.store.chunks(self._snapshot.id, name, of))


def _views(data: bytes) -> Iterator[str]:
    """Without its zero bytes, UTF-16 is plain text."""
    return (as_text(chunk.replace(b"\0", b"")) for chunk in unpacked([data]))
