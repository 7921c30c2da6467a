"""Cline's CLI, on the Chat Completions API."""

import json
import subprocess
from contextlib import suppress

from tests.conformance import install
from tests.conformance.agents.base import Agent
from tests.conformance.agents.opencode import PLATFORM
from tests.conformance.processes import wait_until
from tests.conformance.request import Call
from tests.conformance.terminal import Terminal


class Cline(Agent):
    name = command = "cline"
    version = "3.0.76"
    session_files = (".cline/data/sessions/*/*.json",)
    ready = "Act"
    window = 128_000
    rewinds = False
    marks_open_sessions = False

    def __init__(self, world, model="mock-1", hub=False):
        super().__init__(world)
        self._model, self._data = model, world.home / ".cline/data"
        # By default it starts its hub, a daemon on a fixed port.
        self._cline = ["cline"] if hub else ["cline", "--data-dir", str(self._data)]

    @classmethod
    def install(cls):
        link = install.npm_program(f"@cline/cli-{PLATFORM}", cls.version, cls.command)
        return {cls.command: link.parents[1] / f"@cline/cli-{PLATFORM}/bin/cline"}

    def configure(self):
        off = ("NO_AUTO_UPDATE", "TELEMETRY_DISABLED", "DISABLE_CLINE_PASS_NOTICE")
        self.world.env |= {f"CLINE_{each}": "1" for each in off} | {"CLINE_SESSION_BACKEND_MODE": "local"}
        name, folder = "openai-compatible", self._data / "settings"
        settings = {
            "provider": name,
            "apiKey": "made-up",
            "model": self._model,
            "baseUrl": f"{self.world.model.url}/v1",
        }
        provider = {"settings": settings, "updatedAt": "2026-01-05T10:00:00.000Z"}
        folder.mkdir(parents=True, exist_ok=True)
        providers = {"version": 1, "lastUsedProvider": name, "providers": {name: provider}}
        (folder / "providers.json").write_text(json.dumps(providers))
        (folder / "global-settings.json").write_text('{"telemetryOptOut": true, "autoUpdateEnabled": false}')

    def path(self, session_id):
        return self._data / f"sessions/{session_id}/{session_id}.messages.json"

    def run(self, command):
        return Call("run_commands", {"commands": [command]})

    def write(self, name, content):
        return Call("editor", {"path": str(self.world.project / name), "new_text": content})

    def view(self, name):
        return Call("read_files", {"files": [{"path": str(self.world.project / name)}]})

    def chores(self):
        change = {"old_text": "Wick dry.", "new_text": "Wick oiled."}
        return {
            "read": self.view("log.txt"),
            "edit": Call("editor", {"path": str(self.world.project / "log.txt"), **change}),
        }

    def _begin(self, prompt, image, title):
        before = set(self._data.glob("sessions/*"))
        done = self.world.run(*self._cline, "--act", f"{prompt} @./{image.name}" if image else prompt)
        (folder,) = set(self._data.glob("sessions/*")) - before
        return folder.name, done

    def _continue(self, session_id, prompt):
        """Only the terminal continues a session."""
        with self.tui(session_id) as terminal:
            self.turn(terminal, session_id, prompt)
            return subprocess.CompletedProcess("cline", 0, terminal.screen(), "")

    def say_until(self, prompt, session_id, script, reached):
        self.world.model.script(script)
        with self.tui(session_id) as terminal:
            terminal.wait_for(self.ready)
            terminal.submit(prompt)
            wait_until(reached, terminal.screen)

    def turn(self, terminal, session_id, prompt):
        """Enter a prompt, and wait until Cline has recorded an answer to it."""

        def answer():
            with suppress(ValueError, IndexError):  # The files may be half written, or empty.
                last = json.loads(self.path(session_id).read_bytes())["messages"][-1]
                manifest = json.loads(self.path(session_id).with_name(f"{session_id}.json").read_bytes())
                is_answer = last["role"] == "assistant" and all(each["type"] != "tool_use" for each in last["content"])
                return last["id"] if is_answer and manifest["status"] != "running" else None
            return None

        before = answer()
        terminal.wait_for(self.ready)
        terminal.submit(prompt)
        wait_until(lambda: answer() not in (None, before), terminal.screen)

    def _tui_command(self, session_id):
        return [*self._cline, "--id", session_id]

    def picker(self):
        return Terminal(self.world, [*self._cline, "history"])
