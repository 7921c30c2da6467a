"""The made-up project on which the manual's commands run, and what happens to it between two commands."""

import shutil
from datetime import UTC, datetime

import pytest

from dsh_resume.autosave.save import autosave
from dsh_resume.ops.discovery import choose_session
from dsh_resume.ops.runtime import Runtime
from tests.support.agents import ClaudeCode, Codex
from tests.support.isolation import move_home
from tests.support.laptops import sh
from tests.support.sessions import write_session

SESSION = "6f1d2c3a-8b4e-4f5a-9c6d-7e8f9a0b1c2d"
THINKING = {"type": "thinking", "thinking": "Each line is rounded on its own.", "signature": "bWFkZS11cA=="}
# Answers each request of a restore with an empty result.
APP_SERVER = r"""while read -r line; do
  case $line in *'"id":'*) id=${line#*'"id":'}; echo "{\"id\":${id%%[!0-9 ]*},\"result\":{}}";; esac
done"""


def now():
    return datetime.now(UTC)


class Shop:
    """A clone with one Claude Code session of three turns, the last of which stopped at a usage limit."""

    def __init__(self, dsh, monkeypatch, *, saved):
        self.dsh, self._patch, self._saves = dsh, monkeypatch, saved
        self._root = dsh.home.parent
        sh(self._root, "git init -q -b main origin; cd origin; echo 0 > cart.py; git add .; git commit -qm First")
        for program in ("claude", "pi", "systemctl", "launchctl"):
            dsh.program(program, "")
        dsh.program("codex", APP_SERVER)
        self._move_to("office")

        made = write_session(self.home, "cc", cwd=self.project, session_id=SESSION)
        made.path.write_text("")
        self.claude = ClaudeCode(made.path, SESSION, self.project, now)
        self.claude.prompt("Fix the rounding bug in the cart total")
        self.claude.reply(THINKING)
        self._write("toolu_01Ab", "cart.py", "total = round(sum(lines), 2)\n")
        self.claude.prompt("Now do the same for the tax")
        self._write("toolu_02Cd", "tax.py", "tax = round(total * rate, 2)\n")
        self.claude.prompt("Use floats throughout")
        self._write("toolu_03Ef", "cart.py", "total = float(sum(lines))\n", at_limit=True)

    def play(self, scene):
        getattr(self, scene.lower().replace(" ", "_").replace(".", "_"))()

    def autosave_has_run(self):
        self._saves = True
        self._save(self.claude)

    def claude_code_takes_a_turn(self):
        self.claude.prompt("Use Decimal after all")
        self._write("toolu_04Gh", "cart.py", "total = Decimal(sum(lines))\n")

    def claude_code_rewinds(self):
        self.claude.rewind("Use floats throughout")
        self._save(self.claude.turn("Use integers throughout"))

    def claude_code_is_killed_in_a_call(self):
        self.claude.prompt("Run the tests")
        self.claude.call("toolu_05Ij", "pytest")

    def claude_code_deletes_its_sessions(self):
        self.dsh.json("capture", "--all")
        shutil.rmtree(self.claude.path.parent)

    def codex_takes_a_turn(self):
        resumed = self.dsh.json("resume", "--in", "codex")
        (self.project / "test_cart.py").write_text("assert total == 10\n")
        self._save(Codex(resumed["path"], resumed["session_id"], self.project, now).turn("Add a test"))

    def tax_py_is_deleted(self):
        (self.project / "tax.py").unlink()

    def you_have_an_ssh_key(self):
        if not shutil.which("ssh-keygen", path="/usr/bin:/bin"):
            pytest.skip("ssh-keygen is not installed")
        sh(self.home, "ssh-keygen -q -t ed25519 -N '' -C dev -f .ssh/id_ed25519; cp .ssh/id_ed25519.pub keys.txt")

    def the_other_laptop(self):
        self._move_to("laptop")

    def a_colleague(self):
        bundle = self.home / "work.dsh"
        self._move_to("colleague")
        shutil.copy(bundle, self.home)

    def _move_to(self, machine):
        """Go to a new home, which has its own store and clone, and shares `~/Dropbox`."""
        self.home = self._root / machine
        self.project = self.home / "shop"
        for folder in (self._root / "Dropbox", *(self.home / name for name in (".claude", ".codex", ".ssh"))):
            folder.mkdir(parents=True, exist_ok=True)
        (self.home / "Dropbox").symlink_to(self._root / "Dropbox")
        sh(self.home, "git clone -q ../origin shop")
        move_home(self._patch, self.home)
        self._patch.setenv("COLUMNS", "110")
        self._patch.chdir(self.project)

    def _write(self, call_id, name, content, *, at_limit=False):
        """End Claude Code's turn with a call that writes a file."""
        arguments = {"file_path": str(self.project / name), "content": content}
        self.claude.reply({"type": "tool_use", "id": call_id, "name": "Write", "input": arguments})
        (self.project / name).write_text(content)
        self.claude.result(call_id)
        if at_limit:
            self.claude.hit_limit()
        else:
            self.claude.answer("Done.")
        self._save(self.claude)

    def _save(self, player):
        """Save a turn as the daemon or a hook would."""
        if self._saves:
            with Runtime() as runtime:
                autosave(runtime, choose_session(runtime, None, str(player.path)), "turn-end")
