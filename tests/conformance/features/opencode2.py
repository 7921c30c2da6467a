"""The features of OpenCode 1, on the server of OpenCode 2."""

from tests.conformance.features import opencode
from tests.conformance.features.pi import calling

BOILERPLATE = [
    r"\A<conversation-checkpoint>.*?<summary>",
    r"</summary>|</?recent-context>|</conversation-checkpoint>",
    # It sends the messages that a compaction keeps as text. We send the messages.
    r"(?m)^\[(User|Assistant|Tool result)\]: ",
    r"(?m)^\[Assistant tool call\]: [^\n]*",
    r"\A<system-(reminder|update)>.*</system-(reminder|update)>",
    r'\A\{"error":\{"type":"aborted".*',
    r"(?<=output saved to )[^\n]+",
]


class Session(opencode.Session):
    def __init__(self, agent, post):
        self.agent, self.post, self.model = agent, post, agent.world.model
        self.id = post("/api/session", title="The shop", location={"directory": str(agent.world.project)})["data"]["id"]

    def call(self, route, /, **body):
        self.post(f"/api/session/{self.id}/{route}", **body)
        self.post(f"/api/experimental/session/{self.id}/wait")

    def turn(self, prompt, *script, files=()):
        self.model.script(script)
        self.call("prompt", text=prompt, files=[{"uri": file.as_uri()} for file in files])
        assert [reply for reply in self.model.pending if reply.status == 200] == []

    def shell(self, command):
        self.call("shell", command=command)

    def delegating(self, task):
        return calling("subagent", description="Count", prompt=task, agent="general")

    def compact(self):
        self.call("compact")

    def cancel(self):
        self.call("interrupt")

    def plan(self, prompt, *script):
        self.call("agent", agent="plan")
        self.turn(prompt, *script)


FEATURES = opencode.features(Session, "compacted-and-killed", skill_argument="id")
