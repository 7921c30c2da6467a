"""Qwen Code, on the Chat Completions API."""

import json
import subprocess
import sys
import uuid

from tests.conformance import install
from tests.conformance.acp import acp_session
from tests.conformance.agents.base import Agent
from tests.conformance.request import Call
from tests.conformance.terminal import Terminal

# Qwen Code drops the output that it has not read by the time that a command exits. So each waits for it to be read.
AWAIT_READER = """\
import contextlib, fcntl, termios, time
with contextlib.suppress(OSError):
    while any(fcntl.ioctl(1, termios.TIOCOUTQ, bytes(4))):
        time.sleep(0.01)
"""


class Qwen(Agent):
    name = "qwen"
    command = "qwen"
    version = "0.24.4"
    session_files = (".qwen/projects/**/*",)
    ready = "Type your message"
    injects = ("This is the Qwen Code",)
    explains = ("<system-reminder>",)
    fillers = ("Got it. Thanks for the additional context!",)
    window = 200_000
    marks_open_sessions = False

    def __init__(self, world, settings=None):
        super().__init__(world)
        self._settings = settings or {}

    @classmethod
    def install(cls):
        program = install.npm_program("@qwen-code/qwen-code", cls.version, cls.command)
        return {"node": install.node(), cls.command: program}

    def configure(self):
        self.world.env |= {
            "QWEN_CODE_NO_RELAUNCH": "true",
            "NODE_COMPILE_CACHE": str(install.cache_dir() / "node-compile-cache"),
        }
        (self.world.bin / "await-reader").write_text(f"#!{sys.executable} -S\n{AWAIT_READER}")
        (self.world.bin / "await-reader").chmod(0o755)
        generation = {"modalities": {"image": True}, "maxRetries": 0}
        auth = {"selectedType": "openai", "apiKey": "made-up", "baseUrl": f"{self.world.model.url}/v1"}
        settings = {
            "security": {"auth": auth},
            "model": {"name": "mock-1", "generationConfig": generation},
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False},
            "ui": {"enableFollowupSuggestions": False},
            "tools": {"shell": {"enableInteractiveShell": False}},
        }
        (self.world.home / ".qwen").mkdir(exist_ok=True)
        (self.world.home / ".qwen/settings.json").write_text(json.dumps(settings | self._settings))

    def path(self, session_id):
        (found,) = self.world.home.glob(f".qwen/projects/*/chats/{session_id}.jsonl")
        return found

    def run(self, command):
        return Call("run_shell_command", {"command": f"trap await-reader EXIT; {command}"})

    def write(self, name, content):
        return Call("write_file", {"file_path": str(self.world.project / name), "content": content})

    def view(self, name):
        return Call("read_file", {"file_path": str(self.world.project / name)})

    def chores(self):
        log, roof = str(self.world.project / "log.txt"), str(self.world.project / "roof")
        return {
            "read": Call("read_file", {"file_path": log}),
            "edit": Call("edit", {"file_path": log, "old_string": "Wick dry.", "new_string": "Wick oiled."}),
            "search": Call("grep_search", {"pattern": "Gulls", "path": roof}),
            "list": Call("glob", {"pattern": "*.csv", "path": roof}),
        }

    def _begin(self, prompt, image, title):
        session_id = str(uuid.uuid4())
        text = f"{prompt} @{image.name}" if image else prompt
        return session_id, self.world.run("qwen", "--yolo", "--session-id", session_id, "--prompt", text)

    def _continue(self, session_id, prompt):
        return self.world.run("qwen", "--yolo", "--resume", session_id, "--prompt", prompt)

    def _redo(self, session_id, prompt):
        with acp_session(self.world, "qwen", "--acp", "--yolo", session=session_id) as client:
            client.call("rewindSession", sessionId=session_id, targetTurnIndex=1, rewindFiles=False)
            client.prompt(prompt)
        return subprocess.CompletedProcess("qwen --acp", 0, "", "")

    def _tui_command(self, session_id):
        return ["qwen", "--yolo", "--resume", session_id]

    def picker(self):
        return Terminal(self.world, ["qwen", "--resume"])
