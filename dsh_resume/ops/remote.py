"""`remote add`, `list` and `remove`, and the connection to a remote that `push` and `pull` share."""

import hashlib
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dsh_resume.config.remotes import RemoteSettings, validate_remote
from dsh_resume.errors import Ambiguous, DshError, NotFound, os_errors, suggestion, with_hint
from dsh_resume.ir import Note
from dsh_resume.ops.runtime import Runtime, StrPath, using
from dsh_resume.store import Snapshot
from dsh_resume.store.events import session_subject
from dsh_resume.system.locks import file_lock
from dsh_resume.system.shell import command_line
from dsh_resume.term.wording import ago
from dsh_resume.transfer.age import Identities, Recipients
from dsh_resume.transfer.backend import S3_SCHEME, FolderRemote, Remote
from dsh_resume.transfer.record import Record
from dsh_resume.transfer.remote_format import Logs, Objects
from dsh_resume.transfer.sync_state import SyncState, last_pulls

_RECENT_PULL = timedelta(hours=1)


class RemoteInfo(Struct, frozen=True):
    """A remote in the config. It is `encrypted` if it has recipients."""

    name: str
    url: str
    encrypted: bool
    auto_push: bool
    auto_sync: bool = False


class Connection(NamedTuple):
    """An open remote, with what this store knows about it."""

    objects: Objects
    logs: Logs
    state: SyncState


def remotes(*, runtime: Runtime | None = None) -> list[RemoteInfo]:
    """Return the remotes in the config."""
    with using(runtime) as runtime:
        return [_describe(name, remote) for name, remote in runtime.settings.remotes.items()]


def add_remote(
    name: str,
    url: StrPath,
    *,
    endpoint: str | None = None,
    region: str | None = None,
    recipients: str | Sequence[str] = (),
    identity: StrPath | None = None,
    auto_push: bool = False,
    auto_sync: bool = False,
    runtime: Runtime | None = None,
) -> RemoteInfo:
    """Add a folder, or the string `s3://BUCKET/PREFIX`, to the config as a remote.

    A missing folder is created, but a bucket must exist. A remote that cannot be written to is added with a warning,
    as it may still serve pulls. A recipient is an age or SSH public key to encrypt to, or a file of them, and
    `identity` is the file of the private key that decrypts what is pulled. With `auto_push`, the daemon pushes,
    and with `auto_sync` it pulls too.
    """
    remote = RemoteSettings(
        url=os.fspath(url),
        endpoint=endpoint,
        region=region,
        recipients=(recipients,) if isinstance(recipients, str) else tuple(recipients),
        identity=None if identity is None else Path(identity),
        auto_push=auto_push,
        auto_sync=auto_sync,
    )
    with using(runtime) as runtime:
        remote = _validate_new_remote(runtime, name, remote)
        if not remote.url.startswith(S3_SCHEME):
            _create_folder(runtime, name, Path(remote.url))
        backend = open_backend(remote.url, remote.endpoint, remote.region)
        _update_config(runtime, name, remote)
        if mount := _mount_of(remote):
            with runtime.warn_on_error(), os_errors("note the remote's drive"), _open_state(runtime, remote) as state:
                state.set_fact("mount", mount)
        _warn_if_unwritable(runtime, backend)
        return _describe(name, remote)


def remove_remote(name: str, *, runtime: Runtime | None = None) -> RemoteInfo:
    """Remove a remote from the config, and return it. What was pushed to it stays there."""
    with using(runtime) as runtime:
        name, remote = choose_remote(runtime, name)
        _update_config(runtime, name, None)
        return _describe(name, remote)


def choose_remote(runtime: Runtime, name: str | None) -> tuple[str, RemoteSettings]:
    """Return the name and the settings of the remote that is named, or else of the only one."""
    configured = runtime.settings.remotes
    if not configured:
        raise NotFound("There is no remote.", hint="`dsh remote add NAME URL` adds a folder or a bucket.")
    if name is None:
        if len(configured) > 1:
            candidates = [(candidate, remote.url) for candidate, remote in configured.items()]
            raise Ambiguous(f"There are {len(configured)} remotes.", candidates, hint="Name one.")
        (name,) = configured
    if name not in configured:
        raise NotFound(f"There is no remote `{name}`.", hint=suggestion(name, configured))
    return name, configured[name]


@contextmanager
def open_remote(
    runtime: Runtime, remote: RemoteSettings, key_files: Sequence[Path] = (), *, any_drive: bool = False
) -> Iterator[Connection]:
    """Connect to a remote for the length of the block, decrypting with the private keys in `key_files`.

    The transfers of one store take turns. The remote itself has no lock. Without `any_drive`, it is an error if the
    remote's folder is empty and its drive is no longer mounted.
    """
    recipients = Recipients(remote.recipients, runtime.path) if remote.recipients else None
    backend = open_backend(remote.url, remote.endpoint, remote.region)
    identities = Identities(map(runtime.path, key_files)) if key_files else None
    objects = Objects(backend, recipients, identities)
    with (
        os_errors("exchange snapshots"),
        _open_state(runtime, remote) as state,
        file_lock(runtime.store_path / "remotes.lock"),
    ):
        connection = Connection(objects, Logs(objects, state), state)
        _check_drive(remote, connection, any_drive=any_drive)
        _notice_replaced_store(runtime, state)
        yield connection


def stamp_store(runtime: Runtime, state: SyncState) -> None:
    """Give the store and the sync state a new random number, by which any earlier backup of the store is told."""
    stamp = secrets.randbits(62) + 1
    state.set_fact("next stamp", stamp)  # After a kill, the store may have either number.
    runtime.store.sharing().set_stamp(state.remote_id, stamp)
    state.set_fact("stamp", stamp)


def old_pulls(runtime: Runtime) -> Iterator[tuple[str, str]]:
    """Yield each remote that may have newer work than the store, with a sentence that says so. None is contacted."""
    pulls: dict[str, int] = {}
    with runtime.warn_on_error():
        pulls = last_pulls(runtime.store_path)
    for name, remote in runtime.settings.remotes.items():
        if remote.url not in pulls:
            yield name, f"No whole pull from {name} is on record, so another machine may have newer work."
            continue
        age = runtime.now() - datetime.fromtimestamp(pulls[remote.url] / 1000, UTC)
        if abs(age) > _RECENT_PULL:
            when = f"was {ago(age)}" if age > _RECENT_PULL else "is dated in the future"
            yield name, f"The last whole pull from {name} {when}, so another machine may have newer work."


def sync_command(runtime: Runtime, name: str) -> str:
    """Return the command that syncs with a remote."""
    return "dsh sync" if len(runtime.settings.remotes) == 1 else command_line(["dsh", "sync", name])


def open_backend(url: str, endpoint: str | None = None, region: str | None = None) -> Remote:
    """Return the folder or the bucket at `url`. The S3 client is imported only for a bucket."""
    if url.startswith(S3_SCHEME):
        from dsh_resume.transfer.s3 import S3Remote

        return S3Remote(url, endpoint, region)
    return FolderRemote(Path(url))


def session_key(snapshot: Snapshot | Record) -> str:
    """Return the hash that stands for a snapshot's session in events and in the sync state."""
    return session_subject(snapshot.adapter, snapshot.session_id).hex()


class TransferProgress:
    """Reports progress in hundredths of a snapshot, so that the bar also moves within a large one."""

    def __init__(self, runtime: Runtime, activity: str) -> None:
        self._runtime = runtime
        self._activity = activity
        self._finished = self._total = self._size = self._transferred = 0

    def start_snapshot(self, finished: int, total: int, size: int) -> None:
        """Begin a snapshot with `size` bytes to transfer, after `finished` of `total` snapshots."""
        self._finished, self._total, self._size = finished, total, size
        self._transferred = 0
        self.advance(0)

    def advance(self, size: int) -> None:
        """Count `size` more bytes of the current snapshot as transferred."""
        self._transferred += size
        percent = min(100, 100 * self._transferred // max(1, self._size))
        self._runtime.progress(self._activity, 100 * self._finished + percent, 100 * self._total)


def _open_state(runtime: Runtime, remote: RemoteSettings) -> AbstractContextManager[SyncState]:
    public_keys = sorted(Recipients(remote.recipients, runtime.path).keys) if remote.recipients else []
    audience = hashlib.sha256(ascii((remote.endpoint, public_keys)).encode()).hexdigest()
    return SyncState.open(runtime.store_path, remote.url, audience)


def _mount_of(remote: RemoteSettings) -> bytes | None:
    """Return the mount point of the drive that a remote's folder is on. A bucket has none."""
    if remote.url.startswith(S3_SCHEME):
        return None
    folder = Path(os.path.realpath(remote.url))
    return next((os.fsencode(each) for each in (folder, *folder.parents) if os.path.ismount(each)), None)


def _check_drive(remote: RemoteSettings, connection: Connection, *, any_drive: bool) -> None:
    """Refuse the empty folder that a drive leaves behind when it is not mounted: a push would fill it."""
    earlier, mount = connection.state.fact("mount"), _mount_of(remote)
    if mount is None or mount == earlier:
        return
    point = os.fsdecode(earlier) if isinstance(earlier, bytes) else None  # Windows's `ismount` takes no bytes.
    if point and not any_drive and not os.path.ismount(point) and not connection.logs.writers():
        raise DshError(
            f"The remote's folder {remote.url} is empty, and nothing is mounted at {point}.",
            hint="Mount the drive. To use the folder as it is, run `dsh push --again`.",
        )
    connection.state.set_fact("mount", mount)


def _notice_replaced_store(runtime: Runtime, state: SyncState) -> None:
    """If the store is not the one that the last transfer saw, have the next pull take all that it lacks."""
    sharing, stamp = runtime.store.sharing(), state.fact("stamp")
    if stamp is None or sharing.stamp(state.remote_id) in (stamp, state.fact("next stamp")):
        return
    lost = state.ever_transferred().keys() - sharing.ids()
    state.mark_wanted(lost)
    stamp_store(runtime, state)
    message = "The store was replaced, or put back from a backup. A pull takes from the remote all that it lacks."
    runtime.warnings.add(Note("store-replaced", message, "warning"))


def _describe(name: str, remote: RemoteSettings) -> RemoteInfo:
    return RemoteInfo(name, remote.url, bool(remote.recipients), remote.auto_push, remote.auto_sync)


def _validate_new_remote(runtime: Runtime, name: str, remote: RemoteSettings) -> RemoteSettings:
    """Check a new remote's name and settings. Return them with absolute paths, and keys in place of files of keys."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise DshError(f"{name!r} cannot name a remote.", hint="Use letters, digits, dots and hyphens.")
    if name in runtime.settings.remotes:
        raise DshError(f"There is already a remote `{name}`.", hint=f"`dsh remote remove {name}` frees the name.")
    remote = validate_remote(remote, name, lambda path: runtime.path(path).resolve())
    public_keys = Recipients(remote.recipients, runtime.path).keys
    if remote.identity:
        Identities([remote.identity])  # This raises an error unless the file holds a usable key.
    return replace(remote, recipients=tuple(public_keys))


def _update_config(runtime: Runtime, name: str, remote: RemoteSettings | None) -> None:
    """Add or remove a remote in the config file, and in the runtime, whose caller may go on to push or pull."""
    from dsh_resume.config.editing import set_remote  # It imports YAML and pydantic, which are slow to load.

    settings = set_remote(runtime.folders.config_file, name, remote, runtime.user)
    runtime.settings = replace(runtime.settings, remotes=settings.remotes)


def _create_folder(runtime: Runtime, name: str, folder: Path) -> None:
    """Create a remote's folder. Warn if its parent is missing too, as after a typo or with a drive not mounted."""
    with os_errors(f"create {folder}"):
        had_parent = folder.parent.exists()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not had_parent:
        message = (
            f"{folder.parent} did not exist, and was created. If you meant a shared folder, no other machine will see "
            f"this one: run `{command_line(['dsh', 'remote', 'remove', name])}`, and check the path."
        )
        runtime.warnings.add(Note("remote-folder-created", message, "warning"))


def _warn_if_unwritable(runtime: Runtime, backend: Remote) -> None:
    probe = f"probe-{secrets.token_hex(8)}"
    try:
        backend.names(probe)  # Some servers would create a mistyped bucket at the first put.
        backend.put(probe, b"")
        backend.delete(probe)
    except DshError as error:
        runtime.warnings.add(Note("remote-unwritable", with_hint(error), "warning"))
