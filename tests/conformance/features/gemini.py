"""Gemini CLI's features."""

import re
import sys

from tests.conformance.acp import acp_session
from tests.conformance.features import Feature
from tests.conformance.features.pi import MCP_SERVER, calling, put, skill
from tests.conformance.mocks import Reply
from tests.conformance.request import Call

BOILERPLATE = [
    r"\A<session_context>.*</session_context>\Z",
    r"\AGot it\. Thanks for the additional context!\Z",
    r"\A\[The previous response was interrupted before it completed\.\]\Z",
    r"\A\s*--- (Content from referenced files|End of content) ---\Z",
    r"(?<=For full output see: )[^\n]*",  # The next session has a copy of its own.
    # Its own words for a call that never returned, for which the next agent gets ours.
    r"\ACommand execution was interrupted or cancelled before completion\..*",
]

HOOK = """grep -qv Mend || echo '{"hookSpecificOutput": {"additionalContext": "The ticket is due on Friday."}}'"""
SETTINGS = {
    "hooks": {"BeforeAgent": [{"hooks": [{"type": "command", "command": HOOK}]}]},
    "mcpServers": {"stock": {"command": sys.executable, "args": ["-c", MCP_SERVER, "stock"]}},
}


def commands(gemini):
    world = gemini.world
    put(world.project, {"GEMINI.md": "Use tabs.\n", "notes.txt": "Cents are integers.\n"})
    put(world.home, {".gemini/skills/money/SKILL.md": skill("money", "Round half to even.")})
    script = [
        Reply(
            "I will look.",
            thinking="**Plan** Begin with the skill.",
            calls=[Call("activate_skill", {"name": "money"})],
        ),
        calling("mcp_stock_look"),
        calling("invoke_agent", agent_name="generalist", prompt="Count the prices."),
        calling("complete_task", result={"response": "The helper found 41 prices."}),
        Reply(calls=[gemini.run("seq 100000 109000")]),
        Reply("The totals are mended."),
    ]
    session = gemini.record("Mend the totals, as in @notes.txt", script).id
    (listed,) = world.dsh_json("sessions")
    assert listed["title"] == "Mend the totals, as in @notes.txt"
    return session


def compacted(gemini):
    """The model reports a full window. The kept messages, which are recorded again, hold a call."""
    long = " ".join(f"Shelf {n} holds {n * n} jars." for n in range(300))
    gemini.world.model.aside = Reply("<state_snapshot>The shop has its shelves.</state_snapshot>")
    with acp_session(gemini.world, "gemini", "--acp", "--yolo") as client:
        client.turn("Start the shop.", Reply(long))
        client.turn("Add a till.", Reply(calls=[gemini.run("expr 200 + 19")]), Reply("It is added.", tokens=990_000))
        client.turn("Add a door.", Reply("The door is hung."))
    assert gemini.path(client.session).read_text().count('"removeIds"') == 1
    (listed,) = gemini.world.dsh_json("status")["conversations"]
    assert listed["turns"] == 3
    return client.session


def rewound_and_killed(agent):
    session = agent.record("Survey the coast.", [Reply("It is rocky.")]).id
    agent.say("Paint the tower pink.", session, [Reply("It is pink.")])
    agent.say_instead("Count the ships.", session, [Reply("There are nine.")])

    def is_running():
        """Qwen Code may start a call before it has recorded it."""
        is_started = (agent.world.project / "started").exists()
        return is_started and re.search(rb'"args":\{[^{]*sleep 60.*\n', agent.path(session).read_bytes())

    waiting = [Reply("Waiting.", calls=[agent.run("touch started; sleep 60")])]
    agent.say_until("Wait for the tide.", session, waiting, is_running)
    return session


FEATURES = [
    Feature(
        "commands",
        commands,
        sent=(
            *("Cents are integers.", "The ticket is due on Friday.", "Round half to even.", "The stock server says 7."),
            *("The helper found 41 prices.", "109000"),
        ),
        told=("GEMINI.md", "stock", "money"),
        losses=("reasoning-dropped",),
        options={"settings": SETTINGS},
    ),
    Feature("compacted", compacted, sent=("The shop has its shelves.", "Add a till.", "219", "The door is hung.")),
    Feature("rewound-and-killed", rewound_and_killed, sent=("It is rocky.", "There are nine.", "sleep 60")),
]
