"""Makes redacted snapshots."""

import io
import re
import secrets
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from msgspec import json, structs

from dsh_resume.errors import DshError, explained
from dsh_resume.ir import Environment, Image, Node, Note, Part, Reasoning, Report, Tally, ToolResult
from dsh_resume.ir.codec import encode_head, encode_node
from dsh_resume.ops.kept import IR_HEAD, IR_NODES, Kept
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.sharing.exposure import EVERYTHING, sources
from dsh_resume.ops.sharing.redacted_layers import Layers
from dsh_resume.screen.redacting import Redactor
from dsh_resume.screen.scanning import Scanner
from dsh_resume.sdk.files import write_new
from dsh_resume.store import Snapshot, Store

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
    masked = str(Path.home()) if home or settings.mask_home else None
    redactor = Redactor(_key(runtime), scanner.own, home=masked, emails=emails or settings.mask_emails)
    for done, snapshot in enumerate(snapshots):
        runtime.progress("Looking for secrets", done, len(snapshots))
        for source in sources(runtime, snapshot, EVERYTHING):
            redactor.learn(scanner.scan(source.chunks))
    made, images = {}, set[int]()
    # Not incremental, so that no stored byte of the copy is shared with, or compressed against, the original.
    with Store(runtime.store_path, compression=runtime.settings.storage.compression, incremental=False) as store:
        for done, snapshot in enumerate(sorted(snapshots, key=lambda each: each.created)):
            runtime.progress("Redacting", done, len(snapshots))
            with explained("use a temporary file"), closing(Layers(runtime, snapshot, redactor, scanner)) as layers:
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
    head, log = Kept(runtime, snapshot).session()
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
    with explained(f"use {path}"):
        if not path.exists():
            with suppress(FileExistsError):
                write_new(path, [secrets.token_bytes(_KEY_BYTES)])
        key = path.read_bytes()
    if len(key) < _KEY_BYTES:
        raise DshError(f"{path} is damaged.", hint="Remove it. Secrets then get other placeholders than before.")
    return key
