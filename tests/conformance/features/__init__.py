"""For each agent, a module with sessions that use its features, and the list of its own boilerplate.

A module has `FEATURES`, a list of `Feature`, and `BOILERPLATE`, a list of regular expressions.
"""

import pkgutil
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import NamedTuple

from tests.conformance.agents.base import Agent


class Feature(NamedTuple):
    """`record` makes a session with the real agent, and returns its id. `options` are for the agent's driver.

    `sent` must be in both agents' requests, which shows that the feature really ran. `told` must be in our notice for
    another agent. `losses` are the kinds of loss that are right there, and `lost` the lines that they stand for.
    A `thorough` one is left out of the default run.
    """

    name: str
    record: Callable[[Agent], str]
    sent: tuple[str, ...]
    told: tuple[str, ...] = ()
    losses: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()
    options: Mapping[str, object] = {}
    thorough: bool = False


def modules():
    return {module.name: import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)}
