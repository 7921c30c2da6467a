"""Cline's features."""

import json
import sys

from tests.conformance.features import Feature
from tests.conformance.features.pi import MCP_SERVER, calling, put, skill
from tests.conformance.mocks import Reply
from tests.conformance.processes import wait_until

_STRING = r'"(?:[^"\\]|\\.)*"'
BOILERPLATE = [
    # The JSON around the outcomes of a built-in tool, which travel as text.
    rf'(\A\[?|,)\{{"query":{_STRING},"result":"',
    r'","error":"(Command exited with code \d+)?',
    r'","success":(true|false)\}(\]?\Z)?',
    r"\\n",
    r'<file_content path="[^\n]*">|</file_content>',
    # Its own words for a call that never returned, for which the next agent gets ours.
    r"\A[^\n]*Tool execution was interrupted before a result was produced\..*",
]


def commands(cline):
    world = cline.world
    server = {"command": sys.executable, "args": ["-c", MCP_SERVER, "stock"]}
    settings = {
        "skills/money/SKILL.md": skill("money", "Round half to even."),
        "data/settings/cline_mcp_settings.json": json.dumps({"mcpServers": {"stock": server}}),
    }
    put(world.home / ".cline", settings)
    put(world.project, {".clinerules/style.md": "Use tabs.\n", "notes.txt": "Cents are integers.\n"})
    script = [
        Reply("I will look.", thinking="Begin with the skill.", calls=calling("skills", skill="money").calls),
        calling("stock__look"),
        calling("spawn_agent", systemPrompt="Count.", task="Count the prices."),
        Reply("The helper found 41 prices."),
        calling("run_commands", commands=["expr 600 + 66", "expr 700 + 77; exit 2"]),
        Reply("The totals are mended."),
    ]
    session = cline.record("Mend the totals, as in @./notes.txt", script).id
    assert [row["turns"] for row in world.dsh_json("status")["conversations"]] == [1]
    return session


def compacted(cline):
    """A failed turn lies before the compaction, which does not count its error among the messages."""
    long = " ".join(f"Shelf {n} holds {n * n} jars." for n in range(300))
    session = cline.record("Start the shop.", [Reply(long, calls=[cline.run("expr 100 + 19")]), Reply("It stands.")]).id
    cline.world.model.aside = Reply("The shop has its shelves.")
    file = cline.path(session).with_name(f"{session}.compaction.json")
    with cline.tui(session) as terminal:
        for prompt, script in {
            "Add a roof.": [Reply("No roof today.", status=400)],
            "Add a till.": [Reply(calls=[cline.run("expr 200 + 19")]), Reply("It is added.")],
        }.items():
            cline.world.model.script(script)
            cline.turn(terminal, session, prompt)
        terminal.submit("/compact")
        wait_until(file.exists, terminal.screen)
    assert [row["turns"] for row in cline.world.dsh_json("status")["conversations"]] == [3]
    return session


def killed(cline):
    session = cline.record("Survey the coast.", [Reply("It is rocky.")]).id
    waiting = [Reply("Waiting.", calls=[cline.run("touch started; sleep 60")])]
    cline.say_until("Wait for the tide.", session, waiting, (cline.world.project / "started").exists)
    return session


FEATURES = [
    Feature(
        "commands",
        commands,
        sent=("Cents are integers.", "Round half to even.", "The stock server says 7.", "41 prices.", "666", "777"),
        told=("style.md", "stock", "money"),
        losses=("reasoning-dropped",),
    ),
    Feature("compacted", compacted, sent=("The shop has its shelves.", "Add a till.", "It is added.")),
    Feature("killed", killed, sent=("It is rocky.", "sleep 60")),
]
