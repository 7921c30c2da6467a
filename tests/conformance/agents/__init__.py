"""One driver per agent. A module added to this folder is found by itself, and joins `test_more_agents.py`.

Keep an agent's tests to about 90 seconds: use `recorded(KEY)` where the marked session will do, and mark the rest
`thorough`. If its tools for editing files have new arguments, add them to `tests/properties/appliers.py`.
"""

import importlib
import pkgutil

from tests.conformance.agents.base import ALL_DRIVERS, Agent, Recording

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

DRIVERS = {key: ALL_DRIVERS[key] for key in ("cc", "codex", "pi", "synapse")}
"""The agents that run in every pair and every scenario."""

MORE_DRIVERS = {key: ALL_DRIVERS[key] for key in sorted(ALL_DRIVERS) if key not in DRIVERS}

__all__ = ["ALL_DRIVERS", "DRIVERS", "MORE_DRIVERS", "Agent", "Recording"]
