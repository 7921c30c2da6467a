"""Synapse's features. It has no hooks, plan mode, worktrees or background jobs, and does not expand file mentions."""

import json
import sys

from tests.conformance.features import Feature
from tests.conformance.mocks import Reply
from tests.conformance.processes import wait_until
from tests.conformance.request import Call

BOILERPLATE = [
    r"\[Mid-run user guidance\]\nThe user is steering [^\n]*\n",
    r"(Multiple notes \(in order\):\n)?(\d\. )?\[goal continuation\]\n继续推进[^<]*<objective>",
    r"</objective>\n\n继续行为.*?token 数\uff09。",
    r"^Compact the current context\.$",
    r"^Updated todo list to \[[^\n]*",  # It repeats the call's arguments.
]

THREAD = "feature00001"

# An MCP server with one tool.
SERVER = """
import json, sys
ANSWERS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "harbour", "version": "1"}},
    "tools/list": {"tools": [{"name": "depth", "description": "Depth", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "The basin is nine metres deep."}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        answer = {"jsonrpc": "2.0", "id": request["id"], "result": ANSWERS.get(request["method"], {})}
        print(json.dumps(answer), flush=True)
"""


def call(name, **arguments):
    return Reply(calls=[Call(name, {"intent": "Work", **arguments})])


def tools(agent):
    """A skill, memory, MCP, a task list, a project task, a subagent and a goal that the model sets."""
    project = agent.world.project
    skill = project / "skills/tides/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: tides\ndescription: Reads tide tables\n---\nAlways round tides down.\n")
    (project / "MEMORY.md").write_text("The skipper is called Ada.\n")
    server = {"name": "harbour", "command": sys.executable, "args": ["-c", SERVER]}
    (agent.world.home / ".synapse/mcp.json").write_text(json.dumps({"servers": [server]}))
    script = [
        call("read_file", file_path=str(skill)),
        Reply(thinking="The depth matters.", calls=[Call("harbour__depth", {"intent": "Sound"})]),
        call("write_todos", todos=[{"content": "Paint the buoy.", "status": "pending"}]),
        call("create_project_task", title="Dredge the channel."),
        call("task", description="Count the boats.", subagent_type="researcher"),
        Reply("There are twelve boats."),
        call("create_goal", objective="Chart the whole bay."),
        Reply("The survey has begun."),
    ]
    session = agent.record("Survey the harbour, and see @MEMORY.md.", script).id
    assert all(map(agent.world.model.requests[0].mentions, ("Reads tide tables", "called Ada")))
    return session


def goal_and_guidance(agent):
    """A session that starts with `/goal`, and is steered while a command runs."""
    model, gate = agent.world.model, agent.world.project / "gate"
    with agent.tui(THREAD) as terminal:
        terminal.wait_for(agent.ready)
        terminal.submit("/thread")  # The welcome screen hides the next line.
        terminal.wait_for("MCP ready")  # Only an agent that was built in the background starts a goal's turn.
        model.script([Reply(calls=[agent.run("until [ -e gate ]; do sleep 0.1; done")]), Reply("I counted forty.")])
        terminal.submit("/goal Count every gull")
        wait_until(lambda: len(model.pending) == 1, terminal.screen)
        terminal.submit("Leave out the chicks.")
        terminal.wait_for("1 queued")
        gate.touch()
        agent.wait_for_answer(terminal, THREAD, "I counted forty.")
    return THREAD


def compactions(agent):
    """One by the size of the context and one by `/compact`. Synapse keeps the last 20 messages."""
    model = agent.world.model
    rounds = [Reply(calls=[agent.run(f"echo crate {n}")]) for n in range(12)]
    model.aside = Reply("So far the crates were counted.")
    full = Reply(calls=[agent.run("echo full")], tokens=900_000)
    session = agent.record("Count the crates.", [*rounds, full, Reply("All are counted.")]).id
    assert model.requests[-1].mentions("So far the crates were counted.")
    model.aside = Reply("In short, there are twelve crates.")
    with agent.tui(session) as terminal:
        terminal.wait_for(agent.ready, "All are counted.")
        model.script([Reply("It is shorter now.")])
        terminal.submit("/compact")
        terminal.wait_for("compacted")
    return session


FEATURES = [
    Feature(
        "tools",
        tools,
        sent=("Always round tides down.", "nine metres deep", "twelve boats", "Dredge the channel.", "whole bay"),
        told=("MEMORY.md", "harbour", "tides", "Paint the buoy."),
        losses=("reasoning-dropped",),
        options={"settings": {"virtual_mode": False, "enable_memory": True, "mcp_eager": True}},
    ),
    Feature(
        "goal",
        goal_and_guidance,
        sent=("Count every gull", "Leave out the chicks."),
        options={"settings": {"tui_defer_agent": True, "goal_auto_continue": False}},
    ),
    Feature("compactions", compactions, sent=("In short, there are twelve crates.", "It is shorter now.")),
]
