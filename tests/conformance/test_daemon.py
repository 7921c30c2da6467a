"""The daemon alone keeps what the real agents write."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conformance.agents import DRIVERS
from tests.conformance.mocks import Reply
from tests.conformance.mocks.server import DEFAULT_REPLY
from tests.conformance.processes import kill_tree, wait_until
from tests.conformance.request import Text

pytestmark = pytest.mark.conformance

VICTIM = "cc"


def at_once(work, names):
    with ThreadPoolExecutor(len(names)) as pool:
        return dict(zip(names, pool.map(work, names), strict=True))


def start_daemon(world):
    """Outside the project, as a service would run. Returns when it has caught up."""
    daemon = world.spawn([sys.executable, "-m", "dsh_resume", "daemon", "run"], cwd="/", stdout=subprocess.DEVNULL)
    assert "Caught up.\n" in daemon.stderr
    return daemon


def test_nothing_is_lost_to_agents_writing_at_once_or_to_kills(world):
    agents = {name: world.agent(name) for name in DRIVERS}
    victim, survivors = agents[VICTIM], [name for name in agents if name != VICTIM]

    def newest():
        return {row["adapter"]: row for row in reversed(world.dsh_json("list"))}

    def victims_transcript():
        return str(world.dsh_json("inspect", newest()[VICTIM]["id"], "--transcript"))

    def wait_for_triggers(expected):
        wait_until(lambda: {name: row["trigger"] for name, row in newest().items()} == expected, lambda: str(newest()))

    daemon = start_daemon(world)
    ids = at_once(lambda name: agents[name].record(f"First, {name}.").id, list(agents))
    wait_for_triggers(dict.fromkeys(agents, "turn-end"))

    kill_tree(daemon.pid)
    at_once(lambda name: agents[name].say(f"Second, {name}.", ids[name]), survivors)
    daemon = start_daemon(world)

    def is_in_its_call():
        """Claude Code records that a call has started before it writes the response that made it."""
        written = victim.path(ids[VICTIM]).read_bytes()
        return (world.project / "started").exists() and b"sleep 60" in written and b"Waiting." in written

    waiting = [Reply("Waiting.", calls=[victim.run("touch started; sleep 60")])]
    victim.say_until(f"Second, {VICTIM}.", ids[VICTIM], waiting, is_in_its_call)
    wait_for_triggers({**dict.fromkeys(survivors, "turn-end"), VICTIM: "mid-turn"})
    # On a slow machine, the first mid-turn snapshot has only a part of the turn.
    wait_until(lambda: all(word in victims_transcript() for word in ("Waiting.", "sleep 60")), victims_transcript)
    for name, agent in agents.items():
        agent.delete(ids[name])
    assert world.dsh_json("daemon", "status")["errors"] == []
    assert world.dsh_json("daemon", "stop") == {"changed": True, "pid": daemon.pid}
    assert {row["session_id"] for row in world.dsh_json("sessions") if row["only_in_store"]} == set(ids.values())

    kept = newest()

    def restore_and_resume(name):
        return agents[name].resume(world.dsh_json("restore", kept[name]["id"])["session_id"], f"Third, {name}.")

    for name, request in at_once(restore_and_resume, list(agents)).items():
        last = "Waiting." if name == VICTIM else DEFAULT_REPLY.text
        expected = [f"First, {name}.", DEFAULT_REPLY.text, f"Second, {name}.", last, f"Third, {name}."]
        said = [item.text.strip() for item in request.items if isinstance(item, Text)]
        assert (request.problems, [text for text in said if text in expected]) == ([], expected)
        assert ["Outcome unknown" in result.text for result in request.results] == [True] * (name == VICTIM)
