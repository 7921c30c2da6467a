"""Finds the installed adapters."""

from typing import get_args

from dsh_resume.ir import Note, Report
from dsh_resume.sdk.adapter import Adapter
from dsh_resume.sdk.types import Capability

GROUP = "dsh_resume.adapters"


def registered_names() -> list[str]:
    """Also those of the plugins that cannot be loaded."""
    from importlib.metadata import entry_points

    return sorted(entry_points(group=GROUP).names)


def installed_adapters(report: Report) -> dict[str, type[Adapter]]:
    """Each adapter class by its name. A plugin that cannot be loaded is named in `report`, and left out."""
    from importlib.metadata import entry_points

    found: dict[str, type[Adapter]] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            kind = entry.load()
            if not (isinstance(kind, type) and issubclass(kind, Adapter) and kind.name == entry.name):
                raise TypeError(f"it is not a subclass of Adapter whose name is {entry.name!r}")
            _check_declarations(kind)
            if found.setdefault(entry.name, kind) is not kind:
                raise TypeError("another adapter has that name")
        except (Exception, SystemExit) as error:  # noqa: BLE001 (a stranger's code can raise anything)
            message = f"The {entry.name} adapter ({entry.value}) cannot be loaded: {type(error).__name__}: {error}"
            report.add(Note("adapter-broken", message, "warning"))
    return found


def _check_declarations(kind: type[Adapter]) -> None:
    """The core reads these anywhere, without a guard."""
    for name, expected in (("title", str), ("version", int), ("aliases", tuple), ("options", tuple)):
        if not isinstance(getattr(kind, name, None), expected):
            raise TypeError(f"its `{name}` must be of type {expected.__name__}")
    if not isinstance(kind.tested_version, str | None):
        raise TypeError("its `tested_version` must be of type str")
    if unknown := set(kind.capabilities).difference(get_args(Capability)):
        raise TypeError(f"it declares unknown capabilities: {', '.join(sorted(unknown))}")
