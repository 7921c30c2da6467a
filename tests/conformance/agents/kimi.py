"""Kimi Code, on the Chat Completions API."""

import subprocess
from contextlib import contextmanager

from tests.conformance import install
from tests.conformance.acp import acp_session
from tests.conformance.agents.base import Agent
from tests.conformance.request import Call
from tests.conformance.terminal import Terminal


class Kimi(Agent):
    name = "kimi"
    command = "kimi"
    version = "2.1.0"
    session_files = (".kimi-code/sessions/wd_*/**/*",)
    ready = "context:"
    injects = ("Today's date is",)
    explains = ("<system-reminder>",)
    window = 200_000
    marks_open_sessions = False
    rewinds = False  # Only its TUI does.

    def __init__(self, world, provider="openai", model="mock-1"):
        super().__init__(world)
        self.home, self._provider, self._model = world.home / ".kimi-code", provider, model

    @classmethod
    def install(cls):
        program = install.npm_program("@moonshot-ai/kimi-code", cls.version, cls.command)
        return {"node": install.node(), cls.command: program}

    def configure(self):
        self.world.env |= {"KIMI_DISABLE_TELEMETRY": "1", "KIMI_CODE_NO_AUTO_UPDATE": "1"}
        self.world.env["KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START"] = "0"
        self.world.env["NODE_COMPILE_CACHE"] = str(install.cache_dir() / "node-compile-cache")
        self.home.mkdir(exist_ok=True)
        (self.home / "config.toml").write_text(
            'default_model = "mock"\ntelemetry = false\n'
            f'[providers.mock]\ntype = "{self._provider}"\napi_key = "made-up"\n'
            f'base_url = "{self.world.model.url}/v1"\n'
            f'[models.mock]\nprovider = "mock"\nmodel = "{self._model}"\nmax_context_size = {self.window}\n'
            'capabilities = ["image_in", "thinking"]\n'
        )

    def path(self, session_id):
        (found,) = self.home.glob(f"sessions/*/{session_id}/agents/main/wire.jsonl")
        return found

    def run(self, command):
        return Call("Bash", {"command": command})

    def write(self, name, content):
        return Call("Write", {"path": name, "content": content})

    def view(self, name):
        return Call("ReadMediaFile", {"path": name})

    def chores(self):
        """Without `Grep` and `Glob`, for which it would download ripgrep."""
        return {
            "read": Call("Read", {"path": "log.txt"}),
            "edit": Call("Edit", {"path": "log.txt", "old_string": "Wick dry.", "new_string": "Wick oiled."}),
        }

    @contextmanager
    def conversation(self):
        """Start a session as an editor does, with every call approved."""
        with acp_session(self.world, "kimi", "acp") as client:
            client.call("session/set_mode", sessionId=client.session, modeId="auto")
            yield client

    def _begin(self, prompt, image, title):
        with self.conversation() as client:
            client.prompt(prompt, image and image.read_bytes())
        return client.session, subprocess.CompletedProcess(["kimi"], 0, "", "")

    def _continue(self, session_id, prompt):
        return self.world.run("kimi", "--session", session_id, "--model", "mock", "--prompt", prompt)

    def _tui_command(self, session_id):
        return ["kimi", "--session", session_id]

    def picker(self):
        return Terminal(self.world, ["kimi", "--session"])
