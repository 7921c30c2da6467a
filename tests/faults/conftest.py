"""Provides `move`, which sends a faulty file through `dsh capture` and `dsh restore`."""

import pytest

pytest.register_assert_rewrite("tests.faults.moving")

from tests.faults.moving import move_records  # noqa: E402
from tests.support.registry import capable, needs  # noqa: E402


@pytest.fixture(params=capable("write", "tools"))
def target(request):
    return request.param


@pytest.fixture
def move(dsh, target, request):
    """A test that takes this runs once for each target that has what its `needs` marks name."""
    if target not in capable(*needs(request.node)):
        pytest.skip(f"{target} does not write such content")
    dsh.prepare(target)
    return lambda records, *options: move_records(dsh, records, target, *options)
