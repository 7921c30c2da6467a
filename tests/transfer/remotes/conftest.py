import os

import pytest

from tests.conformance.install import Unavailable
from tests.transfer.remotes.seaweed import Seaweed


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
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
