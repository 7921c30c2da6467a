"""Runs one adapter at a time in a scratch home, as in the contract suite."""

import pytest

from dsh_resume.contract.conftest import bench  # noqa: F401
from dsh_resume.ir import Report
from dsh_resume.sdk.registry import installed_adapters


@pytest.fixture(params=["cc", "codex", "pi", "synapse"])
def kind(request):
    return installed_adapters(Report())[request.param]
