"""A session of ten times the usual window resumes at the first try."""

import json

import pytest

from tests.conformance.mocks.server import count_tokens, is_aside
from tests.conformance.moves import MOVED, each_agent, restore
from tests.support.sessions import write_session

pytestmark = pytest.mark.conformance

TURNS, TOKENS = 500, 2_000_000


def write_long_session(world):
    """In Claude Code's format. Half is prose, so that clipping the results is not enough for a small window."""
    session = write_session(world.home, "cc", ["Survey the coast.", "I will."], cwd=world.project, version="2.1.358")
    last = json.loads(session.path.read_bytes().splitlines()[-1])
    lines = []
    for turn in range(TURNS):
        call = {"type": "tool_use", "id": f"toolu_{turn}", "name": "Bash", "input": {"command": f"cat bay{turn}.log"}}
        output = "".join(f'{line:4} depth("bay {turn}") = {line * turn % 97:2} m, sand\n' for line in range(250))
        for role, block in [
            ("user", {"type": "text", "text": f"Sound bay {turn}."}),
            ("assistant", call),
            ("user", {"type": "tool_result", "tool_use_id": call["id"], "content": output}),
            ("assistant", {"type": "text", "text": f"Bay {turn} is sounded. " + "The bottom is level here. " * 310}),
        ]:
            message = {"role": role, "content": [block]}
            message |= {"id": f"msg_r{len(lines)}", "model": "test-model"} if role == "assistant" else {}
            last = {**last, "type": role, "uuid": f"r{len(lines)}", "parentUuid": last["uuid"], "message": message}
            lines.append(json.dumps(last) + "\n")
    assert sum(len(json.dumps(json.loads(line)["message"]["content"])) for line in lines) // 4 >= TOKENS
    session.append("".join(lines).encode())


@each_agent
def test_two_million_tokens_resume_without_a_compaction(world, name):
    target = world.agent(name)
    write_long_session(world)
    world.model.window = target.window
    world.dsh_json("capture", "--adapter", "cc")
    restored = restore(target)

    request = target.resume(restored["session_id"])

    assert (request.problems, request.refused) == ([], 0)
    assert len(world.model.requests) == 1, "the agent asked for a summary"
    assert not is_aside(request)
    assert count_tokens(request) > target.window // 4, "more was dropped than the window calls for"
    said = "\n".join(request.texts("user"))
    assert [turn for turn in range(TURNS) if f"Sound bay {turn}." not in said] == []
    assert said.index("Survey the coast.") < said.index(f"Sound bay {TURNS - 1}.") < said.rindex(MOVED)
    assert request.results[-1].text.count("sand") == 250
    assert "a summary of the requests" in str(restored["notes"])
