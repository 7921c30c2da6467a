"""A workspace never holds an agent's login, the rest of a home folder, or the plain text of a filtered file."""

import hashlib
import os
import shutil
from contextlib import contextmanager

import pytest
from pyrage import x25519

from dsh_resume.workspace.private import PrivateFiles
from tests.redact.test_export import written
from tests.support.work import CcSession, kinds

PRIVATE = "for nobody else"
LOGINS = (".claude.json", ".claude.json.backup", "tools/.codex/auth.json", ".gemini/oauth_creds.json", "pi/models.json")


@pytest.fixture
def home_repo(repo, monkeypatch):
    monkeypatch.chdir(repo.dsh.home)
    (repo.root / ".git").rename(repo.dsh.home / ".git")
    repo.root = repo.dsh.project = repo.dsh.home
    repo.target = repo.root.with_name("built")
    repo.session = CcSession(repo.dsh)
    repo.session.turn("Fix my prompt")
    repo.write({".bashrc": "old", ".gitignore": "ignored\n"})
    repo.git("add", ".bashrc", ".gitignore")
    repo.git("commit", "-qm", "Start")
    return repo


def encrypting(repo):
    """Commit a file under a filter that stands for git-crypt, and change it."""
    repo.git("config", "filter.crypt.clean", f"{shutil.which('tr', path=os.defpath)} a-z n-za-m")
    repo.commit({".gitattributes": "vault/** filter=crypt\n*.bin filter=lfs\n", "vault/a": "old"})
    repo.write({"vault/a": PRIVATE, "vault/new": PRIVATE, "large.bin": "kept"})


def exported(repo, *flags):
    out = repo.dsh.home.with_name("out.dsh")
    out.unlink(missing_ok=True)
    return repo.dsh.json("export", "latest", "-o", out, *flags), written(out)


@contextmanager
def as_first_release(monkeypatch):
    """Capture as 0.1.0 did, which knew no private files."""
    with monkeypatch.context() as patch:
        patch.setattr(PrivateFiles, "home", None)
        patch.setattr(PrivateFiles, "is_login", lambda *_: False)
        patch.setattr(PrivateFiles, "filtered", lambda *_: set())
        yield


def test_logins_are_left_out_whatever_the_settings_say(repo, monkeypatch):
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(repo.root / "pi"))
    repo.dsh.configure("workspace: {not_secrets: ['*']}")
    repo.write(dict.fromkeys(LOGINS, PRIVATE) | {".claude/settings.json": "{}", "models.json": "{}"})
    repo.git("add", ".claude.json")

    assert kinds(repo.capture())["workspace-login"]["count"] == len(LOGINS)
    assert "workspace-login" in repo.build()
    assert sorted(repo.tree(repo.target)) == [".claude/settings.json", "models.json"]
    assert PRIVATE not in exported(repo)[1]


def test_unpushed_commits_with_a_login_are_left_out(repo):
    repo.commit({"deep/.codex/auth.json": PRIVATE})
    repo.git("rm", "-q", "deep/.codex/auth.json")
    repo.commit({"a": "1"})
    assert "deep/.codex/auth.json" in kinds(repo.capture())["workspace-login"]["message"]
    assert PRIVATE not in exported(repo)[1]


def test_of_a_home_folder_only_what_is_tracked_or_was_used_is_stored(home_repo):
    repo = home_repo
    used = (".config/new.toml", ".claude.json", ".claude/settings.json", "ignored")
    repo.write(dict.fromkeys((*used, "Documents/tax.txt", ".bash_history"), PRIVATE))
    repo.write({".bashrc": "new", ".config/new.toml": "made"})
    for name in used:
        repo.session.call("Read", {"file_path": str(repo.root / name)})

    assert {"workspace-home", "workspace-login"} <= set(kinds(repo.capture()))
    repo.build()

    assert sorted(repo.tree(repo.target)) == [".bashrc", ".config/new.toml", ".gitignore"]
    assert (repo.target / ".bashrc").read_text() == "new"
    assert [word in exported(repo)[1] for word in (PRIVATE, "tax.txt")] == [False, False]


def test_the_plain_text_of_a_filtered_file_is_left_out_with_its_checksum(repo):
    encrypting(repo)
    repo.session = CcSession(repo.dsh)
    repo.session.turn("Go")
    repo.session.call("Read", {"file_path": str(repo.root / "vault/a")})

    assert kinds(repo.capture())["workspace-filtered"]["data"]["which"] == ["vault/a", "vault/new"]
    repo.build()

    assert [(repo.target / name).read_text() for name in ("vault/a", "large.bin")] == ["byq", "kept"]
    assert [text in exported(repo)[1] for text in (PRIVATE, hashlib.sha256(PRIVATE.encode()).hexdigest())] == [
        False
    ] * 2


def test_a_filter_of_the_home_repository_counts_in_a_folder_below_it(home_repo):
    repo = home_repo
    repo.write({".gitattributes": "notes/a filter=crypt\n", "notes/a": PRIVATE, "notes/b": "kept"})
    repo.dsh.project = repo.root / "notes"
    repo.session = CcSession(repo.dsh)
    repo.session.turn("Go")
    for name in "ab":
        repo.session.call("Read", {"file_path": str(repo.root / "notes" / name)})
    assert "workspace-filtered" in kinds(repo.capture())
    assert [change.path for change in repo.saved(ref=repo.capture()["id"]).changes] == ["b"]


def test_a_stored_login_is_held_back_from_an_encrypted_remote_too(repo, monkeypatch):
    repo.write({".claude.json": PRIVATE})
    with as_first_release(monkeypatch):
        key = repo.capture()["id"]
    (share := repo.dsh.home / "share").mkdir()
    repo.dsh.json("remote", "add", "drive", share, "--recipient", x25519.Identity.generate().to_public())
    (finding,) = repo.dsh.json("push", code=1)["error"]["findings"]
    assert repo.dsh.json("push", "--allow-finding", finding["id"])["snapshots"] == [key]


@pytest.mark.parametrize("case", ["login", "committed login", "home", "filter"])
def test_what_an_earlier_release_stored_does_not_leave_unseen(repo, request, monkeypatch, case):
    dsh, share = repo.dsh, repo.dsh.home.with_name("share")
    if case == "home":
        request.getfixturevalue("home_repo").write({"Documents/tax.txt": PRIVATE, ".bash_history": PRIVATE})
    elif case == "filter":
        encrypting(repo)
    else:
        (repo.write if case == "login" else repo.commit)({".claude.json": PRIVATE})
    with as_first_release(monkeypatch):
        key = repo.capture()["id"]
    share.mkdir()
    dsh.json("remote", "add", "drive", share)

    findings = dsh.json("export", key, "-o", share / "no", code=1)["error"]["findings"]
    assert {finding["kind"] for finding in findings} == {f"{case.split()[-1]}-file"}
    assert dsh.json("push", code=1)["error"]["findings"] == findings
    assert dsh.json("push", "--redact")["snapshots"] != [key]
    assert PRIVATE not in written(share)
    assert PRIVATE not in exported(repo, "--redact")[1]
    assert PRIVATE in exported(repo, *(f"--allow-finding={finding['id']}" for finding in findings))[1]
