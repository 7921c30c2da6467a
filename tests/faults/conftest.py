"""Provides `move`, which sends a faulty file through `dsh capture` and `dsh restore`."""

import pytest

pytest.register_assert_rewrite("tests.faults.moving")

from tests.faults.moving import TARGETS, move_records  # noqa: E402


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture
def move(dsh, target):
    """A test that takes this runs once for each target."""
    return lambda records, *options: move_records(dsh, records, target, *options)
