"""Two laptops with a clone each, one conversation that goes back and forth, and exact views of a checkout."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.agents import PLAYERS

FIRST_COMMIT = """
printf 'build/\\n.env\\n' > .gitignore; mkdir src; for name in a b c d; do echo $name > src/$name.txt; done
echo read > README.md; git add -A; git commit -qm First
"""
ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_OPTIONAL_LOCKS": "0",
    **{f"GIT_{who}_{what}": "t@example.org" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}


def sh(folder, script):
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=ENVIRONMENT, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def tree(root):
    """Every file, link and folder outside `.git`, with its mode."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in (*folders, *files) if name != ".git"):
            is_link = path.is_symlink()
            content = os.readlink(path) if is_link else path.is_file() and path.read_bytes()  # noqa: PTH115
            found[path.relative_to(root).as_posix()] = (content, path.lstat().st_mode)
    return found


def exact(root):
    """All that an undo must bring back: the tree, the index with its flags, the head and the branches."""
    return tree(root), sh(root, "git ls-files -sv; git status --porcelain=v2 -b -uall; git for-each-ref")


def work(root):
    """What travels: the files that git does not ignore, the index, the commit and the branch."""
    names = sh(root, "git ls-files -zco --exclude-standard").split("\0")
    files = {name: file for name, file in tree(root).items() if name in names and file[0] is not False}
    return files, sh(root, "git ls-files -s; git rev-parse HEAD; git branch --show-current")


class Laptops:
    """The user starts at `office`. `root` is the clone of the laptop in use, and `other` the other one."""

    def __init__(self, desk, monkeypatch):
        self.desk, self.dsh, self._patch = desk, desk.dsh, monkeypatch
        top = self.dsh.home.parent
        self._clones = {"office": top / "at office/my app", "home": top / "at home/src/app"}
        desk.go_to("home")
        sh(top, "git init -q --bare -b main origin.git; git clone -q origin.git 'at office/my app'")
        sh(self._clones["office"], f"{FIRST_COMMIT}\ngit push -q origin HEAD:main")
        sh(top, "git clone -q origin.git 'at home/src/app'")
        for program in ("claude", "codex"):
            self.dsh.program(program, "echo launched")
        self.player, self._turns = None, 0
        self.go_to("office")

    def go_to(self, machine):
        self.desk.go_to(machine)
        self.machine, self.root = machine, self._clones[machine]
        self.other = next(clone for clone in self._clones.values() if clone != self.root)
        self._patch.chdir(self.root)

    def sh(self, script):
        return sh(self.root, script)

    def turn(self, script=":", *, save=True):
        """Take a turn in which the agent runs a script, and save it as a hook would."""
        self.player = self.player or PLAYERS["cc"].begin(self.desk.home, Path.cwd(), self.desk._now)
        self._turns += 1
        self.sh(script)
        self.player.turn(f"Do step {self._turns}.")
        if save:
            self.desk.autosave(self.player)

    def travel(self, *options):
        self.dsh.json("sync", *options)
        self.go_to("home" if self.machine == "office" else "office")
        self.dsh.json("sync", *options)

    def apply(self, *options):
        resumed = self.dsh.json("resume", "--apply", *options)
        self.player = self.desk.player(resumed)
        return resumed

    def rewind(self, turn, *options):
        return self.dsh.json("restore", "latest", "--turn", turn, "--apply", *options)

    def refused(self, *command):
        """Return the error of a command that must leave the checkout and the agents' sessions alone."""
        before = exact(self.root), sorted(self.desk.home.rglob("*.jsonl")), self.sh("git count-objects -v")
        error = self.dsh.json(*(command or ("resume", "--apply")), code=1)["error"]
        assert (exact(self.root), sorted(self.desk.home.rglob("*.jsonl")), self.sh("git count-objects -v")) == before
        return f"{error['message']} {error['hint']}"


@pytest.fixture
def laptops(desk, monkeypatch):
    return Laptops(desk, monkeypatch)
