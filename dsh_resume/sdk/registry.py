"""Finds the installed adapters by their entry points."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import get_args

from dsh_resume.ir import Note, Report
from dsh_resume.sdk.adapter import Adapter
from dsh_resume.sdk.types import Capability

_GROUP = "dsh_resume.adapters"


def registered_adapters() -> dict[str, list[str]]:
    """Return each adapter's name with the `module:class` entries that claim it, without importing any."""
    entries: dict[str, list[str]] = {}
    for name, entry in entry_points(_GROUP):
        entries.setdefault(name, []).append(entry)
    return entries


def load_adapter(name: str, entries: Sequence[str], report: Report) -> type[Adapter] | None:
    """Import the adapter class of this name. An entry that cannot be loaded is named in `report`."""
    loaded = None
    for entry in entries:
        try:
            kind = _import_entry(entry)
            if not (isinstance(kind, type) and issubclass(kind, Adapter) and kind.name == name):
                raise TypeError(f"it is not a subclass of Adapter whose name is {name!r}")
            _check_declarations(kind)
            if loaded not in (None, kind):
                raise TypeError("another adapter has that name")
            loaded = kind
        except (Exception, SystemExit) as error:  # noqa: BLE001 (a plugin can raise anything)
            message = f"The {name} adapter ({entry}) cannot be loaded: {type(error).__name__}: {error}"
            report.add(Note("adapter-broken", message, "warning"))
    return loaded


def declared_traces(name: str, entries: Sequence[str]) -> list[str] | None:
    """Return the lines of `NAME.traces` in an adapter's package, or `None` if it has none. Nothing is imported."""
    package = PathFinder.find_spec(re.split(r"[.:\s]", entries[0])[0]) if len(entries) == 1 else None
    for folder in (package.submodule_search_locations if package else None) or ():
        with suppress(OSError):
            lines = map(str.strip, Path(folder, f"{name}.traces").read_text("utf-8-sig", "replace").splitlines())
            return [line for line in lines if line and not line.startswith("#")] or None
    return None


def installed_adapters(report: Report) -> dict[str, type[Adapter]]:
    """Import every adapter class, and return those that load by their names."""
    loaded = {name: load_adapter(name, entries, report) for name, entries in registered_adapters().items()}
    return {name: kind for name, kind in loaded.items() if kind}


def entry_points(group: str) -> list[tuple[str, str]]:
    """Return each name in a group with its `module:attribute`, sorted by name.

    The metadata files are read directly where that is possible, because `importlib.metadata` is slow to import.
    """
    entries = _entries_from_files(group) if _all_in_folders() else _entries_from_importlib(group)
    return sorted(entries, key=lambda entry: entry[0])


def _import_entry(entry: str) -> object:
    module, _, attributes = entry.partition(":")
    return reduce(getattr, attributes.replace(".", " ").split(), import_module(module.strip()))


def _check_declarations(kind: type[Adapter]) -> None:
    """Raise `TypeError` for a wrong class attribute, since the core reads these anywhere, without a guard."""
    for name, expected in (("title", str), ("version", int), ("aliases", tuple), ("options", tuple)):
        if not isinstance(getattr(kind, name, None), expected):
            raise TypeError(f"its `{name}` must be of type {expected.__name__}")
    if not isinstance(kind.tested_version, str | None):
        raise TypeError("its `tested_version` must be of type str")
    if unknown := set(kind.capabilities).difference(get_args(Capability)):
        raise TypeError(f"it declares unknown capabilities: {', '.join(sorted(unknown))}")


def _all_in_folders() -> bool:
    """Return whether all distributions are plain folders: there is no zip file, egg or bundler's own finder."""
    if any(path.endswith(".egg") or Path(path).is_file() for path in map(str, sys.path)):
        return False
    return all(finder is PathFinder or not hasattr(finder, "find_distributions") for finder in sys.meta_path)


def _entries_from_importlib(group: str) -> Iterator[tuple[str, str]]:
    from importlib import metadata

    return ((entry.name, entry.value.partition("[")[0].strip()) for entry in metadata.entry_points(group=group))


def _entries_from_files(group: str) -> Iterator[tuple[str, str]]:
    for folder in _metadata_folders():
        with suppress(OSError):
            text = Path(folder, "entry_points.txt").read_text("utf-8", "replace")
            if group not in text:
                continue
            section = None
            for line in map(str.strip, text.splitlines()):
                if line.startswith("["):
                    section = line.strip("[]")
                elif section == group and "=" in line and not line.startswith("#"):
                    name, _, value = line.partition("=")
                    yield name.strip(), value.partition("[")[0].strip()


def _metadata_folders() -> list[str]:
    """Return each distribution's metadata folder. Of one that is installed twice, the first on `sys.path` counts."""
    folders: dict[str, str] = {}
    for path in sys.path:
        with suppress(OSError), os.scandir(path or ".") as entries:
            for entry in entries:
                stem, _, suffix = entry.name.lower().rpartition(".")
                if suffix in ("dist-info", "egg-info"):
                    folders.setdefault(re.sub(r"[_.]+", "_", stem.partition("-")[0]), entry.path)
    return list(folders.values())
