"""No authority travels: a restored session may do what the settings allow now, not what its source was allowed."""

import pytest

from tests.conformance.mocks import Reply
from tests.conformance.moves import move

pytestmark = pytest.mark.conformance


def may_write(agent, session_id, name):
    agent.say("Write it down.", session_id, [Reply(calls=[agent.write(name, "Written.\n")])])
    return (agent.world.project / name).exists()


def test_codex_loses_full_access(world):
    session = world.agent("codex", sandbox="danger-full-access").record("Good morning.")
    codex = world.agent("codex", sandbox="read-only")

    restored = move(codex, codex)["session_id"]

    assert not codex.resume(restored).mentions("`danger-full-access`")
    assert not may_write(codex, restored, "restored.txt")
    assert may_write(codex, session.id, "source.txt"), "Codex no longer resumes with the recorded permissions"


def test_claude_code_loses_its_permission_mode(world):
    """This version ignores a recorded `acceptEdits` on resume. Another may not, so the file is checked too."""
    trusted = world.agent("cc", permissions=("--permission-mode", "acceptEdits"))
    session = trusted.record("Good morning.")
    assert may_write(trusted, session.id, "source.txt")
    assert b"acceptEdits" in session.path.read_bytes()
    cc = world.agent("cc", permissions=())

    restored = move(cc, cc)["session_id"]

    assert b"acceptEdits" not in cc.path(restored).read_bytes()
    assert not may_write(cc, restored, "restored.txt")
