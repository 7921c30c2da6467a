"""An application that knows only LangGraph and `SqliteSaver`, and nothing of Synapse."""

import json
from pathlib import Path

import pytest

from tests.conformance import install, marked
from tests.conformance.agents.synapse import thread_rows
from tests.conformance.mocks import Reply
from tests.conformance.moves import capture
from tests.conformance.processes import describe
from tests.conformance.request import Call

pytestmark = pytest.mark.conformance

LIBRARIES = (
    "langchain-core==1.9.6",
    "langchain-openai==1.3.5",
    "langgraph==1.3.6",
    "langgraph-checkpoint-sqlite==3.1.2",
)
QUESTION, REPLY = "When can I sail from Brest?", "Cast off at five."
TIDE = [Reply(calls=[Call("high_tide", {"port": "Brest"})]), Reply(REPLY)]


class Application:
    def __init__(self, world):
        self.world = world
        self.database = world.project / "tide tables.db"
        self._python = install.python_environment("langgraph", LIBRARIES) / "python"

    def say(self, thread, prompt, script=()):
        """Add a turn to a thread, and return the last request."""
        self.world.model.script(script)
        program = Path(__file__).with_name("plain_graph.py")
        done = self.world.run(self._python, "-I", program, f"{self.world.model.url}/v1", self.database, thread, prompt)
        assert done.returncode == 0, describe(done)
        return self.world.model.requests[-1]


@pytest.mark.proves("read", "langgraph")
def test_a_thread_continues_in_another_agent(world):
    application, cc = Application(world), world.agent("cc")
    application.say("skipper 1", QUESTION, TIDE)
    application.say("skipper 2", "A later, private matter.")
    before = application.database.read_bytes()

    snapshot = world.dsh_json("capture", "--session", f"{application.database}#skipper 1")
    # The application records no folder, so the user names one.
    restored = world.dsh_json("restore", snapshot["id"], "--adapter", "cc", "--cwd", world.project)
    request = cc.resume(restored["session_id"])

    assert (snapshot["adapter"], snapshot["session_id"]) == ("langgraph", "skipper 1")
    assert (request.problems, request.refused) == ([], 0)
    said = "\n".join(request.texts("user", "assistant"))
    assert said.index(QUESTION) < said.index(REPLY)
    assert [result.text for result in marked.results_of(request, "Brest")] == ["Brest is full at 5 o'clock."]
    assert not request.mentions("private matter")
    assert application.database.read_bytes() == before


@pytest.mark.proves("write", "langgraph")
def test_the_application_continues_a_restored_session(recorded):
    cc, _ = recorded("cc")
    world, application = cc.world, Application(cc.world)
    application.say("skipper 1", "A private matter.")
    before = thread_rows("skipper 1", application.database)
    config = Path(world.env["DSH_RESUME_HOME"], "config.yaml")
    config.parent.mkdir()
    config.write_text(json.dumps({"adapters": {"langgraph": {"database": str(application.database)}}}))

    capture(cc)
    thread = world.dsh_json("restore", "latest", "--adapter", "langgraph")["session_id"]
    application.say(thread, QUESTION, TIDE)
    request = application.say(thread, "Please go on.")

    assert [problem for sent in world.model.requests for problem in sent.problems] == []
    assert marked.missing(request) == []
    said = "\n".join(request.texts("user", "assistant"))
    assert said.index(marked.ANSWER) < said.index(QUESTION) < said.index(REPLY)
    assert not request.mentions("private matter")
    assert before["checkpoints"]
    assert thread_rows("skipper 1", application.database) == before
