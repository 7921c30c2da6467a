"""Brings a saved workspace's commits within reach of a checkout, and decides where the checkout's head goes.

The work is done in a scratch repository that borrows the checkout's objects. So the checkout gains nothing until the
plan is carried out, and a fetch does not see its settings, which can name programs.
"""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.ir.workspace import Repository, Workspace
from dsh_resume.workspace import objects, paths, rebuild
from dsh_resume.workspace.checkout import (
    BRANCHES,
    HEAD,
    Checkout,
    Entry,
    Refs,
    filters_among,
    ignored_among,
    joined,
    split,
)
from dsh_resume.workspace.git import COMMIT, GitRunner, remote_identity
from dsh_resume.workspace.objects import Object

WAY_OUT = "`dsh restore ID --workspace DIR` builds the conversation's files in a new folder."

_MAX_TIPS = 50


class Refused(DshError):
    """The checkout is in a state that would be harmed by a change, and is left as it is."""

    kind = "apply-refused"


class HeadMove(NamedTuple):
    """The refs `before` and `after`, and the commits that the head has `now` and `then`.

    `busy` is another working tree that has the conversation's branch, if the head stays where it is for that reason.
    """

    before: Refs
    after: Refs
    now: str | None
    then: str | None
    busy: str | None = None


class History:
    """The commits of a checkout, together with those of a saved workspace."""

    def __init__(self, scratch: Path, checkout: Checkout) -> None:
        """Make the scratch repository in the empty folder `scratch`."""
        self._checkout, self.tree = checkout, scratch
        GitRunner(scratch).run("init", "-q", "--template=", f"--object-format={checkout.algorithm}")
        self.git = GitRunner(scratch)
        (scratch / ".git/objects/info/alternates").write_bytes(os.fsencode(checkout.git_path("objects")) + b"\n")
        (scratch / ".git/info").mkdir()
        for name in ("shallow", "info/attributes", "info/exclude"):
            if (original := checkout.git_path(name)).is_file():
                shutil.copyfile(original, scratch / ".git" / name)
        for key in ("core.autocrlf", "core.eol"):
            if key in checkout.git.config:
                self.git.run("config", "--", key, checkout.git.config[key])
        listing = ("for-each-ref", "--sort=-committerdate", f"--count={_MAX_TIPS}", "--format=%(objectname)")
        tips = {*checkout.text(*listing, BRANCHES, "refs/remotes").split(), checkout.commit_of(HEAD)}
        self._tips = sorted(tip for tip in tips if tip)
        commands = "".join(f"create refs/had/{tip} {tip}\n" for tip in self._tips)
        self.git.run("update-ref", "--stdin", stdin=commands.encode())
        self._empty = self.git.run("hash-object", "-t", "tree", "--stdin").decode().strip()

    def receive(self, state: Workspace, content: rebuild.ReadFile, *, trusted: bool) -> None:
        """Add the state's commit: from the saved commits, and if they are not enough, from the checkout's remotes."""
        repository, checkout = state.git, self._checkout
        if repository is None or repository.commit is None:
            return
        if not COMMIT.fullmatch(repository.commit) or len(repository.commit) != len(self._empty):
            message = f"The stored workspace names {repository.commit!r}, which cannot be a commit of {checkout.root}."
            raise Refused(message, hint=WAY_OUT)
        if rebuild.has_history(self.git, repository.commit):
            return
        saved = list(objects.parse(b"".join(content(paths.COMMITS)))) if repository.commits else []
        objects.add(self.git, saved, checkout.algorithm)
        if rebuild.has_history(self.git, repository.commit):
            return
        sources = [rebuild.FetchSource(address, "+refs/heads/*:refs/fetched/*") for address in self._addresses(state)]
        if trusted and Path(state.root).is_absolute() and os.path.lexists(Path(state.root, ".git")):
            sources.insert(0, rebuild.FetchSource(state.root, "+refs/heads/*:refs/fetched/*"))
        needed = objects.parents_outside(saved) if saved else [repository.commit]
        hint = f"Nothing was changed. Run `git fetch` in {checkout.root}, and try again."
        rebuild.fetch_history(self.git, repository.commit, iter(sources), needed, hint)

    def move_head(self, target: Repository) -> HeadMove:
        """Return how the head gets to the target's branch and commit. A branch only ever gains commits."""
        checkout, commit = self._checkout, target.commit
        head, now = checkout.head(), checkout.commit_of(HEAD)
        is_detached = not head.startswith("refs/")
        branch = rebuild.branch_ref(self.git, target.branch) if target.branch else None
        before: Refs = checkout.refs(name for name in (HEAD, head, branch) if name and not COMMIT.fullmatch(name))
        if branch and branch != head and (busy := checkout.other_worktree_on(branch)):
            if now == commit:
                return HeadMove(before, before, now, now, busy)
            message = f"The conversation's branch {target.branch} is checked out in {busy}."
            raise Refused(message, hint=f"Nothing was changed. Give that folder to --cwd. Or {WAY_OUT}")
        tip = before[branch] if branch else now if is_detached else None
        if branch is None and tip and not self.is_ancestor(commit, tip):
            tip = None  # A detached head is no branch, and may go anywhere.
        then = self._later_of(tip, commit, target.branch)
        if tip is None and now and commit and self.git.attempt("merge-base", now, commit) is None:
            message = f"{checkout.root} has no history in common with the conversation's commit {commit[:12]}."
            raise Refused(message, hint=f"Nothing was changed. Give the project's folder to --cwd. Or {WAY_OUT}")
        if is_detached and not self.is_ancestor(now, then) and not checkout.text("for-each-ref", f"--contains={now}"):
            message = f"The head of {checkout.root} is detached at {head[:12]}, which no branch has."
            raise Refused(message, hint=f"Nothing was changed. Keep it with `git branch NAME`. Or {WAY_OUT}")
        after = before | ({HEAD: branch, branch: then} if branch else {HEAD: then or head})
        return HeadMove(before, after, now, then)

    def is_ancestor(self, earlier: str | None, later: str | None) -> bool:
        """Return whether a commit is in the history of another. `None` stands for the time before the first."""
        if earlier is None or earlier == later:
            return True
        return later is not None and self.git.attempt("merge-base", "--is-ancestor", earlier, later) is not None

    def between(self, earlier: str | None, later: str | None) -> list[str]:
        """Return the commits that `later` has and `earlier` lacks."""
        if later is None or later == earlier:
            return []
        return self.git.run("rev-list", later, *([f"^{earlier}"] if earlier else []), "--").decode().split()

    def present(self, commits: Iterable[str | None]) -> list[str | None]:
        """Return those of these commits that are within reach. `None` always is."""
        wanted = set(commits)
        request = "".join(f"{commit}\n" for commit in wanted if commit and COMMIT.fullmatch(commit))
        lines = self.git.run("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=request.encode()).decode()
        found = {line.removesuffix(" commit") for line in lines.splitlines()}
        return [commit for commit in wanted if commit is None or commit in found]

    def files(self, commit: str | None) -> dict[str, Entry]:
        """Return the files, links and submodules of a commit."""
        return {path: entry for path, entry in self.changes(None, commit).items() if entry}

    def changes(self, old: str | None, new: str | None) -> dict[str, Entry | None]:
        """Return what the commit `new` has at each path where it differs from `old`."""
        if old == new:
            return {}
        command = ("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none")
        fields = split(self.git.run(*command, old or self._empty, new or self._empty, "--"))
        records = zip(map(str.split, fields[::2]), fields[1::2], strict=True)
        return {path: None if kind == "D" else Entry(mode, new_id) for (_, mode, _, new_id, kind), path in records}

    def check_out(self, commit: str | None, names: Sequence[str]) -> None:
        """Write these files of a commit into `tree`, with the checkout's line ends."""
        if commit and names:
            self.git.run("read-tree", commit)
            self.git.run("checkout-index", "-fz", "--stdin", stdin=joined(names), timeout=None)

    def filters(self, commit: str | None, names: Iterable[str]) -> dict[str, str]:
        """Return the name of the filter of each of these paths to which a commit's attributes give one."""
        self.git.run("read-tree", commit or "--empty")
        return filters_among(self.git, names, "--cached")

    def ignored_under(self, rules: Mapping[str, bytes], names: Iterable[str]) -> set[str]:
        """Return those of these paths that would be ignored with these `.gitignore` files."""
        folder = self.tree / ".git/rules"
        folder.mkdir()
        (folder / ".git").write_bytes(b"gitdir: ..\n")
        for path, data in rules.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
        git = GitRunner(folder)
        git.run("read-tree", "--empty")
        return ignored_among(git, names)

    def hand_over(self, commit: str | None, blobs: Sequence[Object]) -> None:
        """Give the checkout's repository the objects that it lacks of a commit's history, and some blobs."""
        if commit and not rebuild.has_history(self._checkout.git, commit):
            revisions = "".join(f"{line}\n" for line in (commit, *(f"^{tip}" for tip in self._tips)))
            pack = self.git.run("pack-objects", "-q", "--revs", "--stdout", stdin=revisions.encode(), timeout=None)
            self._checkout.git.run("index-pack", "--stdin", stdin=pack, timeout=None)
        objects.add(self._checkout.git, blobs, self._checkout.algorithm)

    def _later_of(self, tip: str | None, commit: str | None, branch: str | None) -> str | None:
        if self.is_ancestor(tip, commit):
            return commit
        if self.is_ancestor(commit, tip):
            return tip
        raise Refused(
            f"Branch {branch} is at {str(tip)[:12]} in {self._checkout.root} and at {str(commit)[:12]} in the "
            "conversation, and each has commits that the other lacks.",
            hint=f"Nothing was changed, since a branch is only ever fast-forwarded. {WAY_OUT}",
        )

    def _addresses(self, state: Workspace) -> list[str]:
        """Return the checkout's own remotes, that of the state first. The state's address itself is never used."""
        wanted = remote_identity(state.git.remote if state.git else None)
        urls = (url for key, url in self._checkout.git.config.items() if key.startswith("remote."))
        addresses = (url if ":" in url else os.path.normpath(self._checkout.root / url) for url in urls)
        safe = filter(rebuild.SAFE_REMOTE.fullmatch, addresses)
        return sorted(safe, key=lambda address: remote_identity(address) != wanted)
