"""Provides the `repo` fixture: the project as a git repository, with a session that is captured and built."""

import os
import subprocess

import pytest

from dsh_resume.ops.refs import resolve
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import saved_workspace


class Repo:
    def __init__(self, dsh):
        self.dsh, self.root, self.target = dsh, dsh.project, dsh.home / "built"
        self.session = dsh.session()

    def git(self, *args, at=None, check=True):
        identity = ("-c", "user.name=T", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always")
        command = ["git", "--no-optional-locks", *identity, "-C", at or self.root, *args]
        return subprocess.run(command, check=check, capture_output=True, text=True).stdout.strip()

    def write(self, files):
        for name, data in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(data if isinstance(data, bytes) else data.encode())

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-qm", "Change")

    def publish(self):
        remote = self.dsh.home / "remote.git"
        self.git("init", "-q", "--bare", remote)
        self.git("remote", "add", "origin", remote)
        self.git("push", "-q", "origin", "main")
        return remote

    def capture(self):
        return self.dsh.json("capture", "--session", self.session.path, "--with-workspace")

    def saved(self, use=lambda saved: saved and saved.state, ref="latest"):
        with Runtime() as runtime:
            return use(saved_workspace(runtime, resolve(runtime, ref)))

    def build(self, ref="latest"):
        """Rebuild the workspace, and return the notes' messages by kind."""
        return {note.kind: note.message for note in self.saved(lambda saved: saved.build(self.target), ref)}

    def tree(self, folder):
        paths = (path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts)
        return {
            str(path.relative_to(folder)): os.readlink(path)  # noqa: PTH115 (as written)
            if path.is_symlink()
            else (path.read_bytes(), path.stat().st_mode)
            for path in paths
            if path.is_symlink() or path.is_file()
        }

    def view(self, folder):
        """Return the files, the index, the commit and the branch."""
        return self.tree(folder), self.git("status", "--porcelain=v2", "-b", "-uall", at=folder)


@pytest.fixture
def repo(dsh):
    repo = Repo(dsh)
    repo.git("init", "-q", "-b", "main")
    return repo
