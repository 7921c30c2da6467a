"""CodeBuddy Code, on Chat Completions. It is the build without a terminal that its makers' Python SDK ships."""

import base64
import json
import subprocess
import threading
import uuid
from contextlib import contextmanager

from tests.conformance import install
from tests.conformance.agents.base import Agent
from tests.conformance.processes import kill_tree
from tests.conformance.request import Call

SDK_VERSION = "0.3.274"
STREAM_SECONDS = 400  # only a hang takes this long
SWITCHES = (
    *("DISABLE_TELEMETRY", "DISABLE_GALILEO", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER"),
    *("CODEBUDDY_SKIP_BUILTIN_MARKETPLACE", "CODEBUDDY_REMOTE_CONFIG_DISABLED"),
)


class CodeBuddy(Agent):
    name = "codebuddy"
    command = "codebuddy"
    version = "2.163.0"
    session_files = (".codebuddy/projects/**/*", ".codebuddy/blobs/*/*")
    ready = ""
    injects = ("<user_query>",)
    explains = ("<system-reminder>",)
    window = 200_000

    def __init__(self, world, settings=None):
        super().__init__(world)
        self._settings = {"model": "mock-1", **(settings or {})}

    @classmethod
    def install(cls):
        folder = install.python_package("codebuddy-agent-sdk", SDK_VERSION)
        return {cls.command: folder / "codebuddy_agent_sdk/bin/codebuddy-headless", "rg": install.ripgrep()}

    def configure(self):
        url, home = f"{self.world.model.url}/v1", self.world.home / ".codebuddy"
        # Under one name for both, it would take the model for its makers' own, which accept an image in a result.
        service = {"CODEBUDDY_API_KEY": "made-up", "CODEBUDDY_BASE_URL": url.replace("127.0.0.1", "localhost")}
        self.world.env |= service | dict.fromkeys(SWITCHES, "1")
        model = {"id": "mock-1", "apiKey": "made-up", "url": f"{url}/chat/completions", "maxInputTokens": self.window}
        model |= dict.fromkeys(("supportsToolCall", "supportsImages", "supportsReasoning"), True)
        home.mkdir(exist_ok=True)
        (home / "models.json").write_text(json.dumps({"models": [model]}))
        (home / "settings.json").write_text(json.dumps(self._settings))

    def path(self, session_id):
        (found,) = self.world.home.glob(f".codebuddy/projects/*/{session_id}.jsonl")
        return found

    def run(self, command):
        return Call("Bash", {"command": command})

    def write(self, name, content):
        return Call("Write", {"file_path": str(self.world.project / name), "content": content})

    def view(self, name):
        return Call("Read", {"file_path": str(self.world.project / name)})

    def chores(self):
        change = {"old_string": "Wick dry.", "new_string": "Wick oiled."}
        return {
            "read": self.view("log.txt"),
            "edit": Call("Edit", {"file_path": str(self.world.project / "log.txt"), **change}),
            "search": Call("Grep", {"pattern": "Gulls", "path": "roof"}),
            "list": Call("Glob", {"pattern": "*.csv", "path": "roof"}),
        }

    @contextmanager
    def stream(self, *arguments):
        """Start it once for many turns, as its SDK does. Without arguments, in a new session."""
        formats = ("--input-format", "stream-json", "--output-format", "stream-json")
        process = self.world.spawn([self.command, "-y", "-p", *formats, *arguments], stderr=subprocess.DEVNULL)
        watchdog = threading.Timer(STREAM_SECONDS, kill_tree, [process.pid])
        watchdog.start()
        try:
            yield Client(process, self.world.model)
            process.communicate()
        finally:
            watchdog.cancel()

    def _begin(self, prompt, image, title):
        with self.stream() as client:
            client.prompt(prompt, image)
        return client.session, subprocess.CompletedProcess(self.command, 0, "", "")

    def _continue(self, session_id, prompt):
        return self.world.run(self.command, "-y", "--resume", session_id, "-p", prompt)

    def _redo(self, session_id, prompt):
        first_reply = next(each for each in self.records(session_id) if each.get("role") == "assistant")
        at = ("--resume-session-at", first_reply["id"])
        return self.world.run(self.command, "-y", "--resume", session_id, *at, "-p", prompt)

    def records(self, session_id):
        return [json.loads(line) for line in self.path(session_id).read_bytes().splitlines()]

    def _tui_command(self, session_id):
        raise install.Unavailable("this build of CodeBuddy has no terminal interface")

    def picker(self):
        raise install.Unavailable("this build of CodeBuddy has no terminal interface")


class Client:
    def __init__(self, process, model):
        self._process, self._model, self.session = process, model, None

    def prompt(self, text, image=None):
        content = [{"type": "text", "text": text}]
        if image:
            data = base64.b64encode(image.read_bytes()).decode()
            content.append({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}})
        message = {"type": "user", "message": {"role": "user", "content": content}}
        self.session = self._ask(message, "result")["session_id"]

    def turn(self, text, *script):
        self._model.script(script)
        self.prompt(text)
        assert [reply for reply in self._model.pending if reply.status == 200] == []

    def rewind(self, prompt_id):
        """Take a turn back. Whichever it is, this release takes all earlier ones back too."""
        request = {"subtype": "rewind", "user_message_id": prompt_id, "scope": "Conversation"}
        answer = self._ask({"type": "control_request", "request_id": str(uuid.uuid4()), "request": request})
        assert answer["response"]["response"]["historyRewound"], answer

    def _ask(self, message, answer="control_response"):
        print(json.dumps(message), file=self._process.stdin, flush=True)
        for each in (json.loads(line) for line in self._process.stdout if line.startswith("{")):
            if each["type"] == answer:
                return each
        raise AssertionError(f"CodeBuddy ended before it answered {message}.")
