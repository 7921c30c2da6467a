"""Every command has one idea of "this project": which sessions belong to it, and where each continues."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dsh_cc import locate
from dsh_resume.store import Store
from dsh_resume.system.identity import folder_id
from tests.convert.test_round_trip import go_on
from tests.ops.test_drift import git
from tests.support.sessions import AGENTS
from tests.support.work import kinds

HTTPS, SCP, OTHER = "https://example.invalid/team/app.git", "git@example.invalid:team/app", "git@example.invalid:team/b"
each_agent = pytest.mark.parametrize("agent", AGENTS)
with_and_without_remote = pytest.mark.parametrize("remote", [HTTPS, None])
needs_folder_ids = pytest.mark.skipif(
    not folder_id(Path(__file__).parent), reason="This file system has no birth times."
)


def repository(folder, remote=None):
    """Make a repository of two commits, with a history that no other has."""
    (folder / "web").mkdir(parents=True)
    (folder / "web" / "page.txt").write_text(os.urandom(8).hex())
    for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Start"]):
        git("-C", folder, *arguments)
    if remote:
        git("-C", folder, "remote", "add", "origin", remote)
    return commit(folder)


def commit(folder):
    git("-C", folder, "commit", "--allow-empty", "-m", os.urandom(8).hex())
    return folder


def clone(source, folder, remote, *options):
    git("clone", *options, source.as_uri(), folder)
    git("-C", folder, "remote", *(("set-url", "origin", remote) if remote else ("remove", "origin")))
    return folder


def codex(dsh, cwd, **details):
    """Return a Codex session that has recorded its folder's remote and commit, as Codex does."""
    session = dsh.session("codex", cwd=cwd, **details)
    url = git("-C", cwd, "config", "--default", "", "remote.origin.url")
    facts = {"commit_hash": git("-C", cwd, "rev-parse", "HEAD"), "repository_url": url or None}
    header, rest = session.path.read_text().split("\n", 1)
    header = json.loads(header)
    header["payload"]["git"] = facts
    session.path.write_text(f"{json.dumps(header)}\n{rest}")
    return session


def saved(dsh, cwd, agent="cc", **details):
    session = dsh.session(agent, cwd=cwd, **details)
    dsh.json("capture", "--session", session.path)
    return session


def listed(dsh, folder):
    """Return the ids of the sessions of a folder's project, on which `sessions`, `status` and `doctor` must agree."""
    os.chdir(folder)
    sessions = dsh.json("sessions")
    ids = {session["session_id"] for session in sessions}
    assert {head["session_id"] for row in dsh.json("status")["conversations"] for head in row["heads"]} == ids
    examined = {session["session_id"] for session in json.loads(dsh("doctor", "--json").out)["sessions"]}
    assert examined == {session["session_id"] for session in sessions if not session["only_in_store"]}
    return ids


def searched(dsh, folder):
    return {hit["session_id"] for hit in json.loads(dsh("search", "parser", "--project", folder, "--json").out)}


def assert_only(dsh, folder, session):
    """Assert that every command takes this stored session for the only one of the folder's project."""
    assert listed(dsh, folder) == searched(dsh, folder) == {session.id}
    assert dsh.json("inspect", "latest")["session_id"] == session.id


def assert_none(dsh, folder):
    assert listed(dsh, folder) == searched(dsh, folder) == set()
    assert "has no snapshot" in dsh("inspect", "latest").refusal()
    for command in (["resume"], ["capture"], ["switch", "pi"]):
        assert "No agent has a session" in dsh(*command).refusal()


def continued(dsh, *arguments):
    """Return the action and the folder of `resume`, and the kinds of its notes about that folder."""
    resumed = dsh.json("resume", *arguments)
    about_folder = kinds(resumed).keys() & {"project-found", "folder-gone", "other-checkout", "folder-reused"}
    return resumed["action"], Path(resumed["cwd"]), *about_folder


@pytest.fixture
def app(dsh):
    return repository(dsh.home / "app", HTTPS)


@pytest.fixture
def abroad(dsh, monkeypatch):
    """Return a function that pushes all sessions so far, and then starts afresh as another machine."""

    def leave(*folders):
        dsh.json("capture", "--all")
        dsh.json("remote", "add", "share", dsh.home / "share")
        dsh.json("push")
        for folder in (*folders, dsh.data, *(dsh.home / name for name in (".claude", ".codex", ".pi"))):
            shutil.rmtree(folder, ignore_errors=True)
        dsh.json("remote", "add", "share", dsh.home / "share")

    return leave


@each_agent
def test_every_folder_of_a_repository_is_one_project(dsh, app, agent):
    (app / "docs").mkdir()
    session = saved(dsh, app / "web", agent)
    for folder in (app, app / "docs"):
        assert_only(dsh, folder, session)
    assert continued(dsh) == ("open", app / "web")
    assert (
        dsh.json("capture")["session_id"]
        == dsh.json("handoff", "save", "--working-on", "Go")["session_id"]
        == session.id
    )
    assert dsh.json("switch", "codex")["cwd"] == str(app / "web")


def test_without_git_a_project_is_one_folder(dsh):
    (dsh.project / "below").mkdir()
    below = saved(dsh, dsh.project / "below")
    assert listed(dsh, dsh.project) == set()
    assert searched(dsh, dsh.project) == {below.id}


def test_a_session_stays_in_its_worktree_unless_told_otherwise(dsh, app):
    git("-C", app, "worktree", "add", "../fix")
    session = saved(dsh, dsh.home / "fix" / "web")
    assert_only(dsh, app, session)
    assert continued(dsh) == ("open", dsh.home / "fix/web", "other-checkout")
    assert "another worktree" in " ".join(dsh("resume", "--in", "pi").out.split())
    assert continued(dsh, "--cwd", ".") == ("convert", app, "project-found")


@each_agent
@pytest.mark.parametrize("inside", ["", "web"])
def test_a_removed_worktree_of_an_agent_continues_in_the_main_checkout(dsh, app, agent, inside):
    worktree = app / ".claude/worktrees/fix"
    git("-C", app, "worktree", "add", worktree)
    session = dsh.session(agent, cwd=worktree / inside)
    git("-C", app, "worktree", "remove", worktree)
    assert listed(dsh, app) == {session.id}
    assert continued(dsh) == ("convert", app / inside, "folder-gone")
    os.chdir(dsh.home)
    assert continued(dsh, session.id) == ("convert", app / inside, "folder-gone")


@needs_folder_ids
def test_a_worktree_elsewhere_that_was_deleted_removed_or_moved(dsh):
    app, sessions = repository(dsh.home / "app"), {}
    for name in ("deleted", "removed", "moved"):
        git("-C", app, "worktree", "add", dsh.home / name)
        sessions[name] = (dsh.session(cwd=dsh.home / name) if name == "deleted" else saved(dsh, dsh.home / name)).id
    shutil.rmtree(dsh.home / "deleted")
    git("-C", app, "worktree", "remove", dsh.home / "removed")
    git("-C", app, "worktree", "move", dsh.home / "moved", dsh.home / "new")
    assert listed(dsh, app) == set(sessions.values())
    assert continued(dsh, sessions["deleted"]) == continued(dsh, sessions["removed"]) == ("convert", app, "folder-gone")
    assert continued(dsh, sessions["moved"]) == ("convert", dsh.home / "new", "project-found")


@needs_folder_ids
@pytest.mark.parametrize("kind", ["remote", "no remote", "no git"])
def test_a_renamed_folder_is_found_by_what_one_snapshot_observed(dsh, kind):
    old, new = dsh.home / "old", dsh.home / "src" / "new"
    old.mkdir() if kind == "no git" else repository(old, HTTPS if kind == "remote" else None)
    first = saved(dsh, old)
    never_saved = dsh.session("pi", cwd=old, started=5)
    new.parent.mkdir()
    old.rename(new)
    assert listed(dsh, new) == {first.id, never_saved.id}
    assert dsh.json("inspect", "latest")["session_id"] == first.id
    assert continued(dsh) == ("convert", new, "project-found")
    go_on(dsh, dsh.json("resume"), "And now?")
    assert continued(dsh) == ("open", new)
    assert len(dsh.json("status")["conversations"]) == 2


def test_a_capture_after_the_move_keeps_what_an_earlier_one_observed(dsh, app):
    session = saved(dsh, app / "web")
    dsh.session("cc", "Fix the parser", "It is fixed.", "More", cwd=app / "web", session_id=session.id)
    new = app.rename(dsh.home / "new")
    dsh.json("capture", "--all")
    session.path.unlink()
    assert_only(dsh, new, session)
    assert continued(dsh)[1] == new / "web"


@with_and_without_remote
@pytest.mark.parametrize("inside", ["", "web"])
def test_what_codex_recorded_finds_every_agents_sessions_after_a_move(dsh, remote, inside):
    old = repository(dsh.home / "old", remote)
    git("-C", old, "worktree", "add", ".claude/worktrees/fix")
    witness = codex(dsh, old / inside)
    top, below = dsh.session(cwd=old), dsh.session("pi", cwd=old / "web", started=1)
    in_worktree = dsh.session(cwd=old / ".claude/worktrees/fix")
    dsh.session(cwd=repository(old / "vendor"))
    new = commit(old.rename(dsh.home / "new"))
    assert listed(dsh, new) == {witness.id, top.id, below.id, in_worktree.id}
    assert not dsh.store.exists()
    assert [session["session_id"] for session in dsh.json("sessions", "--adapter", "pi")] == [below.id]
    assert continued(dsh) == ("convert", new / "web", "project-found")
    assert dsh.json("inspect", "latest")["session_id"] == below.id
    assert continued(dsh, witness.id)[1] == new / inside
    assert continued(dsh, in_worktree.id)[1] == new / ".claude/worktrees/fix"


def test_path_map_finds_a_moved_folder_of_which_nothing_is_known(dsh):
    session = dsh.session(cwd=dsh.home / "old")
    assert listed(dsh, dsh.project) == set()
    dsh.configure(f"path_map: {{'{dsh.home}/old': '{dsh.project}'}}")
    dsh.json("capture")
    assert_only(dsh, dsh.project, session)
    assert continued(dsh) == ("convert", dsh.project, "project-found")


@pytest.mark.parametrize(
    ("first", "second"), [(HTTPS, SCP), (HTTPS, "work:team/app"), (HTTPS, "path"), (None, "path"), (None, None)]
)
def test_a_second_clone_is_the_same_project_and_keeps_its_sessions(dsh, first, second):
    one = repository(dsh.home / "one", first)
    two = commit(clone(one, dsh.home / "two", str(one) if second == "path" else second))
    commit(one)
    ours, theirs = dsh.session(cwd=one), dsh.session("pi", cwd=two / "web", started=5)
    assert listed(dsh, two) == listed(dsh, one) == {ours.id, theirs.id}
    assert continued(dsh) == ("open", two / "web", "other-checkout")
    assert dsh.json("capture")["id"] == dsh.json("inspect", "latest")["id"]
    assert searched(dsh, one) == {theirs.id}
    shutil.rmtree(two)
    assert continued(dsh) == ("convert", one / "web", "project-found")


@pytest.mark.parametrize(("there", "here"), [(HTTPS, SCP), ("git@example.invalid-work:team/app", HTTPS), (None, None)])
def test_a_clone_on_another_machine(dsh, abroad, there, here):
    office, other = repository(dsh.home / "anna" / "app", there), repository(dsh.home / "anna" / "other")
    laptop = clone(office, dsh.home / "work", here)
    session = dsh.session(cwd=commit(office) / "web")  # Only the root commit is in the clone too.
    dsh.session(cwd=other)
    abroad(office.parent)
    assert len(dsh.json("pull", "--project", laptop / "web")["snapshots"]) == 1
    dsh.json("pull")
    assert_only(dsh, laptop, session)
    assert continued(dsh)[1:] == (laptop / "web", "project-found")


def test_path_map_wins_over_the_remote(dsh, app, abroad):
    laptop = clone(app, dsh.home / "work", SCP)
    session = dsh.session(cwd=app)
    abroad(app)
    dsh.configure(f"{dsh.config_file.read_text()}\npath_map: {{'{app}': '{dsh.project}'}}")
    assert dsh.json("pull", "--project", laptop)["snapshots"] == []
    dsh.json("pull", "--project", dsh.project)
    assert_none(dsh, laptop)
    assert_only(dsh, dsh.project, session)
    os.chdir(laptop)
    assert continued(dsh, session.id)[1] == dsh.project


def store_as(dsh, session, cwd, observed):
    """Store a session with an environment that no capture of today would observe, and take it from its agent."""
    data = observed if isinstance(observed, bytes) else json.dumps(observed).encode()
    with Store(dsh.store) as store:
        files = [(session.path.name, lambda: session.path.open("rb"))]
        store.save("cc", session.id, files, title="Fix the parser", cwd=str(cwd), updated=0, observed=data)
    session.path.unlink()


def test_a_snapshot_without_a_root_commit_is_found_by_its_commit(dsh):
    app, session = repository(dsh.home / "app"), dsh.session(cwd="/Users/anna/app")
    store_as(dsh, session, "/Users/anna/app", {"git": {"commit": git("-C", app, "rev-parse", "HEAD")}})
    assert_only(dsh, commit(app), session)
    assert_none(dsh, repository(dsh.home / "other" / "app"))


def test_the_root_commit_is_recorded_unless_the_clone_is_shallow(dsh, app):
    def recorded(folder):
        return dsh.json("inspect", saved(dsh, folder).id)["environment"]["git"].get("root_commit")

    root = git("-C", app, "rev-parse", "HEAD~")
    assert [recorded(app), recorded(app), recorded(commit(app))] == [root] * 3
    assert recorded(clone(app, dsh.home / "shallow", SCP, "--depth", "1")) is None
    git("-C", app, "checkout", "--orphan", "pages")
    assert recorded(commit(app)) == git("-C", app, "rev-parse", "HEAD")


def test_what_is_observed_changes_no_id_and_no_folder_id_leaves_the_machine(dsh, app, abroad):
    session = dsh.session(cwd=app)
    before = dsh.json("capture", "--session", session.path)["id"]
    shutil.rmtree(dsh.store)
    app.rename(dsh.home / "new")
    assert dsh.json("capture", "--session", session.path)["id"] == before
    second = dsh.json("capture", "--session", dsh.session(cwd=dsh.home / "new").path)["id"]
    abroad()
    dsh.json("pull")
    with Store(dsh.store) as store:
        assert json.loads(store.observed(second)).keys() == {"cwd", "git", "platform"}


@needs_folder_ids
@with_and_without_remote
@pytest.mark.parametrize("witness", [saved, codex])
def test_another_project_at_the_same_path(dsh, remote, witness):
    app = repository(dsh.home / "app", remote)
    earlier, known = dsh.session("pi", cwd=app), witness(dsh, app, started=5)
    old = app.rename(dsh.home / "old")
    assert_none(dsh, repository(app, remote and OTHER))
    assert continued(dsh, known.id) == ("open", app, "folder-reused")
    new = dsh.session(cwd=app, started=10)
    for _ in ("before the late capture", "after it"):
        assert (listed(dsh, app), listed(dsh, old)) == ({new.id}, {earlier.id, known.id})
        dsh.json("capture", "--all")
    assert continued(dsh, earlier.id) == continued(dsh) == ("convert", old, "project-found")


def test_another_machines_project_at_the_same_path(dsh, app, abroad):
    dsh.session(cwd=app)
    abroad(app)
    assert dsh.json("pull", "--project", repository(app, OTHER))["snapshots"] == []
    dsh.json("pull")
    assert_none(dsh, app)


@needs_folder_ids
def test_a_new_plain_folder_in_the_place_of_a_renamed_one(dsh):
    session = saved(dsh, dsh.project)
    os.chdir(dsh.home)  # Windows renames no current folder.
    old = dsh.project.rename(dsh.home / "old")
    dsh.project.mkdir()
    assert_none(dsh, dsh.project)
    assert_only(dsh, old, session)


@needs_folder_ids
@pytest.mark.parametrize(
    "changes",
    [
        [["remote", "set-url", "origin", OTHER]],
        [["remote", "remove", "origin"]],
        [["remote", "remove", "origin"], ["checkout", "--orphan", "new"], ["branch", "-D", "main"]],
    ],
)
def test_a_project_stays_itself_when_its_remote_or_history_changes(dsh, app, changes):
    ids = {saved(dsh, app).id, codex(dsh, app).id}
    for arguments in changes:
        git("-C", app, *arguments)
    assert listed(dsh, commit(app)) == ids


def test_a_project_stays_itself_when_it_is_cloned_anew_or_gets_git(dsh, app):
    plain, cloned = saved(dsh, dsh.project), saved(dsh, app)
    assert_only(dsh, repository(dsh.project), plain)
    assert_only(dsh, clone(app.rename(dsh.home / "backup"), app, SCP), cloned)
    assert continued(dsh) == ("open", app)


@pytest.mark.parametrize("where", ["here", "gone", "abroad"])
def test_two_repositories_from_one_template(dsh, abroad, where):
    template = repository(dsh.home / "template")
    one, two = (clone(template, dsh.home / name, remote) for name, remote in (("one", HTTPS), ("two", OTHER)))
    for folder in (one, two):
        git("-C", folder, "remote", "add", "template", "git@example.invalid:team/template")
    saved(dsh, two), codex(dsh, two), dsh.session("pi", cwd=two / "web")
    if where == "gone":
        shutil.rmtree(two)
    if where == "abroad":
        abroad(two)
        dsh.json("pull")
    assert_none(dsh, one)


def test_a_remote_that_was_added_after_the_session_still_separates(dsh):
    template = repository(dsh.home / "template")
    one, two = clone(template, dsh.home / "one", HTTPS), clone(template, dsh.home / "two", None)
    saved(dsh, two), codex(dsh, two)
    git("-C", two, "remote", "add", "origin", OTHER)
    assert_none(dsh, one)


def test_a_repository_of_dotfiles_joins_nothing(dsh):
    repository(dsh.home, HTTPS)
    (dsh.home / "notes").mkdir()
    ours, notes = saved(dsh, dsh.project), {saved(dsh, dsh.home / "notes").id, codex(dsh, dsh.home / "notes").id}
    assert_only(dsh, dsh.project, ours)
    assert (listed(dsh, dsh.home / "notes"), listed(dsh, dsh.home)) == (notes, set())
    store_as(dsh, dsh.session(), "/Users/anna/notes", {"git": {"remote": HTTPS, "subfolder": "notes"}})
    assert_none(dsh, clone(dsh.home, dsh.home.parent / "dotfiles", SCP))


@with_and_without_remote
def test_a_nested_repository_is_its_own_project_also_when_it_is_gone(dsh, remote):
    app = repository(dsh.home / "app", remote)
    inner = saved(dsh, repository(app / "vendor", remote and OTHER))
    assert_none(dsh, app)
    outer = saved(dsh, app)
    assert_only(dsh, app / "vendor" / "web", inner)
    moved = (app / "vendor").rename(dsh.home / "vendor")
    assert_only(dsh, app, outer)
    assert_only(dsh, moved, inner)


def test_a_submodule_is_its_own_project(dsh, app):
    (app / ".git/modules").mkdir()
    clone(repository(dsh.home / "lib"), app / "lib", OTHER, "--separate-git-dir", app / ".git/modules/lib")
    inner = saved(dsh, app / "lib")
    assert_none(dsh, app)
    assert_only(dsh, app / "lib", inner)


@pytest.mark.parametrize("make", [repository, lambda folder: folder.mkdir(parents=True) or folder])
def test_a_folder_of_the_same_name(dsh, make):
    saved(dsh, make(dsh.home / "a" / "app"))
    shutil.rmtree(dsh.home / "a")
    assert_none(dsh, make(dsh.home / "b" / "app"))


@pytest.mark.parametrize(
    ("cwd", "observed"),
    [
        ("/gone", b"not JSON"),
        ("/gone", {"git": {"commit": "HEAD", "root_commit": "--all\nmain"}}),
        ("/gone", {"git": {"remote": "@" * 100_000}}),
        ("/gone", {"git": {"remote": "/a\0b", "commit": "0" * 40}}),
        (".", {}),
        ("web", {}),
        ("/a\0b", {}),
        ("/\ud83d", {"git": {"commit": "0" * 40}}),
        ("/a" * 5000, {}),
        ("/" * 3000 + "a" * 300, {"git": {"commit": "0" * 40}}),
        ("C:\\Users\\anna\\app", {}),
        ("APP/../other", {}),
    ],
    ids=range(12),
)
def test_odd_stored_values_match_nothing(dsh, app, cwd, observed):
    store_as(dsh, dsh.session(), cwd.replace("APP", str(app)), observed)
    os.chdir(app)
    assert dsh.json("sessions") == dsh.json("status")["conversations"] == []


@pytest.mark.parametrize("subfolder", ["..", "../my project", "/etc", ".git", "link"])
def test_a_stored_subfolder_cannot_lead_out(dsh, app, subfolder):
    (app / "link").symlink_to(dsh.project)
    store_as(dsh, dsh.session(), "/gone", {"git": {"remote": HTTPS, "subfolder": subfolder}})
    os.chdir(app)
    assert "--cwd" in dsh("resume").refusal()


def test_a_file_that_cannot_be_read_matters_only_to_its_own_project(dsh, app, monkeypatch):
    ours, second = dsh.session(cwd=app), clone(app, dsh.home / "second", SCP)
    dsh.session(cwd=second, started=-5)

    def describe(path, describe=locate.describe):
        if path == unreadable.path:
            raise PermissionError(13, "Permission denied")
        return describe(path)

    monkeypatch.setattr(locate, "describe", describe)
    os.chdir(app)
    unreadable = dsh.session(cwd=dsh.project)
    assert (dsh.json("resume")["session_id"], dsh("sessions").err) == (ours.id, "")
    unreadable = dsh.session(cwd=second)
    os.utime(ours.path, (0, 0))
    assert unreadable.id in dsh("resume").refusal()


def test_git_runs_at_most_twice_and_no_cache_changes_the_answer(dsh, monkeypatch):
    app, expected = repository(dsh.home / "app"), set()
    for number in range(6):
        folder = repository(dsh.home / f"other-{number}", f"{OTHER}{number}" if number % 2 else None)
        saved(dsh, folder), codex(dsh, folder)
        expected.add(saved(dsh, clone(app, dsh.home / f"clone-{number}", None)).id)
        if number % 3 == 0:
            shutil.rmtree(folder), shutil.rmtree(dsh.home / f"clone-{number}")
    os.chdir(app)
    runs, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda argv, **options: runs.append(argv) or popen(argv, **options))
    for harm in (lambda file: None, lambda file: file.write_bytes(file.read_bytes()[:-3]), Path.unlink):
        for file in [file for file in (dsh.data / "cache").rglob("*") if file.is_file()]:
            harm(file)
        runs.clear()
        assert {row["heads"][0]["session_id"] for row in dsh.json("status")["conversations"]} == expected
        assert 1 <= len(runs) <= 2
