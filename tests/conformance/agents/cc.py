"""Claude Code, on the Anthropic Messages API."""

import base64
import json
import uuid

from tests.conformance import install
from tests.conformance.agents.base import Agent
from tests.conformance.request import Call
from tests.conformance.terminal import Terminal

KEY = "sk-ant-made-up-for-the-mock-model-only"


class ClaudeCode(Agent):
    """`permissions` are the options that say what a run without a terminal may do."""

    name = "cc"
    command = "claude"
    version = "2.1.358"
    session_files = (".claude/projects/**/*",)
    ready = "? for shortcuts"
    window = 1_000_000
    summarises_aside = False
    fillers = ("No response requested.",)
    injects = ("<system-reminder>",)

    def __init__(self, world, *, permissions=("--allowedTools", "Bash,Read,Write,Edit")):
        super().__init__(world)
        self._headless = ("claude", *permissions, "--print")

    @classmethod
    def install(cls):
        return {cls.command: install.npm_program("@anthropic-ai/claude-code", cls.version, cls.command)}

    def configure(self):
        self.world.env |= {
            "ANTHROPIC_BASE_URL": self.world.model.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "CLAUDE_CODE_TMPDIR": self.world.env["TMPDIR"],
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
        }
        state = {
            "hasCompletedOnboarding": True,
            "hasSeenAutoDefaultNudge": True,
            "theme": "dark",
            "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
            "projects": {str(self.world.project): {"hasTrustDialogAccepted": True}},
        }
        (self.world.home / ".claude.json").write_text(json.dumps(state))
        (self.world.home / ".claude").mkdir(exist_ok=True)
        settings = {"permissions": {"defaultMode": "manual"}}
        (self.world.home / ".claude/settings.json").write_text(json.dumps(settings))

    def path(self, session_id):
        (found,) = self.world.home.glob(f".claude/projects/*/{session_id}.jsonl")
        return found

    def run(self, command):
        return Call("Bash", {"command": command})

    def write(self, name, content):
        return Call("Write", {"file_path": str(self.world.project / name), "content": content})

    def view(self, name):
        return Call("Read", {"file_path": str(self.world.project / name)})

    def chores(self):
        path = str(self.world.project / "log.txt")
        return {
            "read": Call("Read", {"file_path": path}),
            "edit": Call("Edit", {"file_path": path, "old_string": "Wick dry.", "new_string": "Wick oiled."}),
        }

    def show_calls(self, terminal):
        terminal.press("C-o")

    def _begin(self, prompt, image, title):
        session_id = str(uuid.uuid4())
        content = [{"type": "text", "text": prompt}]
        if image:
            source = {
                "type": "base64",
                "media_type": "image/png",
                "data": base64.b64encode(image.read_bytes()).decode(),
            }
            content.append({"type": "image", "source": source})
        line = json.dumps({"type": "user", "message": {"role": "user", "content": content}})
        streams = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
        named = ["--name", title] if title else []
        command = [*self._headless, *streams, *named, "--session-id", session_id]
        return session_id, self.world.run(*command, stdin=line + "\n")

    def _continue(self, session_id, prompt):
        return self.world.run(*self._headless, "--resume", session_id, stdin=prompt)

    def _redo(self, session_id, prompt):
        records = map(json.loads, self.path(session_id).read_bytes().splitlines())
        ends = [each["uuid"] for each in records if each.get("message", {}).get("stop_reason") == "end_turn"]
        return self.world.run(*self._headless, "--resume", session_id, "--resume-session-at", ends[-2], stdin=prompt)

    def _tui_command(self, session_id):
        return ["claude", "--resume", session_id]

    def picker(self):
        return Terminal(self.world, ["claude", "--resume"])
