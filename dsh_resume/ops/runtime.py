"""What every use case works with: the settings, the store and the adapters, each opened when first needed."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from dsh_resume.config import Folders, load_settings
from dsh_resume.errors import DshError, with_hint
from dsh_resume.ir import Note, Report
from dsh_resume.ops.registry import AdapterRegistry

if TYPE_CHECKING:
    from dsh_resume.store import Store

Progress = Callable[[str, int, int], None]
"""Called with what is being done, and how many of how many are finished; 0 of 0 if that is not known."""


class Runtime:
    """`warnings` collects what concerns the set-up rather than one session, such as a broken plugin."""

    def __init__(self, progress: Progress = lambda _doing, _done, _total: None) -> None:
        self.progress = progress
        self.warnings = Report()
        self.folders = Folders.find()
        self.settings = load_settings(self.folders.config_file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "store" in vars(self):
            self.store.close()

    @property
    def store_path(self) -> Path:
        return self.settings.storage.path or self.folders.data / "store"

    @cached_property
    def store(self) -> "Store":
        from dsh_resume.store import Store

        storage = self.settings.storage
        store = Store(self.store_path, compression=storage.compression, incremental=storage.incremental)
        store.on_unlisted = lambda error: self.warnings.add(Note(error.kind, with_hint(error), "warning"))
        return store

    def outputs_path(self, session_id: str) -> Path:
        """For the large outputs of a written session whose agent has no place for them."""
        return self.folders.data / "outputs" / session_id

    @cached_property
    def agents(self) -> AdapterRegistry:
        return AdapterRegistry(self.settings.adapters, self.folders.config_file, self.warnings)

    @cached_property
    def cwd(self) -> Path:
        try:
            return Path.cwd()
        except OSError as error:
            raise DshError("The current folder no longer exists.", hint="Change to one that does.") from error

    def now(self) -> datetime:
        return datetime.now(UTC)
