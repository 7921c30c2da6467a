"""Marks the tests that `.ci/run` runs and the README's command leaves out, so that it takes under ten minutes."""

import re

import pytest

from tests.support.registry import ADAPTERS

_FIRST_ADAPTERS = {"cc", "codex", "pi", "synapse", "langgraph"}
_SLOW = re.compile(
    r"tests/conformance/test_(baseline|daemon|hooks|original|recall|repair|time_travel|two_clones)\.py"
    r"|tests/test_installs\.py|tests/transfer/remotes/.*\[s3\]"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    further = ADAPTERS.keys() - _FIRST_ADAPTERS
    for item in items:
        words = re.split(r"\W", item.callspec.id) if hasattr(item, "callspec") else []
        if _SLOW.match(item.nodeid) or further.intersection([item.path.parent.name, *words]):
            item.add_marker("slow")
