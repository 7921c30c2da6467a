"""A rebuilt workspace equals the one that was captured."""

import shutil

import pytest

from dsh_resume.errors import DshError


def stamps(folder):
    return {p: (p.lstat().st_mtime_ns, p.lstat().st_ctime_ns, p.lstat().st_nlink) for p in folder.rglob("*")}


def test_every_kind_of_change_comes_back_and_the_original_is_untouched(repo):
    names = ("edited", "both", "gone", "old name", "run.sh", "uncached", "folder/a", "file", "linked/a", "same")
    repo.commit({name: f"{name}\n" for name in names} | {".gitignore": "ignored\n"})
    repo.git("mv", "old name", "nouveau é")
    repo.git("rm", "-q", "--cached", "uncached")
    repo.write({"both": "staged", "added": "new", "fleeting": "only staged"})
    repo.git("add", "both", "added", "fleeting")
    for name in ("gone", "file", "fleeting"):
        (repo.root / name).unlink()
    for name in ("folder", "linked"):
        shutil.rmtree(repo.root / name)
    repo.write(
        {"edited": b"\0\xff\r\n", "both": "later", "日本/語 \n.txt": "", "-rf": "x", "folder": "f", "file/a": "d"}
    )
    (repo.root / "run.sh").chmod(0o750)
    (repo.root / "linked").symlink_to("日本/")
    expected = repo.view(repo.root)
    repo.write({"ignored": "no"})
    before = stamps(repo.root)

    repo.capture()
    repo.build()

    assert repo.view(repo.target) == expected
    assert stamps(repo.root) == before
    kinds = {change.path: change.kind for change in repo.saved().changes}
    assert [kinds[name] for name in ("edited", "gone", "added", "-rf")] == ["modified", "deleted", "added", "untracked"]
    assert repo.saved(lambda saved: [saved.content(name) for name in ("both", "same")]) == [b"later", None]


@pytest.mark.parametrize("head", ["unborn", "detached", "worktree", "sha256"])
def test_heads(repo, head):
    if head == "sha256":
        shutil.rmtree(repo.root / ".git")
        repo.git("init", "-q", "--object-format=sha256")
    if head != "unborn":
        repo.commit({"a": "1"})
    if head == "detached":
        repo.git("checkout", "-q", "--detach")
    if head == "worktree":
        repo.git("worktree", "add", "-qb", "side", repo.dsh.home / "side")
        repo.root = repo.dsh.home / "side"
        repo.session = repo.dsh.session(cwd=repo.root)
    repo.write({"a": "2", "b": "3"})
    repo.git("add", "a")
    repo.target.mkdir()

    repo.build(repo.capture()["id"])

    assert repo.view(repo.target) == repo.view(repo.root)


@pytest.mark.parametrize("source", ["repository", "remote", "stored commits"])
def test_commits_outlive_a_reset_or_the_repository(repo, source):
    repo.commit({"a": "pushed"})
    remote = None if source == "stored commits" else repo.publish()
    repo.commit({"b": "local"})
    expected = repo.tree(repo.root), repo.git("log")
    repo.capture()
    assert repo.saved().git.commits == (1 if remote else 2)
    if source == "repository":
        repo.git("reset", "-q", "--hard", "HEAD~")
        repo.git("reflog", "expire", "--expire=now", "--all")
        repo.git("gc", "-q", "--prune=now")
        shutil.rmtree(remote)
    else:
        shutil.rmtree(repo.root / ".git")

    notes = repo.build()

    assert (repo.tree(repo.target), repo.git("log", at=repo.target)) == expected
    assert str({"repository": repo.root, "remote": remote}.get(source, source)) in notes["workspace-cloned"]


def test_without_its_history_nothing_is_built(repo):
    repo.commit({"a": "1"})
    shutil.rmtree(repo.publish())
    repo.capture()
    shutil.rmtree(repo.root / ".git")
    before = set(repo.dsh.home.iterdir())
    repo.target = repo.target / "deeper"

    with pytest.raises(DshError, match="history that is not stored"):
        repo.build()
    assert set(repo.dsh.home.iterdir()) == before


def test_of_too_many_commits_those_of_the_session_are_saved(repo, monkeypatch):
    repo.dsh.configure("workspace: {max_commits_mb: 0.01}")
    with monkeypatch.context() as earlier:
        earlier.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
        repo.commit({"big": "x" * 20_000})
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-02-01T00:00:00Z")
    repo.commit({"a": "1"})

    assert [note["kind"] for note in repo.capture()["notes"]] == ["workspace-commits"]
    assert repo.saved().git.commits == 1
    repo.build()
    assert repo.view(repo.target) == repo.view(repo.root)


def test_submodules_and_nested_repositories_are_noted(repo):
    repo.commit({"a": "1"})
    repo.git("clone", "-q", "-b", "main", repo.publish(), "library")
    repo.commit({".gitmodules": '[submodule "library"]\npath = library\nurl = ../remote.git\n'})
    repo.git("init", "-q", "nested")
    repo.capture()

    notes = repo.build()

    assert "library" in notes["workspace-submodule"]
    assert "nested" in notes["workspace-repository"]


def test_a_conflict_keeps_its_markers(repo):
    repo.commit({"a": "base"})
    repo.git("checkout", "-qb", "other")
    repo.commit({"a": "theirs"})
    repo.git("checkout", "-q", "main")
    repo.commit({"a": "ours"})
    repo.git("merge", "other", check=False)
    repo.capture()

    assert "workspace-conflict" in repo.build()
    assert "<<<<<<<" in (repo.target / "a").read_text()


def test_secrets_are_skipped_and_large_files_are_references(repo):
    repo.dsh.configure("workspace: {max_file_mb: 0.001, secrets: [vault/], not_secrets: [test.key]}")
    repo.write({".env": "TOKEN", "vault/a": "TOKEN", "test.key": "k", "large": "x" * 2000, "moving": "y" * 2000})
    repo.git("add", ".env")
    repo.capture()
    repo.write({"moving": "z" * 2000})

    notes = repo.build()

    assert sorted(repo.tree(repo.target)) == ["large", "test.key"]
    assert notes["workspace-secret"].endswith(".env, vault/a.")
    assert notes["workspace-reference-failed"].endswith("moving.")
    assert repo.saved(lambda saved: [saved.content(name) for name in (".env", "large")]) == [None, None]


@pytest.mark.parametrize("setting", [("core.autocrlf", "true"), ("core.eol", "crlf")])
def test_unchanged_files_keep_the_line_ends_of_the_repositorys_settings(repo, setting):
    repo.git("config", *setting)
    repo.commit({".gitattributes": "* text=auto\r\n", "a": "1\r\n"})
    repo.capture()
    repo.build()
    assert repo.view(repo.target) == repo.view(repo.root)


def test_a_checksum_gives_back_line_ends_that_git_hides(repo):
    repo.commit({".gitattributes": "* text=auto\n", "requirements.txt": "a\r\nb\r\n"})
    repo.capture()
    repo.build()
    assert repo.view(repo.target) == repo.view(repo.root)


def test_a_secret_that_was_taken_out_of_the_index_does_not_come_back(repo):
    repo.commit({".env": "old", "a": "1"})
    repo.git("rm", "-q", "--cached", ".env")
    repo.capture()
    assert ".env" in repo.build()["workspace-secret"]
    assert repo.git("status", "--porcelain", at=repo.target) == "D  .env"
    assert not (repo.target / ".env").exists()


def test_nothing_is_built_within_a_git_folder(repo):
    repo.capture()
    assert ".git" in repo.dsh("restore", "latest", "--workspace", ".git/new").refusal()
    assert not (repo.root / ".git/new").exists()
