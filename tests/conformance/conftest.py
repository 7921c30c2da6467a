"""Worlds for the tests, and what happens when an agent cannot be installed."""

import os
from contextlib import ExitStack
from functools import partial

import pytest

from tests.conformance.agents import MORE_DRIVERS
from tests.conformance.install import LATEST, Unavailable
from tests.conformance.recordings import Recordings
from tests.conformance.scenarios import trial
from tests.conformance.world import World


def runs(item, key):
    """Whether a test runs this real agent: it is in the agent's own file, or has the agent as a parameter."""
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    stem = "claude_code" if key == "cc" else key
    named = f"{item.path.stem}_".startswith(f"test_{stem}_") or key in values
    return named and item.get_closest_marker("conformance")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the real runs of an agent beyond the first four. For an agent's newest release, keep only its tests."""
    for item in items:
        if any(runs(item, key) for key in MORE_DRIVERS):
            item.add_marker("more_agents")
        if item.get_closest_marker("conformance"):
            # The agents have races of their own, such as a lost key press. The summary names each test that ran again.
            item.add_marker(pytest.mark.flaky(reruns=1))
    if latest := os.environ.get(LATEST):
        items[:] = [item for item in items if runs(item, latest)]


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
