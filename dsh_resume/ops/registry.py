"""Loads the installed adapters, and sets them up as the config says."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from dsh_resume.config import AdapterSettings
from dsh_resume.errors import DshError, NotFound, closest, os_errors, suggestion
from dsh_resume.ir import Head, Note, Report
from dsh_resume.ops.guard import adapter_errors, guarded, warn_on_error
from dsh_resume.sdk import Adapter, Setup
from dsh_resume.sdk.registry import declared_traces, load_adapter, registered_adapters


class AdapterInfo(Struct, frozen=True):
    """An installed adapter. `version` is that of its reader. `program` is the agent's executable, if it is on PATH."""

    name: str
    title: str
    version: int
    capabilities: tuple[str, ...]
    enabled: bool
    session_dir: str
    program: str | None
    tested_version: str | None


class AdapterRegistry:
    """Imports an adapter when it is first asked for, sets it up as the config says, and guards it."""

    def __init__(
        self, sections: Mapping[str, AdapterSettings], config_file: Path, setup: Setup, warnings: Report
    ) -> None:
        self._config_file, self._setup, self._warnings = config_file, setup, warnings
        self._entries = registered_adapters()
        self._sections = {name: AdapterSettings() for name in self._entries}
        self._section_names: dict[str, str] = {}
        self._classes: dict[str, type[Adapter] | None] = {}
        self._adapters: dict[str, Adapter] = {}
        for name, section in sections.items():
            self._configure(name, section)

    def canonical(self, name: str) -> str:
        """Return an adapter's name for any of its aliases. A name that is not installed is returned as it is."""
        if name.lower() in self._entries:
            return name.lower()
        return self._names_by_alias().get(name.lower(), name)

    def get(self, name: str) -> Adapter:
        """Return the adapter that a user asked for; it must be installed and enabled."""
        adapter = self.installed(name)
        if adapter is None:
            raise NotFound(f"There is no adapter `{name}`.", hint=suggestion(name, self._names_by_alias()))
        if not self.is_enabled(adapter.name):
            raise DshError(
                f"The {adapter.name} adapter is disabled in {self._config_file}.",
                hint=f"Set `adapters.{adapter.name}.enabled: true` there.",
            )
        return adapter

    def is_enabled(self, name: str) -> bool:
        return self._sections[name].enabled

    def installed(self, name: str) -> Adapter | None:
        """Return the adapter even if it is disabled: it still reads the snapshots that were made with it."""
        name = self.canonical(name)
        if name not in self._adapters and (adapter_class := self._class(name)):
            section = self._sections[name]
            setup = structs.replace(self._setup, session_dir=section.session_dir, options=section.options)
            self._adapters[name] = self._instance(adapter_class, setup)
        return self._adapters.get(name)

    def select(self, name: str | None, only: Callable[[str], bool] | None = None) -> list[Adapter]:
        """Return the named adapter, or else all that are enabled and work. Those that `only` refuses stay unloaded."""
        if name is not None:
            return [self.get(name)]
        adapters: list[Adapter] = []
        for enabled_name in filter(only, filter(self.is_enabled, self._entries)):
            with warn_on_error(self._warnings, enabled_name):
                if adapter := self.installed(enabled_name):
                    adapters.append(adapter)
        return adapters

    def may_have_sessions(self, name: str, folders: Sequence[Path]) -> bool:
        """Return false if the agent has left none of its declared traces, in the home or in these project folders."""
        section = self._sections[name]
        if section.session_dir or section.options:
            return True
        traces = declared_traces(name, self._entries[name])
        folders = [self._setup.cwd or self._setup.home, *folders]
        return traces is None or any(_is_found(trace, self._setup, folders) for trace in traces)

    def select_including_disabled(self, name: str | None) -> list[Adapter]:
        """Return what `select` would, and disabled adapters, whose hooks and skills must stay visible and removable."""
        names = [name] if name else [info.name for info in self.describe()]
        return [self.installed(adapter) or self.get(adapter) for adapter in names]

    def describe(self) -> list[AdapterInfo]:
        """Describe every installed adapter that works, including the disabled ones."""
        infos = []
        for name, section in self._sections.items():
            with warn_on_error(self._warnings, name):
                if adapter := self.installed(name):
                    infos.append(_info(adapter, section))
        return infos

    def check_session_dir(self, adapter: Adapter) -> None:
        """Refuse a session folder that is unreadable, or is configured but missing and not the agent's default."""
        # A search would take a folder that cannot be read for an empty one.
        with os_errors(f"list the sessions of {adapter.title}"), suppress(FileNotFoundError, NotADirectoryError):
            os.scandir(adapter.session_dir).close()
        folder, adapter_class = self._sections[adapter.name].session_dir, self._class(adapter.name)
        if folder is None or adapter_class is None or folder.is_dir():
            return
        if folder.exists() or folder != self._instance(adapter_class, self._setup).session_dir:
            raise DshError(
                f"`adapters.{adapter.name}.session_dir` in {self._config_file} is {folder}, which is not a folder.",
                hint=f"Correct it, or remove it to use the folder where {adapter.title} stores its sessions.",
            )

    def _class(self, name: str) -> type[Adapter] | None:
        if name not in self._classes:
            self._classes[name] = load_adapter(name, self._entries.get(name, ()), self._warnings)
        return self._classes[name]

    def _instance(self, adapter_class: type[Adapter], setup: Setup) -> Adapter:
        with adapter_errors(adapter_class.name, f"set up {adapter_class.title}"):
            return guarded(adapter_class(setup))

    def _names_by_alias(self) -> dict[str, str]:
        """Map each name and alias to its adapter's name. Only the classes know their aliases, so this imports all."""
        classes = list(filter(None, map(self._class, self._entries)))
        aliases = {alias: cls.name for cls in classes for alias in cls.aliases}
        return aliases | {cls.name: cls.name for cls in classes}

    def _configure(self, section_name: str, section: AdapterSettings) -> None:
        """Check a section of the config, and assign it to its adapter."""
        name = self.canonical(section_name)
        if name not in self._entries:
            message = f"{self._config_file} has a section `adapters.{section_name}`, but there is no such adapter."
            if closest(section_name, self._names_by_alias()):
                raise DshError(message, hint=suggestion(section_name, self._names_by_alias()))
            self._warnings.add(Note("adapter-missing", message, "warning"))
            return
        for key in section.options:
            adapter_class = self._class(name)
            if adapter_class and key not in adapter_class.options:
                raise DshError(
                    f"{self._config_file} has an unknown setting `adapters.{section_name}.{key}`.",
                    hint=suggestion(key, ["enabled", "session_dir", *adapter_class.options]),
                )
        first_name = self._section_names.setdefault(name, section_name)
        if first_name != section_name:
            raise DshError(
                f"{self._config_file} sets up one adapter twice, as `{first_name}` and as `{section_name}`.",
                hint="Merge the two sections.",
            )
        self._sections[name] = section


def newer_agent_notes(adapter: Adapter | None, head: Head) -> Iterator[Note]:
    """Yield a warning if a newer release of the agent recorded the session than the adapter was tested with."""
    if adapter is None:
        return
    used = head.environment.agent_version or ""
    releases = sorted((adapter.tested_version or "").split(", "), key=_version_numbers)
    tested = next((each for each in releases if _version_numbers(each)[:1] == _version_numbers(used)[:1]), releases[-1])
    if used and tested and _version_numbers(used) > _version_numbers(tested):
        message = (
            f"{adapter.title} {used} is newer than {tested}, the last that was tested; check the restored session."
        )
        yield Note("agent-newer", message, "warning")


def _is_found(trace: str, setup: Setup, folders: Sequence[Path]) -> bool:
    """Return whether a lone `$VARIABLE` is set, or a path exists. What cannot be looked at may be there."""
    first, _, rest = trace.partition("/")
    if first.startswith("$"):
        value = setup.env.get(first[1:])
        if not value or not rest or not Path(value).is_absolute():
            return bool(value)
        return _may_exist(Path(value, rest))
    return _may_exist(setup.home / rest) if first == "~" else any(_may_exist(folder / trace) for folder in folders)


def _may_exist(path: Path) -> bool:
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def _version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)[:3]]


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
