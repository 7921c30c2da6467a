"""The public functions. Each does what the command of its name does, and raises `DshError` where that fails."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Literal

from dsh_resume.errors import Ambiguous, DshError, NotFound
from dsh_resume.ir import Note
from dsh_resume.ops import capture as capturing
from dsh_resume.ops import export as exporting
from dsh_resume.ops import import_
from dsh_resume.ops import inspect as inspecting
from dsh_resume.ops import restore as restoring
from dsh_resume.ops.capture import Captured
from dsh_resume.ops.export import Exported
from dsh_resume.ops.import_ import Imported
from dsh_resume.ops.inspect import Inspection
from dsh_resume.ops.list_ import list_snapshots
from dsh_resume.ops.refs import SnapshotInfo
from dsh_resume.ops.registry import AdapterInfo
from dsh_resume.ops.restore import Restored, RestoreOptions
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.secret_scan import SecretPolicy, SecretsFound
from dsh_resume.ops.sessions import SessionInfo, list_sessions

__all__ = [
    "AdapterInfo",
    "Ambiguous",
    "Captured",
    "DshError",
    "Exported",
    "Imported",
    "Inspection",
    "NotFound",
    "Note",
    "Restored",
    "SecretsFound",
    "SessionInfo",
    "SnapshotInfo",
    "adapters",
    "capture",
    "export",
    "import_file",
    "inspect",
    "restore",
    "sessions",
    "snapshots",
    "switch",
]

_Path = str | PathLike[str]


def adapters() -> list[AdapterInfo]:
    """The installed adapters."""
    with _runtime() as runtime:
        return runtime.adapters.describe()


def sessions(*, adapter: str | None = None, everywhere: bool = False) -> list[SessionInfo]:
    """The sessions of the current project, or of all projects; the last active first."""
    with _runtime() as runtime:
        return list_sessions(runtime, adapter=adapter, everywhere=everywhere, stored=True)


def capture(
    *, adapter: str | None = None, session: _Path | None = None, name: str | None = None, with_workspace: bool = False
) -> Captured:
    """Keep a session: an id, a unique prefix or a file; by default the current project's latest.

    Its workspace is kept too if it is live or has just finished, or `with_workspace`.
    """
    with _runtime() as runtime:
        return capturing.capture(
            runtime, adapter=adapter, session=_text(session), name=name, with_workspace=with_workspace
        )


def snapshots(
    *, adapter: str | None = None, session: _Path | None = None, limit: int | None = None
) -> list[SnapshotInfo]:
    """The snapshots in the store, newest first."""
    with _runtime() as runtime:
        return list_snapshots(runtime, adapter=adapter, session=_text(session), limit=limit)


def inspect(ref: str, *, whole: bool = False) -> Inspection:
    """What a snapshot holds. `ref` is an id, a unique prefix, a name or `latest`. `whole` outlines even a huge one."""
    with _runtime() as runtime:
        return inspecting.inspect(runtime, ref, whole=whole)


def restore(
    ref: str,
    *,
    adapter: str | None = None,
    cwd: _Path | None = None,
    turn: int | None = None,
    branch: int | None = None,
    workspace: _Path | None = None,
    fetch: bool = False,
    max_tokens: int | None = None,
    layers: Literal["all", "base"] = "all",
    dry_run: bool = False,
    strict: bool = False,
) -> Restored:
    """Write a snapshot as a new session. With `strict`, a loss leaves `written` false."""
    options = RestoreOptions(_path(cwd), layers, dry_run, strict, max_tokens, turn, branch, _path(workspace), fetch)
    with _runtime() as runtime:
        return restoring.restore(runtime, ref, adapter, options)


def switch(
    adapter: str,
    *,
    source: str | None = None,
    session: _Path | None = None,
    cwd: _Path | None = None,
    turn: int | None = None,
    branch: int | None = None,
    workspace: _Path | None = None,
    max_tokens: int | None = None,
    layers: Literal["all", "base"] = "all",
    dry_run: bool = False,
    strict: bool = False,
) -> Restored:
    """Capture a session of the agent `source`, and restore it into `adapter`."""
    options = RestoreOptions(_path(cwd), layers, dry_run, strict, max_tokens, turn, branch, _path(workspace))
    with _runtime() as runtime:
        return restoring.switch(runtime, adapter, source, _text(session), options)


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


def _text(value: _Path | None) -> str | None:
    return None if value is None else fspath(value)


def _path(value: _Path | None) -> Path | None:
    return None if value is None else Path(value)
