"""Two machines with one folder remote, and sessions whose records have the times that a test sets."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from dsh_resume.autosave.save import autosave
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.runtime import Runtime
from dsh_resume.store import model
from tests.support.agents import PLAYERS
from tests.support.work import branch


class Desk:
    """A user who works with `dsh`, first on the machine `office`. All machines have the project at one path."""

    def __init__(self, dsh, monkeypatch):
        self.dsh, self._patch, self._skew = dsh, monkeypatch, timedelta()
        self._last = datetime.now(UTC)
        self._root = dsh.home.parent
        (self._root / "drive").mkdir()
        self.go_to("office")

    def go_to(self, machine):
        self.home = self._root / f"at {machine}"
        self._patch.setenv("HOME", str(self.home))
        self._patch.setenv("USERPROFILE", str(self.home))
        self._patch.setenv("DSH_RESUME_HOME", str(self.home / "dsh"))
        if not self.home.exists():
            (self.home / "dsh").mkdir(parents=True)
            self.configure()

    def configure(self, more=""):
        (self.home / "dsh/config.yaml").write_text(f"remotes: {{drive: {{url: '{self._root / 'drive'}'}}}}\n{more}")

    def travel(self, machine):
        """Push here, and pull there."""
        self.dsh.json("push")
        self.go_to(machine)
        return self.dsh.json("pull")

    @contextmanager
    def clock(self, **skew):
        """Let the clock be wrong in the block, for the agents and for the store."""
        self._skew = timedelta(**skew)
        with self._patch.context() as patch:
            patch.setattr(model, "time", SimpleNamespace(time_ns=lambda: int(self._now().timestamp() * 1e9)))
            yield
        self._skew = timedelta()

    def begin(self, agent, *prompts):
        player = PLAYERS[agent].begin(self.home, self.dsh.project, self._now)
        for prompt in prompts:
            player.turn(prompt)
        return player

    def player(self, restored):
        return PLAYERS[restored["adapter"]](restored["path"], restored["session_id"], restored["cwd"], self._now)

    def move(self, agent, *options):
        return self.player(self.dsh.json("resume", "--in", agent, *options))

    def carried(self, player, data):
        """Put a session of another machine where this machine's agent keeps it."""
        path = self.home / Path(*player.path.relative_to(self._root).parts[1:])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return type(player)(path, player.id, player.cwd, self._now)

    def autosave(self, player, trigger="turn-end"):
        with Runtime() as runtime:
            return autosave(runtime, choose_session(runtime, None, str(player.path)), trigger).id

    def heads(self):
        """The ids of the heads' sessions, for each conversation."""
        return [{head["session_id"] for head in row["heads"]} for row in self.dsh.json("status")["conversations"]]

    def latest(self):
        return self.dsh.json("inspect", "latest")["id"]

    def prompts(self, restored):
        return [node.text for node in branch(self.dsh, restored).history() if node.role == "user"]

    def _now(self):
        self._last = max(self._last + timedelta(milliseconds=1), datetime.now(UTC))
        return self._last + self._skew


@pytest.fixture
def desk(dsh, monkeypatch):
    return Desk(dsh, monkeypatch)
