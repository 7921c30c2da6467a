"""Makes the redacted copy of a snapshot, with its workspace and handoff note."""

import io
import re
import secrets
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from msgspec import json, structs

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Environment, Image, Node, Note, Part, Reasoning, Report, Tally, ToolResult
from dsh_resume.ir.codec import encode_head, encode_node
from dsh_resume.ir.workspace import Blob, Change, Repository, Skipped, Workspace
from dsh_resume.ops import handoff_storage as handoffs
from dsh_resume.ops.packages import EVERYTHING, scan_inputs
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import IR_HEAD, IR_NODES, SnapshotReader, saved_workspace
from dsh_resume.redact.replace import Redactor
from dsh_resume.redact.scan import Scanner, as_bytes, as_text, unpacked
from dsh_resume.store import LayerFile, Snapshot, Store
from dsh_resume.system.files import write_new
from dsh_resume.workspace import layer, objects
from dsh_resume.workspace.capture import Contents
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
        if kept := saved_workspace(self._runtime, self._snapshot):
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


_PREFIX = "redacted-"

_KEY_BYTES = 32

# A title that was cut short can end in most of a secret or a home folder, which no rule knows any more.
_CUT_WORD = re.compile(r"(?<![!-~])[!-~]++(?=…$)")

_MARK = Note(
    "redacted",
    "This is a redacted copy. It lacks the agent's own records, with their signed reasoning and side files.",
)

_IMAGES = Tally(
    "images-unchecked",
    "warning",
    "1 image is kept whole; what it shows was not checked.",
    "{n} images are kept whole; what they show was not checked.",
)

_PLACED = Tally(
    "secrets-replaced", "info", "1 value is replaced by a placeholder.", "{n} values are replaced by placeholders."
)


def redact(
    runtime: Runtime, snapshots: Sequence[Snapshot], scanner: Scanner, *, home: bool, emails: bool
) -> tuple[list[Snapshot], tuple[Note, ...]]:
    """A new snapshot for each. What is a secret in one of them is one in all."""
    settings, report = runtime.settings.redaction, Report([_MARK] if snapshots else [])
    masked = str(runtime.home) if home or settings.mask_home else None
    redactor = Redactor(_key(runtime), scanner.own, home=masked, emails=emails or settings.mask_emails)
    for done, snapshot in enumerate(snapshots):
        runtime.progress("Looking for secrets", done, len(snapshots))
        for source in scan_inputs(runtime, snapshot, EVERYTHING):
            redactor.learn(scanner.scan(source.chunks))
    made, images = {}, set[int]()
    # Not incremental, so that no stored byte of the copy is shared with, or compressed against, the original.
    with Store(runtime.store_path, compression=runtime.settings.storage.compression, incremental=False) as store:
        for done, snapshot in enumerate(sorted(snapshots, key=lambda each: each.created)):
            runtime.progress("Redacting", done, len(snapshots))
            with os_errors("use a temporary file"), closing(Layers(runtime, snapshot, redactor, scanner)) as layers:
                made[snapshot.id] = _copy(runtime, store, snapshot, redactor, layers, images)
                report.add(*layers.notes)
    report.count(_PLACED, n=len(redactor.placed))
    report.count(_IMAGES, n=len(images))
    return [made[snapshot.id] for snapshot in snapshots], report.notes


def _copy(
    runtime: Runtime, store: Store, snapshot: Snapshot, redactor: Redactor, layers: Layers, images: set[int]
) -> Snapshot:
    """Of a session of its own, so that the original is neither its parent nor part of its history."""
    session_id = snapshot.session_id
    if not session_id.startswith(_PREFIX):
        session_id = _PREFIX + redactor.digest(f"{snapshot.adapter} {session_id}")[:16]
    files = layers.redacted()
    head, log = SnapshotReader(runtime, snapshot).session()
    head = redactor.value(structs.replace(head, origin=None, title=_CUT_WORD.sub("", head.title)))
    head = structs.replace(
        head, adapter=snapshot.adapter, session_id=session_id, notes=Report([*head.notes, _MARK, *layers.notes]).notes
    )
    with tempfile.TemporaryDirectory() as folder:
        nodes = Path(folder, "nodes")
        with nodes.open("wb") as file:
            file.writelines(_line(node, redactor, images) for node in log)
        copy, _ = store.keep(
            snapshot.adapter,
            session_id,
            [(IR_NODES, partial(_open, nodes)), (IR_HEAD, partial(io.BytesIO, encode_head(head)))],
            title=head.title,
            cwd=head.environment.cwd,
            updated=snapshot.updated,
            observed=json.encode(Environment()),
            layers=files,
            as_latest=False,
        )
    return copy


def _open(path: Path) -> BinaryIO:
    return path.open("rb")


def _line(node: Node, redactor: Redactor, images: set[int]) -> bytes:
    node = node.with_parts(map(_detached, node.parts))
    shown = (*node.parts, *(part for result in node.results for part in result.content))
    images.update(hash(part.data) for part in shown if isinstance(part, Image))
    encoded = encode_node(node)
    if redactor.own or redactor.touches(encoded.decode()):  # Only our own rules are made to see through JSON.
        encoded = encode_node(redactor.value(node))
    return encoded + b"\n"


def _detached(part: Part) -> Part:
    """Signatures and spilled output stay behind with the native files."""
    if isinstance(part, Reasoning):
        return Reasoning(part.text)
    return structs.replace(part, spill=None) if isinstance(part, ToolResult) else part


def _key(runtime: Runtime) -> bytes:
    """Made once, so that a secret has the same placeholder in every export from this machine."""
    path = runtime.folders.data / "redaction.key"
    with os_errors(f"use {path}"):
        if not path.exists():
            with suppress(FileExistsError):
                write_new(path, [secrets.token_bytes(_KEY_BYTES)])
        key = path.read_bytes()
    if len(key) < _KEY_BYTES:
        raise DshError(f"{path} is damaged.", hint="Remove it. Secrets then get other placeholders than before.")
    return key
