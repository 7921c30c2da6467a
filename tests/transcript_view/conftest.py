import pytest

from tests.support.work import CcSession


@pytest.fixture
def session(dsh):
    return CcSession(dsh)


@pytest.fixture
def exported(dsh):
    """Capture the project's session, and give the page's file with the export's result."""

    def export(kind):
        out = dsh.home / f"page.{kind}"
        return out, dsh.json("export", dsh.json("capture")["id"], "--format", kind, "-o", out)

    return export
