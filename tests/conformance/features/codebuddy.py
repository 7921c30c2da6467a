"""CodeBuddy's features."""

import json
import sys

from tests.conformance.features import Feature
from tests.conformance.features.pi import MCP_SERVER, calling, put, skill
from tests.conformance.mocks import Reply

BOILERPLATE = [
    # It adds these to each request, and does not record them.
    r'<system-reminder(?: data-role="memory")?>.*?</system-reminder>',
    r"</?user_query>",
    r'<system-reminder data-role="tool-hint">|</system-reminder>|Whenever you read a file, [^\n]*',
    r"<(command-\w+)>[^\n]*</\1>",
    r'<system-reminder data-role="compact-summary">.*?Summary:|If you need specific details from before compaction.*',
    r"Please continue with the conversation based on the summarized context above\.[^\n]*",
    r"(?<=Full output saved to: )[^\n]*",  # The next session has a copy of its own.
]


def commands(codebuddy):
    world = codebuddy.world
    files = {"CODEBUDDY.md": "Use tabs.\n", "notes.txt": "Cents are integers.\n"}
    put(world.project, {**files, ".codebuddy/commands/price.md": "Price the item $ARGUMENTS in euros.\n"})
    servers = {"mcpServers": {"stock": {"command": sys.executable, "args": ["-c", MCP_SERVER, "stock"]}}}
    put(world.home / ".codebuddy", {"skills/money/SKILL.md": skill("money", "Round half to even.")})
    put(world.home / ".codebuddy", {".mcp.json": json.dumps(servers)})
    with codebuddy.stream() as client:
        client.turn(
            "Mend the totals, as in @notes.txt",
            Reply("I will look.", thinking="Begin with the skill.", calls=calling("Skill", skill="money").calls),
            calling("Agent", description="Count", prompt="Count the prices.", subagent_type="general-purpose"),
            Reply("The helper found 41 prices."),
            Reply(calls=[codebuddy.run("seq 100000 119000")]),
            Reply("The totals are mended."),
        )
        client.turn("/price tea", Reply("Tea is two euros."))
    (listed,) = world.dsh_json("sessions")
    assert listed["title"] == "Mend the totals, as in @notes.txt"
    return client.session


def compacted(codebuddy):
    with codebuddy.stream() as client:
        client.turn("Start the shop.", Reply("It has shelves."))
        codebuddy.world.model.aside = summary = Reply("Notes first. <summary>The shop has its shelves.</summary>")
        codebuddy.world.model.script([summary])
        client.prompt("/compact")
        client.turn("Add a till.", Reply(calls=[codebuddy.run("expr 200 + 19")]), Reply("It is added."))
    return client.session


def compacted_by_itself(codebuddy):
    """The model reports a full window, so CodeBuddy compacts before it sends the next prompt."""
    codebuddy.world.model.aside = Reply("The shop has its shelves.")
    with codebuddy.stream() as client:
        client.turn("Start the shop.", Reply("It has shelves.", tokens=199_000))
        client.turn("Add a till.", Reply(calls=[codebuddy.run("expr 200 + 19")]), Reply("It is added."))
    assert b'"isCompacted"' in codebuddy.path(client.session).read_bytes()
    return client.session


def rewound_and_killed(codebuddy):
    with codebuddy.stream() as client:
        client.turn("Survey the coast.", Reply("It is rocky."))
        client.turn("Paint the tower pink.", Reply("It is pink."))
    limited = [Reply("There are nine.", calls=[codebuddy.run("expr 200 + 19")]), Reply("Not today.", status=400)]
    codebuddy.say_instead("Count the ships.", client.session, limited)
    waiting = [Reply("Waiting.", calls=[codebuddy.run("sleep 2; touch started; sleep 60")])]
    codebuddy.say_until("Wait for the tide.", client.session, waiting, (codebuddy.world.project / "started").exists)
    return client.session


FEATURES = [
    Feature(
        "commands",
        commands,
        sent=("Cents are integers.", "Round half to even.", "The helper found 41 prices.", "Price the item tea"),
        told=("CODEBUDDY.md", "money"),
        losses=("reasoning-dropped",),
    ),
    Feature("compacted", compacted, sent=("The shop has its shelves.", "Add a till.", "219"), thorough=True),
    Feature("compacted-by-itself", compacted_by_itself, sent=("The shop has its shelves.", "219"), thorough=True),
    Feature(
        "rewound-and-killed", rewound_and_killed, sent=("It is rocky.", "There are nine.", "sleep 60"), thorough=True
    ),
]
