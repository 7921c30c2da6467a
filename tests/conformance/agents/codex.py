"""Codex, on the OpenAI Responses API."""

import json
import re
import subprocess
import threading
from contextlib import contextmanager
from itertools import count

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
{settings}

[model_providers.mock]
name = "{provider_name}"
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
    """With `code_mode` the model reaches every tool through JavaScript, as Codex's default model does.

    `settings` are more top-level lines for `config.toml`. A provider named `OpenAI` compacts on the server.
    """

    name = "codex"
    command = "codex"
    version = "0.177.3"
    session_files = (".codex/sessions/**/*", ".codex/session_index.jsonl")
    ready = "? for shortcuts"
    window = 272_000
    injects = ("<environment_context>", "<permissions instructions>")

    def __init__(self, world, *, code_mode=False, sandbox="danger-full-access", settings="", provider_name="mock"):
        super().__init__(world)
        self.code_mode = code_mode
        self.sandbox = sandbox
        self.settings = settings
        self.provider_name = provider_name

    @classmethod
    def install(cls):
        return {"node": install.node(), cls.command: install.npm_program("@openai/codex", cls.version, cls.command)}

    def configure(self):
        self.world.env["MOCK_MODEL_KEY"] = "made-up"
        config = CONFIG.format(
            model="gpt-6.3-astra" if self.code_mode else "gpt-5.5",
            sandbox=self.sandbox,
            settings=self.settings,
            provider_name=self.provider_name,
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

    def trust_hooks(self):
        """Store what Codex stores when the user answers its question."""
        (listed,) = self.app_server("hooks/list", {"cwds": [str(self.world.project)]})["data"]
        assert ({hook["trustStatus"] for hook in listed["hooks"]}, listed["warnings"]) == ({"untrusted"}, [])
        with (self.world.home / ".codex/config.toml").open("a") as config:
            for hook in listed["hooks"]:
                config.write(f'\n[hooks.state.{json.dumps(hook["key"])}]\ntrusted_hash = "{hook["currentHash"]}"\n')

    def app_server(self, method, params, *more):
        """Make a call to a new `codex app-server`, then any `more`, and return the last result."""
        with self.client() as client:
            return [client.call(name, **values) for name, values in [(method, params), *more]][-1]

    @contextmanager
    def client(self):
        """Start `codex app-server`, through which the TUI, the editors and the desktop app all drive Codex."""
        server = self.world.spawn(["codex", "app-server"], stderr=subprocess.DEVNULL)
        watchdog = threading.Timer(PATIENCE_SECONDS, kill_tree, [server.pid])
        watchdog.start()
        try:
            client = Client(server, self.world)
            client.call(
                "initialize", clientInfo={"name": "test", "version": "0"}, capabilities={"experimentalApi": True}
            )
            client.send(method="initialized")
            yield client
            server.communicate()
        finally:
            watchdog.cancel()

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


class Client:
    """Talks to an app server. After `start`, the calls of `ask` and `turn` are about that thread."""

    def __init__(self, server, world):
        self._server, self._world = server, world
        self._ids = count(1)
        self._unread = []
        self.thread = None

    def send(self, **message):
        print(json.dumps(message), file=self._server.stdin, flush=True)

    def call(self, method, **params):
        number = next(self._ids)
        self.send(id=number, method=method, params=params)
        answer = self._receive(lambda message: message.get("id") == number and "method" not in message, method)
        assert "result" in answer, f"{method} failed: {answer}"
        return answer["result"]

    def start(self):
        self.thread = self.call("thread/start", cwd=str(self._world.project))["thread"]["id"]
        return self.thread

    def ask(self, method, **params):
        return self.call(method, threadId=self.thread, **params)

    def wait_for(self, method):
        """Return the thread's next notification or request of this method."""
        return self._receive(
            lambda message: message.get("method") == method and message["params"].get("threadId") == self.thread, method
        )

    def turn(self, script, method="turn/start", **params):
        """Make a call that starts a turn, in which the model answers from `script`, and wait for its end."""
        self._world.model.script(script)
        self.ask(method, **params)
        self.finish_turn()

    def finish_turn(self):
        turn = self.wait_for("turn/completed")["params"]["turn"]
        assert turn["status"] == "completed", turn

    def _receive(self, wanted, what):
        while not (message := next(filter(wanted, self._unread), None)):
            line = self._server.stdout.readline()
            assert line, f"codex app-server ended before {what}: {self._unread[-3:]}"
            self._unread.append(json.loads(line))
        self._unread.remove(message)
        return message
