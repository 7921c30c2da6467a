"""Provides what every command works with: the settings, the store and the adapters, each opened when first needed."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

from dsh_resume.config import Folders, load_settings
from dsh_resume.errors import DshError
from dsh_resume.ir import Report
from dsh_resume.ops.guard import warn_on_error, warning_of
from dsh_resume.ops.registry import AdapterRegistry
from dsh_resume.sdk import Setup
from dsh_resume.system.user import User

if TYPE_CHECKING:
    from dsh_resume.ops.held import Holder
    from dsh_resume.store import Store

StrPath = str | PathLike[str]

Progress = Callable[[str, int, int], None]
"""Is called with the current task, the number of finished items and their total. Both are 0 if they are not known."""


class Runtime:
    """Holds the settings, the store and the adapters of one user in one folder.

    Use it in a `with` block, and from one OS thread. `cwd`, `home` and `env` are by default this process's. git and the
    S3 client always see the process's environment. `warnings` collects the notes that concern the set-up rather than
    one session, such as a broken plugin.
    """

    def __init__(
        self,
        *,
        cwd: StrPath | None = None,
        home: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        progress: Progress = lambda _doing, _done, _total: None,
    ) -> None:
        self.user = User.of(home, env)
        self.home, self.env = self.user
        self._cwd = None if cwd is None else self.user.expand(cwd)
        self.progress = progress
        self.warnings = Report()
        self.holder: Holder | None = None
        self.folders = Folders.find(self.user)
        self.settings = load_settings(self.folders.config_file, self.user)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "store" in vars(self):
            self.store.close()

    @property
    def store_path(self) -> Path:
        return self.settings.storage.path or self.folders.data / "store"

    @property
    def has_store(self) -> bool:
        """Whether the store's folder exists, which is known without importing the store."""
        return os.path.exists(self.store_path)  # noqa: PTH110 (never raises)

    @property
    def undo_path(self) -> Path:
        """The folder in which `--apply` saves what it changes in a checkout."""
        return self.folders.data / "undo"

    @cached_property
    def store(self) -> "Store":
        from dsh_resume.store import Store

        storage = self.settings.storage
        store = Store(self.store_path, compression=storage.compression, incremental=storage.incremental)
        store.on_unlisted = lambda error: self.warnings.add(warning_of(error))
        return store

    def outputs_path(self, session_id: str) -> Path:
        """Return the folder for a restored session's long tool outputs, if its agent has no folder for them."""
        return self.folders.data / "outputs" / session_id

    @cached_property
    def adapters(self) -> AdapterRegistry:
        cwd = None
        with suppress(DshError):  # A folder that was deleted matters only to the commands that need it.
            cwd = self.cwd
        setup = Setup(self.home, self.env, cwd=cwd)
        return AdapterRegistry(self.settings.adapters, self.folders.config_file, setup, self.warnings)

    @cached_property
    def cwd(self) -> Path:
        try:
            return self._cwd.resolve(strict=True) if self._cwd else Path.cwd()
        except OSError as error:
            problem = f"There is no folder {self._cwd}." if self._cwd else "The current folder no longer exists."
            raise DshError(problem, hint="Change to one that exists.") from error

    def path(self, typed: StrPath) -> Path:
        """Return the absolute path that the user means by one that may be relative, or start with `~`."""
        path = self.user.expand(typed)
        return path if path.is_absolute() else self.cwd / path

    def now(self) -> datetime:
        return datetime.now(UTC)

    def warn_on_error(self, adapter: str | None = None) -> AbstractContextManager[None]:
        """Turn a failure in the block into a warning, which names `adapter` if the fault is one adapter's."""
        return warn_on_error(self.warnings, adapter)


@contextmanager
def using(runtime: Runtime | None) -> Iterator[Runtime]:
    """Yield the caller's runtime, or else a new one for this call, whose warnings are issued as Python warnings."""
    if runtime is not None:
        yield runtime
        return
    with Runtime() as temporary:
        yield temporary
    for note in temporary.warnings.notes:
        warnings.warn(note.message, stacklevel=4)
