import os

import pytest

from tests.conformance.install import Unavailable
from tests.support.windows import IS_WINDOWS
from tests.transfer.remotes.homes import Machine
from tests.transfer.remotes.seaweed import Seaweed


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    if IS_WINDOWS:
        pytest.skip("the S3 server is installed only on Linux")
    try:
        server = Seaweed(tmp_path_factory.mktemp("seaweed"))
    except Unavailable as reason:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            raise
        pytest.skip(str(reason))
    try:
        server.start()
        server.wait()
        yield server
    finally:
        server.close()


@pytest.fixture
def share(dsh):
    return dsh.home / "share"


@pytest.fixture
def machine(dsh, monkeypatch, share):
    def make(name, *options):
        added = Machine(dsh, monkeypatch, name)
        added.json("remote", "add", "team", share, *options)
        return added

    return make
