"""One driver per agent. A module added to this folder is found by itself, and joins every pair."""

import importlib
import pkgutil

from tests.conformance.agents.base import Agent, Recording

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

DRIVERS: dict[str, type[Agent]] = {driver.name: driver for driver in Agent.__subclasses__()}

__all__ = ["DRIVERS", "Agent", "Recording"]
