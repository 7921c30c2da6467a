"""Gemini CLI, on the Gemini API."""

import json
import re
import subprocess
import uuid

from tests.conformance import install
from tests.conformance.acp import acp_session
from tests.conformance.agents.base import Agent
from tests.conformance.processes import wait_until
from tests.conformance.request import Call
from tests.conformance.terminal import Terminal


class Gemini(Agent):
    name = "gemini"
    command = "gemini"
    version = "0.72.0"
    session_files = (".gemini/tmp/*/chats/**/*", ".gemini/tmp/*/.project_root")
    ready = "Type your message"
    injects = ("<session_context>",)
    fillers = (
        "Got it. Thanks for the additional context!",
        "[The previous response was interrupted before it completed.]",
    )
    window = 1_048_576
    marks_open_sessions = False
    sends_thinking = False

    def __init__(self, world, model="gemini-3.1-pro-preview", settings=None):
        super().__init__(world)
        self._settings = {"model": {"name": model}, **(settings or {})}

    @classmethod
    def install(cls):
        program = install.npm_program("@google/gemini-cli", cls.version, cls.command)
        return {"node": install.node(), cls.command: program}

    def configure(self):
        self.world.env |= {
            "GEMINI_API_KEY": "made-up",
            "GOOGLE_GEMINI_BASE_URL": self.world.model.url,
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "METADATA_SERVER_DETECTION": "none",
            "NODE_COMPILE_CACHE": str(install.cache_dir() / "node-compile-cache"),
        }
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 1},
            "tools": {"useRipgrep": False, "shell": {"enableInteractiveShell": False}},
        }
        (self.world.home / ".gemini").mkdir(exist_ok=True)
        (self.world.home / ".gemini/settings.json").write_text(json.dumps(settings | self._settings))

    def path(self, session_id):
        (found,) = self.world.home.glob(f".gemini/tmp/*/chats/session-*-{session_id[:8]}.jsonl")
        return found

    def run(self, command):
        return Call("run_shell_command", {"command": command})

    def write(self, name, content):
        return Call("write_file", {"file_path": name, "content": content})

    def view(self, name):
        return Call("read_file", {"file_path": name})

    def chores(self):
        change = {"old_string": "Wick dry.", "new_string": "Wick oiled.", "instruction": "Oil it"}
        return {
            "read": Call("read_file", {"file_path": "log.txt"}),
            "edit": Call("replace", {"file_path": "log.txt", **change}),
            "search": Call("grep_search", {"pattern": "Gulls", "dir_path": "roof"}),
            "list": Call("glob", {"pattern": "*.csv", "dir_path": "roof"}),
        }

    def _begin(self, prompt, image, title):
        if image:  # `@FILE` attaches no image.
            with acp_session(self.world, "gemini", "--acp", "--yolo") as client:
                client.prompt(prompt, image.read_bytes())
            return client.session, subprocess.CompletedProcess("gemini --acp", 0, "", "")
        session_id = str(uuid.uuid4())
        return session_id, self.world.run("gemini", "--yolo", "--session-id", session_id, "--prompt", prompt)

    def _continue(self, session_id, prompt):
        return self.world.run("gemini", "--yolo", "--resume", session_id, "--prompt", prompt)

    def _redo(self, session_id, prompt):
        """Only the terminal can rewind."""
        with self.tui(session_id) as terminal:
            terminal.wait_for(self.ready, "✦")  # It takes input before it has loaded the session's answers.
            terminal.submit("/rewind")
            terminal.wait_for("Stay at current position")
            terminal.press("Up")
            wait_until(lambda: not re.search("● +Stay at", terminal.screen()), terminal.screen)
            terminal.press("Enter")
            terminal.wait_for("Rewind conversation")
            terminal.press("Enter")
            wait_until(lambda: b"$rewindTo" in self.path(session_id).read_bytes(), terminal.screen)
        return self._continue(session_id, prompt)

    def _tui_command(self, session_id):
        return ["gemini", "--yolo", "--resume", session_id]

    def picker(self):
        return Terminal(self.world, ["gemini", "--list-sessions"])
