"""Codex, on the OpenAI Responses API."""

import json
import re
import subprocess
import threading

from tests.conformance import install
from tests.conformance.agents.base import Agent
from tests.conformance.processes import PATIENCE_SECONDS, describe, kill_tree
from tests.conformance.request import Call
from tests.conformance.terminal import Terminal

CONFIG = """\
model = "{model}"
model_provider = "mock"
approval_policy = "never"
sandbox_mode = "{sandbox}"
check_for_update_on_startup = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "MOCK_MODEL_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0

[features]
apps = false
plugins = false
daemon_auto_start = false

[analytics]
enabled = false

[notice.model_migrations]
"gpt-5.5" = "gpt-6-sol"

[projects.{project}]
trust_level = "trusted"
"""
HEADLESS = ("codex", "exec", "--skip-git-repo-check", "--json")


class Codex(Agent):
    """With `code_mode` the model reaches every tool through JavaScript, as Codex's default model does."""

    name = "codex"
    command = "codex"
    version = "0.177.3"
    session_files = (".codex/sessions/**/*", ".codex/session_index.jsonl")
    ready = "? for shortcuts"
    window = 272_000
    injects = ("<environment_context>", "<permissions instructions>")

    def __init__(self, world, *, code_mode=False, sandbox="danger-full-access"):
        super().__init__(world)
        self.code_mode = code_mode
        self.sandbox = sandbox

    @classmethod
    def install(cls):
        return {"node": install.node(), cls.command: install.npm_program("@openai/codex", cls.version, cls.command)}

    def configure(self):
        self.world.env["MOCK_MODEL_KEY"] = "made-up"
        config = CONFIG.format(
            model="gpt-6.3-astra" if self.code_mode else "gpt-5.5",
            sandbox=self.sandbox,
            url=self.world.model.url,
            project=json.dumps(str(self.world.project), ensure_ascii=False),
        )
        (self.world.home / ".codex").mkdir(exist_ok=True)
        (self.world.home / ".codex/config.toml").write_text(config, encoding="utf-8")

    def path(self, session_id):
        (found,) = self.world.home.glob(f".codex/sessions/**/rollout-*-{session_id}.jsonl")
        return found

    def run(self, command):
        return self._call("exec_command", {"cmd": command, "login": False})

    def write(self, name, content):
        added = "".join(f"+{line}\n" for line in content.splitlines())
        return self._call("apply_patch", f"*** Begin Patch\n*** Add File: {name}\n{added}*** End Patch\n")

    def view(self, name):
        return self._call("view_image", {"path": str(self.world.project / name)}, show="image")

    def chores(self):
        patch = "*** Begin Patch\n*** Update File: log.txt\n@@\n-Wick dry.\n+Wick oiled.\n*** End Patch\n"
        return {"edit": self._call("apply_patch", patch)}

    def _call(self, tool, arguments, show="text"):
        if self.code_mode:
            return Call("exec", f"{show}(await tools.{tool}({json.dumps(arguments)}));")
        return Call(tool, arguments)

    def show_calls(self, terminal):
        terminal.press("C-t")

    def app_server(self, method, params, *more):
        """Make a call to a new `codex app-server`, then any `more`, and return the last result."""
        server = self.world.spawn(["codex", "app-server"], stderr=subprocess.DEVNULL)
        watchdog = threading.Timer(PATIENCE_SECONDS, kill_tree, [server.pid])
        watchdog.start()
        try:
            client = {"clientInfo": {"name": "test", "version": "0"}, "capabilities": {"experimentalApi": True}}
            _exchange(server, {"id": 1, "method": "initialize", "params": client})
            print(json.dumps({"method": "initialized"}), file=server.stdin)
            for number, (name, values) in enumerate([(method, params), *more], 2):
                result = _exchange(server, {"id": number, "method": name, "params": values})
            server.communicate()
        finally:
            watchdog.cancel()
        return result

    def _begin(self, prompt, image, title):
        done = self.world.run(*HEADLESS, *(["--image", image] if image else []), stdin=prompt)
        started = re.search(r'"thread_id":"([^"]+)"', done.stdout)
        assert started, describe(done)
        if title:
            self.app_server("thread/name/set", {"threadId": started[1], "name": title})
        return started[1], done

    def _continue(self, session_id, prompt):
        return self.world.run(*HEADLESS, "resume", session_id, "-", stdin=prompt)

    def _redo(self, session_id, prompt):
        turn = re.findall(r'"turn_id":"([^"]+)"', self.path(session_id).read_text(encoding="utf-8"))[-1]
        self.app_server(
            "thread/resume", {"threadId": session_id}, ("thread/revert", {"threadId": session_id, "beforeTurnId": turn})
        )
        return self._continue(session_id, prompt)

    def _tui_command(self, session_id):
        return ["codex", "resume", session_id]

    def picker(self):
        return Terminal(self.world, ["codex", "resume"])


def _exchange(server, call):
    print(json.dumps(call), file=server.stdin, flush=True)
    for line in server.stdout:
        answer = json.loads(line)
        if answer.get("id") == call["id"]:
            assert "result" in answer, f"{call['method']} failed: {answer}"
            return answer["result"]
    raise AssertionError(f"codex app-server did not answer {call['method']}")
