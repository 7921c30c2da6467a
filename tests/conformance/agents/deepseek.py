"""DeepSeek Harness, on the Chat Completions API. It has no terminal interface."""

import base64
import json
import subprocess
import uuid
from contextlib import contextmanager

from tests.conformance import install
from tests.conformance.agents.base import Agent
from tests.conformance.request import Call
from tests.conformance.rpc import json_rpc


class DeepSeek(Agent):
    name = "deepseek"
    command = "dsh"
    version = "0.2.1rc2"
    session_files = (".dsh/sessions/**/*", ".dsh/attachments/**/*")
    injects = ("Current runtime context.",)
    window = 200_000
    rewinds = False
    summarises_aside = False

    def __init__(self, world, window=window):
        super().__init__(world)
        self.window, self.home = window, world.home / ".dsh"

    @classmethod
    def install(cls):
        return {cls.command: install.python_environment(cls.name, [f"deepseek-harness-sdk=={cls.version}"]) / "dsh"}

    def configure(self):
        self.world.env |= {"DSH_HOME": str(self.home), "MOCK_KEY": "made-up"}
        self.world.env |= {"DSH_TELEMETRY_DISABLED": "1", "DSH_TELEMETRY_MODE": "DISABLED"}
        self.world.env["DSH_PERMISSION_MODE"] = "danger-full-access"  # Its sandbox would need bubblewrap.
        model = {"id": "mock-1", "input": ["text", "image"], "contextWindow": self.window, "maxTokens": 1000}
        provider = {"api": "openai-completions", "baseURL": f"{self.world.model.url}/v1", "apiKeyEnv": "MOCK_KEY"}
        self.patch(
            {"id": "llm-pi-ai", "config": {"providers": {"mock": provider | {"models": [model]}}}},
            {"id": "agent-default-model", "config": {"provider": "mock", "model": "mock-1"}},
            mode="w",
        )

    def patch(self, *entries, mode="a"):
        self.home.mkdir(exist_ok=True)
        with (self.home / "cordis.patch.yml").open(mode) as file:
            file.writelines(f"- {json.dumps(entry)}\n" for entry in entries)

    def path(self, session_id):
        (found,) = self.home.glob(f"sessions/*/{session_id}/session.v4.jsonl.zstd")
        return found

    def run(self, command):
        return Call("bash", {"description": "Run it", "command": command})

    def write(self, name, content):
        return Call("write", {"file_path": name, "content": content})

    def view(self, name):
        return Call("read_image", {"file_path": name})

    def chores(self):
        return {
            "read": Call("read", {"file_path": "log.txt"}),
            "edit": Call("edit", {"file_path": "log.txt", "old_string": "Wick dry.", "new_string": "Wick oiled."}),
            "search": Call("grep", {"pattern": "Gulls", "path": "roof"}),
            "list": Call("glob", {"pattern": "*.csv", "path": "roof"}),
        }

    @contextmanager
    def conversation(self, session_id):
        """Start a session, and give a function that runs one turn in it. All of them share one process."""

        def turn(prompt, script=None, image=None):
            if script is not None:
                self.world.model.script(script)
            blocks = [{"type": "text", "text": prompt}]
            if image:
                data = base64.b64encode(image.read_bytes()).decode()
                blocks.append({"type": "image", "mimeType": "image/png", "data": data})
            call("session/prompt", _has_answered(session_id, prompt), sessionId=session_id, contentBlocks=blocks)

        with json_rpc(self.world, "dsh", "--profile", "sdk") as call:
            call("initialize", cwd=str(self.world.project), provider="mock", model="mock-1")
            yield turn
            call("shutdown")

    def listed(self):
        """The ids of the project's sessions, as an editor is given them."""
        with json_rpc(self.world, "dsh", "--profile", "acp") as call:
            call("initialize", protocolVersion=1, clientCapabilities={})
            return [each["sessionId"] for each in call("session/list", cwd=str(self.world.project))["sessions"]]

    def _begin(self, prompt, image, title):
        session_id = f"session-{uuid.uuid4()}"
        with self.conversation(session_id) as turn:
            turn(prompt, image=image)
        return session_id, subprocess.CompletedProcess(["dsh"], 0, "", "")

    def _continue(self, session_id, prompt):
        return self.world.run("dsh", "--profile", "headless", "--session-id", session_id, prompt)

    def _tui_command(self, session_id):
        raise NotImplementedError

    def picker(self):
        raise NotImplementedError


def _has_answered(session_id, prompt):
    """A subagent becomes idle too, and its report makes a turn of its own."""
    taken = False

    def until(message):
        nonlocal taken
        params = message.get("params") or {}
        event = params.get("event") or {}
        taken = taken or (event.get("type") == "user/message" and event["data"]["content"][0].get("text") == prompt)
        return taken and (params.get("sessionId"), params.get("status")) == (session_id, "idle")

    return until
