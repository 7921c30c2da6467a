"""Nothing that a repository configures is run, and a state cannot reach beyond its folder."""

import pytest
from msgspec import structs

from dsh_resume.errors import DshError
from dsh_resume.ir.workspace import Blob, Change, Repository, Workspace
from dsh_resume.workspace.rebuild import build

FILE, LINK = Blob("", 1), Blob("", 1, link=True)


def test_no_configured_program_runs(repo):
    repo.commit({".gitattributes": "a filter=x=y diff=x\nb filter=users\n", "a": "1", "b": "1"})
    repo.publish()
    marker, program = repo.dsh.home / "ran", repo.dsh.bin / "mark"
    repo.dsh.program("mark", f": > '{marker}'")
    for hook in ("post-index-change", "reference-transaction", "post-checkout"):
        (repo.dsh.bin / hook).symlink_to(program)
    for key in ("filter.x=y.clean", "diff.x.textconv", "core.fsmonitor", "core.pager", "uploadpack.packObjectsHook"):
        repo.git("config", key, program)
    repo.git("config", "filter.x=y.required", "true")
    repo.git("config", "--global", "filter.users.smudge", program)
    repo.git("config", "--global", "core.hooksPath", repo.dsh.bin)
    repo.write({"a": "2"})

    repo.capture()
    notes = repo.build()

    assert not marker.exists()
    assert (repo.target / "a").read_text() == "1"
    assert "workspace-filter" in notes
    repo.git("status", check=False)
    assert marker.exists()


@pytest.mark.parametrize("path", ["../out", "{home}/out", "a/../../out", ".git/config", "a/.GIT./x", "", "a\0"])
@pytest.mark.parametrize("field", ["changes", "cwd"])
def test_a_path_that_leads_out_is_refused(dsh, path, field):
    path = path.format(home=dsh.home.as_posix().removeprefix(dsh.home.drive))
    state = structs.replace(Workspace(1, "/"), **{field: path if field == "cwd" else (Change(path, "added", FILE),)})
    with pytest.raises(DshError, match="could lead out"):
        build(state, lambda _: [b"x"], dsh.project)
    assert list(dsh.home.rglob("*")) == [dsh.project]


def test_nothing_is_written_through_a_link(dsh):
    state = Workspace(1, "/", changes=(Change("a", "added", LINK), Change("a/out", "added", FILE)))
    with pytest.raises(DshError, match="could lead out"):
        build(state, lambda _: [bytes(dsh.home)], dsh.project)
    assert list(dsh.home.rglob("*")) == [dsh.project]


def test_links_that_lead_out_are_left_out(repo):
    (repo.root / "committed").symlink_to("..")
    repo.commit({"a": "1"})
    for name, target in {
        "absolute": repo.dsh.home,
        "hooks": ".git/hooks",
        "here": ".",
        "up": "here/..",
        "b": "a",
    }.items():
        (repo.root / name).symlink_to(target)
    repo.capture()

    assert "(4)" in repo.build()["workspace-link"]
    assert sorted(path.name for path in repo.target.iterdir()) == [".git", "a", "b", "here"]


@pytest.mark.parametrize("remote", ["ext::mark", "--upload-pack=mark", "mark::x", "ssh://-oProxyCommand=mark/x"])
def test_a_remote_is_only_data(repo, remote):
    state = Workspace(1, str(repo.dsh.home), git=Repository(branch="main", remote=remote))
    assert [note.kind for note in build(state, lambda _: [], repo.target)] == ["workspace-remote"]
    assert repo.git("remote", at=repo.target) == ""


@pytest.mark.parametrize("git", [Repository(commit="--all"), Repository(branch="../../x"), Repository(commits=1)])
def test_a_garbled_repository_is_refused(repo, git):
    with pytest.raises(DshError, match=r"not a valid commit|not a valid branch|garbled"):
        build(Workspace(1, str(repo.root), git=git), lambda _: [b"?"], repo.target)
    assert not repo.target.exists()


def test_a_folder_with_files_is_refused(repo):
    with pytest.raises(DshError, match="not an empty folder"):
        build(Workspace(1, "/"), lambda _: [], repo.root)
