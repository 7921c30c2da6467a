"""Finds the installed adapters."""

from dsh_resume.ir import Note, Report
from dsh_resume.sdk.adapter import Adapter

GROUP = "dsh_resume.adapters"


def installed_adapters(report: Report) -> dict[str, type[Adapter]]:
    """Each adapter class by its name. A plugin that cannot be loaded is named in `report`, and left out."""
    from importlib.metadata import entry_points

    found: dict[str, type[Adapter]] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            kind = entry.load()
            if not (isinstance(kind, type) and issubclass(kind, Adapter) and kind.name == entry.name):
                raise TypeError(f"it is not a subclass of Adapter whose name is {entry.name!r}")
            if found.setdefault(entry.name, kind) is not kind:
                raise TypeError("another adapter has that name")
        except (Exception, SystemExit) as error:  # noqa: BLE001 (a stranger's code can raise anything)
            message = f"The {entry.name} adapter ({entry.value}) cannot be loaded: {type(error).__name__}: {error}"
            report.add(Note("adapter-broken", message, "warning"))
    return found
