"""Move a session with the `dsh` command, as a user does."""

from itertools import pairwise, product

import pytest

from tests.conformance.agents import DRIVERS, Agent

MOVED = "[DSH-Resume]"  # opens the message that tells the model of the move

each_agent = pytest.mark.parametrize("name", DRIVERS)
each_pair = pytest.mark.parametrize(("source_name", "target_name"), list(product(DRIVERS, repeat=2)))
RING = list(pairwise([*DRIVERS, next(iter(DRIVERS))]))  # each agent once as the source, and once as the target


def capture(source: Agent) -> dict:
    return source.world.dsh_json("capture", "--adapter", source.name)


def restore(target: Agent) -> dict:
    return target.world.dsh_json("restore", "latest", "--adapter", target.name)


def move(source: Agent, target: Agent) -> dict:
    """Capture the source's latest session, and return what `restore` prints."""
    capture(source)
    return restore(target)
