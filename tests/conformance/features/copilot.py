"""Copilot CLI's features."""

import json
import sys

from tests.conformance.acp import acp_session
from tests.conformance.features import Feature
from tests.conformance.features.pi import MCP_SERVER, calling, put, skill
from tests.conformance.mocks import Reply
from tests.conformance.processes import wait_until
from tests.conformance.request import Call

BOILERPLATE = [
    r"<current_datetime>[^<]*</current_datetime>",
    r"</?(system_reminder|system_notification|user_message|summary)>",
    r"\ASome of the conversation history has been summarized.*?Here were the user messages:",
    r"Here is a summary of the prior context:",
    r"<invoked_skills>.*?Continue to follow these instructions:|</invoked_skills>",
    # Its own words for a call that never returned, for which the next agent gets ours.
    r"\ATool execution was interrupted before a result was recorded\..*",
]


def commands(copilot):
    def hook(event, text):
        handler = {"type": "command", "bash": f"echo '{json.dumps({'additionalContext': text})}'"}
        return json.dumps({"version": 1, "hooks": {event: [handler]}})

    server = {"type": "local", "command": sys.executable, "args": ["-c", MCP_SERVER, "stock"], "tools": ["*"]}
    settings = {
        "skills/money/SKILL.md": skill("money", "Round half to even."),
        "mcp-config.json": json.dumps({"mcpServers": {"stock": server}}),
        "hooks/start.json": hook("sessionStart", "The shop is shut."),
        "hooks/prompt.json": hook("userPromptSubmitted", "The ticket is due on Friday."),
    }
    put(copilot.world.home / ".copilot", settings)
    put(copilot.world.project, {".github/copilot-instructions.md": "Use tabs.\n"})
    task = {"name": "count", "prompt": "Count the prices.", "agent_type": "general-purpose", "description": "Count"}
    script = [
        Reply("I will look.", thinking="Begin with the skill.", calls=[Call("skill", {"skill": "money"})]),
        calling("stock-look"),
        Reply(calls=[Call("task", task)]),
        Reply("Only the helper says this.", calls=[copilot.run("true")]),
        Reply("The helper found 41 prices."),
        calling("bash", command="until test -e go; do sleep 0.1; done; expr 600 + 66", description="Sum", mode="async"),
        Reply(calls=[copilot.run("touch go")]),
        Reply("The totals are mended."),
    ]
    session = copilot.record("Mend the totals.", script).id
    (copilot.world.home / ".copilot/hooks/prompt.json").unlink()  # It would add to the next prompt too.
    (listed,) = copilot.world.dsh_json("status")["conversations"]
    assert (listed["title"], listed["turns"]) == ("Mend the totals.", 1)
    return session


def compacted(copilot):
    put(copilot.world.home, {".copilot/skills/money/SKILL.md": skill("money", "Round half to even.")})
    with acp_session(copilot.world, "copilot", "--acp", "--yolo") as client:
        client.turn("Start the shop.", calling("skill", skill="money"), Reply("The shelves stand. " * 200))
        copilot.world.model.aside = summary = Reply("The shop has its shelves.")
        copilot.world.model.script([summary])
        client.prompt("/compact")
        wait_until(lambda: b"session.compaction_complete" in copilot.path(client.session).read_bytes(), str)
        client.turn("Add a door.", Reply("The door is hung."))
    return client.session


def rewound_and_killed(copilot):
    session = copilot.record("Survey the coast.", [Reply("It is rocky.")]).id
    copilot.say("Paint the tower pink.", session, [Reply("It is pink.")])
    copilot.say_instead("Count the ships.", session, [Reply("There are nine.")])
    waiting = [Reply("Waiting.", calls=[copilot.run("sleep 60")])]
    copilot.say_until("Wait for the tide.", session, waiting, lambda: b"sleep 60" in copilot.stored(session)[0])
    return session


FEATURES = [
    Feature(
        "commands",
        commands,
        sent=(
            *("The ticket is due on Friday.", "The shop is shut.", "Round half to even.", "The stock server says 7."),
            *("The helper found 41 prices.", "666"),
        ),
        told=("copilot-instructions.md", "stock", "money"),
        losses=("reasoning-dropped",),
    ),
    Feature(
        "compacted",
        compacted,
        sent=("Start the shop.", "The shop has its shelves.", "Round half to even.", "The door is hung."),
    ),
    Feature("rewound-and-killed", rewound_and_killed, sent=("It is rocky.", "There are nine.", "sleep 60")),
]
