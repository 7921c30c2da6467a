"""GitHub Copilot CLI, offline, on the Chat Completions API."""

import json
import uuid

from tests.conformance import install
from tests.conformance.agents.base import Agent
from tests.conformance.agents.opencode import PLATFORM
from tests.conformance.processes import wait_until
from tests.conformance.request import Call


class Copilot(Agent):
    name = command = "copilot"
    version = "1.0.102"
    session_files = (".copilot/session-state/*/events.jsonl", ".copilot/session-state/*/workspace.yaml")
    ready = "/ commands"
    injects = ("<current_datetime>",)
    window = 128_000
    sends_own_tool_images = False
    sends_thinking = False  # It does with Anthropic's API.

    def __init__(self, world, model="mock-1", api="completions"):
        super().__init__(world)
        self._model, self._api = model, api

    @classmethod
    def install(cls):
        link = install.npm_program(f"@github/copilot-{PLATFORM}", cls.version, cls.command)
        return {cls.command: link.parents[1] / f"@github/copilot-{PLATFORM}/copilot"}

    def configure(self):
        self.world.env |= {
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_MODEL": self._model,
            "COPILOT_PROVIDER_TYPE": "anthropic" if self._api == "anthropic" else "openai",
            "COPILOT_PROVIDER_WIRE_API": "responses" if self._api == "responses" else "completions",
            "COPILOT_PROVIDER_BASE_URL": self.world.model.url + ("" if self._api == "anthropic" else "/v1"),
            "COPILOT_PROVIDER_API_KEY": "made-up",
            "COPILOT_PKG_CACHE_HOME": str(install.cache_dir() / "copilot-unpacked"),  # Or each home would unpack it.
        }
        (self.world.home / ".copilot").mkdir(exist_ok=True)
        config = {"trustedFolders": [str(self.world.project)]}
        (self.world.home / ".copilot/config.json").write_text(json.dumps(config))

    def path(self, session_id):
        return self.world.home / ".copilot/session-state" / session_id / "events.jsonl"

    def run(self, command):
        return Call("bash", {"command": command, "description": "Run it"})

    def write(self, name, content):
        return Call("create", {"path": str(self.world.project / name), "file_text": content})

    def view(self, name):
        return Call("view", {"path": str(self.world.project / name)})

    def chores(self):
        change = {"old_str": "Wick dry.", "new_str": "Wick oiled."}
        return {
            "read": self.view("log.txt"),
            "edit": Call("edit", {"path": str(self.world.project / "log.txt"), **change}),
            "search": Call("grep", {"pattern": "Gulls", "paths": "roof"}),
            "list": Call("glob", {"pattern": "*.csv", "paths": "roof"}),
        }

    def _begin(self, prompt, image, title):
        session_id = str(uuid.uuid4())
        options = [*(["--attachment", image] if image else ()), *(["--name", title] if title else ())]
        return session_id, self.world.run("copilot", "--yolo", "--session-id", session_id, *options, "-p", prompt)

    def _continue(self, session_id, prompt):
        return self.world.run("copilot", "--yolo", f"--resume={session_id}", "-p", prompt)

    def _redo(self, session_id, prompt):
        self.rewind(session_id)
        return self._continue(session_id, prompt)

    def rewind(self, session_id):
        """Take back the last turn, which only the terminal can."""
        with self.tui(session_id) as terminal:
            terminal.wait_for(self.ready, "●")
            terminal.submit("/rewind")
            terminal.wait_for("Rewind to a previous point")
            terminal.press("Enter")
            terminal.wait_for("Conversation only")
            terminal.press("Enter")
            wait_until(lambda: b'"infoType":"rewind"' in self.path(session_id).read_bytes(), terminal.screen)

    def _tui_command(self, session_id):
        return ["copilot", "--yolo", f"--resume={session_id}"]

    def picker(self):
        terminal = self.tui()
        terminal.wait_for(self.ready)
        terminal.submit(self.picker_command)
        return terminal
