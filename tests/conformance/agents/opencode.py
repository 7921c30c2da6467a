"""OpenCode 1, OpenCode 2 and Kilo, on the Chat Completions API."""

import json
import platform
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

from tests.conformance import install
from tests.conformance.agents.base import Agent
from tests.conformance.processes import describe, kill_tree
from tests.conformance.request import Call

# The makers' package of the program alone. The one that users install runs a script to choose among these.
PLATFORM = f"{sys.platform}-{'x64' if platform.machine() == 'x86_64' else 'arm64'}"
PASSWORD = "made-up"

# It runs in the world's network, where the server is.
POST = """\
import base64, sys, urllib.error, urllib.request
url, login = sys.argv[1:]
headers = {"Content-Type": "application/json", "Authorization": "Basic " + base64.b64encode(login.encode()).decode()}
try:
    print(urllib.request.urlopen(urllib.request.Request(url, sys.stdin.buffer.read(), headers)).read().decode())
except urllib.error.HTTPError as error:
    sys.exit(f"{error}: {error.read()}")
"""


class OpenCode(Agent):
    name = command = "opencode"
    package = "opencode"
    version = "1.19.5"
    session_files = (".local/share/opencode/opencode.db*",)
    ready = "ctrl+p"
    explains = ("<system-reminder>",)
    fillers = ("What did we do so far?",)
    window = 128_000
    marks_open_sessions = False
    shares_one_file = True
    picker_command = "/sessions"
    tables = (("session", "id"), ("message", "session_id"), ("part", "session_id"))
    shell, patch, path_argument = "bash", "apply_patch", "filePath"
    mode = "build"
    flags = ()  # of every command that touches sessions

    def __init__(self, world, *, model="mock-1", settings=None):
        super().__init__(world)
        self.model, self.settings = model, settings or {}
        self.config_dir = world.home / ".config" / self.command
        self.database = world.home / f".local/share/{self.command}/{self.command}.db"

    @classmethod
    def install(cls):
        link = install.npm_program(f"{cls.package}-{PLATFORM}", cls.version, cls.command)
        return {cls.command: link.parents[1] / f"{cls.package}-{PLATFORM}/bin" / cls.command, "rg": install.ripgrep()}

    def configure(self):
        prefix, url = self.command.upper(), self.world.model.url
        off = ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SESSION_INGEST")
        self.world.env |= {f"{prefix}_DISABLE_{each}": "1" for each in off}
        self.world.env |= {f"{prefix}_SERVER_PASSWORD": PASSWORD, "KILO_TELEMETRY_LEVEL": "off", "DO_NOT_TRACK": "1"}
        self.world.env |= {"npm_config_offline": "true", "npm_config_registry": f"{url}/"}
        model = {
            "modalities": {"input": ["text", "image"], "output": ["text"]},
            "limit": {"context": self.window, "output": 8000},
        }
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": "made-up"},
            "models": {self.model: model},
        }
        settings = {"model": f"mock/{self.model}", "provider": {"mock": provider}, "enabled_providers": ["mock"]}
        settings |= {"share": "disabled", "autoupdate": False, "permission": "allow", **self.settings}
        self.config_dir.mkdir(parents=True, exist_ok=True)
        (self.config_dir / f"{self.command}.json").write_text(json.dumps(settings))
        if not self.database.exists():
            self.database.parent.mkdir(parents=True, exist_ok=True)
            self.database.write_bytes(self._new_database())
            self.database.chmod(0o600)

    def _new_database(self):
        """What the program's first start leaves. That takes seconds, so it is done once."""

        def start(folder):
            done = self.world.run(self.command, "session", "list", *self.flags)
            assert done.returncode == 0, describe(done)
            folder.mkdir()
            with self.connected() as db:
                db.execute("DELETE FROM project")
                db.commit()
                with closing(sqlite3.connect(folder / "new.db")) as copy:
                    db.backup(copy)
            for file in self.database.parent.glob(f"{self.database.name}*"):
                file.unlink()

        release = (self.world.bin / self.command).readlink().relative_to(install.cache_dir()).parts[0]
        return (install.cached(f"{release}-database", start) / "new.db").read_bytes()

    @contextmanager
    def connected(self):
        with closing(sqlite3.connect(self.database, timeout=60)) as db, db:
            db.execute("PRAGMA foreign_keys=ON")
            yield db

    def query(self, sql, *parameters):
        with self.connected() as db:
            return db.execute(sql, parameters).fetchall()

    def path(self, session_id):
        return self.database

    def stored(self, session_id):
        return [self.query(f"SELECT * FROM {table} WHERE {key} = ?", session_id) for table, key in self.tables]

    def delete(self, session_id):
        done = self.world.run(self.command, "session", "delete", *self.flags, session_id)
        assert not any(self.stored(session_id)), describe(done)

    def listed(self):
        """What the program prints as the project's sessions."""
        return self.world.run(self.command, "session", "list", *self.flags).stdout

    def run(self, command):
        return Call(self.shell, {"command": command})

    def write(self, name, content):
        return Call("write", {self.path_argument: str(self.world.project / name), "content": content})

    def view(self, name):
        return Call("read", {self.path_argument: str(self.world.project / name)})

    def chores(self):
        log = {self.path_argument: str(self.world.project / "log.txt")}
        return {
            "read": Call("read", log),
            "edit": Call("edit", {**log, "oldString": "Wick dry.", "newString": "Wick oiled."}),
            "search": Call("grep", {"pattern": "Gulls", "path": "roof"}),
            "list": Call("glob", {"pattern": "*.csv", "path": "roof"}),
        }

    @contextmanager
    def serve(self):
        """Yield a function that posts to a server of the program, which can do what the TUI does."""
        process = self._server = self.world.spawn([self.command, "serve", "--port", "0"], stderr=subprocess.STDOUT)
        url = next(found[0] for line in process.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))

        def post(route, /, **body):
            command = sys.executable, "-IS", "-c", POST, url + route, f"{self.command}:{PASSWORD}"
            done = self.world.run(*command, stdin=json.dumps(body))
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout.strip() or "null")

        try:
            yield post
        finally:
            self.kill_server()

    def kill_server(self):
        if self._server.poll() is None:
            kill_tree(self._server.pid)
            self._server.wait()

    def last_prompt(self, session_id):
        prompts = "SELECT id FROM message WHERE session_id = ? AND data ->> 'role' = 'user' ORDER BY time_created"
        return self.query(prompts, session_id)[-1][0]

    def undo(self, post, session_id):
        post(f"/session/{session_id}/revert", messageID=self.last_prompt(session_id))

    def fork(self, post, session_id):
        return post(f"/session/{session_id}/fork")["id"]

    def _begin(self, prompt, image, title):
        options = ["--title", title or "A session", *(["--file", image] if image else [])]
        done = self.world.run(self.command, "run", *self.flags, *options, stdin=prompt)
        newest = self.query(f"SELECT id FROM {self.tables[0][0]} WHERE parent_id IS NULL ORDER BY time_created")
        assert newest, describe(done)
        return newest[-1][0], done

    def _continue(self, session_id, prompt):
        """As an argument, a prompt with spaces would get quotes."""
        return self.world.run(self.command, "run", *self.flags, "--session", session_id, stdin=prompt)

    def _redo(self, session_id, prompt):
        with self.serve() as post:
            self.undo(post, session_id)
        return self._continue(session_id, prompt)

    def _tui_command(self, session_id):
        return [self.command, *self.flags, "--session", session_id]

    def picker(self):
        terminal = self.tui()
        terminal.wait_for(self.ready)
        terminal.submit(self.picker_command)
        return terminal


class OpenCode2(OpenCode):
    key = "opencode2"
    package = "@opencode/cli"
    version = "2.2.5"
    tables = (("session_v2", "id"), ("session_message", "session_id"))
    shell, patch, path_argument = "shell", "patch", "path"
    flags = ("--standalone",)  # or a server stays behind

    def configure(self):
        probes = ["-opencode.provider.*", "-opencode.websearch.*", "-opencode.wellknown"]
        self.settings = {"plugins": probes, **self.settings}
        super().configure()

    def last_prompt(self, session_id):
        prompts = "SELECT id FROM session_message WHERE session_id = ? AND type = 'user' ORDER BY seq"
        return self.query(prompts, session_id)[-1][0]

    def undo(self, post, session_id):
        post(f"/api/session/{session_id}/revert/stage", messageID=self.last_prompt(session_id))

    def fork(self, post, session_id):
        return post(f"/api/session/{session_id}/fork")["data"]["id"]


class Kilo(OpenCode):
    name = command = "kilo"
    package = "@kilocode/cli"
    version = "7.7.9"
    session_files = (".local/share/kilo/kilo.db*",)
    injects = ("<environment_details>",)
    mode = "code"
    starts_slowly = True
