"""The installed adapters, set up as the config says."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from dsh_resume.config import AdapterSettings
from dsh_resume.errors import DshError
from dsh_resume.errors import NotFound
from dsh_resume.errors import closest
from dsh_resume.errors import os_errors
from dsh_resume.errors import suggestion
from dsh_resume.errors import with_hint
from dsh_resume.ir import Head, Note, Report
from dsh_resume.sdk import Adapter, Setup
from dsh_resume.sdk.registry import installed_adapters, registered_names


class AdapterInfo(Struct, frozen=True):
    """An installed adapter. `version` is its reader's. `program` is the agent's executable, if that is installed."""

    name: str
    title: str
    version: int
    capabilities: tuple[str, ...]
    enabled: bool
    session_dir: str
    program: str | None
    tested_version: str | None


class AdapterRegistry:
    def __init__(self, sections: Mapping[str, AdapterSettings], config_file: Path, warnings: Report) -> None:
        self._config_file, self._warnings = config_file, warnings
        self._kinds = installed_adapters(warnings)
        self._names = {alias: name for name, kind in self._kinds.items() for alias in kind.aliases}
        self._names.update({name: name for name in self._kinds})
        self._sections = {name: AdapterSettings() for name in self._kinds}
        self._configured: dict[str, str] = {}
        self._made: dict[str, Adapter] = {}
        for name, section in sections.items():
            self._configure(name, section)

    def canonical(self, name: str) -> str:
        """An adapter's name for any of its aliases. A name that is not installed stays as it is."""
        return self._names.get(name.lower(), name)

    def get(self, name: str) -> Adapter:
        """The adapter that a user asked for; it must be installed and enabled."""
        adapter = self.installed(name)
        if adapter is None:
            raise NotFound(f"There is no adapter `{name}`.", hint=suggestion(name, self._names))
        if not self._sections[adapter.name].enabled:
            raise DshError(
                f"The {adapter.name} adapter is disabled in {self._config_file}.",
                hint=f"Set `adapters.{adapter.name}.enabled: true` there.",
            )
        return adapter

    def is_enabled(self, name: str) -> bool:
        return self._sections[name].enabled

    def installed(self, name: str) -> Adapter | None:
        """Even a disabled adapter reads the snapshots that were made with it."""
        name = self.canonical(name)
        if name in self._kinds and name not in self._made:
            section = self._sections[name]
            with adapter_errors(name, f"set up {self._kinds[name].title}"):
                self._made[name] = self._kinds[name](
                    Setup(Path.home(), os.environ, section.session_dir, section.options, _here())
                )
        return self._made.get(name)

    def chosen(self, name: str | None) -> list[Adapter]:
        """The one named, or else all that are enabled and work."""
        if name is not None:
            return [self.get(name)]
        adapters = []
        for each in (each for each, section in self._sections.items() if section.enabled):
            with self.tolerated(each):
                adapters.append(self.get(each))
        return adapters

    def even_disabled(self, name: str | None) -> list[Adapter]:
        """As `chosen`. Disabling an adapter must not hide its hooks and skills, or prevent their removal."""
        names = [name] if name else [each.name for each in self.describe()]
        return [self.installed(each) or self.get(each) for each in names]

    def describe(self) -> list[AdapterInfo]:
        found = []
        for name, section in self._sections.items():
            with self.tolerated(name), adapter_errors(name, f"look for {self._kinds[name].title}"):
                if adapter := self.installed(name):
                    found.append(_info(adapter, section))
        return found

    def check_session_dir(self, adapter: Adapter) -> None:
        """A configured folder that is not there is a mistake, unless the agent would make that very one."""
        with suppress(FileNotFoundError, NotADirectoryError):  # A search would take an unreadable one for empty.
            os.scandir(adapter.session_dir).close()
        folder = adapter.setup.session_dir
        if folder is None or folder.is_dir():
            return
        if folder.exists() or folder != type(adapter)(Setup(adapter.setup.home, adapter.setup.env)).session_dir:
            raise DshError(
                f"`adapters.{adapter.name}.session_dir` in {self._config_file} is {folder}, which is not a folder.",
                hint=f"Correct it, or remove it to use the place where {adapter.title} keeps its sessions.",
            )

    @contextmanager
    def tolerated(self, adapter: str | None = None) -> Iterator[None]:
        """A failure is a warning, so that the rest still works. The warning names `adapter`, if the fault is one's."""
        try:
            yield
        except DshError as error:
            whose = f"The {adapter} adapter: " if adapter and error.kind != AdapterFailed.kind else ""
            self._warnings.add(Note(error.kind, f"{whose}{with_hint(error)}", "warning"))

    def _configure(self, name: str, section: AdapterSettings) -> None:
        kind = self._kinds.get(self.canonical(name))
        if kind is None and name in registered_names():  # It failed to load, which is a warning already.
            return
        if kind is None:
            message = f"{self._config_file} has a section `adapters.{name}`, but there is no such adapter."
            if closest(name, self._names):
                raise DshError(message, hint=suggestion(name, self._names))
            self._warnings.add(Note("adapter-missing", message, "warning"))
            return
        for key in section.options:
            if key not in kind.options:
                raise DshError(
                    f"{self._config_file} has an unknown setting `adapters.{name}.{key}`.",
                    hint=suggestion(key, ["enabled", "session_dir", *kind.options]),
                )
        if (other := self._configured.setdefault(kind.name, name)) != name:
            raise DshError(
                f"{self._config_file} sets up one adapter twice, as `{other}` and as `{name}`.",
                hint="Merge the two sections.",
            )
        self._sections[kind.name] = section


class AdapterFailed(DshError):
    """An adapter raised what it should not."""

    kind = "adapter-failed"


@contextmanager
def adapter_errors(adapter: str, doing: str) -> Iterator[None]:
    """Around an adapter's code, which may be a stranger's. `DSH_RESUME_DEBUG=1` lets the traceback through."""
    try:
        with os_errors(doing):
            yield
    except (DshError, BrokenPipeError):
        raise
    except (Exception, SystemExit) as error:
        if os.environ.get("DSH_RESUME_DEBUG"):
            raise
        raise AdapterFailed(
            f"The {adapter} adapter failed to {doing}: {type(error).__name__}: {error}.",
            hint="Run it again with DSH_RESUME_DEBUG=1, and send the traceback to the adapter's authors.",
        ) from error


def newer_agent(adapter: Adapter | None, head: Head) -> Iterator[Note]:
    """A warning if the session was recorded by a release that the adapter was not tested with."""
    used, tested = head.environment.agent_version, adapter.tested_version if adapter else None
    if adapter and used and tested and _numbers(used) > _numbers(tested):
        message = (
            f"{adapter.title} {used} is newer than {tested}, the last that was tested; check the restored session."
        )
        yield Note("agent-newer", message, "warning")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)[:3]]


def _here() -> Path | None:
    """A folder that was deleted matters only to the commands that need it."""
    with suppress(OSError):
        return Path.cwd()
    return None


def _info(adapter: Adapter, section: AdapterSettings) -> AdapterInfo:
    return AdapterInfo(
        name=adapter.name,
        title=adapter.title,
        version=adapter.version,
        capabilities=tuple(sorted(adapter.capabilities)),
        enabled=section.enabled,
        session_dir=str(adapter.session_dir),
        program=adapter.program(),
        tested_version=adapter.tested_version,
    )
