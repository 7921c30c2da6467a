"""What each agent beyond the first four must do. The cost grows with their number, not with that of their pairs."""

import pytest

from tests.conformance.agents import ALL_DRIVERS, MORE_DRIVERS
from tests.conformance.test_pairs import assert_continues
from tests.conformance.test_round_trip import assert_returns

pytestmark = [pytest.mark.conformance, pytest.mark.more_agents]


def neighbour(key):
    """The nearest agent of another adapter before this one, in a ring that goes on from the first four."""
    ring = ["codex", "pi", *MORE_DRIVERS]
    return next(each for each in reversed(ring[: ring.index(key)]) if ALL_DRIVERS[each].name != ALL_DRIVERS[key].name)


def cases(key):
    slow = [pytest.mark.thorough] * ALL_DRIVERS[key].starts_slowly
    read, write, round_trip = (pytest.mark.proves(claim, key) for claim in ("read", "write", "round trip"))
    yield pytest.param(assert_continues, key, key, id=f"{key}-itself")
    yield pytest.param(assert_continues, "cc", key, id=f"{key}-from-cc", marks=write)
    yield pytest.param(assert_continues, neighbour(key), key, id=f"{key}-from-neighbour", marks=slow)
    yield pytest.param(assert_continues, key, "codex", id=f"{key}-to-codex", marks=read)
    yield pytest.param(assert_returns, key, "pi", id=f"{key}-round-trip", marks=[round_trip, *slow])


# One test in the order of the agents, so that the process that has recorded a session also runs what needs it.
@pytest.mark.parametrize(("check", "source", "target"), [case for key in MORE_DRIVERS for case in cases(key)])
def test_the_session_moves(recorded, check, source, target):
    check(recorded, source, target)
