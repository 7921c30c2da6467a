"""Qwen Code's features."""

import sys

from tests.conformance.acp import acp_session
from tests.conformance.features import Feature
from tests.conformance.features.gemini import rewound_and_killed
from tests.conformance.features.pi import MCP_SERVER, calling, put, skill
from tests.conformance.mocks import Reply
from tests.conformance.request import Call

BOILERPLATE = [
    r"<system-reminder>.*?</system-reminder>",  # It makes these anew for each request, and records none.
    r"\AGot it\. Thanks for the additional context!\Z",
    r"\n\nResume the prior task using the summary above\.[^\n]*",
    r"\A\s*--- (Content from referenced files|End of content) ---\Z",
    r"(?<=saved to: )[^\n]*",  # The next session has a copy of its own.
    # Its own words for a call that never returned, for which the next agent gets ours.
    r"\ATool execution result was not recorded.*",
]

HOOK = "grep -qv Mend || echo The ticket is due on Friday."
SETTINGS = {
    "hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": HOOK}]}]},
    "mcpServers": {"stock": {"command": sys.executable, "args": ["-c", MCP_SERVER, "stock"]}},
}


def commands(qwen):
    world = qwen.world
    put(world.project, {"QWEN.md": "Use tabs.\n", "notes.txt": "Cents are integers.\n"})
    put(world.home, {".qwen/skills/money/SKILL.md": skill("money", "Round half to even.")})
    script = [
        Reply("I will look.", thinking="Begin with the skill.", calls=[Call("skill", {"skill": "money"})]),
        calling("tool_search", query="select:mcp__stock__look"),
        Reply(calls=[Call("tool_call", {"name": "mcp__stock__look", "arguments": {}})]),
        calling("agent", description="Count", prompt="Count the prices.", run_in_background=False),
        Reply("The helper found 41 prices."),
        Reply(calls=[qwen.run("seq 100000 109000")]),
        Reply("The totals are mended."),
    ]
    session = qwen.record("Mend the totals, as in @notes.txt", script).id
    (listed,) = world.dsh_json("sessions")
    assert listed["title"] == "Mend the totals, as in @notes.txt"
    return session


def compacted(qwen):
    """A file that was read comes back with the summary."""
    long = " ".join(f"Shelf {n} holds {n * n} jars." for n in range(600))
    put(qwen.world.project, {"till.txt": "The till has nine keys.\n"})
    with acp_session(qwen.world, "qwen", "--acp", "--yolo") as client:
        client.turn("Start the shop.", Reply(calls=[qwen.view("till.txt")]), Reply(long))
        qwen.world.model.aside = summary = Reply("<state_snapshot>The shop has its shelves.</state_snapshot>")
        qwen.world.model.script([summary])
        client.prompt("/compress")
        client.turn("Add a door.", Reply("The door is hung."))
    (listed,) = qwen.world.dsh_json("status")["conversations"]
    assert listed["turns"] == 2
    return client.session


FEATURES = [
    Feature(
        "commands",
        commands,
        sent=(
            *("Cents are integers.", "The ticket is due on Friday.", "Round half to even.", "The stock server says 7."),
            *("The helper found 41 prices.", "109000"),
        ),
        told=("QWEN.md", "stock", "money"),
        losses=("reasoning-dropped",),
        options={"settings": SETTINGS},
    ),
    Feature("compacted", compacted, sent=("The shop has its shelves.", "The till has nine keys.", "The door is hung.")),
    Feature("rewound-and-killed", rewound_and_killed, sent=("It is rocky.", "There are nine.", "sleep 60")),
]
