"""`dsh tidy` beside the real Codex, whose index only Codex itself may change."""

import pytest

from tests.conformance.moves import move

pytestmark = pytest.mark.conformance


def test_codex_no_longer_lists_a_removed_thread(recorded):
    agent, session = recorded("codex")
    # A copied recording lacks the folder of Codex's locks. Then another test's Codex would count as using the thread.
    (agent.world.home / ".codex/thread-writer-locks").mkdir(exist_ok=True)

    def listed():
        return str(agent.app_server("thread/list", {"useStateDbOnly": True}))

    restored = move(agent, agent)["session_id"]
    assert restored in listed()
    assert [(each["session_id"], each["removed"]) for each in agent.world.dsh_json("tidy", "--yes")] == [
        (restored, True)
    ]
    assert restored not in listed()
    assert not [path for path in agent.path(session.id).parents[4].glob("*.jsonl") if restored in path.read_text()]
