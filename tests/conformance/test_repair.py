"""After `dsh repair`, the real agent resumes a crashed or damaged session, and `dsh doctor` finds it healthy."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.conformance.mocks import Reply
from tests.conformance.processes import describe
from tests.conformance.test_corpus import honour_signatures
from tests.conformance.test_langgraph import QUESTION, TIDE, Application
from tests.support.shared import SHARED, needs_shared, shared_files

pytestmark = pytest.mark.conformance

THINKING = "The stairs worry me."


def state(world, session):
    (found,) = json.loads(world.dsh("doctor", "--session", session, "--json").stdout)["sessions"]
    return found["state"]


def repair(world, session, *options):
    """The id of the repaired session, which is healthy, so that a second repair changes nothing."""
    done = world.dsh_json("repair", "--session", session, *options)
    assert done["changed"]
    mended = session if done["in_place"] else done["path"]
    assert state(world, mended) == "healthy"
    assert not world.dsh_json("repair", "--session", mended)["changed"]
    return done["session_id"]


def resume(agent, session):
    request = agent.resume(session)
    assert (request.problems, request.refused) == ([], 0)
    return request


def requests_on_none(world, thread):
    """How often the model is called when Synapse's graph runs what is due. A tool's result would be sent to it."""
    before = len(world.model.requests)
    world.model.script([])
    python = (world.bin / "synapse").resolve().with_name("python")
    done = world.run(python, "-I", Path(__file__).with_name("synapse_graph.py"), thread)
    assert done.returncode == 0, describe(done)
    return len(world.model.requests) - before


@pytest.mark.parametrize("name", ["cc", "codex", "pi"])
def test_a_killed_session_with_damaged_bytes_resumes_whole(world, name):
    agent, started = world.agent(name), world.project / "started"
    session = agent.record("Count.", [Reply(thinking=THINKING, calls=[agent.run("expr 200 + 19")]), Reply("Counted.")])
    waiting = [Reply(calls=[agent.run("sleep 0.5; touch started; sleep 60")])]
    agent.say_until("Wait for the tide.", session.id, waiting, started.exists)
    started.unlink()
    lines = session.path.read_bytes().splitlines(keepends=True)
    damaged = b"".join(b"\0" * 64 + line if b"Counted." in line else line for line in lines) + b'{"type":"torn'
    session.path.write_bytes(damaged)
    stripped = ["--strip-thinking"] if name != "pi" else []

    request = resume(agent, repair(world, session.path, *stripped))

    assert all(map(request.mentions, ["Count.", "Counted.", "Wait for the tide.", "repaired copy"]))
    assert len(request.results) == 2
    assert "219" in request.results[0].text
    assert request.mentions(THINKING) != bool(stripped)
    assert session.path.read_bytes() == damaged
    assert not started.exists()


def test_synapse_keeps_a_finished_parallel_result_and_runs_nothing(world):
    synapse, started, thread = world.agent("synapse"), world.project / "started", "crashed00001"
    calls = [synapse.run("expr 200 + 19"), synapse.run("sleep 1; touch started; sleep 60")]
    synapse.say_until("Wait for the tide.", thread, [Reply(calls=calls)], started.exists)
    started.unlink()

    assert repair(world, f"{synapse.path(thread)}#{thread}") == thread

    assert requests_on_none(world, thread) == 0
    finished, sealed = resume(synapse, thread).results
    assert "219" in finished.text
    assert sealed.text.startswith("[cancelled]")
    assert not started.exists()


@pytest.mark.thorough
def test_a_plain_graph_has_nothing_due(world):
    application = Application(world)
    application.say("skipper", QUESTION, TIDE)
    with closing(sqlite3.connect(application.database)) as db, db:  # As if it had been killed in the tool.
        call = db.execute("SELECT checkpoint_id FROM checkpoints ORDER BY 1").fetchall()[2]
        db.execute("DELETE FROM checkpoints WHERE checkpoint_id > ?", call)
        db.execute("DELETE FROM writes WHERE checkpoint_id >= ?", call)

    repair(world, f"{application.database}#skipper")

    assert application.say("skipper", "") is world.model.requests[1]
    request = application.say("skipper", "Please go on.")
    assert request.problems == []
    assert request.mentions(QUESTION)
    assert [result.text[:11] for result in request.results] == ["[cancelled]"]


@pytest.mark.corpus
@pytest.mark.parametrize(
    "path",
    shared_files(
        "agents/cc/samples/projects/*/00000007-*.jsonl",
        "agents/cc/samples/projects/*/00000013-*.jsonl",
        "agents/codex/samples/sessions/**/*71e5f596d6b1.jsonl",
        "agents/pi/samples/killed.jsonl",
    ),
)
def test_a_crashed_sample_resumes(world, monkeypatch, path):
    honour_signatures(monkeypatch, path)
    agent = world.agent(path.relative_to(SHARED).parts[1])
    title = world.dsh_json("capture", "--session", path)["title"]
    stripped = ["--strip-thinking"] if agent.name == "codex" else []  # Our mock cannot verify that reasoning.

    request = resume(agent, repair(world, path, "--cwd", world.project, *stripped))

    assert request.mentions(title[:20])
    assert len(request.results) == len(request.calls) > 0


@pytest.mark.corpus
@needs_shared
@pytest.mark.parametrize(
    "thread", ["crashtool001", "crashpar0001", "crashmodel01", "crashsub0001", "approval0001", "failed000001"]
)
def test_an_unfinished_synapse_sample_resumes(world, thread):
    synapse = world.agent("synapse")
    folder = synapse.path(thread).parent
    shutil.copytree(SHARED / "agents/synapse/samples/crashed", folder, copy_function=shutil.copyfile)
    folder.chmod(0o700)

    repair(world, f"{synapse.path(thread)}#{thread}")

    assert requests_on_none(world, thread) == 0
    request = resume(synapse, thread)
    assert request.mentions("The turn was cut short here.")
    assert not request.mentions("another message came in")
