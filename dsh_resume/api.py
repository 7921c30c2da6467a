"""Exports the public functions. Each does what the command of its name does, and raises `DshError` where that fails."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path

from dsh_resume.errors import Ambiguous, DshError, NotFound
from dsh_resume.ir import Note
from dsh_resume.ops import export as exporting
from dsh_resume.ops import import_
from dsh_resume.ops.capture import Captured, CapturedAll, capture, capture_all
from dsh_resume.ops.diff import Comparison, diff
from dsh_resume.ops.export import Exported
from dsh_resume.ops.import_ import Imported
from dsh_resume.ops.init import Initialised, adapters, init
from dsh_resume.ops.inspect import Inspection, TranscriptEntry, inspect, transcript
from dsh_resume.ops.list_ import snapshots
from dsh_resume.ops.log import Lineage, log
from dsh_resume.ops.refs import SnapshotInfo
from dsh_resume.ops.registry import AdapterInfo
from dsh_resume.ops.restore import Restored, restore, switch
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.secret_scan import SecretPolicy, SecretsFound
from dsh_resume.ops.sessions import SessionInfo, sessions
from dsh_resume.ops.tag import Tagged, tag, untag

__all__ = [
    "AdapterInfo",
    "Ambiguous",
    "Captured",
    "CapturedAll",
    "Comparison",
    "DshError",
    "Exported",
    "Imported",
    "Initialised",
    "Inspection",
    "Lineage",
    "NotFound",
    "Note",
    "Restored",
    "Runtime",
    "SecretsFound",
    "SessionInfo",
    "SnapshotInfo",
    "Tagged",
    "TranscriptEntry",
    "adapters",
    "capture",
    "capture_all",
    "diff",
    "export",
    "import_file",
    "init",
    "inspect",
    "log",
    "restore",
    "sessions",
    "snapshots",
    "switch",
    "tag",
    "transcript",
    "untag",
]

_Path = str | PathLike[str]


def export(
    refs: str | Sequence[str],
    path: _Path,
    *,
    format: exporting.Format | None = None,  # noqa: A002
    history: bool = False,
    recipients: str | Sequence[str] = (),
    passphrase: str | None = None,
    redact: bool = False,
    allow_secrets: bool = False,
    secret_patterns: str | Sequence[str] = (),
    mask_home: bool = False,
    mask_emails: bool = False,
) -> Exported:
    """Write snapshots as a bundle, as their exact native files into the folder `path`, as IR documents, or as pages.

    Without `format`, a `path` that ends in .html or .md is a page, and any other a bundle.
    A recipient is an age or SSH public key, or a file of them. A likely secret raises `SecretsFound`, without `redact`
    or `allow_secrets`.
    """
    patterns = [secret_patterns] if isinstance(secret_patterns, str) else secret_patterns
    with _runtime() as runtime:
        return exporting.export(
            runtime,
            [refs] if isinstance(refs, str) else refs,
            Path(path),
            format,
            history=history,
            recipients=[recipients] if isinstance(recipients, str) else recipients,
            passphrase=passphrase,
            choice=SecretPolicy(redact, allow_secrets, patterns, mask_home, mask_emails),
        )


def import_file(path: _Path, *, identity: _Path | None = None, passphrase: str | None = None) -> list[Imported]:
    """Take a bundle or an IR document into the store, as `dsh import` does. `identity` is a private key's file."""

    def ask() -> str:
        if passphrase is None:
            raise DshError(f"{fspath(path)} is encrypted with a passphrase.", hint="Give `passphrase`.")
        return passphrase

    with _runtime() as runtime:
        return import_.import_file(runtime, Path(path), [] if identity is None else [Path(identity)], ask)


@contextmanager
def _runtime() -> Iterator[Runtime]:
    with Runtime() as runtime:
        yield runtime
    for note in runtime.warnings.notes:
        warnings.warn(note.message, stacklevel=4)
