"""Builds a workspace where some of its files cannot be, with the facts of Windows and macOS staged."""

import errno
import shutil
from pathlib import Path

import pytest

from dsh_resume.system import host
from dsh_resume.workspace import git, portability

pytestmark = pytest.mark.posix("the workspace is made of files that Windows cannot have")


@pytest.fixture
def on_windows(monkeypatch):
    def stage():
        monkeypatch.setattr(host, "NAME", "win32")
        monkeypatch.setattr(git, "startable", shutil.which)

    return stage


def test_files_that_windows_cannot_name_are_left_out_with_a_note(repo, on_windows):
    repo.commit({"src/aux.c": "old", "kept.txt": "old", "same.txt": "same"})
    repo.write({"src/aux.c": "new", "kept.txt": "new", "what?.md": "new"})
    repo.capture()
    on_windows()
    assert repo.build()["workspace-unnameable"].endswith("(2): what?.md, src/aux.c.")
    assert {name: data for name, (data, _) in repo.tree(repo.target).items()} == {
        "kept.txt": b"new",
        "same.txt": b"same",
    }


def test_a_link_that_cannot_be_made_becomes_a_file_with_a_note(repo, on_windows, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EINVAL, "A required privilege is not held by the client")

    repo.commit({"a.txt": "a"})
    (repo.root / "link").symlink_to("a.txt")
    repo.capture()
    on_windows()
    monkeypatch.setattr(Path, "symlink_to", refuse)
    assert repo.build()["workspace-no-link"].endswith(": link.")
    assert (repo.target / "link").read_text() == "a.txt"


def test_names_that_differ_only_in_case_are_named(repo, monkeypatch):
    repo.commit({"Makefile": "a", "Renamed": "b"})
    (repo.root / "Renamed").unlink()
    repo.write({"makefile": "c", "renamed": "b"})
    if (repo.root / "Makefile").read_text() == "c":
        pytest.skip("this file system cannot hold both")
    repo.capture()
    monkeypatch.setattr(portability, "ignores_case", lambda _: True)
    assert repo.build()["workspace-same-name"].endswith("(2): Makefile, makefile.")


def test_a_file_saved_on_windows_keeps_the_mode_that_git_has_and_its_line_ends(repo, on_windows):
    repo.write({"run.sh": "a\n"})
    (repo.root / "run.sh").chmod(0o755)
    repo.commit({})
    repo.git("config", "core.filemode", "false")
    repo.write({"run.sh": b"b\r\n", "new.txt": b"c\r\n"})
    for name in ("run.sh", "new.txt"):
        (repo.root / name).chmod(0o666)
    on_windows()
    repo.capture()
    repo.build()
    assert repo.tree(repo.target) == {"run.sh": (b"b\r\n", 0o100755), "new.txt": (b"c\r\n", 0o100644)}


def test_a_partial_clone_gives_its_commit_without_the_remote(repo):
    repo.commit({"a.txt": "first"})
    repo.commit({"a.txt": "second"})
    remote = repo.publish()
    repo.git("config", "uploadpack.allowFilter", "true", at=remote)
    shutil.rmtree(repo.root / ".git")
    (repo.root / "a.txt").unlink()
    repo.git("clone", "-q", "--filter=blob:none", "-b", "main", remote.as_uri(), ".")
    repo.capture()
    shutil.rmtree(remote)
    assert "without the earlier history" in repo.build()["workspace-cloned"]
    assert (repo.target / "a.txt").read_text() == "second"
