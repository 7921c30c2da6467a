"""`diff`: turns between agents, and file changes from edits and from workspaces."""

import shutil
import subprocess

import pytest

from tests.support.work import CcSession


def capture(dsh, session, *options):
    return dsh.json("capture", "--session", session.path, *options)["id"]


def restore_and_capture(dsh, ref, *options):
    return dsh.json("capture", "--session", dsh.json("restore", ref, *options)["path"])["id"]


def edit(dsh, session, name, old, new):
    session.user(f"Make it {new}")
    session.call("Edit", {"file_path": str(dsh.project / name), "old_string": old, "new_string": new})
    session.assistant("Done.")


def turns(comparison):
    return comparison["shared_turns"], *([turn["number"] for turn in comparison[side]] for side in ("removed", "added"))


@pytest.fixture
def session(dsh):
    session = CcSession(dsh)
    session.user("Write it")
    session.call("Write", {"file_path": str(dsh.project / "a.txt"), "content": "one\ntwo\n"})
    session.assistant("Written.")
    edit(dsh, session, "a.txt", "two", "2")
    return session


@pytest.mark.parametrize("options", ["--adapter codex", "--adapter pi --layers base", "--adapter cc"])
def test_a_restored_copy_shares_its_turns(dsh, session, options):
    source = capture(dsh, session)
    comparison = dsh.json("diff", source, restore_and_capture(dsh, source, *options.split()))
    assert (turns(comparison), comparison["files"]) == ((2, [], []), [])


def test_copies_are_compared_by_their_words_once_the_origin_is_gone(dsh, session):
    source = capture(dsh, session)
    copies = [
        restore_and_capture(dsh, source, "--adapter", "codex"),
        restore_and_capture(dsh, source, "--adapter", "pi", "--turn", 1),
    ]
    dsh.json("forget", source, "--yes")
    assert turns(dsh.json("diff", *copies)) == (1, [2], [])


def test_a_retry_through_another_agent(dsh, session):
    edit(dsh, session, "old.txt", "left", "right")
    first = capture(dsh, session)
    retry = CcSession(
        dsh, dsh.json("restore", restore_and_capture(dsh, first, "--adapter", "codex"), "--adapter", "cc", "--turn", 1)
    )
    edit(dsh, retry, "a.txt", "two", "\x1b[2J")
    comparison = dsh.json("diff", first, capture(dsh, retry))
    assert (turns(comparison), comparison["files_from"]) == ((1, [2, 3], [2]), "edits")
    assert [file["patch"].partition("@@\n")[2] for file in comparison["files"]] == [
        " one\n-2\n+\x1b[2J\n",
        "-right\n+left\n",
    ]
    shown = dsh("diff", first, "latest").out
    assert "They diverge after turn 1." in shown
    assert "+\\x1b[2J" in shown
    assert "\x1b" not in shown


def test_a_turn_that_went_on_shows_only_its_rest_and_no_failed_edit(dsh, session):
    before = capture(dsh, session)
    session.call("Write", {"file_path": str(dsh.project / "b\n.txt"), "content": "new"})
    session.assistant({"type": "tool_use", "id": "t", "name": "Write", "input": {"file_path": "/c", "content": "x"}})
    session.user([{"type": "tool_result", "tool_use_id": "t", "content": "Denied", "is_error": True}])
    comparison = dsh.json("diff", before, capture(dsh, session))
    assert (turns(comparison), comparison["added"][0]["partial"]) == ((1, [], [2]), True)
    (file,) = comparison["files"]
    assert file["patch"].endswith('+++ "b/b\\012.txt"\n@@ -0,0 +1,1 @@\n+new\n\\ No newline at end of file\n')


def git(folder, *arguments, **options):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, **options)


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(folder): (path.read_bytes(), path.stat().st_mode & 0o100) for path in files}


def test_the_patch_between_workspaces_turns_one_into_the_other(dsh, session, tmp_path):
    project = dsh.project
    for name in ("gone", "committed", "reverted", "script", "süß.txt"):
        (project / name).write_text("one\ntwo\n")
    git(project, "init")
    git(project, "add", ".")
    git(project, "commit", "-m", "First")
    git(project, "remote", "add", "origin", tmp_path / "nowhere")
    git(project, "update-ref", "refs/remotes/origin/main", "HEAD")
    (project / "reverted").write_text("")
    before = capture(dsh, session, "--with-workspace")
    shutil.copytree(project, tmp_path / "copy")
    (project / "committed").write_text("one\n2\n")
    git(project, "commit", "-m", "Second", "committed")
    for name, text in {"reverted": "one\ntwo\n", "süß.txt": "one\r\ntwo", "new file": "x\n", "empty": ""}.items():
        (project / name).write_text(text)
    (project / "gone").unlink()
    (project / "script").chmod(0o755)
    (project / ".env").write_text("KEY=made-up\n")
    after = capture(dsh, session, "--with-workspace")
    untouched = dsh.files()
    comparison = dsh.json("diff", before, after)
    assert dsh.files() == untouched
    assert (comparison["files_from"], [note["kind"] for note in comparison["notes"]]) == (
        "workspaces",
        ["not-compared"],
    )
    git(tmp_path / "copy", "apply", input="".join(file["patch"] for file in comparison["files"]).encode())
    (project / ".env").unlink()
    assert tree(tmp_path / "copy") == tree(project)
    assert [node["workspace"] for node in dsh.json("log")["nodes"]] == [True, True]

    (project / "picture").write_bytes(b"\0\xff")
    assert "Binary files /dev/null and b/picture" in dsh("diff", after, capture(dsh, session, "--with-workspace")).out
    shutil.rmtree(project / ".git")
    comparison = dsh.json("diff", before, after)
    assert (comparison["files_from"], comparison["notes"][0]["kind"]) == ("edits", "workspaces-unusable")
