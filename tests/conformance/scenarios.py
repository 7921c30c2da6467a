"""Sessions in which something went on: each is recorded by a real agent, then resumed by it and by all the others."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.conformance.agents import DRIVERS, Agent
from tests.conformance.install import build_once
from tests.conformance.mocks import Reply
from tests.conformance.mocks.server import DEFAULT_REPLY
from tests.conformance.moves import capture
from tests.conformance.request import Request
from tests.conformance.world import World

CODE_MODE = "codex, code mode"
SETUPS = {**{name: (name, {}) for name in DRIVERS}, CODE_MODE: ("codex", {"code_mode": True})}

ABANDONED, REFUSAL, SUMMARY = "Paint the tower pink.", "Too many ships today.", "In short, twelve steps were counted."
FILES = {"door.txt": "The door is oak.", "log.txt": "Wick dry.", "roof/nests.csv": "Gulls nest here."}


class Chore(NamedTuple):
    """What the arguments of such a call hold in any agent's form, and what its result holds."""

    arguments: tuple[str, ...]
    output: str = ""


CHORES = {
    "shell": Chore(("cat door.txt",), FILES["door.txt"]),
    "write": Chore(("upkeep.md", "Polish the lens.")),
    "edit": Chore(("log.txt", "Wick dry.", "Wick oiled.")),
    "read": Chore(("log.txt",), FILES["log.txt"]),
    "search": Chore(("Gulls", "roof"), "nests.csv"),
    "list": Chore(("*.csv", "roof"), "nests.csv"),
}


def troubled(agent: Agent) -> str:
    """A plain turn with every tool, one that is rewound, one that meets a rate limit, and one killed in a call."""
    for name, text in FILES.items():
        (agent.world.project / name).parent.mkdir(exist_ok=True)
        (agent.world.project / name).write_text(text + "\n")
    calls = [agent.write("upkeep.md", "Polish the lens.\n"), *agent.chores().values()]
    script = [
        Reply("I will start at the door.", thinking="The stairs worry me.", calls=[agent.run("cat door.txt")]),
        *(Reply(calls=[call]) for call in calls),
        Reply("The lamp is sound."),
    ]
    session = agent.record("Survey the lighthouse.", script).id
    assert (agent.world.project / "log.txt").read_text() == "Wick oiled.\n"
    limited = [Reply("Counting.", calls=[agent.run("expr 200 + 19")]), Reply(REFUSAL, status=429)]
    if agent.rewinds:
        agent.say(ABANDONED, session, [Reply("Pink it is.", calls=[agent.run("echo pink")]), Reply("It is pink.")])
        agent.say_instead("Count the ships.", session, limited)
    else:  # Synapse, which also tries 999 times: it is stopped at the second refusal.
        sent, start = agent.world.model.requests, len(agent.world.model.requests)
        agent.say_until("Count the ships.", session, limited, lambda: len(sent) >= start + 3)
    waiting = [Reply("Waiting.", calls=[agent.run("sleep 0.5; touch started; sleep 60")])]
    agent.say_until("Wait for the tide.", session, waiting, (agent.world.project / "started").exists)
    return session


def compacted(agent: Agent) -> str:
    """The model reports a full window, so the agent compacts by itself. Synapse always keeps 20 messages."""
    agent.world.model.aside = Reply(SUMMARY)
    script = [Reply(f"Step {n}.", calls=[agent.run(f"expr 1000 + {n}")]) for n in range(11)]
    script.append(Reply("The top.", calls=[agent.run("expr 2000 + 1")], tokens=990_000))
    script += [] if agent.summarises_aside else [Reply(SUMMARY)]
    script += [Reply("Going down.", calls=[agent.run("expr 3000 + 1")]), Reply("All steps are counted.")]
    session = agent.record("Climb the stairs.", script).id
    agent.world.model.aside = DEFAULT_REPLY
    return session


SCENARIOS: dict[str, Callable[[Agent], str]] = {"troubled": troubled, "compacted": compacted}
TRIALS = [
    (source, scenario) for source in SETUPS for scenario in SCENARIOS if (source, scenario) != (CODE_MODE, "compacted")
]


class Trial(NamedTuple):
    """The first request of the source when it resumes its own session, and that of each target."""

    own: Request
    moved: dict[str, Request]


def trial(folder: Path, source: str, scenario: str) -> Trial:
    """Runs once for all the test processes that share `folder`."""

    def run(root: Path) -> None:
        with World(root) as world:
            agent = _set_up(world, source)
            session = SCENARIOS[scenario](agent)
            snapshot = capture(agent)["id"]
            made = Trial(agent.resume(session), {})
            for setup, (name, _) in SETUPS.items():
                if name != agent.name:
                    target = _set_up(world, setup)
                    made.moved[setup] = target.resume(
                        world.dsh_json("restore", snapshot, "--adapter", name)["session_id"]
                    )
        (root / "trial").write_bytes(pickle.dumps(made))

    name = f"{list(SETUPS).index(source)}-{scenario}"
    return pickle.loads((build_once(folder / name, run) / "trial").read_bytes())


def _set_up(world: World, setup: str) -> Agent:
    name, options = SETUPS[setup]
    return world.agent(name, **options)
