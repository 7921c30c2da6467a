"""Each real agent with its hooks alone: nobody runs `dsh capture`, and there is no daemon."""

import pytest

from dsh_resume.store import Store
from tests.conformance import marked
from tests.conformance.mocks import Reply
from tests.conformance.moves import restore
from tests.conformance.processes import wait_until
from tests.support.hooks import end_hooks, wait_for_hooks

pytestmark = [pytest.mark.conformance, pytest.mark.parametrize("name", ["cc", "codex", "pi"])]


def hooked(world, name, key=None):
    """The agent's own environment names another folder than the one that the hooks were installed with."""
    agent, home = world.agent(key or name), world.root / """it's "my" $store"""
    world.env["DSH_RESUME_HOME"] = str(home)
    world.dsh_json("hooks", "install", "--adapter", name)
    if name == "codex":
        assert world.dsh_json("status")["autosave"] == []
        agent.trust_hooks()
        assert world.dsh_json("status")["autosave"] == ["codex"]
    world.env["DSH_RESUME_HOME"] = str(world.root / "elsewhere")
    return agent, home


def kept(home):
    """Each snapshot with its main file, newest first."""
    with Store(home / "store") as store:
        return [(each, b"".join(store.chunks(each.id, store.files(each.id)[0][0]))) for each in store.snapshots()]


def resumed_after_deletion(agent, home, session_id):
    agent.world.env["DSH_RESUME_HOME"] = str(home)
    agent.delete(session_id)
    request = agent.resume(restore(agent)["session_id"])
    wait_for_hooks(home)
    assert request.problems == []
    assert not (home / "auto.log").exists(), (home / "auto.log").read_text()
    return request


@pytest.mark.proves("hooks", "name")
def test_a_deleted_session_resumes_whole(world, name):
    agent, home = hooked(world, name)

    session = marked.record(agent)
    wait_for_hooks(home)

    snapshots = kept(home)
    assert snapshots[0][1] == session.path.read_bytes()
    assert snapshots[0][0].reader is not None
    (ended,) = [data for each, data in snapshots if each.trigger == "turn-end"]
    assert (b'"task_complete"' if name == "codex" else marked.ANSWER.encode()) in ended
    assert marked.missing(resumed_after_deletion(agent, home, session.id)) == []


def test_a_kill_loses_nothing_that_was_on_disk_at_the_last_hook(world, name):
    """The kill follows the hook at once, and takes all the agent's descendants with it."""
    agent = world.agent(name)
    session = agent.record("Good morning.")
    agent, home = hooked(world, name)
    # pi does not wait for a hook, which until it has detached is still its child.
    waiting = f"sleep {0.3 if name == 'pi' else 0}; touch started; sleep 60"
    script = [Reply(calls=[agent.run("expr 4000 + 321")]), Reply(calls=[agent.run(waiting)])]

    agent.say_until("Count the ships.", session.id, script, (world.project / "started").exists)
    wait_until(lambda: kept(home), lambda: "No snapshot was taken.")
    end_hooks(home)  # One would stay for a minute, to see whether the session goes on.

    assert [each.trigger for each, _ in kept(home)] == ["mid-turn"]
    request = resumed_after_deletion(agent, home, session.id)
    assert request.mentions("Good morning.")
    assert request.mentions("Count the ships.")
    assert marked.results_of(request, "expr 4000 + 321")
    assert request.mentions("4321")
