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

GROUP = "dsh_resume.adapters"


def registered_adapters() -> dict[str, list[str]]:
    """Return each adapter's name with the `module:class` entries that claim it, without importing any."""
    found: dict[str, list[str]] = {}
    for name, entry in entry_points(GROUP):
        found.setdefault(name, []).append(entry)
    return found


def load_adapter(name: str, entries: Sequence[str], report: Report) -> type[Adapter] | None:
    """Import the adapter class of this name. An entry that cannot be loaded is named in `report`."""
    found = None
    for entry in entries:
        try:
            kind = _load(entry)
            if not (isinstance(kind, type) and issubclass(kind, Adapter) and kind.name == name):
                raise TypeError(f"it is not a subclass of Adapter whose name is {name!r}")
            _check_declarations(kind)
            if found not in (None, kind):
                raise TypeError("another adapter has that name")
            found = kind
        except (Exception, SystemExit) as error:  # noqa: BLE001 (a plugin can raise anything)
            message = f"The {name} adapter ({entry}) cannot be loaded: {type(error).__name__}: {error}"
            report.add(Note("adapter-broken", message, "warning"))
    return found


def installed_adapters(report: Report) -> dict[str, type[Adapter]]:
    """Import every adapter class, and return those that load by their names."""
    loaded = {name: load_adapter(name, entries, report) for name, entries in registered_adapters().items()}
    return {name: kind for name, kind in loaded.items() if kind}


def _load(place: str) -> object:
    module, _, attributes = place.partition(":")
    return reduce(getattr, attributes.replace(".", " ").split(), import_module(module.strip()))


def _check_declarations(kind: type[Adapter]) -> None:
    """The core reads these anywhere, without a guard."""
    for name, expected in (("title", str), ("version", int), ("aliases", tuple), ("options", tuple)):
        if not isinstance(getattr(kind, name, None), expected):
            raise TypeError(f"its `{name}` must be of type {expected.__name__}")
    if not isinstance(kind.tested_version, str | None):
        raise TypeError("its `tested_version` must be of type str")
    if unknown := set(kind.capabilities).difference(get_args(Capability)):
        raise TypeError(f"it declares unknown capabilities: {', '.join(sorted(unknown))}")


def entry_points(group: str) -> list[tuple[str, str]]:
    """Each name with its `module:attribute`, sorted by name."""
    return sorted(_in_folders(group) if _all_in_folders() else _anywhere(group), key=lambda entry: entry[0])


def _all_in_folders() -> bool:
    """False with a zip file, an egg or a bundler's own finder."""
    return not any(each.endswith(".egg") or Path(each).is_file() for each in map(str, sys.path)) and all(
        finder is PathFinder or not hasattr(finder, "find_distributions") for finder in sys.meta_path
    )


def _anywhere(group: str) -> Iterator[tuple[str, str]]:
    from importlib import metadata

    return ((entry.name, entry.value) for entry in metadata.entry_points(group=group))


def _in_folders(group: str) -> Iterator[tuple[str, str]]:
    for folder in _distributions():
        with suppress(OSError):
            text = Path(folder, "entry_points.txt").read_text("utf-8", "replace")
            section = None
            for line in map(str.strip, text.splitlines() if group in text else ()):
                if line.startswith("["):
                    section = line.strip("[]")
                elif section == group and "=" in line and not line.startswith("#"):
                    name, _, value = line.partition("=")
                    yield name.strip(), value.partition("[")[0].strip()


def _distributions() -> list[str]:
    """Their folders of metadata. One that is installed twice counts where it comes first."""
    found: dict[str, str] = {}
    for place in sys.path:
        with suppress(OSError), os.scandir(place or ".") as entries:
            for entry in entries:
                stem, _, suffix = entry.name.lower().rpartition(".")
                if suffix in ("dist-info", "egg-info"):
                    found.setdefault(re.sub(r"[_.]+", "_", stem.partition("-")[0]), entry.path)
    return list(found.values())
