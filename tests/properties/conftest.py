"""Runs one adapter at a time in a scratch home, as in the contract suite."""

import pytest

from dsh_resume.contract.conftest import bench  # noqa: F401
from tests.support.registry import ADAPTERS, capable, needs


@pytest.fixture(params=capable("write"))
def kind(request):
    if request.param not in capable(*needs(request.node)):
        pytest.skip(f"{request.param} does not write such content")
    return ADAPTERS[request.param]
