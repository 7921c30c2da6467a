"""Finds the installed adapters."""

from functools import reduce
from importlib import import_module
from typing import get_args

from dsh_resume.ir import Note, Report
from dsh_resume.sdk.adapter import Adapter
from dsh_resume.sdk.entries import entry_points
from dsh_resume.sdk.types import Capability

GROUP = "dsh_resume.adapters"


def registered_names() -> list[str]:
    """Also those of the plugins that cannot be loaded."""
    return list(dict(entry_points(GROUP)))


def installed_adapters(report: Report) -> dict[str, type[Adapter]]:
    """Each adapter class by its name. A plugin that cannot be loaded is named in `report`, and left out."""
    found: dict[str, type[Adapter]] = {}
    for name, place in entry_points(GROUP):
        try:
            kind = _load(place)
            if not (isinstance(kind, type) and issubclass(kind, Adapter) and kind.name == name):
                raise TypeError(f"it is not a subclass of Adapter whose name is {name!r}")
            _check_declarations(kind)
            if found.setdefault(name, kind) is not kind:
                raise TypeError("another adapter has that name")
        except (Exception, SystemExit) as error:  # noqa: BLE001 (a stranger's code can raise anything)
            message = f"The {name} adapter ({place}) cannot be loaded: {type(error).__name__}: {error}"
            report.add(Note("adapter-broken", message, "warning"))
    return found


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
