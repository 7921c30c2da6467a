"""Changes a checkout from one state to another, so that the change survives a kill and can be undone.

Each checkout has a folder, with a subfolder for each change: its `Record`, and under `files/` the bytes that it
replaced. The order of writing is:

1. the record and the replaced bytes, durably
2. the file `pending`, which names the record
3. the checkout's files, each by a rename; then its index; then its refs
4. `pending` becomes `unreported`, and that is removed once the command has its result

So at any moment each path is as the record has it before or after, and `recover` can put all of them back.
"""

import hashlib
import json
import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import MsgspecError, Struct, convert, to_builtins

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir.workspace import Blob
from dsh_resume.system.files import NewFiles, rename_over, replace_file, set_mode, sync_folder
from dsh_resume.system.locks import file_lock
from dsh_resume.workspace import objects, paths
from dsh_resume.workspace.checkout import Checkout, Entry, Refs, obstacles, parents_of, read_file
from dsh_resume.workspace.git import SUBMODULE_MODE

_VERSION = 1
_RECORD, _FILES, _STAGED = "record.json", "files", "staged"
_PENDING, _UNREPORTED = "pending", "unreported"
_LOCK_WAIT = 60

ReadPath = Callable[[str], Iterable[bytes]]
"""Returns the bytes of a file, or a link's target, given its path in the checkout."""


class Side(Struct, frozen=True, omit_defaults=True):
    """A checkout before or after a change, as far as the change concerns it. `folders` exist, with these modes."""

    files: dict[str, Blob | None] = {}
    index: dict[str, Entry | None] = {}
    refs: Refs = {}
    folders: dict[str, int] = {}


class Record(Struct, frozen=True):
    """A change to the checkout `root`. `number` counts that checkout's changes, and `undoes` is the id of another.

    `held` has the files that stayed as they were only because their new versions were not confirmed.
    """

    version: int
    id: str
    number: int
    root: str
    before: Side
    after: Side
    held: dict[str, Blob | None] = {}
    undoes: str | None = None

    @property
    def is_empty(self) -> bool:
        return not self.after.files and self.before.index == self.after.index and self.before.refs == self.after.refs


class Recovery(NamedTuple):
    """What became of a change whose process was killed. `left` names what has changed since, and was not put back."""

    record: Record
    finished: bool
    left: list[str]


class Journal:
    """The changes that were made to one checkout. `home` is the folder that has the journals of all checkouts."""

    def __init__(self, home: Path, root: Path) -> None:
        self.root = root
        self._folder = home / hashlib.sha256(os.fsencode(root)).hexdigest()[:16]

    @property
    def is_pending(self) -> bool:
        """Whether a change is under way or was interrupted, so that the files are a mix of two states."""
        return (self._folder / _PENDING).exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ExitStack() as stack:
            with os_errors(f"use {self._folder}"):
                for folder in (*reversed(self._folder.parents[:2]), self._folder):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                try:
                    stack.enter_context(file_lock(self._folder / "lock", timeout=_LOCK_WAIT))
                except TimeoutError:
                    message = f"Another dsh is changing the files of {self.root}."
                    raise DshError(message, hint="Try again when it has finished.") from None
            yield

    def records(self) -> Iterator[Record]:
        """Yield the changes, the last first."""
        return map(read_record, sorted(self._folder.glob(f"*/{_RECORD}"), reverse=True))

    def saved_files(self, record: Record) -> Path:
        """Return the folder that has the files as they were before a change."""
        return self._folder_of(record) / _FILES

    def saved_bytes(self, record: Record) -> ReadPath:
        return lambda path: paths.chunks(self.saved_files(record) / path)

    def restore_staged(self, record: Record, checkout: Checkout) -> None:
        """Give git the blobs that were staged before a change. Nothing has kept it from pruning them since."""
        stream = (self._folder_of(record) / _STAGED).read_bytes()
        objects.add(checkout.git, list(objects.parse(stream)), checkout.algorithm)

    @contextmanager
    def changing(
        self,
        before: Side,
        after: Side,
        content: ReadPath,
        *,
        held: Mapping[str, Blob | None] = {},
        undoes: str | None = None,
    ) -> Iterator[Record]:
        """Save what will change, and change it. If that or the block fails, the checkout is put back."""
        numbers = (int(folder.name[:6]) for folder in self._folder.glob("[0-9]" * 6 + "-*"))
        number = max(numbers, default=0) + 1
        record = Record(_VERSION, secrets.token_hex(4), number, str(self.root), before, after, dict(held), undoes)
        pending, unreported = self._folder / _PENDING, self._folder / _UNREPORTED
        with os_errors(f"save the files that would change in {self.root}"):
            self._save(record)
        try:
            with os_errors(f"change the files in {self.root}"):
                replace_file(pending, self._folder_of(record).name.encode())
                self._move(record, before, after, content, strict=True)
                pending.replace(unreported)
                sync_folder(self._folder)
            yield record
        except BaseException as error:
            with suppress(FileNotFoundError):
                unreported.replace(pending)
            try:
                self._roll_back(record)
            except (DshError, OSError):
                if isinstance(error, DshError):
                    error.hint += f" The change is half made: then run `dsh undo` in {self.root}."
            raise
        unreported.unlink()

    def recover(self) -> Recovery | None:
        """Put back a change whose process was killed halfway. One that was complete stays."""
        for marker in (self._folder / _PENDING, self._folder / _UNREPORTED):
            if marker.exists():
                with os_errors(f"undo the interrupted change of {self.root}"):
                    record = read_record(self._folder / marker.read_text() / _RECORD)
                    if marker.name == _PENDING:
                        return Recovery(record, finished=False, left=self._roll_back(record))
                    marker.unlink()
                    return Recovery(record, finished=True, left=[])
        return None

    def prune(self, days: int) -> None:
        """Remove the changes that are older than this, except the last one, and what a kill has left of any."""
        folders = sorted(folder for folder in self._folder.iterdir() if folder.is_dir())
        for folder in folders[:-1]:
            if folder.stat().st_mtime < time.time() - days * 86400:
                shutil.rmtree(folder, ignore_errors=True)

    def _folder_of(self, record: Record) -> Path:
        return self._folder / f"{record.number:06}-{record.id}"

    def _save(self, record: Record) -> None:
        folder, before, staged = self._folder_of(record), record.before, b""
        replaced = (entry for path, entry in before.index.items() if entry != record.after.index[path])
        ids = {entry.id for entry in replaced if entry and entry.mode != SUBMODULE_MODE and not entry.flag}
        if ids:
            checkout = Checkout(self.root)
            if checkout.commit_of("HEAD"):
                ids -= set(checkout.text("ls-tree", "-r", "HEAD").split())
            staged = checkout.git.run("cat-file", "--batch", stdin="".join(f"{each}\n" for each in ids).encode())
        with NewFiles.all_or_none() as files:
            for path, blob in before.files.items():
                if blob:
                    files.write(folder / _FILES / path, _verified(path, blob, paths.chunks(self.root / path)))
            files.write(folder / _STAGED, [staged])
            files.write(folder / _RECORD, [json.dumps(to_builtins(record)).encode()])  # It escapes any file name.

    def _roll_back(self, record: Record) -> list[str]:
        """Put the checkout back as it was before a change that is pending, and return what has to stay as it is."""
        for path in record.after.files:
            with suppress(FileNotFoundError, NotADirectoryError):
                if not paths.passes_link(self.root, path):
                    _temporary(self.root / path, record).unlink()
        if record.before.refs:
            Checkout(self.root).remove_own_locks(record.before.refs)
        left = self._move(record, record.after, record.before, self.saved_bytes(record), strict=False)
        folder = self._folder_of(record)
        (self._folder / _PENDING).unlink(missing_ok=True)
        sync_folder(self._folder)
        (folder / _RECORD).unlink()
        if not left:
            shutil.rmtree(folder, ignore_errors=True)
        return left

    def _move(self, record: Record, old: Side, new: Side, content: ReadPath, *, strict: bool) -> list[str]:
        """Bring the checkout from `old` to `new`. What is at neither is an error if `strict`, and else is returned."""
        left: list[str] = []

        def leave(names: Collection[str]) -> None:
            if strict and names:
                raise DshError(f"{min(names)} in {self.root} has changed meanwhile.", hint="Try again.")
            left.extend(names)

        checkout = Checkout(self.root) if new.refs else None
        refs = checkout.refs(new.refs) if checkout else {}
        leave([name for name, value in refs.items() if value not in (old.refs[name], new.refs[name])])
        if left:  # The user has committed or switched, and so has taken the files as they are.
            return left
        self._move_files(record, old, new, content, leave)
        if checkout:
            index = checkout.index()
            due = {path for path in new.index if index.get(path) != new.index[path]}
            # Flags are set by a second command, before which a kill may have come.
            moved = {
                path for path in due if not any(_is_bare(index.get(path), side.index[path]) for side in (old, new))
            }
            leave(moved)
            rewritten = {path for path in new.index if strict and path in new.files}  # Git has cached their sizes.
            checkout.set_index({path: new.index[path] for path in sorted((due | rewritten) - moved)})
            checkout.move_refs(refs, new.refs, "dsh undo" if record.undoes or not strict else "dsh --apply")
        return sorted(set(left))

    def _move_files(
        self, record: Record, old: Side, new: Side, content: ReadPath, leave: Callable[[list[str]], None]
    ) -> None:
        root = self.root
        for path in sorted(new.files, key=lambda path: (new.files[path] is not None, path)):  # Removals go first.
            found, blob = read_file(root, path), new.files[path]
            if is_at(found, blob, old.files[path]):
                pass
            elif not is_at(found, old.files[path], blob) or (blob and any(obstacles(root, {path: blob}))):
                leave([path])
            elif blob:
                _replace(root, path, blob, _verified(path, blob, content(path)), record, new.folders)
            else:
                (root / path).unlink()
            if blob is None:
                _remove_empty(root, parents_of(path), new.folders)
        for folder in sorted(old.folders.keys() - new.folders.keys(), reverse=True):
            _remove_empty(root, [*parents_of(folder), folder], new.folders)
        for folder in sorted(new.folders):
            with suppress(FileExistsError, NotADirectoryError):
                if not paths.passes_link(root, folder):
                    _make_folders(root, [*parents_of(folder), folder], new.folders)
        for parent in {(root / path).parent for path in new.files}:
            if parent.is_dir():
                sync_folder(parent)


def read_record(file: Path) -> Record:
    with os_errors(f"read {file}"):
        data = file.read_bytes()
    try:
        record = convert(json.loads(data), Record)
    except (MsgspecError, ValueError) as error:
        hint = f"The files that it saved are beside it. Take what you need, and remove {file.parent.parent}."
        raise DshError(f"{file} cannot be read: {error}.", hint=hint) from error
    if record.version > _VERSION:
        raise DshError(f"{file} cannot be read: a newer release wrote it.", hint="Upgrade DSH-Resume.")
    return record


def find_records(home: Path, record_id: str) -> list[Record]:
    """Return the changes with this id, in whichever checkout."""
    return [read_record(file) for file in home.glob(f"*/*/{_RECORD}") if file.parent.name[7:] == record_id]


def saved_copies(home: Path, digests: Collection[str]) -> Iterator[Path]:
    """Yield the folder of each change, in whichever checkout, that has saved a file with one of these SHA-256."""
    for folder in sorted(home.glob("*/" + "[0-9]" * 6 + "-*")):
        try:
            files = read_record(folder / _RECORD).before.files
            staged = objects.parse((folder / _STAGED).read_bytes())
            found = {blob.sha256 for blob in files.values() if blob}
            found.update(hashlib.sha256(each.data).hexdigest() for each in staged)
        except (DshError, OSError, ValueError):  # What cannot be read may hold anything.
            yield folder
        else:
            if not found.isdisjoint(digests):
                yield folder


def folders_around(root: Path, names: Iterable[str]) -> dict[str, int]:
    """Return the mode of each folder that is at one of these paths, below it, or above it."""
    places = {root / folder for name in names for folder in parents_of(name)}
    places |= {
        place for name in names if _is_folder(root, root / name) for place in (root / name, *(root / name).rglob("*"))
    }
    found = (place for place in places if _is_folder(root, place))
    return {place.relative_to(root).as_posix(): stat.S_IMODE(place.stat().st_mode) for place in found}


def is_at(found: Blob | None, expected: Blob | None, other: Blob | None) -> bool:
    """Return whether a file is the `expected` version rather than the `other`. Modes count only if that is all."""
    if _content(found) != _content(expected):
        return False
    return not (found and expected) or _content(expected) != _content(other) or not (found.mode ^ expected.mode) & 0o100


def _content(blob: Blob | None) -> tuple[str, bool] | None:
    return (blob.sha256, blob.link) if blob else None


def _is_bare(found: Entry | None, entry: Entry | None) -> bool:
    """Return whether the index has this entry, with or without its flag."""
    if entry is None or found == entry:
        return found == entry
    return found == (None if entry.flag == "intent-to-add" else Entry(entry.mode, entry.id))


def _is_folder(root: Path, place: Path) -> bool:
    return place.is_dir() and not place.is_symlink() and not paths.passes_link(root, place.relative_to(root).as_posix())


def _verified(path: str, blob: Blob, chunks: Iterable[bytes]) -> Iterator[bytes]:
    sha = hashlib.sha256()
    for chunk in chunks:
        sha.update(chunk)
        yield chunk
    if sha.hexdigest() != blob.sha256:
        raise DshError(f"{path} has changed meanwhile, or its saved copy is damaged.", hint="Try again.")


def _temporary(file: Path, record: Record) -> Path:
    return file.with_name(f".dsh-{record.id}.partial")


def _replace(
    root: Path, path: str, blob: Blob, chunks: Iterable[bytes], record: Record, modes: Mapping[str, int]
) -> None:
    """Put a file or link in the place of another, or of nothing but empty folders."""
    file, temporary = root / path, _temporary(root / path, record)
    _make_folders(root, parents_of(path), modes)
    if blob.link:
        temporary.symlink_to(os.fsdecode(b"".join(chunks)))
    else:
        temporary.touch(mode=0o600, exist_ok=False)
        with temporary.open("wb") as output:
            output.writelines(chunks)
            output.flush()
            os.fsync(output.fileno())
        set_mode(temporary, blob.mode)
    if _is_folder(root, file):
        for folder, _, _ in os.walk(file, topdown=False):
            Path(folder).rmdir()
    rename_over(temporary, file)


def _make_folders(root: Path, folders: Iterable[str], modes: Mapping[str, int]) -> None:
    for folder in folders:
        if not (root / folder).is_dir():
            (root / folder).mkdir(mode=modes.get(folder, 0o777) & 0o777)
            if folder in modes:
                set_mode(root / folder, modes[folder])


def _remove_empty(root: Path, folders: list[str], kept: Collection[str]) -> None:
    """Remove the innermost of these nested folders for as long as that is empty, as git would."""
    for folder in reversed(folders):
        if folder not in kept and _is_folder(root, root / folder):
            with suppress(OSError):
                (root / folder).rmdir()
