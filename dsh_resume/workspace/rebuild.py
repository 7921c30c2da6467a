"""Rebuilds a saved workspace in a new folder, completely or not at all.

The state may come from an untrusted source, so all that it says is treated as data: no path or link may lead out of the
folder, or into `.git`.
"""

import hashlib
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Note, Report
from dsh_resume.ir.workspace import Blob, Change, Repository, Workspace
from dsh_resume.system.files import link_or_write, remove_tree
from dsh_resume.system.paths import is_nameable
from dsh_resume.workspace import objects, paths
from dsh_resume.workspace.checkout import blob_id, filters_among, split
from dsh_resume.workspace.git import (
    COMMIT,
    LINK_MODE,
    GitFailed,
    GitRunner,
    has_commit,
    remote_identity,
    remotes_of,
    urls_of,
)
from dsh_resume.workspace.notes import report_omissions, workspace_tally
from dsh_resume.workspace.objects import Object
from dsh_resume.workspace.portability import NO_LINK, SAME_NAME, UNNAMEABLE, clashing

_LINK = workspace_tally("link", "Links that lead out of the folder or into .git are left out")
_MISSING = workspace_tally("reference-failed", "Large files that are gone or have changed since are left out")
_FILTERED = workspace_tally(
    "filter", "No git filter was run, so these files are as git stores them (for LFS, run `git lfs pull`)"
)

_PROTOCOLS = "file:git:http:https:ssh"

# Matches a URL, an absolute path, or ssh's `host:path`. It does not match an option, or `helper::address`.
SAFE_REMOTE = re.compile(r"(?:(?:file|git|https?|ssh)://(?!-)|/|\w[\w.@-]*:(?!:|//))[^\x00-\x1f\x7f]*")

ReadFile = Callable[[str], Iterable[bytes]]
"""Returns the bytes of a file of the workspace layer, given its name."""


class FetchSource(NamedTuple):
    """A repository to fetch from, and the refspec that says which of its branches become the clone's remote ones."""

    address: str
    refspec: str


def check_target(folder: Path) -> None:
    """Refuse a folder that has files in it, or lies inside a `.git`."""
    with os_errors(f"use {folder}"):
        if ".git" in Path(os.path.realpath(folder)).parts:
            raise DshError(f"{folder} is inside a repository's .git.", hint="Choose a new or empty folder elsewhere.")
        if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
            raise DshError(
                f"{folder} is not an empty folder.", hint="Choose a new or empty one, since nothing is overwritten."
            )


def build(
    state: Workspace, content: ReadFile, folder: Path, nearby: Sequence[Path] = (), *, trusted: bool = True
) -> tuple[Note, ...]:
    """Rebuild a workspace in a new or empty folder, and return notes on what differs from the original.

    The folders `nearby` may have the repository's history and the large files. Unless the state is `trusted`, no folder
    or remote is used just because the state names it.
    """
    check_target(folder)
    report = report_omissions(state)
    state = _without_unnameable(state, report)
    check_paths(state)
    originals = [Path(state.root), *nearby] if trusted else nearby
    with os_errors(f"build the workspace in {folder}"), _building(folder) as tree:
        links = [change.path for change in state.changes if change.file and change.file.link]
        modes: dict[str, str] = {}
        if state.git:
            saved = list(objects.parse(b"".join(content(paths.COMMITS)))) if state.git.commits else []
            git = _clone(tree, state.root, state.git, saved, report, nearby, trusted=trusted)
            modes = _index_modes(git)
            links += [path for path, mode in modes.items() if mode == LINK_MODE]
            _report_filtered(git, list(modes), report)
            _restore_line_ends(git, state)
            _restore_index(git, state.changes, content)
        _write_changes(tree, state.changes, modes, content, originals, report)
        plain = {change.path for change in state.changes if change.file and not change.file.link}
        for path in sorted(set(links) - plain):
            if paths.file_status(tree, path) and not (tree / path).is_symlink():
                report.count(NO_LINK, paths.printable(path))
        _remove_escaping_links(tree, links, report)
        (tree / state.cwd).mkdir(parents=True, exist_ok=True)
    return report.notes


def _without_unnameable(state: Workspace, report: Report) -> Workspace:
    """Return the state without the changed files that are harmless, but that this system cannot name."""
    left_out = {change.path for change in state.changes if _is_unnameable(change.path)}
    for change in state.changes:
        if change.path in left_out and change.file and change.kind != "modified":  # Those are reported with the commit.
            report.count(UNNAMEABLE, change.path)
    return structs.replace(state, changes=tuple(change for change in state.changes if change.path not in left_out))


def _is_unnameable(path: str) -> bool:
    return paths.is_contained(path) and not is_nameable(path)


def check_paths(state: Workspace) -> None:
    """Refuse a state with a path that could lead out of its folder or into `.git`."""
    state_paths = [change.path for change in state.changes]
    if state.cwd != ".":
        state_paths.append(state.cwd)
    for path in state_paths:
        if not paths.is_safe(path):
            raise unsafe_path_error(path)


def unsafe_path_error(path: str) -> DshError:
    if _is_unnameable(path):
        message = f"The stored workspace has the path {path!r}, which no file on this system can have."
        return DshError(message, hint="No file was written. `dsh restore --workspace DIR` leaves such files out.")
    message = f"The stored workspace has the path {path!r}, which could lead out of its folder or into .git."
    return DshError(message, hint="No file was written. Restore the session without its files.")


@contextmanager
def _building(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder whose files go to `folder` if the block succeeds. Otherwise, leave nothing behind.

    A folder that exists is filled rather than replaced, since it may be a shell's cwd or a mount point.
    """
    folder = folder.resolve()
    existed = folder.exists()
    new_parents = [parent for parent in folder.parents if not parent.exists()]
    tree = (folder if existed else folder.parent) / f".dsh-building-{secrets.token_hex(8)}"
    moved = []
    try:
        tree.mkdir(parents=True)
        yield tree
        if not existed:
            tree.rename(folder)
            return
        for entry in list(tree.iterdir()):
            if os.path.lexists(folder / entry.name):  # A file has appeared there meanwhile, so this raises.
                check_target(folder)
            moved.append(entry.rename(folder / entry.name))
        tree.rmdir()
    except BaseException:
        for entry in moved:
            entry.rename(tree / entry.name)
        remove_tree(tree)
        with suppress(OSError):
            for parent in new_parents:
                parent.rmdir()
        raise


# The repository


def _clone(
    folder: Path,
    root: str,
    state: Repository,
    saved: Sequence[Object],
    report: Report,
    nearby: Sequence[Path],
    *,
    trusted: bool,
) -> GitRunner:
    """Make a repository in the empty `folder`, get the commit's history, and check the commit out."""
    if state.commit is not None and not COMMIT.fullmatch(state.commit):
        message = f"The stored workspace names {state.commit!r}, which is not a valid commit id."
        raise DshError(message, hint="Use another snapshot.")
    algorithm = "sha256" if len(state.commit or "") == 64 else "sha1"
    GitRunner(folder).run("init", "-q", "--template=", f"--object-format={algorithm}")
    git = GitRunner(folder)  # A conditional include in the user's config shows its filters only once there is a .git.
    for key, value, default in (("core.autocrlf", state.autocrlf, "false"), ("core.eol", state.eol, "native")):
        if git.config.get(key, default) != value:
            git.run("config", key, value)
    remote = state.remote if SAFE_REMOTE.fullmatch(state.remote or "") else None
    if remote:
        git.run("remote", "add", "--", "origin", remote)
    elif state.remote:
        message = f"The remote {state.remote!r} is not an ordinary URL or path, so it is not used."
        report.add(Note("workspace-remote", message, "warning"))
    if state.branch:
        git.run("symbolic-ref", "HEAD", branch_ref(git, state.branch))
    if state.commit:
        objects.add(git, saved, algorithm)
        needed = objects.parents_outside(saved) if saved else [state.commit]
        if trusted:
            sources = _fetch_sources(root, remote, nearby, needed)
            advice = "make the remote reachable"
        else:
            sources = _fetch_sources("", _users_address(nearby, remote), nearby, needed)
            advice = f"add --fetch to contact what this received snapshot names: {remote or root}"
        source = fetch_history(
            git, state.commit, sources, needed, f"Run this in an up-to-date clone, or {advice}.", or_shallow=True
        )
        report.add(Note("workspace-cloned", f"Commit {state.commit[:12]} is from {source}."))
        detach = [] if state.branch else ["--no-deref"]
        git.run("update-ref", *detach, "HEAD", state.commit)
        _check_out(git, report)
    if remote and state.branch:
        git.attempt("branch", f"--set-upstream-to=origin/{state.branch}")
    return git


def _check_out(git: GitRunner, report: Report) -> None:
    """Check HEAD out, without the files that this system cannot name: for one of those, git would write none."""
    entries = git.run("ls-tree", "-rz", "HEAD").split(b"\0")[:-1]
    names = {entry: os.fsdecode(entry.partition(b"\t")[2]) for entry in entries}
    kept = [entry for entry in entries if not _is_unnameable(names[entry])]
    if len(kept) == len(entries):
        git.run("read-tree", "--reset", "-u", "HEAD", timeout=None)
        return
    for name in filter(_is_unnameable, names.values()):
        report.count(UNNAMEABLE, paths.printable(name))
    git.run("update-index", "-z", "--index-info", stdin=b"".join(entry + b"\0" for entry in kept))
    git.run("checkout-index", "--all", "--force", "--index", timeout=None)


def branch_ref(git: GitRunner, name: str) -> str:
    """Return the full name of a branch that a state names, after checking it."""
    if "\0" in name or git.attempt("check-ref-format", f"refs/heads/{name}") is None:
        message = f"The stored workspace names {name!r}, which is not a valid branch name."
        raise DshError(message, hint="Use another snapshot.")
    return f"refs/heads/{name}"


def _users_address(nearby: Sequence[Path], remote: str | None) -> str | None:
    """Return the address under which the user's own repositories know a remote, if they do.

    The address from an untrusted source may have another port, protocol or user.
    """
    wanted = remote_identity(remote)
    urls = (url for folder in nearby for url in urls_of(folder).values())
    return next((url for url in urls if wanted and remote_identity(url) == wanted), None)


def _fetch_sources(
    root: str, remote: str | None, nearby: Sequence[Path], needed: Sequence[str]
) -> Iterator[FetchSource]:
    """Yield the repositories to fetch the `needed` commits from: the local ones of this project, then the remote."""
    recorded = [Path(root)] if Path(root).is_absolute() and os.path.lexists(Path(root, ".git")) else []
    for folder in dict.fromkeys((*recorded, *nearby)):
        # Another project's branches must not become the clone's. A clone that lags behind still spares a download.
        has_needed = bool(needed) and all(has_commit(folder, commit) for commit in needed)
        if has_needed or remote_identity(remote) in remotes_of(folder) or (folder in recorded and not needed):
            yield FetchSource(str(folder), "+refs/remotes/origin/*:refs/remotes/origin/*")
    if remote:
        yield FetchSource(remote, "+refs/heads/*:refs/remotes/origin/*")


def fetch_history(
    git: GitRunner,
    commit: str,
    sources: Iterator[FetchSource],
    needed: Sequence[str],
    hint: str,
    *,
    or_shallow: bool = False,
) -> str:
    """Fetch until the commit's history is complete, and return where it came from.

    If the saved commits need nothing else, no source is contacted over the network. With `or_shallow`, the needed
    commits alone will do in the end: a partial clone has their files, but not those of earlier ones.
    """
    failures, local = [], []
    for address, refspec in sources:
        if not Path(address).is_absolute() and has_history(git, commit):
            break
        with suppress(GitFailed):  # The branches are a convenience; only the commit is required.
            _fetch(git, address, refspec)
        try:
            if not has_history(git, commit):
                _fetch(git, address, *(needed or [commit]))
        except GitFailed as error:
            failures.append(f" From {address}, {error.message}")
        if has_history(git, commit):
            return address
        local += [address] if or_shallow and Path(address).is_absolute() else []
    if has_history(git, commit):
        return "the stored commits"
    for address in local:
        with suppress(GitFailed):
            _fetch(git, address, *(needed or [commit]), depth=1)
        if has_history(git, commit):
            return f"{address}, without the earlier history (`git fetch --unshallow` gets that)"
    message = f"Cannot bring the files: commit {commit[:12]} needs history that is not stored.{''.join(failures)}"
    raise DshError(message, hint=hint)


def _fetch(git: GitRunner, address: str, *refspecs: str, depth: int | None = None) -> None:
    options = (
        "-q",
        f"--depth={depth}" if depth else "--update-shallow",
        "--no-recurse-submodules",
        "--no-write-fetch-head",
    )
    git.run("fetch", *options, "--", address, *refspecs, timeout=None, protocols=_PROTOCOLS)


def has_history(git: GitRunner, commit: str) -> bool:
    """Return whether the repository has the commit and every object that it needs."""
    return git.attempt("rev-list", "--objects", "--quiet", f"{commit}^{{commit}}", "--not", "--all", "--") is not None


# The index


def _index_modes(git: GitRunner) -> dict[str, str]:
    """Return the mode of each path in the index."""
    entries = (entry.partition("\t") for entry in split(git.run("ls-files", "-sz")))
    return {path: fields[:6] for fields, _, path in entries}


def _report_filtered(git: GitRunner, tracked: Sequence[str], report: Report) -> None:
    """Report the tracked files that have a filter, since none was run on them."""
    if any(path.endswith(".gitattributes") for path in tracked):
        for path in filters_among(git, tracked):
            report.count(_FILTERED, paths.printable(path))


def _restore_line_ends(git: GitRunner, state: Workspace) -> None:
    """Give unchanged files the line ends that they had, where a saved checksum shows which those were.

    Git calls a file unchanged even if its line ends differ from those of a checkout.
    """
    changed = {change.path for change in state.changes}
    for path, checksum in (state.locks | state.touched).items():
        if not checksum or path in changed or paths.checksum(git.root, path) in (None, checksum):
            continue
        file = git.root / path
        if file.is_symlink():
            continue
        with_lf = file.read_bytes().replace(b"\r\n", b"\n")
        for data in (with_lf, with_lf.replace(b"\n", b"\r\n")):
            if hashlib.sha256(data).hexdigest() == checksum:
                file.write_bytes(data)
                # Add it to the index again, or git would take its new size for a change.
                entry = git.run("ls-files", "-sz", "--", f":(literal){path}")
                git.run("update-index", "-z", "--index-info", stdin=entry)


def _restore_index(git: GitRunner, changes: Iterable[Change], content: ReadFile) -> None:
    """Stage what was staged, and remove from the index what was removed from it."""
    algorithm = git.run("rev-parse", "--show-object-format").decode().strip()
    null_id = "00" * hashlib.new(algorithm).digest_size
    blobs, removed, added = {}, [], []
    for change in changes:
        if change.index == "removed":
            removed.append(f"0 {null_id}\t{change.path}\0")
        elif change.staged and not change.staged.reference:
            data = b"".join(content(paths.staged_name(change)))
            object_id = blob_id(data, algorithm)
            blobs[object_id] = Object(object_id, b"blob", data)
            added.append(f"{git_mode(change.staged)} {object_id}\t{change.path}\0")
    objects.add(git, list(blobs.values()), algorithm)
    if removed or added:
        git.run("update-index", "-z", "--index-info", stdin="".join(removed + added).encode())


def git_mode(blob: Blob) -> str:
    if blob.link:
        return LINK_MODE
    return "100755" if blob.mode & 0o100 else "100644"


# The files


def _write_changes(
    tree: Path,
    changes: Sequence[Change],
    tracked: Iterable[str],
    content: ReadFile,
    originals: Sequence[Path],
    report: Report,
) -> None:
    """Bring the files of a checkout to their changed state. Of names that are one file here, the last is written."""
    deleted = {change.path for change in changes if change.file is None}
    clashes = clashing(tree, {*tracked, *(change.path for change in changes)} - deleted)
    for path in clashes:
        report.count(SAME_NAME, paths.printable(path))
    for change in changes:
        if not (change.file and change.file.reference):
            _remove(tree, change.path)
    for change in changes:
        if change.file and change.file.reference:
            _copy_reference(tree, change.path, change.file, originals, report)
        elif change.file:
            if change.path in clashes:
                _remove(tree, change.path)
            _write(tree, change.path, change.file, content(paths.file_name(change.path)))


def _remove(tree: Path, path: str) -> None:
    """Remove a file or link, and, as git would, the folders that this leaves empty."""
    if paths.file_status(tree, path):
        (tree / path).unlink()
        with suppress(OSError):
            for parent in Path(path).parents[:-1]:
                (tree / parent).rmdir()


def _write(tree: Path, path: str, blob: Blob, chunks: Iterable[bytes]) -> None:
    """Create a file or link. It is never written through a link, or over another file."""
    if paths.passes_link(tree, path):
        raise unsafe_path_error(path)
    file = tree / path
    file.parent.mkdir(parents=True, exist_ok=True)
    if blob.link:
        target = b"".join(chunks)
        if b"\0" in target:
            raise unsafe_path_error(path)
        link_or_write(file, target)
        return
    with file.open("xb") as output:
        output.writelines(chunks)
    file.chmod(blob.mode)


def _copy_reference(tree: Path, path: str, blob: Blob, originals: Sequence[Path], report: Report) -> None:
    """Copy a file of which only the checksum was saved from one of the folders `originals`, or report it as missing.

    The copy is what gets verified, so a file that changes meanwhile is caught.
    """
    _remove(tree, path)
    for original in originals:
        status = None
        with suppress(OSError, ValueError):
            status = paths.file_status(original, path) if original.is_absolute() else None
        if status and status.st_size == blob.size:
            _write(tree, path, blob, paths.chunks(original / path))
            if paths.checksum(tree, path) == blob.sha256:
                return
            _remove(tree, path)
    report.count(_MISSING, path)


def _remove_escaping_links(tree: Path, links: list[str], report: Report) -> None:
    """Remove the links that lead out of the tree or into `.git`.

    This repeats until none is left, since removing a link changes where the links that pass through it lead.
    """
    while escaping := [path for path in dict.fromkeys(links) if _escapes(tree, path)]:
        for path in escaping:
            (tree / path).unlink()
            report.count(_LINK, paths.printable(path))


def _escapes(tree: Path, path: str) -> bool:
    if not paths.file_status(tree, path) or not (tree / path).is_symlink():
        return False
    target = Path(os.path.realpath(tree / path))
    if target == tree:
        return False
    return not target.is_relative_to(tree) or not paths.is_safe(target.relative_to(tree).as_posix())
