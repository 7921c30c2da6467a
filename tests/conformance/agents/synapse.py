"""Synapse, on the Chat Completions API."""

import json
import shlex
import sqlite3
import uuid
from contextlib import closing

from tests.conformance import install
from tests.conformance.agents.base import Agent
from tests.conformance.mocks import Reply
from tests.conformance.processes import wait_until
from tests.conformance.request import Call

LIBRARIES = (
    "deepagents==0.6.12",
    "langchain==1.3.14",
    "langchain-anthropic==1.4.8",
    "langchain-core==1.9.6",
    "langchain-openai==1.3.5",
    "langgraph==1.2.9",
    "langgraph-checkpoint==4.4.2",
    "langgraph-checkpoint-sqlite==3.1.0",
    "textual==8.2.8",
)


class Synapse(Agent):
    """Its model takes no images unless `sees_images`.

    That is Synapse's own default for an unknown model, and the only setting in which it can look at a picture over
    Chat Completions: otherwise it puts the picture in the tool message, which that API refuses.
    """

    name = "synapse"
    command = "synapse"
    version = "0.1.61"
    session_files = (".synapse/catalog.sqlite*",)
    ready = "mcp off"
    window = 1_000_000
    rewinds = False
    marks_open_sessions = False
    shares_one_file = True
    call_labels = ("Ran 1 command", "Ran 2 commands", "Edited 1 file", "Read 1 file")
    picker_command = "/switch"

    def __init__(self, world, *, sees_images=False, provider="openai", model="mock", settings=None):
        super().__init__(world)
        self.sees_images = sees_images
        self.provider, self.model, self.settings = provider, model, settings or {}

    @classmethod
    def install(cls):
        pins = (f"synapse-cli-agent=={cls.version}", *LIBRARIES)
        return {cls.command: install.python_environment(cls.name, pins, version="3.12") / cls.command}

    def configure(self):
        model = {
            "model": f"{self.provider}:{self.model}",
            "api_key": "made-up",
            "base_url": self.world.model.url + ("/v1" if self.provider == "openai" else ""),
            "context_window": self.window,
            "image_input": self.sees_images,
        }
        folder = self.world.home / ".synapse"
        folder.mkdir(exist_ok=True)
        (folder / "models.json").write_text(json.dumps({"default": "mock", "models": {"mock": model}}))
        # By default the prompt shows before the agent is built, and nothing on an empty screen tells when it is.
        (folder / "settings.json").write_text(json.dumps({"tui_defer_agent": False, **self.settings}))

    def path(self, session_id):
        return self.world.project / ".synapse/checkpoints.sqlite"

    def stored(self, session_id):
        return thread_rows(session_id, *self.path(session_id).parent.glob("*.sqlite"))

    def delete(self, session_id):
        for database, tables in _thread_tables(self.path(session_id).parent.glob("*.sqlite")):
            with database:
                for table in tables:
                    database.execute(f'DELETE FROM "{table}" WHERE thread_id = ?', [session_id])

    def damage(self, session_id, old, new):
        with closing(sqlite3.connect(self.path(session_id))) as database, database:
            database.create_function("edit", 1, lambda blob: blob.replace(old, new.ljust(len(old))))
            database.execute("UPDATE writes SET value = edit(value) WHERE thread_id = ?", [session_id])

    def run(self, command):
        return Call("execute", {"intent": "Run a command", "command": command})

    def write(self, name, content):
        return Call("write_file", {"intent": "Write a file", "file_path": f"/{name}", "content": content})

    def view(self, name):
        return Call("read_file", {"intent": "Look at a picture", "file_path": f"/{name}"})

    def chores(self):
        patch = "@@ -1 +1 @@\n-Wick dry.\n+Wick oiled.\n"
        return {
            "read": Call("read_file", {"intent": "Read the log", "file_path": "/log.txt"}),
            "edit": Call("patch", {"intent": "Edit the log", "file_path": "/log.txt", "patch": patch}),
            "search": Call("search_files", {"intent": "Search", "pattern": "Gulls", "path": "/roof"}),
            "list": Call("find_files", {"intent": "List", "pattern": "*.csv", "path": "/roof"}),
        }

    def picker(self):
        terminal = self.tui()
        terminal.wait_for(self.ready)
        terminal.submit(self.picker_command)
        return terminal

    def _begin(self, prompt, image, title):
        session_id = uuid.uuid4().hex[:12]
        if image:
            self._paste(session_id, image)
        done = self._continue(session_id, prompt)
        if title:
            self.world.run("synapse", "sessions", "rename", session_id, title).check_returncode()
        return session_id, done

    def _paste(self, session_id, image):
        """Only the TUI takes an image, from `wl-paste`, and it keeps one only if the model can see it just then."""
        clipboard = self.world.bin / "wl-paste"
        clipboard.write_text(f"#!/bin/sh\nexec cat {shlex.quote(str(image))}\n")
        clipboard.chmod(0o755)
        script, answer = list(self.world.model.pending), "I have the picture."
        Synapse(
            self.world, sees_images=True, provider=self.provider, model=self.model, settings=self.settings
        ).configure()
        with self.tui(session_id) as terminal:
            terminal.wait_for(self.ready)
            terminal.press("M-v")
            terminal.wait_for("[image#1]")
            self.ask(terminal, "Keep this at hand.", [Reply(answer)])
            self.wait_for_answer(terminal, session_id, answer)
        self.configure()
        self.world.model.script(script)

    def wait_for_answer(self, terminal, session_id, answer):
        """The answer shows before it is saved. The transcript is the last thing that the TUI saves."""

        def saved():
            with closing(sqlite3.connect(self.world.project / ".synapse/transcript.sqlite")) as database:
                query = (
                    "SELECT 1 FROM transcript_events WHERE thread_id = ? AND json_extract(payload_json, '$.text') = ?"
                )
                return database.execute(query, [session_id, answer]).fetchone()

        wait_until(saved, lambda: f"{answer!r} was never saved:\n{terminal.screen()}")

    def _continue(self, session_id, prompt):
        return self.world.run("synapse", "run", "--thread-id", session_id, prompt)

    def _tui_command(self, session_id):
        return ["synapse", "--thread-id", session_id]


def thread_rows(thread_id, *files):
    """Every row of a thread in these databases, by table."""
    return {
        table: rows
        for database, tables in _thread_tables(files)
        for table in tables
        if (rows := database.execute(f'SELECT * FROM "{table}" WHERE thread_id = ?', [thread_id]).fetchall())
    }


def _thread_tables(files):
    query = """SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c
               WHERE t.type = 'table' AND c.name = 'thread_id'"""
    for file in files:
        with closing(sqlite3.connect(file)) as database:
            yield database, [name for (name,) in database.execute(query)]
