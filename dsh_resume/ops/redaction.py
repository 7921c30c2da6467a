"""Makes the redacted copy of a snapshot, with its workspace and handoff note."""

import io
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from msgspec import json, structs

from dsh_resume.errors import os_errors
from dsh_resume.ir import Environment, Image, Node, Note, Part, Reasoning, Report, Tally, ToolResult
from dsh_resume.ir.codec import encode_head, encode_node
from dsh_resume.ir.workspace import Blob, Change, Repository, Skipped, Workspace
from dsh_resume.ops import handoff_storage as handoffs
from dsh_resume.ops.packages import ALL_PARTS, scan_inputs
from dsh_resume.ops.personal import PersonalText
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.secret_findings import CUT_WORD
from dsh_resume.ops.secret_workspace import Exposure, WorkspaceChecker
from dsh_resume.ops.snapshot_reader import (
    IR_HEAD,
    IR_NODES,
    REDACTED_PREFIX,
    SnapshotReader,
    is_redacted,
    saved_workspace,
)
from dsh_resume.redact.replace import Redactor
from dsh_resume.redact.scan import Scanner, as_bytes, as_text, with_decompressed
from dsh_resume.store import LayerFile, Snapshot, Store
from dsh_resume.system.spool import Spool
from dsh_resume.workspace import objects
from dsh_resume.workspace.capture import LayerContents
from dsh_resume.workspace.notes import SKIPPED, workspace_tally
from dsh_resume.workspace.paths import COMMITS, LAYER, STATE, file_name, index_name, staged_name

_IS_REDACTED = Note(
    "redacted",
    "This is a redacted copy. It lacks the agent's own records, with their signed reasoning and side files.",
)
_SECRETS_REPLACED = Tally(
    "secrets-replaced", "info", "1 value is replaced by a placeholder.", "{n} values are replaced by placeholders."
)
_PERSONAL_LEFT_OUT = Tally(
    "personal-left-out",
    "info",
    "Your own instructions or memory are left out: {which}.",
    "Your own instructions or memory are left out ({n}): {which}.",
)
_IMAGES_UNCHECKED = Tally(
    "images-unchecked",
    "warning",
    "1 image is included unchanged; what it shows was not checked.",
    "{n} images are included unchanged; what they show was not checked.",
)
_FILES_DROPPED = workspace_tally("unredactable", "Files that are not plain text and hold a likely secret are left out")
_COMMITS_DROPPED = Note(
    "workspace-commits-dropped",
    "The unpushed commits hold something to redact, and are left out. "
    "The changed files are applied to the commit before them.",
    "warning",
)


class _Unredactable(Exception):
    """A file holds something to redact, and a placeholder would garble it."""


def redact_snapshots(
    runtime: Runtime, snapshots: Sequence[Snapshot], scanner: Scanner, redactor: Redactor
) -> tuple[list[Snapshot], tuple[Note, ...]]:
    """Save a redacted copy of each snapshot, and return the copies in the same order, with notes on what changed.

    A secret that is found in one of the snapshots is replaced in all.
    """
    for index, snapshot in enumerate(snapshots):
        runtime.progress("Scanning for secrets", index, len(snapshots))
        for scan_input in scan_inputs(runtime, snapshot, ALL_PARTS):
            redactor.learn(scanner.scan(scan_input.chunks))

    report = Report([_IS_REDACTED] if snapshots else [])
    copies: dict[str, Snapshot] = {}  # by the original's id
    image_hashes: set[int] = set()
    personal_names: dict[str, None] = {}
    checker = WorkspaceChecker(runtime)
    # The store is not incremental here, so that no byte of a copy is shared with, or compressed against, the original.
    with Store(runtime.store_path, compression=runtime.settings.storage.compression, incremental=False) as store:
        for index, snapshot in enumerate(sorted(snapshots, key=lambda snapshot: snapshot.created)):
            runtime.progress("Redacting", index, len(snapshots))
            personal = PersonalText(
                runtime, structs.replace(SnapshotReader(runtime, snapshot).head, adapter=snapshot.adapter)
            )
            with (
                os_errors("use a temporary file"),
                closing(_LayerRedactor(runtime, snapshot, redactor, scanner, checker.exposure(snapshot))) as layers,
            ):
                copies[snapshot.id] = _save_copy(runtime, store, snapshot, redactor, layers, personal, image_hashes)
                report.add(*layers.notes)
            personal_names |= personal.hidden_names | personal.names
    for name in personal_names:
        report.count(_PERSONAL_LEFT_OUT, name)
    report.count(_SECRETS_REPLACED, n=len(redactor.placeholders))
    report.count(_IMAGES_UNCHECKED, n=len(image_hashes))
    return [copies[snapshot.id] for snapshot in snapshots], report.notes


def _save_copy(
    runtime: Runtime,
    store: Store,
    snapshot: Snapshot,
    redactor: Redactor,
    layers: "_LayerRedactor",
    personal: PersonalText,
    image_hashes: set[int],
) -> Snapshot:
    """Save the copy in a session of its own, so that the original is neither its parent nor part of its history."""
    session_id = snapshot.session_id
    if not is_redacted(snapshot):
        session_id = REDACTED_PREFIX + redactor.digest(f"{snapshot.adapter} {session_id}")[:16]
    head, log = SnapshotReader(runtime, snapshot).session()
    head = redactor.redact_value(structs.replace(head, origin=None, title=CUT_WORD.sub("", head.title)))
    with closing(Spool(_redacted_line(personal.strip(node), redactor, image_hashes) for node in log)) as nodes:
        layer_files = layers.redact(personal)
        notes = Report([*head.notes, _IS_REDACTED, *layers.notes]).notes
        head = structs.replace(head, adapter=snapshot.adapter, session_id=session_id, notes=notes)
        copy, _ = store.save(
            snapshot.adapter,
            session_id,
            [(IR_NODES, nodes.open), (IR_HEAD, partial(io.BytesIO, encode_head(head)))],
            title=head.title,
            cwd=head.environment.cwd,
            updated=snapshot.updated,
            observed=json.encode(Environment()),
            layers=layer_files,
            as_latest=False,
        )
    return copy


def _redacted_line(node: Node, redactor: Redactor, image_hashes: set[int]) -> bytes:
    """Return a node as a redacted line of JSON, and add its images to `image_hashes`."""
    node = node.with_parts(map(_without_native_data, node.parts))
    all_parts = (*node.parts, *(part for result in node.results for part in result.content))
    image_hashes.update(hash(part.data) for part in all_parts if isinstance(part, Image))
    encoded = encode_node(node)
    # Most nodes are clean, and their JSON shows it. A user's pattern, unlike our rules, may not see through JSON.
    if redactor.user_patterns or redactor.would_change(encoded.decode()):
        encoded = encode_node(redactor.redact_value(node))
    return encoded + b"\n"


def _without_native_data(part: Part) -> Part:
    """Return a part without its signature or spilled output, which stay behind with the native files."""
    if isinstance(part, Reasoning):
        return Reasoning(part.text)
    return structs.replace(part, spill=None) if isinstance(part, ToolResult) else part


class _LayerRedactor:
    """Redacts the workspace and handoff layers of one snapshot. The resulting files can be read until it is closed."""

    def __init__(
        self, runtime: Runtime, snapshot: Snapshot, redactor: Redactor, scanner: Scanner, exposure: Exposure
    ) -> None:
        self._exposure = exposure
        self._runtime = runtime
        self._snapshot = snapshot
        self._redactor = redactor
        self._scanner = scanner
        self._contents = {name: LayerContents(sys.maxsize, sys.maxsize) for name in (LAYER, handoffs.LAYER)}
        self._report = Report()

    @property
    def notes(self) -> tuple[Note, ...]:
        """The notes on what `redact` had to leave out."""
        return self._report.notes

    def redact(self, personal: PersonalText) -> dict[str, list[LayerFile]]:
        """Return the redacted files of each layer."""
        if workspace := saved_workspace(self._runtime, self._snapshot):
            contents = self._contents[LAYER]
            contents.put(STATE, b"")  # The state must be the layer's first file, but is known only at the end.
            contents.put(STATE, json.encode(self._redact_workspace(workspace.state, personal), order="deterministic"))
        for name, _, _ in self._runtime.store.files(self._snapshot.id, handoffs.LAYER):
            redacted_name = self._redactor.redact_text(name)
            self._contents[handoffs.LAYER].put(redacted_name, self._redact_handoff(self._read(name, handoffs.LAYER)))
        return {
            name: [LayerFile(*file) for file in contents.openers.items()] for name, contents in self._contents.items()
        }

    def close(self) -> None:
        for contents in self._contents.values():
            contents.close()

    def _redact_handoff(self, data: bytes) -> bytes:
        """Redact a handoff note. One that is JSON stays valid JSON."""
        try:
            return json.encode(self._redactor.redact_value(json.decode(data)))
        except (ValueError, RecursionError):
            return as_bytes(self._redactor.redact_text(as_text(data)))

    def _redact_workspace(self, state: Workspace, personal: PersonalText) -> Workspace:
        git = self._redact_repository(state.git, personal) if state.git else None
        changes = []
        skipped = list(state.skipped)
        for change in state.changes:
            privacy = self._exposure.changes.get(change.path)
            if privacy and not self._redactor.is_allowed(self._exposure.subject(change.path, privacy)):
                left_out = Skipped("." if privacy == "home" else change.path, "secret", privacy)
                skipped.append(left_out)
                self._report.count(SKIPPED[privacy], self._redactor.redact_text(left_out.path))
                continue
            if personal.is_personal(f"{state.root}/{change.path}"):
                skipped.append(Skipped(change.path, "secret"))
                personal.names[f"{state.root}/{change.path}"] = None
                continue
            try:
                changes.append(self._redact_change(change))
            except _Unredactable:
                skipped.append(Skipped(change.path, "secret"))
                self._report.count(_FILES_DROPPED, self._redactor.redact_text(change.path))
        changed_paths = {change.path for change in state.changes}
        unredacted_paths = {change.path for change in set(changes) & set(state.changes)}

        # The checksum of a file before its redaction would let a short password be guessed, so it must go.
        def is_intact(path: str) -> bool:
            return path in unredacted_paths if path in changed_paths else git == state.git

        without_changes = structs.replace(
            state,
            git=git,
            changes=(),
            skipped=tuple(dict.fromkeys(skipped)),
            locks={path: checksum for path, checksum in state.locks.items() if is_intact(path)},
            touched={path: checksum for path, checksum in state.touched.items() if is_intact(path)},
        )
        return structs.replace(self._redactor.redact_value(without_changes), changes=tuple(changes))

    def _redact_repository(self, git: Repository, personal: PersonalText) -> Repository:
        """Copy the unpushed commits, or leave them all out if any of their objects holds something to redact."""
        if not git.commits:
            return git
        stream = self._read(COMMITS)
        git_objects = list(objects.parse(stream))
        logins = (self._exposure.subject(path, "login") for path in self._exposure.commits)
        is_private = not all(map(self._redactor.is_allowed, logins)) or any(
            personal.is_personal(f"{self._exposure.root}/{path}") for path in objects.new_files(git_objects)
        )
        if not is_private and not any(self._needs_redaction(git_object.data) for git_object in git_objects):
            self._contents[LAYER].put(COMMITS, stream)
            return git
        self._report.add(_COMMITS_DROPPED)
        base_commit = next(iter(objects.parents_outside(git_objects)), None)
        return structs.replace(git, commit=base_commit, commits=0, partial=False)

    def _redact_change(self, change: Change) -> Change:
        """Redact a changed file's path, its content and its staged content."""
        path = self._redactor.redact_text(change.path)
        file_data = self._redact_file(change.file, file_name(change.path))
        staged_data = self._redact_file(change.staged, staged_name(change))
        staged_as = index_name(path) if staged_data != file_data else file_name(path)
        return structs.replace(
            change,
            path=path,
            file=self._add_file(file_name(path), change.file, file_data),
            staged=self._add_file(staged_as, change.staged, staged_data),
        )

    def _redact_file(self, blob: Blob | None, name: str) -> bytes | None:
        """Return the redacted content of a workspace file, or None if the snapshot does not hold its content."""
        if blob is None or blob.reference:
            return None
        data = self._read(name)
        is_text = b"\0" not in data
        if is_text:
            return as_bytes(self._redactor.redact_text(as_text(data)))
        if self._needs_redaction(data):
            raise _Unredactable
        return data

    def _add_file(self, name: str, blob: Blob | None, data: bytes | None) -> Blob | None:
        """Add redacted content to the workspace layer, and return the blob that takes the place of `blob`."""
        if blob is None or data is None:
            return blob
        return self._contents[LAYER].add(name, [data], blob.mode, link=blob.link)

    def _needs_redaction(self, data: bytes) -> bool:
        if not all(self._redactor.is_allowed(match.secret) for match in self._scanner.scan(with_decompressed([data]))):
            return True
        # Without its zero bytes, UTF-16 is plain text.
        texts = (as_text(chunk.replace(b"\0", b"")) for chunk in with_decompressed([data]))
        return any(map(self._redactor.would_change, texts))

    def _read(self, name: str, layer_name: str = LAYER) -> bytes:
        return b"".join(self._runtime.store.chunks(self._snapshot.id, name, layer_name))
