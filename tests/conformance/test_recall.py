"""A real agent fetches what its fitted context lacks: with the commands that this gives it, and through `dsh mcp`."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.conformance.agents import ALL_DRIVERS
from tests.conformance.mocks import Reply
from tests.conformance.request import Call
from tests.conformance.test_long import TURNS, write_long_session
from tests.support.registry import capable
from tests.support.sessions import write_session

pytestmark = pytest.mark.conformance

WINDOW = 128_000
FOLDED, CLIPPED = 7, TURNS - 10
FACTS = "The wreck lies at 41 fathoms.", "The buoy is moored to a green anchor."

ONLY_THE_PROJECT = "[sandbox_workspace_write]\nexclude_slash_tmp = true\nexclude_tmpdir_env_var = true"
OPTIONS = {
    "cc": {"permissions": ("--allowedTools", "Bash,mcp__dsh")},
    "codex": {"sandbox": "workspace-write", "settings": ONLY_THE_PROJECT},
}


def mcp_call(key, tool, **arguments):
    """The call with which this agent's model uses one of our tools."""
    if key == "opencode2":
        return Call("execute", {"code": f"return await tools.dsh.{tool}({json.dumps(arguments)})"})
    if key == "codebuddy":
        return Call("DeferExecuteTool", {"toolName": f"mcp__dsh__{tool}", "params": arguments})
    prefixes = {
        "codex": "mcp__dsh.",
        "gemini": "mcp_dsh_",
        "opencode": "dsh_",
        "kilo": "dsh_",
        "synapse": "dsh__",
        "cline": "dsh__",
        "copilot": "dsh-",
    }
    return Call(prefixes.get(key, "mcp__dsh__") + tool, arguments)


def install(agent):
    """Register the server, and have the agent wait for it however busy the machine is."""
    (status,) = agent.world.dsh_json("mcp", "install", "--adapter", agent.name)
    file = Path(status["file"])
    agent.world.env["MCP_TIMEOUT"] = "100000"
    if agent.key == "codex":
        file.write_text(file.read_text() + "required = true\nstartup_timeout_sec = 100\n")
    elif agent.key in ("opencode", "kilo"):
        file.write_text(file.read_text().replace('"type": "local"', '"type": "local", "timeout": 100000'))


def plant_facts(world):
    (path,) = world.home.glob(".claude/projects/*/*.jsonl")
    middle = json.dumps(f' 125 depth("bay {CLIPPED}")')[1:-1]
    text = path.read_text().replace(f"Bay {FOLDED} is sounded.", FACTS[0]).replace(middle, FACTS[1] + middle)
    path.write_text(text)


def results_of(world, agent, session_id, calls):
    """Return the results that reach the model for these calls, after checking that it lacked the facts before."""
    start = len(world.model.requests)
    agent.say("Look it up.", session_id, [Reply(calls=[call]) for call in calls])
    first, *_, last = (request for request in world.model.requests[start:] if request.tools)
    assert not any(map(first.mentions, FACTS))
    return [result.text for result in last.results[-len(calls) :]]


@pytest.mark.parametrize("name", ["cc", "codex", "opencode"])
def test_two_million_tokens_fitted_to_128_000_lose_no_fact(world, name):
    agent = world.agent(name, **OPTIONS.get(name, {}))
    (world.bin / "dsh").symlink_to(Path(sys.executable).with_name("dsh"))
    write_long_session(world)
    plant_facts(world)
    world.model.window = WINDOW
    moved = world.dsh_json("switch", name, "--from", "cc", "--max-tokens", str(WINDOW))["session_id"]

    context = agent.resume(moved)
    said = "\n".join(context.texts())
    number = re.search(rf"^(\d+)\. Sound bay {FOLDED}\.$", said, re.MULTILINE)[1]
    turn_command = re.search(r"`(dsh show [^`]+) N` prints turn N", said)[1]
    (clipped,) = (result.text for result in context.results if f'"bay {CLIPPED}"' in result.text)
    call_command = re.search(r"characters clipped; `([^`]+)`", clipped)[1]
    _, _, snapshot, _, call_id = shlex.split(call_command)

    install(agent)
    by_shell = [agent.run(f"{turn_command} {number}"), agent.run(call_command)]
    by_mcp = [mcp_call(name, "show", id=snapshot, turn=number), mcp_call(name, "show", id=snapshot, call=call_id)]
    results = results_of(world, agent, moved, [*by_shell, *by_mcp])

    assert [[fact for fact in FACTS if fact in text] for text in results] == [[fact] for fact in FACTS] * 2, results
    assert ["<record>" in text for text in results] == [False, False, True, True]
    if name != "opencode":  # It does not tell its commands which session they run in.
        assert not any("dsh resume" in text for text in results)


@pytest.mark.thorough
@pytest.mark.parametrize("key", [key for key, driver in ALL_DRIVERS.items() if driver.name in capable("mcp")])
def test_each_agent_starts_the_server_in_its_project(world, key):
    agent = world.agent(key, **OPTIONS.get(key, {}))
    write_session(world.home, "pi", [f"Note this. {FACTS[0]}"], cwd=world.project)
    write_session(world.home, "pi", [f"Note this. {FACTS[1]}"], cwd=world.home)
    install(agent)
    first = [agent.run("sleep 30")] if key in ("opencode2", "codebuddy") else []  # They do not wait for a server.
    first += [Call("ToolSearch", {"tool_names": ["mcp__dsh__find"]})] if key == "codebuddy" else []

    agent.record("Look it up.", [Reply(calls=[call]) for call in (*first, mcp_call(key, "find", query="note"))])

    request = next(request for request in reversed(world.model.requests) if request.results)
    assert [fact in request.results[-1].text for fact in FACTS] == [True, False], (request.results, list(request.tools))
