"""`remote add`, `list` and `remove`, and the line to a remote that push and pull use."""

import hashlib
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dsh_resume.config.editing import set_remote
from dsh_resume.config.remotes import RemoteSettings, checked
from dsh_resume.errors import Ambiguous, DshError, NotFound, os_errors, suggestion, with_hint
from dsh_resume.ir import Note
from dsh_resume.ops.runtime import Runtime
from dsh_resume.system.locks import file_lock
from dsh_resume.transfer.age import Identities, Recipients
from dsh_resume.transfer.backend import S3, Remote
from dsh_resume.transfer.remote_format import Logs, Objects
from dsh_resume.transfer.sync_state import SyncState


class RemoteInfo(Struct, frozen=True):
    name: str
    url: str
    encrypted: bool
    auto_push: bool


class Connection(NamedTuple):
    objects: Objects
    logs: Logs
    ledger: SyncState


def list_remotes(runtime: Runtime) -> list[RemoteInfo]:
    return [_info(name, remote) for name, remote in runtime.settings.remotes.items()]


def _info(name: str, remote: RemoteSettings) -> RemoteInfo:
    return RemoteInfo(name, remote.url, bool(remote.recipients), remote.auto_push)


def add_remote(runtime: Runtime, name: str, given: RemoteSettings) -> RemoteInfo:
    """Creates a folder, but no bucket. A remote that takes no write is added with a warning: it may serve pulls."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise DshError(f"{name!r} cannot name a remote.", hint="Use letters, digits, dots and hyphens.")
    if name in runtime.settings.remotes:
        raise DshError(f"There is a remote `{name}` already.", hint=f"`dsh remote remove {name}` frees the name.")
    remote = checked(given, name, lambda path: runtime.path(path).resolve())
    remote = replace(remote, recipients=tuple(Recipients(given.recipients, runtime.path).keys))
    Identities(filter(None, [remote.identity]))
    if not remote.url.startswith(S3):
        with os_errors(f"create {remote.url}"):
            Path(remote.url).mkdir(mode=0o700, parents=True, exist_ok=True)
    backend, probe = connect(remote.url, remote.endpoint, remote.region), f"probe-{secrets.token_hex(8)}"
    entry = asdict(remote) | {"identity": remote.identity and str(remote.identity), "recipients": [*remote.recipients]}
    set_remote(runtime.folders.config_file, name, {key: value for key, value in entry.items() if value}, runtime.user)
    try:
        backend.put(probe, b"")
        backend.delete(probe)
    except DshError as error:
        runtime.warnings.add(Note("remote-unwritable", with_hint(error), "warning"))
    return _info(name, remote)


def remove_remote(runtime: Runtime, name: str) -> RemoteInfo:
    """What lies on the remote stays."""
    removed = _info(*choose(runtime, name))
    set_remote(runtime.folders.config_file, name, None, runtime.user)
    return removed


def choose(runtime: Runtime, name: str | None) -> tuple[str, RemoteSettings]:
    """Without a name, the only one."""
    remotes = runtime.settings.remotes
    if not remotes:
        raise NotFound("There is no remote.", hint="`dsh remote add NAME URL` adds a folder or a bucket.")
    if name is None and len(remotes) > 1:
        candidates = [(key, remote.url) for key, remote in remotes.items()]
        raise Ambiguous(f"There are {len(remotes)} remotes.", candidates, hint="Name one.")
    name = next(iter(remotes)) if name is None else name
    if name not in remotes:
        raise NotFound(f"There is no remote `{name}`.", hint=suggestion(name, remotes))
    return name, remotes[name]


@contextmanager
def open_remote(
    runtime: Runtime, remote: RemoteSettings, keys: Sequence[Path] = (), *, again: bool
) -> Iterator[Connection]:
    """`keys` are files of private keys. The transfers of one store take turns; the remote itself has no lock."""
    recipients = Recipients(remote.recipients, runtime.path) if remote.recipients else None
    backend = connect(remote.url, remote.endpoint, remote.region)
    objects = Objects(backend, recipients, Identities(map(runtime.path, keys)) if keys else None)
    audience = ascii((remote.endpoint, sorted(recipients.keys if recipients else ())))
    folder = runtime.store_path
    with (
        os_errors("exchange snapshots"),
        SyncState.open(folder, remote.url, hashlib.sha256(audience.encode()).hexdigest()) as ledger,
        file_lock(folder / "remotes.lock"),
    ):
        if again:
            ledger.reset()
        yield Connection(objects, Logs(objects, ledger), ledger)


class Meter:
    """Progress in snapshots, which moves within a large one too."""

    def __init__(self, runtime: Runtime, doing: str) -> None:
        self._runtime, self._doing = runtime, doing
        self._done = self._total = self._size = self._moved = 0

    def start(self, done: int, total: int, size: int) -> None:
        self._done, self._total, self._size, self._moved = done, total, size, 0
        self.moved(0)

    def moved(self, size: int) -> None:
        self._moved += size
        share = min(100, 100 * self._moved // max(1, self._size))
        self._runtime.progress(self._doing, 100 * self._done + share, 100 * self._total)


def connect(url: str, endpoint: str | None = None, region: str | None = None) -> Remote:
    if url.startswith(S3):
        from dsh_resume.transfer.s3 import Bucket

        return Bucket(url, endpoint, region)
    from dsh_resume.transfer.backend import Folder

    return Folder(Path(url))
