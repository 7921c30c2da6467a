"""Plans `--apply` for a repository: its commits and its index take part, besides its files."""

import os
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import structs

from dsh_resume.ir.workspace import Blob, Change
from dsh_resume.workspace import objects, paths, rebuild
from dsh_resume.workspace.apply_history import WAY_OUT, History, Refused
from dsh_resume.workspace.apply_plan import Known, Local, Plan, Request, Version, Why, is_submodule, version_of
from dsh_resume.workspace.capture import read_status
from dsh_resume.workspace.checkout import (
    Checkout,
    Entry,
    blob_id,
    describe,
    filters_among,
    parents_of,
    read_file,
)
from dsh_resume.workspace.git import LINK_MODE
from dsh_resume.workspace.journal import Side
from dsh_resume.workspace.objects import Object

_IGNORE_FILE = ".gitignore"


class GitPlan(Plan):
    """The change that brings a state into a repository's working tree, with its commits and its index."""

    def __init__(self, root: Path, request: Request, scratch: Path) -> None:
        """`scratch` is an empty folder, which must stay until the change is made."""
        assert request.state.git is not None
        self._checkout = checkout = Checkout(root)
        if operation := checkout.operation():
            hint = f"Nothing was changed. Finish or abort it first. Or {WAY_OUT}"
            raise Refused(f"A {operation} is in progress in {root}.", hint=hint)
        self._history = history = History(scratch, checkout)
        history.receive(request.state, request.content, trusted=request.fetch or not request.received)
        self._commit, self._move = request.state.git.commit, history.move_head(request.state.git)
        self._index = checkout.index()
        self._dirty = read_status(checkout.git).entries
        self._now = history.files(self._move.now)
        self._arriving = history.changes(self._move.now, self._move.then)
        self._beyond = history.changes(self._move.then, self._commit)  # what the branch has changed since the state
        self._from_commit: dict[str, Entry] = {}
        self._new_index: dict[str, Entry | None] = {}
        self._staged: list[Object] = []
        super().__init__(root, request)
        self.move = self._move

    def content(self, path: str) -> Iterable[bytes]:
        return paths.chunks(self._history.tree / path) if path in self._from_commit else super().content(path)

    def sides(self) -> tuple[Side, Side]:
        before, after = super().sides()
        index = {path: self._index.get(path) for path in (*self.files, *self._new_index)}
        return (
            structs.replace(before, index=index, refs=self._move.before),
            structs.replace(after, index=index | self._new_index, refs=self._move.after),
        )

    def prepare(self) -> None:
        self._history.hand_over(self._move.then, self._staged)

    def _needed_folders(self) -> list[str]:
        submodules = (path for path, entry in self._new_index.items() if is_submodule(entry))
        return [*super()._needed_folders(), *submodules]

    def _then(self, path: str) -> Entry | None:
        """Return a path as the head will have it."""
        return self._arriving.get(path, self._now.get(path))

    def _committed(self, path: str) -> Entry | None:
        """Return a path as the state's commit has it."""
        return self._beyond.get(path, self._then(path))

    def _decide_all(self) -> None:
        for path in (*self._arriving, *self._beyond):
            if not paths.is_safe(path):
                raise rebuild.unsafe_path_error(path)
        self._others = self._committed_by_others()
        self._moving = {*self._changes, *self._arriving, *self._beyond} - self._others.keys()
        dirty = {path for path in self._dirty if paths.is_safe(path)}
        stale = {path for path in dirty if path in self._known.versions}
        names = sorted(self._moving | stale | self._others.keys())
        self._ignored = self._checkout.ignored(names)
        self._filters = self._needed_filters(names)
        self._skipped = {skipped.path for skipped in self._request.state.skipped}
        local = self._read_all(names)
        self._from_commit = {
            path: entry
            for path in local
            if not self._is_saved(path) and (entry := self._committed(path)) and not is_submodule(entry)
        }
        due = [path for path, entry in self._from_commit.items() if version_of(entry) not in local[path].versions]
        self._history.check_out(self._commit, due)
        for path, found in local.items():
            self._decide(path, found)
        self._spare_ignored()
        own = (path for path in dirty.difference(names) if not self._request.is_private(path))
        self.left |= dict.fromkeys(own, "local")

    def _needed_filters(self, names: Sequence[str]) -> dict[str, str]:
        """Return the filter of each path that has one, here or by attributes that arrive with it."""
        drivers = self._history.filters(self._commit, names) | filters_among(self._checkout.git, names)
        # A state has the real content of an LFS file that was changed. One that it lacks may only never have arrived.
        saved = {path for path, change in self._changes.items() if change.file}
        return {path: driver for path, driver in drivers.items() if driver != "lfs" or path not in saved}

    def _is_saved(self, path: str) -> bool:
        """Return whether a path is to become as the state has saved it, rather than as its commit has it."""
        return path in self._changes and not self._protection(path)

    def _protection(self, path: str) -> Why | None:
        """Return why only a commit may change a path, and only while it has no local change, if that is so."""
        if path in self._filters:
            return "filter"
        # In a folder that the state has left out, such as a home, it names only some of the untracked files.
        is_unsaid = path not in self._changes and path not in self._index
        skipped = not self._skipped.isdisjoint((path, ".", *parents_of(path)) if is_unsaid else (path,))
        return "private" if skipped or self._request.is_private(path) else None

    def _untouchable(self, path: str, local: Local) -> Why | None:
        """Return why a path of the working tree has to stay as it is, if it has to."""
        entry = self._index.get(path)
        if entry and entry.flag in ("skip-worktree", "assume-unchanged"):
            return "hidden"  # Git does not say whether it has changed.
        if path in self._ignored and local.blob:
            return "ignored"
        if _is_in_nested_repository(self.root, path):
            return "nested"
        drivers = {key.rpartition(".")[0] for key in self._checkout.git.config}
        if path in self._filters and f"filter.{self._filters[path]}" in drivers:
            return "filter"  # Without the filter, it would get what git stores in the place of its content.
        if self._is_saved(path) and (file := self._changes[path].file) and file.reference:
            return "large"
        return None if local.is_clean else self._protection(path)

    def _decide(self, path: str, local: Local) -> None:
        entry, found_entry = self._wanted_entry(path), self._index.get(path)
        wanted = self._changes[path].file if self._is_saved(path) else self._from_commit.get(path)
        file_differs = version_of(wanted) not in local.versions
        if path in self._others:
            if file_differs and self._others[path]:
                self.conflicts[path] = "changed by a commit here"
            elif file_differs:
                self.left[path] = "committed"
            return
        if why := self._untouchable(path, local):
            if file_differs and entry and found_entry is None and local.blob and why != "large":
                self.conflicts[path] = "is not tracked here, and the conversation tracks it"
            elif file_differs or (why == "filter" and local.blob and path in self._changes):
                self.left[path] = why
            if path in self._arriving or not self._is_own_staging(path, entry):
                self._change_entry(path, entry)
            return
        if (file_differs and not self._is_replaceable(path, local)) or self._is_own_staging(path, entry):
            is_settled = path in self._request.settled and path not in self._arriving and path not in self._beyond
            if not is_settled and (path in self._moving or path in self._in_play):
                self.conflicts[path] = "changed here" if file_differs else "staged here"
            else:
                self.left[path] = "local"
            return
        self._change_entry(path, entry)
        if file_differs:
            self._change_file(path, local, read_file(self._history.tree, path) if isinstance(wanted, Entry) else wanted)
        elif path in self._changes and (why := self._protection(path)):
            self.left[path] = why

    def _change_file(self, path: str, local: Local, wanted: Blob | None) -> None:
        is_loose_link = wanted is None and local.blob and local.blob.link and path not in self._now
        if self._request.received and is_loose_link and self._escapes(path, b"".join(paths.chunks(self.root / path))):
            self.left[path] = "local"  # The other machine lacks it only because it refused it.
        elif version_of(wanted) not in local.versions:
            super()._change_file(path, local, wanted)

    def _change_entry(self, path: str, entry: Entry | None) -> None:
        found = self._index.get(path)
        if found and found.flag == "intent-to-add" and entry is None and path in self._changes:
            return  # A saved state does not tell this from an untracked file.
        if found and entry and found.flag in ("skip-worktree", "assume-unchanged"):
            entry = structs.replace(entry, flag=found.flag)
        if entry != found:
            self._new_index[path] = entry

    def _wanted_entry(self, path: str) -> Entry | None:
        """Return what the index is to have. A file that the branch has changed since the state is not staged."""
        change = self._changes.get(path)
        if change is None or path in self._beyond or self._protection(path):
            return self._then(path)
        if change.staged and not change.staged.reference:
            return self._stage(change, change.staged)
        return None if change.index == "removed" else self._then(path)

    def _stage(self, change: Change, blob: Blob) -> Entry:
        data = b"".join(self._request.content(paths.staged_name(change)))
        entry = Entry(rebuild.git_mode(blob), blob_id(data, self._checkout.algorithm))
        if entry != self._index.get(change.path):
            self._staged.append(Object(entry.id, b"blob", data))
        return entry

    def _is_replaceable(self, path: str, local: Local) -> bool:
        return local.is_clean or self._known.has(path, local.versions)

    def _is_own_staging(self, path: str, wanted: Entry | None) -> bool:
        """Return whether the index has a version that only the user can have put there, and that would be lost."""
        entry = self._index.get(path)
        if entry and entry.flag:
            return entry.flag == "unmerged"
        if entry in (wanted, self._now.get(path)):
            return False
        if entry is None:
            return False  # Nothing is lost when a removal from the index is taken back.
        if is_submodule(entry):
            return True
        return not self._known.has(path, {version_of(entry), *self._checksums([entry])})

    def _read_all(self, names: Sequence[str]) -> dict[str, Local]:
        found = {path: local for path in names if (local := self._read(path))}
        if self._checkout.setting("core.ignorecase", default=False):
            for path in _under_other_case(self.root, found):
                found[path] = Local(None, {None}, is_clean=False)
        files = {path: local.blob for path, local in found.items() if local.blob}
        unsure = {path: blob for path, blob in files.items() if path in self._dirty or path not in self._index}
        ids = self._checkout.object_ids(unsure)
        has_modes = self._checkout.setting("core.filemode", default=True)
        for path, local in found.items():
            if local.blob:
                own_mode = rebuild.git_mode(local.blob)
                modes = {own_mode} if has_modes or local.blob.link else {"100644", "100755"}
                if path not in ids:
                    modes.add(self._index[path].mode)
                digests = (local.blob.sha256, ids.get(path) or self._index[path].id)
                local.versions.update((digest, mode) for digest in digests for mode in modes)
            found[path] = local._replace(is_clean=version_of(self._now.get(path)) in local.versions)
        return found

    @cached_property
    def _known(self) -> Known:
        """The conversation's versions of the files: in its states and in their commits."""
        states = [*self._request.known, self._request.state]
        known = Known(states)
        for path, blob in self._request.held.items():
            known.add(path, version_of(blob))
        for commit in self._history.present({state.git.commit for state in states if state.git}):
            for path, entry in self._history.changes(self._move.now, commit).items():
                known.add(path, version_of(entry))
        return known

    @cached_property
    def _in_play(self) -> set[str]:
        """The paths that the conversation changed while it was at the checkout's commit."""
        states = (state for state in self._request.known if state.git and state.git.commit == self._move.now)
        return set(Known(states).versions)

    def _committed_by_others(self) -> dict[str, bool]:
        """Return the paths that were committed after the state, and not as the conversation had them.

        Each comes with whether the conversation changed it too, in the state or later.
        """
        if not self._beyond:
            return {}
        order = [*self._history.between(self._commit, self._move.then), self._commit]
        states = [state for state in (*self._request.known, self._request.state) if state.git]
        states = [state for state in states if state.git and state.git.commit in order]
        known, changed = Known(states), set(self._changes)
        for commit in {state.git.commit for state in states if state.git}:
            for path, entry in self._history.changes(self._commit, commit).items():
                known.add(path, version_of(entry))
                changed.add(path)
        unsure = {
            path: self._then(path) for path in self._beyond if not known.has(path, {version_of(self._then(path))})
        }
        blobs = {path: entry for path, entry in unsure.items() if entry and path in known.versions}
        blobs = {path: entry for path, entry in blobs.items() if not is_submodule(entry)}
        for path, version in zip(blobs, self._checksums(list(blobs.values())), strict=True):
            if known.has(path, {version}):
                del unsure[path]
        return {path: path in changed for path in unsure}

    def _checksums(self, entries: Sequence[Entry]) -> list[Version]:
        blobs = objects.blob_chunks(self._history.git, [entry.id for entry in entries])
        return [(describe(chunks, 0).sha256, entry.mode) for chunks, entry in zip(blobs, entries, strict=True)]

    def _spare_ignored(self) -> None:
        """Leave alone the untracked paths that the checkout will ignore. A state says nothing about those."""
        untracked = [path for path in self.files if self._new_index.get(path, self._index.get(path)) is None]
        rule_files = {f"{folder}/{_IGNORE_FILE}" for path in untracked for folder in parents_of(path)} | {_IGNORE_FILE}
        ignored = self._ignored
        # Git does not say whether it would ignore a file that it tracks now.
        if untracked and (not rule_files.isdisjoint(self.files) or not self._index.keys().isdisjoint(untracked)):
            ignored = self._history.ignored_under(dict(self._future_files(rule_files)), untracked)
        for path in ignored.intersection(untracked):
            if self.files.pop(path):
                self.left[path] = "ignored"

    def _future_files(self, names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yield the bytes that those of these paths will have which are to be regular files."""
        for path in names:
            if path in self.files:
                if (blob := self.files[path]) and not blob.link:
                    yield path, b"".join(self.content(path))
            elif (status := paths.file_status(self.root, path)) and stat.S_ISREG(status.st_mode):
                yield path, (self.root / path).read_bytes()

    def _linked_settings(self) -> Iterator[str]:
        yield from super()._linked_settings()
        # The last value is our own, which switches the hooks off.
        for folder in self._checkout.text("config", "--get-all", "core.hooksPath").split("\n")[:-1]:
            yield paths.name_in(os.path.realpath(self.root / folder), self.root)

    def _links(self) -> set[str]:
        return super()._links() | {path for path, entry in self._index.items() if entry.mode == LINK_MODE}


def _is_in_nested_repository(root: Path, path: str) -> bool:
    return any(os.path.lexists(root / folder / ".git") for folder in parents_of(path))


def _under_other_case(root: Path, names: Collection[str]) -> list[str]:
    """Return the names under which a disk that ignores case shows a file that really has another of these names."""
    spellings = Counter(path.casefold() for path in names)
    doubles = (path for path in names if spellings[path.casefold()] > 1 and paths.file_status(root, path))
    return [path for path in doubles if not _is_spelled(root, path)]


def _is_spelled(root: Path, path: str) -> bool:
    places = (root / name for name in (*parents_of(path), path))
    return all(place.name in {entry.name for entry in place.parent.iterdir()} for place in places)
