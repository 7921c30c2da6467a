"""A redacted session still resumes, and its model never sees the secrets."""

import pytest

from tests.conformance import marked
from tests.conformance.mocks import Reply
from tests.conformance.moves import capture
from tests.support.made_up import made_up

pytestmark = pytest.mark.conformance


@pytest.mark.parametrize("name", ["cc", "codex"])  # one has signatures, and one ciphertext
def test_the_agent_continues_the_redacted_copy(recorded, name):
    agent, session = recorded(name)
    world, secrets = agent.world, made_up()
    (world.project / "keys.txt").write_text("\n".join(each.text for each in secrets.values()))
    replies = [Reply(thinking="Signed.", calls=[agent.run("cat keys.txt")]), Reply("I have read them.")]
    agent.say(f"Use {secrets['Stripe'].text} and the others.", session.id, replies)

    (copy,) = world.dsh_json("export", capture(agent)["id"], "--redact", "-o", "../safe.dsh")["snapshots"]
    request = agent.resume(world.dsh_json("restore", copy)["session_id"])

    assert (request.problems, request.refused) == ([], 0)
    assert marked.missing(request) == marked.withheld(agent)
    assert "[REDACTED-github-token-" in request.results[-1].text
    assert [kind for kind, each in secrets.items() if each.core in repr(request.items)] == []
