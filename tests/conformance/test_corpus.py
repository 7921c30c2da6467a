"""Other people's real sessions, restored for every agent and resumed by it. Too long for the default run."""

from copy import deepcopy
from pathlib import Path

import pytest

from dsh_resume.sdk import Lines
from tests.conformance.agents import DRIVERS
from tests.conformance.mocks import anthropic
from tests.conformance.moves import MOVED
from tests.support.corpus import conversations
from tests.support.shared import needs_shared

pytestmark = [pytest.mark.conformance, pytest.mark.corpus, needs_shared]


def rounds():
    """Each round takes every session once, to the next agent, so a run that is cut short has still seen them all."""
    names = list(DRIVERS)
    for turn in range(len(names)):
        for number, (label, path) in enumerate(conversations().items()):
            name = names[(number + turn) % len(names)]
            yield pytest.param(path, name, id=f"round{turn + 1}-{label}-{name}")


def thinking_in(messages):
    for message in messages:
        if isinstance(content := message.get("content"), list):
            yield from (block for block in content if block.get("type") == "thinking")


def honour_signatures(monkeypatch, path):
    """The mock knows only its own. Have it take those that the real provider made, each with its exact text."""
    with path.open("rb") as file:
        messages = [record["message"] for _, _, record in Lines(dict).read(file) if record.get("type") == "assistant"]
    recorded = {(block["thinking"], block.get("signature", "")) for block in thinking_in(messages)}
    genuine = {(text, signature) for text, signature in recorded if signature and "REDACTED" not in signature}
    strict = anthropic.problems

    def problems(body):
        body = deepcopy(body)
        for block in thinking_in(body["messages"]):
            if (block["thinking"], block.get("signature")) in genuine:
                block["signature"] = anthropic.sign(block["thinking"])
        return strict(body)

    monkeypatch.setattr(anthropic, "problems", problems)


@pytest.mark.parametrize(("path", "name"), list(rounds()))
def test_the_agent_resumes_the_session_with_a_valid_history(world, monkeypatch, path, name):
    honour_signatures(monkeypatch, path)
    target = world.agent(name)
    snapshot = world.dsh_json("capture", "--session", path)
    # Claude Code resumes its own records with the older model that wrote them, and would compact to fit its window.
    window = ("--max-tokens", "200000") if name == snapshot["adapter"] == "cc" else ()
    restored = world.dsh_json("restore", snapshot["id"], "--adapter", name, "--cwd", world.project, *window)
    assert Path(restored["path"]) == target.path(restored["session_id"])

    request = target.resume(restored["session_id"], "Go on with the corpus session.")

    assert request.problems == []
    assert request.refused == 0
    # The message about the move is the last of the history, so the agent has read the file to its end.
    assert any(MOVED in text for text in request.texts("user"))
