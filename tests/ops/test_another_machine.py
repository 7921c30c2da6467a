"""Which local folder corresponds to one on another machine. That machine is a folder that gets renamed."""

import json
import shutil
from pathlib import Path

import pytest

from dsh_resume.workspace.git import remote_identity
from tests.ops.test_drift import git
from tests.support.windows import in_json
from tests.support.work import CcSession, branch, kinds, words

HTTPS, SCP = "https://example.invalid/team/app.git", "git@example.invalid:team/app"


def repository(folder, remote):
    (folder / "web").mkdir(parents=True)
    (folder / "web" / "page.txt").write_text("old\n")
    for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "-m", str(folder)]):
        git("-C", folder, *arguments)
    git("-C", folder, "remote", "add", "origin", remote)
    git("-C", folder, "update-ref", "refs/remotes/origin/main", "HEAD")
    return folder


def capture_reads(dsh, cwd, *paths, options=()):
    """Return the snapshot of a session that ran in `cwd` and read these paths."""
    session = CcSession(dsh)
    session.user("Look")
    for path in paths:
        session.call("Read", {"file_path": str(path)})
    session.path.write_text(session.path.read_text().replace(json.dumps(str(dsh.project)), json.dumps(str(cwd))))
    return dsh.json("capture", "--adapter", "cc", "--session", session.path, *options)["id"]


@pytest.fixture
def office(dsh):
    """Return a repository on the other machine, with the same name as the local project."""
    return repository(dsh.home.parent / "anna" / dsh.project.name, HTTPS)


def leave(office):
    office.parent.rename(office.parent.with_name("out of reach"))


def clone(office, folder):
    git("clone", office, folder)
    git("-C", folder, "remote", "set-url", "origin", SCP)


@pytest.mark.parametrize(
    "spellings",
    [
        [HTTPS, SCP, "ssh://git@Example.invalid:2222/Team/app.git/", "https://me:pw@example.invalid/team/app"],
        ["git@ssh.dev.azure.com:v3/org/team/app", "https://org@dev.azure.com/org/team/_git/app"],
        ["/srv/app.git", "file:///srv/app.git/", "/srv/app/.git"],
    ],
)
def test_spellings_of_one_remote(spellings):
    assert {remote_identity(remote) for remote in spellings} == {remote_identity(spellings[0])} != {None}


def test_addresses_that_only_look_alike():
    others = [HTTPS, "git@other.invalid:team/app", "git@example.invalid:fork/app", f"{SCP}2", "/team/app"]
    assert len(set(map(remote_identity, others))) == len(others)
    assert [remote_identity(remote) for remote in ("../app.git", "app", "", None)] == [None] * 4


def test_a_clone_is_found_by_its_remote_down_to_the_subfolder(dsh, office):
    snapshot = capture_reads(dsh, office / "web", office / "web/page.txt", office / "top.txt")
    clone(office, dsh.project)
    leave(office)
    restored = dsh.json("restore", "latest", "--adapter", "pi")
    assert (restored["snapshot"], restored["cwd"]) == (snapshot, str(dsh.project / "web"))
    assert f"git remote {HTTPS}" in kinds(restored)["project-found"]["message"]
    text = words(node for step in branch(dsh, restored).steps for node in branch(dsh, restored).load(step))
    assert f'{dsh.project}/web/page.txt"' in text
    assert f'{dsh.project}/top.txt"' in text


def test_the_same_name_is_not_the_same_project(dsh, office):
    snapshot = capture_reads(dsh, office)
    repository(dsh.project, "https://example.invalid/other/app.git")
    leave(office)
    assert "has no snapshot" in dsh("restore", "latest").refusal()
    assert all(advice in dsh("restore", snapshot).refusal() for advice in ("--cwd", HTTPS, "path_map"))
    assert "found by --cwd" in kinds(dsh.json("restore", snapshot, "--cwd", "."))["project-found"]["message"]


def test_the_recorded_folder_wins_over_a_second_clone_unless_it_is_another_project(dsh, office):
    snapshot = capture_reads(dsh, office)
    clone(office, dsh.project)
    restored = dsh.json("restore", snapshot)
    assert (restored["cwd"], "project-found" in kinds(restored)) == (str(office), False)
    assert "another clone" in kinds(dsh.json("restore", "latest"))["other-checkout"]["message"]
    git("-C", office, "remote", "set-url", "origin", "https://example.invalid/other/app.git")
    assert dsh.json("restore", "latest")["cwd"] == str(dsh.project)


def test_a_subfolder_that_is_missing_or_leads_out_is_refused(dsh, office):
    snapshot = capture_reads(dsh, office / "web")
    clone(office, dsh.project)
    leave(office)
    shutil.rmtree("web")
    assert f"Nor is {dsh.project}/web" in dsh("restore", snapshot).refusal()
    Path("web").symlink_to(dsh.home)
    assert "--cwd" in dsh("restore", snapshot).refusal()


@pytest.mark.parametrize(
    ("entry", "cwd", "file"),
    [
        ("/Users/anna/src", "/Users/anna/src/my project", "/Users/anna/src/my project/a/b.txt"),
        ("'C:\\Users\\Anna\\'", "c:\\users\\anna\\my project", "C:\\Users\\Anna\\my project\\a\\b.txt"),
        ("C:/Users/Anna", "/mnt/c/Users/Anna/my project", "/mnt/c/Users/Anna/my project/a/b.txt"),
        ("/home/anna", "\\\\wsl$\\Ubuntu\\home\\anna\\my project", "/home/anna/my project/a/b.txt"),
    ],
)
def test_the_longest_entry_of_the_path_map_finds_the_project(dsh, entry, cwd, file):
    capture_reads(dsh, cwd, file)
    dsh.configure(f"path_map:\n  /: /nowhere\n  'C:\\': /nowhere\n  {entry}: '~'\n")
    restored = dsh.json("restore", "latest", "--adapter", "pi")
    assert restored["cwd"] == str(dsh.project)
    assert "path_map" in kinds(restored)["project-found"]["message"]
    assert in_json(dsh.project / "a/b.txt") in Path(restored["path"]).read_text()


def test_an_entry_covers_whole_folder_names_only(dsh):
    snapshot = capture_reads(dsh, "/home/anna/my project")
    dsh.configure("path_map: {/home/anna/my: '~/my', /home/ann: '~'}")
    assert "Nor is" not in dsh("restore", snapshot).refusal()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{/home/anna: ~}", "with the quotes"),
        ("{~/src: /src}", "not an absolute path"),
        ("{3: /src}", "not an absolute path"),
        ("{/a: [b]}", "should be a path"),
        ("{/a: $UNSET_NAME/b}", "not a usable path"),
        ("[/a, /b]", "key: value"),
    ],
)
def test_a_bad_path_map(dsh, text, cause):
    dsh.configure(f"path_map: {text}")
    assert cause in dsh("list").refusal()


def test_the_workspace_is_cloned_from_the_current_folder(dsh, office, monkeypatch):
    """The remote's address is turned into a missing folder, so it cannot stand in."""
    clone(office, dsh.project)
    git("config", "--global", f"url.{dsh.home}/unreachable/.insteadOf", "https://example.invalid/")
    git("-C", office, "commit", "--allow-empty", "-m", "Unpushed")
    (office / "web" / "page.txt").write_text("new\n")
    snapshot = capture_reads(dsh, office / "web", options=["--with-workspace"])
    head = git("-C", office, "rev-parse", "HEAD")
    leave(office)

    assert "1 file" in kinds(dsh.json("restore", "latest", "--dry-run"))["changes-left-behind"]["message"]
    restored = dsh.json("restore", "latest", "--workspace", "../built")
    built = dsh.home / "built"
    assert restored["cwd"] == str(built / "web")
    assert str(dsh.project) in kinds(restored)["workspace-cloned"]["message"]
    assert (git("-C", built, "rev-parse", "HEAD"), (built / "web/page.txt").read_text()) == (head, "new\n")
    assert (git("status", "--porcelain"), git("rev-list", "--all", "--count")) == ("", "1")

    monkeypatch.chdir(repository(dsh.home / "other", "https://example.invalid/other/app.git"))
    assert "up-to-date clone" in dsh("restore", snapshot, "--workspace", "../again").refusal()
