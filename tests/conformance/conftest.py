"""Worlds for the tests, and what happens when an agent cannot be installed."""

import os
from contextlib import ExitStack
from functools import partial

import pytest

from tests.conformance.agents import MORE_DRIVERS
from tests.conformance.install import Unavailable
from tests.conformance.recordings import Recordings
from tests.conformance.scenarios import trial
from tests.conformance.world import World


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the real runs of an agent beyond the first four: its own files, and tests that have it as a parameter."""
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        named = any(f"{item.path.stem}_".startswith(f"test_{key}_") or key in values for key in MORE_DRIVERS)
        if named and item.get_closest_marker("conformance"):
            item.add_marker("more_agents")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A green CI must mean that the agents ran."""
    try:
        return (yield)
    except Unavailable as reason:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            raise
        pytest.skip(str(reason))


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as world:
        yield world


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    return Recordings(tmp_path_factory.mktemp("recordings"))


@pytest.fixture(scope="session")
def trials(tmp_path_factory):
    """`trials(source, scenario)`. The workers of one run share the outcomes."""
    base = tmp_path_factory.getbasetemp()
    return partial(trial, (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trials")


@pytest.fixture
def recorded(recordings, tmp_path):
    """`recorded(name)` gives an agent, in a world of its own, and the marked session that is all it has."""
    with ExitStack() as cleanup:

        def make(name):
            world = cleanup.enter_context(World(tmp_path / name, project=recordings.project(name)))
            agent = world.agent(name)
            return agent, recordings.copy_to(agent)

        yield make
