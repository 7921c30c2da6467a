"""The features of DeepSeek Harness. It has no rewind."""

import uuid

from tests.conformance.features import Feature
from tests.conformance.features.pi import calling, put, skill
from tests.conformance.mocks import Reply
from tests.conformance.processes import wait_until
from tests.conformance.request import Call

BOILERPLATE = [
    r"\ACurrent runtime context\..*",
    r"\A<system-reminder>.*",
    r"\AThis is an automatically generated checkpoint .*?<compacted-summary>",
    r"</compacted-summary>",
    r"(?=Its closing message:)|(?<=Its closing message:)",  # Nothing: the Harness joins texts without a gap.
    r"\AThe tool call was interrupted .*",
    r"/\S*/dsh-s\w+-\w+/\S+",  # The file of a long output, of which the new session has a copy.
]


def troubled(agent):
    """Skills, every tool, a long output, a subagent, a refusal, and a kill in the second of two calls."""
    world, session = agent.world, f"session-{uuid.uuid4()}"
    put(world.project, {"CLAUDE.md": "Use tabs.\n", "log.txt": "Wick dry.\n", "roof/nests.csv": "Gulls nest here.\n"})
    skills = {"money": "Round half to even.", "taxes": "Tax comes last."}
    put(agent.home, {f"skills/{name}/SKILL.md": skill(name, text) for name, text in skills.items()})
    with agent.conversation(session) as turn:
        turn(
            "/money Mend the totals.",
            [Reply(calls=[Call("skill", {"name": "taxes"})]), Reply("Mended.", "I was told.")],
        )
        turn("Do the chores.", [Reply(calls=[call]) for call in agent.chores().values()])
        turn("Count far.", [Reply(calls=[agent.run("seq -f %01000g 70")])])
        helper = calling("subagent", description="Count", prompt="Count the prices.")
        turn("Get help.", [helper, *[Reply("There are 41 prices.")] * 3])
        sent = world.model.requests
        wait_until(lambda: sent[-1].mentions("closing message"), lambda: "The subagent never reported.")
        turn("Thank it.", [])
        turn("Count the ships.", [Reply("No ships today.", status=400)])
    waiting = Reply("Waiting.", calls=[agent.run("expr 200 + 19"), agent.run("sleep 1; touch started; sleep 60")])
    agent.say_until("Wait for the tide.", session, [waiting], (world.project / "started").exists)
    return session


def compacted(agent):
    """A full window makes the Harness prune a result, summarize all but the last messages, and then its summary."""
    session, long = f"session-{uuid.uuid4()}", "The stairs go on and on. " * 400
    agent.patch({"id": "compaction-basic", "config": {"retainTokens": 3000}})
    with agent.conversation(session) as turn:
        turn("Climb the stairs.", [Reply(long), Reply(long)])
        turn("Go on.", [Reply(long)])
        top = Reply("The top.", calls=[agent.run("seq 2500")], tokens=agent.window - 2000)
        summaries = [Reply("The stairs were long. " * 40), Reply("In short, twelve steps were climbed.")]
        turn("Count them.", [top, *summaries, Reply("All are counted.")])
    return session


FEATURES = [
    Feature(
        "troubled",
        troubled,
        sent=("Round half to even.", "Tax comes last.", "Gulls nest here.", "closing message", "Count the ships."),
        told=("CLAUDE.md", "money, taxes"),
        losses=("reasoning-dropped",),
    ),
    Feature("compacted", compacted, sent=("twelve steps were climbed.", "All are counted.")),
]
