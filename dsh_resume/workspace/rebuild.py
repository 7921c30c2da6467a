"""Rebuilds a saved workspace in a new folder, all or nothing.

The state may be untrusted, so all that it says is data: no path or link leads out of the folder, or into `.git`.
"""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dsh_resume.errors import DshError, os_errors
from dsh_resume.ir import Note, Report
from dsh_resume.ir.workspace import Blob, Change, Repository, Workspace
from dsh_resume.workspace import layer, objects, paths
from dsh_resume.workspace.git import GitFailed, GitRunner, has_commit, identity, remotes_of, urls_of
from dsh_resume.workspace.notes import shortcomings, tally
from dsh_resume.workspace.objects import Object

Content = Callable[[str], Iterable[bytes]]
"""The bytes of a file of the layer, by its name."""

_LINK = tally("link", "Links that lead out of the folder or into .git are left out")

_MISSING = tally("reference-failed", "Large files that are gone or have changed since are left out")

_FILTERED = tally("filter", "No git filter was run, so these are as git stores them (for LFS, run `git lfs pull`)")


def check_target(folder: Path) -> None:
    with os_errors(f"use {folder}"):
        if ".git" in Path(os.path.realpath(folder)).parts:
            raise DshError(f"{folder} is within a repository's .git.", hint="Name a new or empty folder elsewhere.")
        if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
            raise DshError(f"{folder} is not an empty folder.", hint="Name a new or empty one: nothing is overwritten.")


def build(
    state: Workspace, content: Content, folder: Path, nearby: Sequence[Path] = (), *, trusted: bool = True
) -> tuple[Note, ...]:
    """Unless `trusted`, nothing is taken from a place just because the state names it."""
    check_target(folder)
    for path in [*(change.path for change in state.changes), *([] if state.cwd == "." else [state.cwd])]:
        if not paths.is_plain(path):
            raise _refusal(path)
    report = shortcomings(state)
    originals = [Path(state.root), *nearby] if trusted else nearby
    with os_errors(f"build the workspace in {folder}"), _staging(folder) as tree:
        links = [change.path for change in state.changes if change.file and change.file.link]
        if state.git:
            kept = list(objects.parse(b"".join(content(layer.COMMITS)))) if state.git.commits else []
            git = clone(tree, state.root, state.git, kept, report, nearby, trusted=trusted)
            links += _survey(git, report)
            _mend_line_ends(git, state)
            _stage(git, state.changes, content)
        for change in state.changes:
            if not (change.file and change.file.reference):
                _remove(tree, change.path)
        for change in state.changes:
            if change.file and change.file.reference:
                _copy_reference(tree, change.path, change.file, originals, report)
            elif change.file:
                _write(tree, change.path, change.file, content(layer.file_name(change.path)))
        _remove_escaping(tree, links, report)
        (tree / state.cwd).mkdir(parents=True, exist_ok=True)
    return report.notes


def _refusal(path: str) -> DshError:
    message = f"The kept workspace has the path {path!r}, which could lead out of its folder or into .git."
    return DshError(message, hint="Nothing was built. Restore it without `--workspace`.")


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A folder that exists is filled and not replaced: it may be a shell's cwd, or a mount point."""
    folder = folder.resolve()
    existed, made = folder.exists(), [parent for parent in folder.parents if not parent.exists()]
    tree = (folder if existed else folder.parent) / f".dsh-building-{secrets.token_hex(8)}"
    moved = []
    try:
        tree.mkdir(parents=True)
        yield tree
        if not existed:
            tree.rename(folder)
            return
        for entry in list(tree.iterdir()):
            if os.path.lexists(folder / entry.name):
                check_target(folder)
            moved.append(entry.rename(folder / entry.name))
        tree.rmdir()
    except BaseException:
        for entry in moved:
            entry.rename(tree / entry.name)
        shutil.rmtree(tree, ignore_errors=True)
        with suppress(OSError):
            for parent in made:
                parent.rmdir()
        raise


def _survey(git: GitRunner, report: Report) -> list[str]:
    """Notes the commit's filtered files, and returns its links."""
    listed = (os.fsdecode(entry).partition("\t") for entry in git.run("ls-files", "-sz").split(b"\0") if entry)
    modes = {path: about[:6] for about, _, path in listed}
    if any(path.endswith(".gitattributes") for path in modes):
        fields = git.run("check-attr", "-z", "--stdin", "filter", stdin=os.fsencode("\0".join(modes))).split(b"\0")
        for path, driver in zip(fields[::3], fields[2::3], strict=False):
            if driver not in (b"unspecified", b"unset"):
                report.count(_FILTERED, path.decode(errors="replace"))
    return [path for path, mode in modes.items() if mode == "120000"]


def _mend_line_ends(git: GitRunner, state: Workspace) -> None:
    """Git calls a file unchanged whose line ends differ from a checkout's. A kept checksum tells which it had."""
    changed = {change.path for change in state.changes}
    for path, wanted in (state.locks | state.touched).items():
        if not wanted or path in changed or paths.checksum(git.root, path) in (None, wanted):
            continue
        if (file := git.root / path).is_symlink():
            continue
        plain = file.read_bytes().replace(b"\r\n", b"\n")
        for data in (plain, plain.replace(b"\n", b"\r\n")):
            if hashlib.sha256(data).hexdigest() == wanted:
                file.write_bytes(data)
                # Entered anew, or git would take the other size for a change.
                entry = git.run("ls-files", "-sz", "--", f":(literal){path}")
                git.run("update-index", "-z", "--index-info", stdin=entry)


def _stage(git: GitRunner, changes: Iterable[Change], content: Content) -> None:
    algorithm = git.run("rev-parse", "--show-object-format").decode().strip()
    blobs, removed, added = {}, [], []
    for change in changes:
        if change.index == "removed":
            removed.append(f"0 {'0' * 2 * hashlib.new(algorithm).digest_size}\t{change.path}\0")
        elif (staged := change.staged) and not staged.reference:
            data = b"".join(content(layer.staged_name(change)))
            id_ = hashlib.new(algorithm, b"blob %d\0%b" % (len(data), data)).hexdigest()
            blobs[id_] = objects.Object(id_, b"blob", data)
            mode = "120000" if staged.link else "100755" if staged.mode & 0o100 else "100644"
            added.append(f"{mode} {id_}\t{change.path}\0")
    objects.add(git, list(blobs.values()), algorithm)
    if removed or added:
        git.run("update-index", "-z", "--index-info", stdin="".join(removed + added).encode())


def _remove(tree: Path, path: str) -> None:
    """With the folders that it leaves empty, as git would."""
    if paths.status(tree, path):
        (tree / path).unlink()
        with suppress(OSError):
            for parent in Path(path).parents[:-1]:
                (tree / parent).rmdir()


def _write(tree: Path, path: str, blob: Blob, chunks: Iterable[bytes]) -> None:
    if paths.passes_link(tree, path):
        raise _refusal(path)
    file = tree / path
    file.parent.mkdir(parents=True, exist_ok=True)
    if blob.link:
        if b"\0" in (target := b"".join(chunks)):
            raise _refusal(path)
        file.symlink_to(os.fsdecode(target))
        return
    with file.open("xb") as output:
        output.writelines(chunks)
    file.chmod(blob.mode)


def _copy_reference(tree: Path, path: str, blob: Blob, originals: Sequence[Path], report: Report) -> None:
    """The checksum is that of the copy, so a file that changes meanwhile is caught."""
    _remove(tree, path)
    for original in originals:
        found = None
        with suppress(OSError, ValueError):
            found = paths.status(original, path) if original.is_absolute() else None
        if found and found.st_size == blob.size:
            _write(tree, path, blob, paths.chunks(original / path))
            if paths.checksum(tree, path) == blob.sha256:
                return
            _remove(tree, path)
    report.count(_MISSING, path)


def _remove_escaping(tree: Path, links: list[str], report: Report) -> None:
    """Until none is left, since removing a link changes where those that pass through it lead."""
    while escaping := [path for path in dict.fromkeys(links) if _escapes(tree, path)]:
        for path in escaping:
            (tree / path).unlink()
            report.count(_LINK, paths.printable(path))


def _escapes(tree: Path, path: str) -> bool:
    if not paths.status(tree, path) or not (tree / path).is_symlink():
        return False
    end = Path(os.path.realpath(tree / path))
    return end != tree and not (end.is_relative_to(tree) and paths.is_plain(end.relative_to(tree).as_posix()))


_PROTOCOLS = "file:git:http:https:ssh"

# A URL, an absolute path, or ssh's `host:path`. Not an option, and not `helper::address`.
_REMOTE = re.compile(r"(?:(?:file|git|https?|ssh)://(?!-)|/|\w[\w.@-]*:(?!:|//))[^\x00-\x1f\x7f]*")


def clone(
    folder: Path,
    root: str,
    state: Repository,
    kept: Sequence[Object],
    report: Report,
    nearby: Sequence[Path],
    *,
    trusted: bool,
) -> GitRunner:
    """Checks the commit out in the empty `folder`. The repositories `nearby` may have its history."""
    if state.commit is not None and not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", state.commit):
        raise DshError(f"The kept workspace names {state.commit!r}, which is no commit.", hint="Use another snapshot.")
    algorithm = "sha256" if len(state.commit or "") == 64 else "sha1"
    GitRunner(folder).run("init", "-q", "--template=", f"--object-format={algorithm}")
    git = GitRunner(folder)  # Only now does a conditional include of the user's show its filters.
    for key, value, default in (("core.autocrlf", state.autocrlf, "false"), ("core.eol", state.eol, "native")):
        if git.config.get(key, default) != value:
            git.run("config", key, value)
    remote = state.remote if _REMOTE.fullmatch(state.remote or "") else None
    if remote:
        git.run("remote", "add", "--", "origin", remote)
    elif state.remote:
        report.add(Note("workspace-remote", f"The remote {state.remote!r} is no plain URL, and is unused.", "warning"))
    if state.branch:
        git.run("symbolic-ref", "HEAD", _branch(git, state.branch))
    if state.commit:
        objects.add(git, kept, algorithm)
        wanted = objects.parents_outside(kept) if kept else [state.commit]
        if trusted:
            sources, hint = _sources(root, remote, nearby, wanted), "or make the remote reachable"
        else:
            sources = _sources("", _as_spelled_in(nearby, remote), nearby, wanted)
            hint = f"or add --fetch to contact what this received snapshot names: {remote or root}"
        source = _obtain(git, state.commit, sources, wanted, f"Run this in an up-to-date clone, {hint}.")
        report.add(Note("workspace-cloned", f"Commit {state.commit[:12]} is from {source}."))
        git.run("update-ref", *([] if state.branch else ["--no-deref"]), "HEAD", state.commit)
        git.run("read-tree", "--reset", "-u", "HEAD", timeout=None)
    if remote and state.branch:
        git.attempt("branch", f"--set-upstream-to=origin/{state.branch}")
    return git


def _branch(git: GitRunner, name: str) -> str:
    if "\0" in name or git.attempt("check-ref-format", f"refs/heads/{name}") is None:
        raise DshError(f"The kept workspace names {name!r}, which is no branch.", hint="Use another snapshot.")
    return f"refs/heads/{name}"


def _as_spelled_in(nearby: Sequence[Path], remote: str | None) -> str | None:
    """The user's own address of that remote: a stranger's may have another port, protocol or user."""
    wanted = identity(remote)
    return next(
        (url for folder in nearby for url in urls_of(folder).values() if wanted and identity(url) == wanted), None
    )


def _sources(root: str, remote: str | None, nearby: Sequence[Path], wanted: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each place to fetch from, and which of its branches become the clone's remote ones."""
    recorded = [Path(root)] if Path(root).is_absolute() and os.path.lexists(Path(root, ".git")) else []
    for folder in dict.fromkeys((*recorded, *nearby)):
        # Another project's branches must not become the clone's. A clone that lags behind still spares a download.
        known = wanted and all(has_commit(folder, commit) for commit in wanted)
        if known or identity(remote) in remotes_of(folder) or (folder in recorded and not wanted):
            yield str(folder), "+refs/remotes/origin/*:refs/remotes/origin/*"
    if remote:
        yield remote, "+refs/heads/*:refs/remotes/origin/*"


def _obtain(git: GitRunner, commit: str, sources: Iterator[tuple[str, str]], wanted: Sequence[str], hint: str) -> str:
    """Returns where the commit came from. Kept commits that need nothing else spare a trip to the remote."""
    failures = []
    for source, branches in sources:
        if not source.startswith("/") and _is_whole(git, commit):
            break
        with suppress(GitFailed):  # The branches are a convenience; only the commit must come.
            _fetch(git, source, branches)
        try:
            if not _is_whole(git, commit):
                _fetch(git, source, *(wanted or [commit]))
        except GitFailed as error:
            failures.append(f" From {source}, {error.message}")
        if _is_whole(git, commit):
            return source
    if _is_whole(git, commit):
        return "the kept commits"
    message = f"Cannot build the workspace: commit {commit[:12]} needs history that is not kept.{''.join(failures)}"
    raise DshError(message, hint=hint)


def _fetch(git: GitRunner, source: str, *wanted: str) -> None:
    options = ("-q", "--update-shallow", "--no-recurse-submodules", "--no-write-fetch-head")
    git.run("fetch", *options, "--", source, *wanted, timeout=None, protocols=_PROTOCOLS)


def _is_whole(git: GitRunner, commit: str) -> bool:
    return git.attempt("rev-list", "--objects", "--quiet", f"{commit}^{{commit}}", "--not", "--all", "--") is not None
