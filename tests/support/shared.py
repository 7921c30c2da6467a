"""Recorded sessions of other people. They live beside the checkout, and tests that need them skip without."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
ABSENT = "the recorded sessions in ../shared are not beside this checkout"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=ABSENT)


def shared_files(*patterns):
    """Parameters for each file that matches, or one skipped parameter when the folder is absent."""
    if not SHARED.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(reason=ABSENT))]
    paths = sorted(path for pattern in patterns for path in SHARED.glob(pattern))
    assert paths, f"nothing matches {patterns}"
    return [pytest.param(path, id=f"{path.parent.name}/{path.name}"[-60:]) for path in paths]
