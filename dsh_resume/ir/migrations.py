"""The IR's version, and the steps that bring older data up to it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Data = dict[str, Any]


class IRError(ValueError):
    """The data is not an IR that this release can read."""


class NewerVersion(IRError):
    """A later release wrote the data."""


class Migration(NamedTuple):
    """One version step. The head and each node are migrated apart, so that a log of any size streams."""

    head: Callable[[Data], Data]
    node: Callable[[Data], Data]


MIGRATIONS: tuple[Migration, ...] = ()
"""`MIGRATIONS[n - 1]` turns version n into n + 1. Append only."""

VERSION = len(MIGRATIONS) + 1


def steps_from(version: object, chain: Sequence[Migration] = MIGRATIONS) -> Sequence[Migration]:
    """The migrations that data of `version` still needs."""
    if type(version) is not int or version < 1:
        raise IRError("it has no valid `version`")
    if version > len(chain) + 1:
        raise NewerVersion(f"it has IR version {version}, and this release reads up to {len(chain) + 1}")
    return chain[version - 1 :]
