"""Fixtures for every test: a scratch home, `dsh` in a home of its own, and a browser."""

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.browser import browser  # noqa: E402, F401
from tests.support.dsh import dsh  # noqa: E402, F401
from tests.support.isolation import scratch_home  # noqa: E402, F401
from tests.support.laptops import laptops  # noqa: E402, F401
from tests.support.machines import desk  # noqa: E402, F401
from tests.support.selection import pytest_collection_modifyitems  # noqa: E402, F401
from tests.support.windows import pytest_ignore_collect, pytest_runtest_setup, skips_on_windows  # noqa: E402, F401


def pytest_addoption(parser):
    parser.addoption("--renew-docs", action="store_true", help="rewrite the tables that the tests generate in docs/")
