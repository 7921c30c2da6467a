"""Makes a repository at a state's commit. All that the state says is data: it may come from a stranger."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dsh_resume.errors import DshError
from dsh_resume.ir import Note, Report
from dsh_resume.ir.workspace import Repository
from dsh_resume.workspace import objects
from dsh_resume.workspace.addresses import identity
from dsh_resume.workspace.git import has_commit, remotes_of, urls_of
from dsh_resume.workspace.objects import Object
from dsh_resume.workspace.plumbing import GitFailed, Plumbing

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
) -> Plumbing:
    """Checks the commit out in the empty `folder`. The repositories `nearby` may have its history."""
    if state.commit is not None and not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", state.commit):
        raise DshError(f"The kept workspace names {state.commit!r}, which is no commit.", hint="Use another snapshot.")
    algorithm = "sha256" if len(state.commit or "") == 64 else "sha1"
    Plumbing(folder).run("init", "-q", "--template=", f"--object-format={algorithm}")
    git = Plumbing(folder)  # Only now does a conditional include of the user's show its filters.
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


def _branch(git: Plumbing, name: str) -> str:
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


def _obtain(git: Plumbing, commit: str, sources: Iterator[tuple[str, str]], wanted: Sequence[str], hint: str) -> str:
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


def _fetch(git: Plumbing, source: str, *wanted: str) -> None:
    options = ("-q", "--update-shallow", "--no-recurse-submodules", "--no-write-fetch-head")
    git.run("fetch", *options, "--", source, *wanted, timeout=None, protocols=_PROTOCOLS)


def _is_whole(git: Plumbing, commit: str) -> bool:
    return git.attempt("rev-list", "--objects", "--quiet", f"{commit}^{{commit}}", "--not", "--all", "--") is not None
