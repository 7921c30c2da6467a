"""The file changes between two kept workspace states."""

import tempfile
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path

from dsh_resume.ir import Report, Tally
from dsh_resume.ops.comparing.patches import LARGEST, PLAIN_MODE, FileDiff, Version, between
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.workspaces import KeptWorkspace
from dsh_resume.workspace import layer, objects
from dsh_resume.workspace.trees import Entry, Trees

NOT_COMPARED = Tally(
    "not-compared",
    "warning",
    "{which} is not compared: a snapshot left it out.",
    "{n} paths are not compared, as a snapshot left them out: {which}.",
)
ONE_SIDED = Tally(
    "one-side-unknown",
    "warning",
    "Outside git only touched files are kept. One snapshot knows nothing of {which}, which counts as absent there.",
    "Outside git only touched files are kept. One snapshot knows nothing of {which}, which count as absent there.",
)


class _Side:
    def __init__(self, kept: KeptWorkspace, trees: Callable[[], Trees]) -> None:
        self._kept, self._trees = kept, trees
        self.changes = {change.path: change.file for change in kept.state.changes}
        self.commit = kept.state.git.commit if kept.state.git else None

    @cached_property
    def committed(self) -> dict[str, Entry]:
        return self._trees().files(self.commit) if self.commit else {}

    def identity(self, path: str) -> object:
        """Equal on two sides only if the file is."""
        return self.changes[path] if path in self.changes else self.committed.get(path)

    def version(self, path: str) -> Version | None:
        if path not in self.changes:
            entry = self.committed.get(path)
            return entry and Version(self._trees().content(entry) if entry.size <= LARGEST else None, entry.mode)
        if (blob := self.changes[path]) is None:
            return None
        mode = "120000" if blob.link else "100755" if blob.mode & 0o100 else PLAIN_MODE
        return Version(self._kept.content(path) if blob.size <= LARGEST else None, mode)


def tree_changes(runtime: Runtime, old: KeptWorkspace, new: KeptWorkspace, report: Report) -> list[FileDiff]:
    """Of the files in the folder; what was staged is not compared. Raises `GitFailed` if a commit is out of reach."""
    with tempfile.TemporaryDirectory() as scratch:

        @cache
        def trees() -> Trees:
            kept = [each for side in (old, new) for each in _kept_commits(runtime, side)]
            algorithm = "sha256" if len(before.commit or after.commit or "") == 64 else "sha1"
            roots = dict.fromkeys([old.state.root, new.state.root, *map(str, (runtime.cwd, *runtime.cwd.parents))])
            return Trees(Path(scratch), roots, list({each.id: each for each in kept}.values()), algorithm)

        before, after = _Side(old, trees), _Side(new, trees)
        paths = {*before.changes, *after.changes}
        if before.commit != after.commit:
            paths |= {*before.committed, *after.committed}
        skipped = {each.path for side in (old, new) for each in side.state.skipped}
        for path in sorted(skipped):
            report.count(NOT_COMPARED, path)
        found = []
        for path in sorted(paths - skipped):
            if before.identity(path) != after.identity(path):
                found.append(between(path, before.version(path), after.version(path)))
                for state, side in ((old.state, before), (new.state, after)):
                    if state.git is None and path not in side.changes and path not in state.touched:
                        report.count(ONE_SIDED, path)
        return [each for each in found if each]


def _kept_commits(runtime: Runtime, kept: KeptWorkspace) -> Iterator[objects.Object]:
    if kept.state.git and kept.state.git.commits:
        yield from objects.parse(b"".join(runtime.store.chunks(kept.snapshot.id, layer.COMMITS, layer.LAYER)))
