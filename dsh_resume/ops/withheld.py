"""Tells which sessions no cache may hold: those that were forgotten, and those of the projects under `exclude`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import PurePath

from dsh_resume.errors import DshError
from dsh_resume.ops.runtime import Runtime
from dsh_resume.system.paths import comparable


class Withheld:
    """Answers for the length of one command. The store is asked once, and only if that is needed."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def holds(self, adapter: str, session_id: str, cwd: str | None) -> bool:
        return is_excluded(cwd, self._runtime.settings.exclude) or self._is_forgotten(adapter, session_id)

    @cached_property
    def _is_forgotten(self) -> Callable[[str, str], bool]:
        if self._runtime.has_store:
            with suppress(DshError):  # Whatever needs the store reports that it is unusable.
                return self._runtime.store.forgotten_test()
        return lambda _adapter, _session_id: False


def is_excluded(cwd: str | None, patterns: Sequence[str]) -> bool:
    """Return whether a pattern matches the project's folder or one above it, by its whole path or by its name."""
    return bool(cwd and patterns and _matches(cwd, tuple(patterns)))


@lru_cache(maxsize=4096)  # Many sessions share a folder.
def _matches(cwd: str, patterns: tuple[str, ...]) -> bool:
    project = PurePath(comparable(cwd))
    folders = [project, *project.parents]
    texts = [text for folder in folders for text in (str(folder), folder.name)]
    return any(text == pattern or fnmatchcase(text, pattern) for pattern in map(comparable, patterns) for text in texts)
