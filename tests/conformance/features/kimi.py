"""The features of Kimi Code. `/undo` needs its TUI, so it is in `test_kimi.py`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.conformance.features import Feature
from tests.conformance.features.pi import calling, put, skill
from tests.conformance.mocks import Reply
from tests.conformance.processes import kill_tree, wait_until

BOILERPLATE = [
    r"<system-reminder>.*?</system-reminder>",
    r"Wall time: [\d.]+ seconds",
    r"<system>ERROR: Tool execution failed\.</system>",
    r"Tool execution was interrupted before its result was recorded\.[^\n]*",
    r"The conversation so far has been compacted [^\n]*",
    r"## Context Recovery.*",
    r"output_path: [^\n]*",  # The file of a long output, of which the new session has a copy.
]


def troubled(agent):
    """Skills, a hook, edits, a long output, a subagent, a refusal, and a kill in the second of two calls."""
    world = agent.world
    put(world.project, {".kimi-code/AGENTS.md": "Use tabs.\n", "log.txt": "Wick dry.\n"})
    skills = {"money": "Round half to even.", "taxes": "Tax comes last."}
    put(agent.home, {f"skills/{name}/SKILL.md": skill(name, text) for name, text in skills.items()})
    with (agent.home / "config.toml").open("a") as config:
        config.write(
            '[[hooks]]\nevent = "UserPromptSubmit"\nmatcher = "chores"\ncommand = "echo It is due on Friday."\n'
        )
    with agent.conversation() as client:
        client.turn("/skill:money Mend the totals.", calling("Skill", skill="taxes"), Reply("Mended.", "I was told."))
        client.turn("Do the chores.", *(Reply(calls=[call]) for call in agent.chores().values()))
        client.turn("Count far.", Reply(calls=[agent.run("seq -f %01000g 70")]))
        helper = calling("Agent", description="Count", prompt="Count the prices.")
        client.turn("Get help.", helper, Reply("There are 41 prices. " * 20))
        with suppress(AssertionError):
            client.turn("Count the ships.", Reply("No ships today.", status=400))
        waiting = Reply("Waiting.", calls=[agent.run("expr 200 + 19"), agent.run("sleep 1; touch started; sleep 60")])
        with ThreadPoolExecutor(1) as pool:  # A session that began in an editor has no shell outside of it.
            pool.submit(client.turn, "Wait for the tide.", waiting)
            wait_until((world.project / "started").exists, lambda: "The call never started.")
            kill_tree(world.processes[-1].pid)
    return client.session


def compacted(agent):
    """The model reports a full window, so Kimi Code compacts in the middle of a turn. It ends in plan mode."""
    with agent.conversation() as client:
        client.turn("Climb the stairs.", Reply("The stairs go on and on. " * 40))
        top = Reply("The top.", calls=[agent.run("expr 2000 + 1")], tokens=agent.window - 2000)
        client.turn("Count them.", top, Reply("In short, twelve steps were climbed."), Reply("All are counted."))
        client.turn("Plan the way down.", calling("EnterPlanMode"), Reply("I would take the stairs."))
    assert '"context.apply_compaction"' in agent.path(client.session).read_text()
    return client.session


FEATURES = [
    Feature(
        "troubled",
        troubled,
        sent=("Round half to even.", "Tax comes last.", "due on Friday.", "There are 41 prices.", "Count the ships."),
        told=(".kimi-code/AGENTS.md", "money, taxes"),
        losses=("reasoning-dropped",),
    ),
    Feature(
        "compacted",
        compacted,
        sent=("Climb the stairs.", "twelve steps were climbed.", "All are counted."),
        told=("Plan mode was on",),
    ),
]
