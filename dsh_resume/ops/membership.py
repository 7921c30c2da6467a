"""Decides which sessions belong to a project. Every command that speaks of "this project" asks here.

A project is a repository with its worktrees and clones, or else one folder. A matching name alone never counts.

For a session that ran at another path, the first evidence that applies decides: `path_map`; the folder's own id, which
survives a rename; the git remote, if both have one; and a shared commit, which a shallow clone may lack. The same
evidence leaves out the sessions of another project that was at this path before.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

from dsh_resume.ops.places import NO_FACTS, Facts, Place
from dsh_resume.ops.runtime import Runtime
from dsh_resume.system.identity import birth_time, folder_id
from dsh_resume.system.paths import has_one_spelling, is_absolute, real_path
from dsh_resume.workspace import git
from dsh_resume.workspace.environment import is_folder_here
from dsh_resume.workspace.repository import Repositories, Repository, upstream_of

K = TypeVar("K")

BY_FOLDER = "its folder"
"""The link of a session whose recorded folder is, or was, in one of the project's working trees."""

BY_MOVE = "being the same folder at a new path"

AGENT_WORKTREE = re.compile(r"(?<![^/])\.(?:[\w-]+/)?worktrees/[^/]+")
"""Matches where in a repository agents put their worktrees, such as `.claude/worktrees/NAME`."""

_HOME = re.compile(r"/root|(?:/home|(?:[A-Za-z]:)?/Users)/[^/]+")


class MappedFolder(NamedTuple):
    folder: str
    found_by: str


def mapped_folder(runtime: Runtime, recorded: str | None) -> MappedFolder | None:
    """Return the folder that the longest matching entry of `path_map` gives."""
    if not (recorded and runtime.settings.path_map):
        return None
    from dsh_resume.convert.paths import normal_form, path_below

    for old, new in sorted(runtime.settings.path_map.items(), key=lambda entry: -len(normal_form(entry[0]))):
        if (relative := path_below(recorded, old)) is not None:
            return MappedFolder(str(new / relative), f"the `path_map` entry for {old}")
    return None


class Project:
    """The project around a folder, for the length of one command. Git runs at most twice, and only for commits."""

    def __init__(self, runtime: Runtime, folder: str | Path) -> None:
        self._runtime = runtime
        self._repositories = Repositories(runtime.home)
        self._real, self._upstream = cache(self._real_path), cache(upstream_of)
        self._link, self._is_gone = cache(self._find_link), cache(lambda folder: not is_folder_here(folder))
        self._real_parent: Callable[[str], str] = cache(real_path)
        self._places: list[Place] = []
        self._has_commit: dict[str, bool | None] = {}
        self.folder = real_path(folder)
        self.repository = self._repositories.around(self.folder)
        self.root = self.repository.root if self.repository else self.folder

    def search_folders(self) -> list[Path]:
        """Return the folder and those above it up to the root, and the same folders in the other worktrees."""
        relative = Path(self.folder).relative_to(self.root)
        return [root / folder for root in self._roots for folder in (relative, *relative.parents)]

    def members(self, places: Mapping[K, Place], others: Iterable[Place] = ()) -> set[K]:
        """Return the keys of the places that belong to the project. `others` may tell more about their folders."""
        completed = self.completed(list(places.values()), others)
        return {key for key, place in zip(places, completed, strict=True) if self.link(place)}

    def named_members(self, places: Mapping[K, Place], typed: str, others: Iterable[Place] = ()) -> set[K]:
        """Return what `--project DIR` selects: the members, and outside a repository all that ran below the folder."""
        from dsh_resume.convert.paths import path_below

        def is_below(cwd: str) -> bool:
            mapped = mapped_folder(self._runtime, cwd)
            folders = [cwd, mapped.folder] if mapped else [cwd]
            return any(path_below(folder, top) is not None for folder in folders for top in tops)

        tops = {typed, os.path.normpath(self._runtime.path(typed)), self.folder}
        if self._is_gone(self.folder):
            return {key for key, place in places.items() if place.cwd and is_below(place.cwd)}
        members = self.members(places, others)
        if self.repository is None:
            members |= {key for key, (cwd, *_) in places.items() if cwd and is_below(cwd) and not self.holds(cwd)}
        return members

    def link(self, place: Place) -> str | None:
        """Return what shows that a session belongs to the project, or `None` if it does not."""
        is_older = bool(place.facts.commit) and not place.received and place.active < self._born
        return self._link(place.cwd, place.facts, place.received, is_older)

    def lacks_facts(self, places: Iterable[Place]) -> bool:
        """Return whether only other sessions can tell if one of these belongs here, since its folder is gone."""
        return self.repository is not None and any(
            place.facts == NO_FACTS and place.cwd and self._is_gone(place.cwd) and not self.holds(place.cwd)
            for place in places
        )

    def holds(self, folder: str) -> bool:
        """Return whether a folder is the project's own, or lies in one of its working trees. It need not exist."""
        real = self._real(folder)
        if self.repository is None or real is None:
            return real == self.root
        other = self._repositories.around(real)
        if other and other.common_dir == self.repository.common_dir:
            return True
        if other and not self._is_gone(other.common_dir):
            return False
        # Git still lists a worktree that was deleted by hand, or that lost its link when the repository was moved.
        return any(real == root or real.startswith(root + os.sep) for root in self._roots)

    def checkout_of(self, folder: str) -> Repository | None:
        """Return the repository on this machine in which a recorded folder lies or lay."""
        real = self._real(folder)
        return self._repositories.around(real) if real else None

    def moved_root(self, facts: Facts) -> str | None:
        """Return the working tree, or the plain folder, that is the very one in which the facts were seen."""
        return self._roots_by_id.get(facts.folder_id) if facts.folder_id else None

    def is_own_repository(self, facts: Facts) -> bool:
        """Return whether the facts were seen in this very repository, in any worktree, rather than in a clone."""
        return bool(facts.repository_id and self.repository and facts.repository_id == self.repository.id)

    def subfolder_of(self, place: Place) -> str:
        """Return where in the project a session ran. Unless that was recorded, the end of a gone path may tell."""
        cwd, subfolder = place.cwd or "", place.facts.subfolder
        if subfolder is not None or place.received or os.path.basename(cwd) == os.path.basename(self.root):
            return subfolder or ""
        for top in reversed(list(self._gone_parents(cwd))):
            if is_folder_here(os.path.join(self.root, subfolder := _below(cwd, top))):
                return subfolder
        return ""

    def completed(self, places: Sequence[Place], others: Iterable[Place]) -> list[Place]:
        """Return the places, each with the facts of another session in its folder where those are better.

        Claude Code and pi record none, and a capture that comes late may find the folder gone, or another in its place.
        """
        self._places = [*places, *others]
        by_folder: dict[tuple[str, bool], list[Place]] = {}
        for place in self._places:
            if place.cwd:
                by_folder.setdefault((place.cwd, place.received), []).append(place)
        better: dict[Place, Facts] = {}
        by_top: dict[tuple[str, bool], Facts] = {}
        for (cwd, received), group in by_folder.items():
            if not (known := [place for place in group if place.facts != NO_FACTS]):
                continue
            if not received:  # Those that were received may be of different machines.
                better.update(_facts_seen_sooner(group))
            if self._is_gone(cwd):
                last = max(known, key=attrgetter("active"))
                better.update({place: last.facts for place in group if place.facts == NO_FACTS and place not in better})
                if last.facts.remote or last.facts.commits or last.facts.repository_id:
                    subfolder = f"/{self.subfolder_of(last)}"
                    top = cwd[: -len(subfolder)] if cwd.replace(os.sep, "/").endswith(subfolder) else cwd
                    if top == cwd or (top, received) not in by_top:
                        by_top[top, received] = last.facts
        for key, group in by_folder.items() if by_top else ():
            if group[0].facts == NO_FACTS and group[0] not in better and (facts := self._facts_above(*key, by_top)):
                better.update(dict.fromkeys(group, facts))
        return [place._replace(facts=better[place]) if place in better else place for place in places]

    def _facts_above(self, cwd: str, received: bool, by_top: Mapping[tuple[str, bool], Facts]) -> Facts | None:
        """Return the facts of the gone repository that held `cwd`, if this one has that subfolder too."""
        if not self._is_gone(cwd):
            return None
        top = next((top for top in (cwd, *self._gone_parents(cwd)) if (top, received) in by_top), None)
        if top is None:
            return None
        subfolder = _below(cwd, top)
        here = os.path.join(self.root, subfolder)
        if AGENT_WORKTREE.match(subfolder) or (is_folder_here(here) and self.holds(here)):
            return by_top[top, received]._replace(subfolder=subfolder)
        return None

    def _real_path(self, folder: str) -> str | None:
        """Return a recorded folder without links, or `None` if it is no absolute path of this system."""
        parent, name = os.path.split(folder)
        with suppress(OSError, ValueError):
            if not is_absolute(folder):
                return None
            if not has_one_spelling(name) or os.path.islink(folder):
                return real_path(folder)
            return os.path.join(self._real_parent(parent), name)  # Most projects share their parent with others.
        return None

    def _gone_parents(self, folder: str) -> Iterator[str]:
        while (parent := os.path.dirname(folder)) not in (folder, "") and self._is_gone(parent):
            yield (folder := parent)

    def _find_link(self, cwd: str | None, facts: Facts, received: bool, is_older: bool) -> str | None:
        if cwd is None:
            return None
        if mapped := mapped_folder(self._runtime, cwd):
            if self.holds(mapped.folder) or self.is_clone(self.checkout_of(mapped.folder)):
                return mapped.found_by
            if is_folder_here(mapped.folder) and (received or not self.holds(cwd)):
                return None
        if self._is_in_home_repository(cwd, facts):
            facts = Facts(folder_id=facts.folder_id)
        if self.holds(cwd):
            return None if self._is_of_predecessor(cwd, facts, received=received, is_older=is_older) else BY_FOLDER
        if self.moved_root(facts):
            return BY_MOVE
        return self._link_by_git(cwd, facts) if self.repository else None

    def _link_by_git(self, cwd: str, facts: Facts) -> str | None:
        """Return what links the project to a session that ran outside its working trees."""
        assert self.repository
        if self.is_own_repository(facts):
            return "being the same repository"
        remote, ours, checkout = self._upstream(facts.remote), self.repository.remote, self.checkout_of(cwd)
        if remote and remote == ours:
            return f"the git remote {facts.remote}"
        if checkout and self._ran_in(checkout, facts):
            if self.is_clone(checkout):
                return "being a clone of the same repository"
            remote = checkout.remote or remote
        elif remote in self.repository.remotes:
            return f"the git remote {facts.remote}"
        if _may_be_one(remote, ours) and self._has_history(facts.commits, facts.remote):
            return "the git history that they share"
        return None

    def _ran_in(self, checkout: Repository, facts: Facts) -> bool:
        """Return whether a session ran in the repository that is now at its path, as far as its facts tell."""
        if facts.folder_id:
            return facts.repository_id == checkout.id or facts.folder_id == folder_id(checkout.root)
        remote = self._upstream(facts.remote)
        return remote is None or remote in checkout.remotes

    def is_clone(self, other: Repository | None) -> bool:
        """Return whether another repository on this machine has the same remote or, for want of one, history."""
        ours = self.repository
        if ours is None or other is None:
            return False
        if other.remote in ours.remotes and ours.remote in other.remotes:
            return True
        if not _may_be_one(other.remote, ours.remote) or other.early_commit is None:
            return False
        return bool(self._has_history([other.early_commit], None))

    def _is_of_predecessor(self, cwd: str, facts: Facts, *, received: bool, is_older: bool) -> bool:
        """Return whether a session at one of the project's paths ran in another project that was there then.

        It `is_older` if it ended before this repository was made.
        """
        ours = self.repository
        if facts == NO_FACTS or self.is_own_repository(facts):
            return False
        if facts.folder_id and not facts.repository_id:
            return not self.moved_root(facts) and _has_sibling(self._real(cwd) or cwd, facts.folder_id)
        if ours is None:
            return bool(facts.folder_id) and not self.moved_root(facts)
        remote = self._upstream(facts.remote)
        if remote in ours.remotes:
            return False
        if not _may_be_one(remote, ours.remote):
            # Only a repository that is still the same one can have had its remote changed.
            return received or bool(facts.repository_id) or self._has_history(facts.commits, facts.remote) is False
        # A commit alone may have been rebased away, or never pushed.
        is_telling = facts.root_commit or (facts.commit and (remote or is_older))
        return bool(is_telling) and self._has_history(facts.commits, facts.remote) is False

    def _is_in_home_repository(self, cwd: str, facts: Facts) -> bool:
        """Return whether git facts are those of a home folder's dotfiles, which say nothing of a folder below it."""
        home = self._repositories.home
        if facts.subfolder:
            top = cwd.replace("\\", "/").removesuffix(f"/{facts.subfolder}")
            if top == home or _HOME.fullmatch(top):
                return True
        if not (self._home_is_repository and facts.remote and cwd.startswith(home + os.sep)):
            return False
        return not self._is_gone(cwd) and self.checkout_of(cwd) is None

    def _has_history(self, commits: Sequence[str], remote: str | None) -> bool | None:
        """Return whether the repository has one of the commits, or `None` if it cannot tell.

        Git is asked about those of all sessions at once: once for the sessions with a remote, and once for the others.
        """
        assert self.repository
        if any(commit not in self._has_commit for commit in commits):
            alike = [place for place in self._places if bool(place.facts.remote) == bool(remote)]
            wanted = {*commits, *(commit for place in alike for commit in place.facts.commits)}
            if not remote:
                wanted |= self._early_commits()
            found = git.commits_among(Path(self.root), wanted - self._has_commit.keys())
            absent = None if found is None or self.repository.is_shallow else False
            self._has_commit = {commit: commit in (found or ()) or absent for commit in wanted} | self._has_commit
        answers = {self._has_commit[commit] for commit in commits}
        return True in answers or (None if None in answers else False)

    def _early_commits(self) -> set[str]:
        """Return a commit of each repository here in which a session ran, unless its remote rules it out."""
        recorded = {place.cwd for place in self._places if place.cwd}
        mapped = {mapped.folder for cwd in recorded if (mapped := mapped_folder(self._runtime, cwd))}
        checkouts = filter(None, map(self.checkout_of, recorded | mapped))
        remote = self.repository.remote if self.repository else None
        alike = (checkout for checkout in checkouts if _may_be_one(checkout.remote, remote))
        return {checkout.early_commit for checkout in alike if checkout.early_commit}

    @cached_property
    def _born(self) -> float:
        return (birth_time(self.repository.common_dir) or 0) / 1e9 if self.repository else 0

    @cached_property
    def _roots(self) -> list[str]:
        if self.repository is None:
            return [self.root]
        return [root for root in self.repository.worktrees if root != self._repositories.home]

    @cached_property
    def _roots_by_id(self) -> dict[str | None, str]:
        return {folder_id(root): root for root in self._roots if self.holds(root)}

    @cached_property
    def _home_is_repository(self) -> bool:
        return os.path.lexists(os.path.join(self._repositories.home, ".git"))


def _facts_seen_sooner(group: Sequence[Place]) -> Iterator[tuple[Place, Facts]]:
    """Yield each place of one folder with the facts of a session that ran later, if those were seen before its own."""
    soonest: Place | None = None
    for _, equals in groupby(sorted(group, key=attrgetter("active"), reverse=True), attrgetter("active")):
        later = soonest
        for place in equals:
            is_known = place.facts != NO_FACTS
            if later and (not is_known or (later.seen < place.seen and _may_differ(later.facts, place.facts))):
                yield place, later.facts
            if is_known and (soonest is None or place.seen < soonest.seen):
                soonest = place


def _may_differ(one: Facts, other: Facts) -> bool:
    """Return whether two sets of facts about one path may be those of different projects."""
    if one.folder_id and other.folder_id:
        return one.folder_id != other.folder_id
    return one.remote != other.remote if one.remote or other.remote else one.commit != other.commit


def _may_be_one(remote: str | None, other: str | None) -> bool:
    """Return whether shared history shows two repositories to be one: their remotes must not say otherwise.

    A host such as `work` or `github.com-work` is an alias from the config of ssh or git, and may stand for any other.
    """
    if remote is None or other is None:
        return True
    (host, _, path), (other_host, _, other_path) = sorted((remote.partition("/"), other.partition("/")))
    is_alias = "." not in host or "." not in other_host or other_host.startswith(f"{host}-")
    return bool(host) and path == other_path and is_alias


def _below(folder: str, top: str) -> str:
    """Return what follows `top` in a folder's path, with `/` between its parts as git has it."""
    return folder[len(top) + 1 :].replace(os.sep, "/")


def _has_sibling(folder: str, wanted: str) -> bool:
    """Return whether the folder with this id lies beside `folder`, as after `mv notes notes-old`."""
    with suppress(OSError), os.scandir(os.path.dirname(folder)) as entries:
        return any(entry.is_dir(follow_symlinks=False) and folder_id(entry.path) == wanted for entry in entries)
    return False
