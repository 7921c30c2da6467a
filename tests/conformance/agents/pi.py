"""pi, on the Chat Completions API."""

import json
import subprocess
import threading
import uuid
from contextlib import contextmanager

from tests.conformance import install
from tests.conformance.agents.base import Agent
from tests.conformance.processes import kill_tree
from tests.conformance.request import Call
from tests.conformance.terminal import Terminal

RPC_SECONDS = 120  # only a hang takes this long

REWIND = """\
export default (pi) => pi.registerCommand("rewind", {
  handler: (_, ctx) => ctx.navigateTree(ctx.sessionManager.getBranch().findLast((e) => e.message?.role === "user").id),
});
"""


class Pi(Agent):
    name = "pi"
    command = "pi"
    version = "1.10.0"
    session_files = (".pi/agent/sessions/**/*",)
    ready = "mock-1 •"
    fillers = ("The conversation history before", "<summary>", "</summary>")
    window = 128_000
    marks_open_sessions = False

    @classmethod
    def install(cls):
        program = install.npm_program("@earendil-works/pi-coding-agent", cls.version, cls.command)
        return {"node": install.node(), cls.command: program}

    def configure(self):
        self.world.env |= {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}
        # Shared by all worlds, which spares each start the compiling of pi's bundle.
        self.world.env["NODE_COMPILE_CACHE"] = str(install.cache_dir() / "node-compile-cache")
        provider = {
            "baseUrl": f"{self.world.model.url}/v1",
            "api": "openai-completions",
            "apiKey": "made-up",
            "models": [{"id": "mock-1", "reasoning": True, "input": ["text", "image"]}],
        }
        settings = {"defaultProvider": "mock", "defaultModel": "mock-1", "retry": {"enabled": False}}
        settings["compaction"] = {"keepRecentTokens": 30}  # or a short session has nothing to compact
        folder = self.world.home / ".pi/agent"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "models.json").write_text(json.dumps({"providers": {"mock": provider}}))
        (folder / "settings.json").write_text(json.dumps(settings))

    def path(self, session_id):
        (found,) = self.world.home.glob(f".pi/agent/sessions/*/*_{session_id}.jsonl")
        return found

    def run(self, command):
        return Call("bash", {"command": command})

    def write(self, name, content):
        return Call("write", {"path": name, "content": content})

    def view(self, name):
        return Call("read", {"path": name})

    def chores(self):
        edits = [{"oldText": "Wick dry.", "newText": "Wick oiled."}]
        return {"read": Call("read", {"path": "log.txt"}), "edit": Call("edit", {"path": "log.txt", "edits": edits})}

    @contextmanager
    def rpc(self, session_id):
        """Open a session in RPC mode, which can do what the TUI does: queue prompts, run commands and compact."""
        process = self.world.spawn(["pi", "--mode", "rpc", "--session-id", session_id], stderr=subprocess.DEVNULL)
        watchdog = threading.Timer(RPC_SECONDS, kill_tree, [process.pid])
        watchdog.start()
        try:
            yield Rpc(process, self.world.model)
            process.communicate()
        finally:
            watchdog.cancel()

    def _begin(self, prompt, image, title):
        session_id = str(uuid.uuid4())
        options = [*(["--name", title] if title else []), *([f"@{image}"] if image else [])]
        return session_id, self.world.run("pi", "--session-id", session_id, *options, "--print", prompt)

    def _continue(self, session_id, prompt):
        return self.world.run("pi", "--session", session_id, "--print", prompt)

    def _redo(self, session_id, prompt):
        """The extension does what `/tree` does in the TUI."""
        extension = self.world.root / "rewind.js"
        extension.write_text(REWIND)
        return self.world.run("pi", "--extension", extension, "--session", session_id, "--print", "/rewind", prompt)

    def _tui_command(self, session_id):
        return ["pi", "--session", session_id]

    def picker(self):
        return Terminal(self.world, ["pi", "--resume"])


class Rpc:
    def __init__(self, process, model):
        self._process, self._model = process, model
        self._unread = []

    def call(self, command, /, **fields):
        print(json.dumps({"type": command, **fields}), file=self._process.stdin, flush=True)
        response = self.wait_for("response")
        assert response["success"], response
        return response.get("data")

    def start(self, prompt, script):
        self._model.script(script)
        self._unread.clear()
        self.call("prompt", message=prompt)

    def turn(self, prompt, *script):
        self.start(prompt, script)
        self.finish_turn()

    def finish_turn(self):
        self.wait_for("agent_settled")
        assert not self._model.pending, f"The turn ended before {self._model.pending}."

    def wait_for(self, kind):
        """Return the next event of this type."""
        while not (event := next((event for event in self._unread if event["type"] == kind), None)):
            line = self._process.stdout.readline()
            assert line, f"pi ended before {kind}: {self._unread[-3:]}"
            self._unread.append(json.loads(line))
        self._unread.remove(event)
        return event
