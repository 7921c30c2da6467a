"""`dsh restore --original` puts a session back as it was, and `dsh resume` does so for a deleted head."""

import errno
import io
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from dsh_resume.ops.runtime import Runtime
from dsh_resume.system.files import NewFiles
from tests.convert.test_round_trip import go_on
from tests.support.sessions import AGENTS
from tests.support.windows import END, in_json
from tests.support.work import CcSession, kinds

DAY = 86_400


def lose_everything(dsh):
    for folder in (".claude", ".codex", ".pi"):
        shutil.rmtree(dsh.home / folder, ignore_errors=True)


def on_a_new_machine(dsh, *refs):
    """Leaves nothing but these snapshots, received."""
    bundle = dsh.data.with_name("moved.dsh")
    dsh.json("export", *refs, "-o", bundle)
    shutil.rmtree(dsh.store)
    lose_everything(dsh)
    dsh.json("import", bundle)


def with_side_files(dsh):
    session = dsh.session("cc")
    side, tasks = session.path.with_suffix(""), dsh.home / ".claude/tasks" / session.id
    for path in (side / "subagents/agent-1.jsonl", side / "tool-results/a.txt", tasks / "1.json"):
        path.parent.mkdir(parents=True)
        path.write_text("{}\n")
    return session


def crafted(dsh, adapter, session_id, files):
    streams = [(name, lambda data=data: io.BytesIO(data)) for name, data in files.items()]
    with Runtime() as runtime:
        details = {"title": "Crafted", "cwd": str(dsh.project), "updated": None, "observed": b"{}"}
        return runtime.store.save(adapter, session_id, streams, **details)[0].id


def put_back_all(dsh, *flags, code=0):
    return {each["session_id"] for each in dsh.json("restore", "--original", "--all", *flags, code=code)}


def test_side_files_come_back_and_repeating_changes_nothing(dsh):
    session = with_side_files(dsh)
    before, snapshot = dsh.files(), dsh.json("capture")["id"]
    lose_everything(dsh)
    assert "would put Fix the parser back" in dsh("restore", session.id, "--original", "--dry-run").out
    assert not (dsh.home / ".claude").exists()
    assert dsh("restore", session.id[:8], "--original").out.endswith(f"claude --resume {session.id}{END}\n")
    assert dsh.files() == before
    modified = session.path.stat().st_mtime_ns
    for ref in (snapshot, session.id, "latest"):
        again = dsh.json("restore", ref, "--original", "--adapter", "claude")
        assert (again["written"], again["session_id"], "session-exists" in kinds(again)) == (False, session.id, True)
    assert (dsh.files(), session.path.stat().st_mtime_ns, len(dsh.json("list"))) == (before, modified, 1)


def test_a_side_file_that_stayed_is_kept(dsh):
    session = with_side_files(dsh)
    dsh.json("capture")
    session.path.unlink()
    (task := dsh.home / ".claude/tasks" / session.id / "1.json").write_text("newer")
    assert kinds(dsh.json("restore", "latest", "--original"))["side-file-kept"]["data"]["which"] == [str(task)]
    assert task.read_text() == "newer"


def test_a_failure_leaves_nothing(dsh, monkeypatch):
    session = with_side_files(dsh)
    dsh.json("capture")
    lose_everything(dsh)
    write = NewFiles.write

    def fill_the_disk(files, path, chunks):
        if path == session.path:
            assert len(dsh.files()) == 3
            raise OSError(errno.ENOSPC, "No space left on device")
        write(files, path, chunks)

    monkeypatch.setattr(NewFiles, "write", fill_the_disk)
    assert "No space" in dsh("restore", "latest", "--original").refusal()
    assert not (dsh.home / ".claude").exists()


@pytest.mark.parametrize("agent", AGENTS)
def test_a_session_that_exists_anywhere_is_never_touched(dsh, agent):
    session = dsh.session(agent, "One", "1", "Two", "2")
    snapshot = dsh.json("capture")["id"]
    folder = dsh.home / ".codex/archived_sessions" if agent == "codex" else session.path.parent.with_name("other")
    folder.mkdir()
    for said, code in ((["One", "1", "Two", "2", "Three"], 0), (["One", "1"], 1), (["One", "1", "Else", "3", "4"], 1)):
        dsh.session(agent, *said, session_id=session.id).path.replace(folder / session.path.name)
        before = dsh.files()
        assert (dsh("restore", snapshot, "--original").code, dsh.files()) == (code, before)
        assert (put_back_all(dsh), dsh.files()) == (set(), before)
    (folder / session.path.name).write_bytes(b"")
    assert str(folder) in dsh("restore", snapshot, "--original").refusal()
    assert not session.path.exists()


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (0, 2, 1), None])
def test_the_files_get_their_old_order_and_outlive_the_clean_up(dsh, agent, order):
    sessions = [dsh.session(agent, f"Task {number}", "Done.", started=number) for number in range(4)]
    dsh.json("capture", "--all")
    for session in sessions[:3]:
        session.path.unlink()
    os.utime(sessions[3].path, (time.time() - 3 * DAY,) * 2)
    for number in order or ():
        dsh.json("restore", sessions[number].id, "--original")
    put_back_all(dsh)
    times = [session.path.stat().st_mtime for session in sessions]
    assert times == sorted(set(times))
    assert agent != "cc" or times[0] > time.time() - 4 * DAY


@pytest.mark.parametrize(
    ("days", "age", "expected", "warns"), [(30, 29, 0, False), (30, 20, 20, True), (1, 3, 0, False)]
)
def test_no_session_follows_another_that_is_about_to_expire(dsh, days, age, expected, warns):
    old, newer = dsh.session("cc"), dsh.session("cc", started=5)
    (dsh.home / ".claude/settings.json").write_text(json.dumps({"cleanupPeriodDays": days}))
    dsh.json("capture", "--all")
    old.path.unlink()
    os.utime(newer.path, (time.time() - age * DAY,) * 2)
    assert ("expires-again" in kinds(dsh.json("restore", old.id, "--original"))) == warns
    assert round((time.time() - old.path.stat().st_mtime) / DAY) == expected


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("by", ["--cwd", "path_map"])
def test_a_move_changes_one_line_and_leaves_one_head(dsh, agent, by):
    session = dsh.session(agent, "Look in /old/shop", "Done.", cwd="/old/shop")
    before = session.path.read_text().splitlines()
    dsh.json("capture", "--all")
    lose_everything(dsh)
    assert "--cwd" in dsh("restore", session.id, "--original").refusal()
    dsh.configure(f"path_map: {{/old/shop: '{dsh.project}'}}" if by == "path_map" else "")
    restored = dsh.json("restore", session.id, "--original", *(["--cwd", "."] if by == "--cwd" else []))
    (changed,) = set(Path(restored["path"]).read_text().splitlines()) - set(before)
    assert (in_json(dsh.project) in changed, "paths-not-moved" in kinds(restored)) == (True, True)
    assert [(each["session_id"], each["cwd"]) for each in dsh.json("sessions")] == [(session.id, str(dsh.project))]
    assert [len(row["heads"]) for row in dsh.json("status", "--all")["conversations"]] == [1]
    assert (dsh.json("resume")["action"], put_back_all(dsh)) == ("open", set())


def test_all_takes_the_newest_of_each_and_goes_on_after_a_failure(dsh):
    sessions = [dsh.session(agent) for agent in AGENTS]
    homeless = dsh.session("pi", "Lost work", "Done.", cwd="/no/such/folder", started=9)
    dsh.json("capture", "--all")
    dsh.session("cc", "Fix the parser", "It is fixed.", "More", "Done.", session_id=sessions[0].id)
    dsh.json("capture", "--all")
    homeless.path.unlink()
    before = dsh.files()
    lose_everything(dsh)
    assert (put_back_all(dsh, "--dry-run", code=1), dsh.files()) == ({session.id for session in sessions}, {})
    assert put_back_all(dsh, "--adapter", "codex") == {sessions[1].id}
    done = dsh("restore", "--original", "--all")
    assert (done.code, done.out.splitlines()[-1]) == (1, "Put 2 sessions back. 1 failed: see below.")
    assert '"Lost work" is not put back' in done.err
    assert dsh.files() == before


def test_all_leaves_out_spare_and_redacted_copies(dsh):
    session = dsh.session("cc")
    dsh.json("export", dsh.json("capture")["id"], "--redact", "-o", dsh.data / "shared.dsh")
    dsh.json("switch", "pi")
    assert [each["removed"] for each in dsh.json("tidy", "--yes")] == [True]
    go_on(dsh, continued := dsh.json("switch", "codex"), "Round it")
    dsh.json("capture", "--all")
    lose_everything(dsh)
    done = dsh("restore", "--original", "--all", "--json")
    assert ({each["session_id"] for each in json.loads(done.out)}, done.err) == (
        {session.id, continued["session_id"]},
        "",
    )


def test_a_copy_comes_back_if_it_is_all_that_is_left(dsh):
    session, copy = dsh.session("cc"), dsh.json("switch", "pi")
    dsh.json("capture", "--all")
    dsh.json("forget", "--session", session.id, "--yes")
    lose_everything(dsh)
    assert put_back_all(dsh) == {copy["session_id"]}


def test_a_session_that_went_on_twice_is_not_guessed(dsh):
    session = dsh.session("pi", "One", "1", "Left", "2")
    dsh.json("capture")
    dsh.session("pi", "One", "1", "Right", "2", session_id=session.id)
    dsh.json("capture")
    lose_everything(dsh)
    assert put_back_all(dsh, code=1) == set()
    candidates = dsh.json("restore", session.id, "--original", code=1)["error"]["candidates"]
    assert len(candidates) == 2
    assert "newer-state" in kinds(dsh.json("restore", candidates[0]["id"], "--original"))


def test_project_and_cwd_move_one_project_with_its_subfolders(dsh):
    top, below = dsh.session("cc", cwd="/old/shop"), dsh.session("pi", cwd="/old/shop/web")
    other, here = dsh.session("cc", cwd="/old/shopping"), dsh.session("codex")
    dsh.json("capture", "--all")
    lose_everything(dsh)
    (dsh.project / "web").mkdir()
    assert "/old/shopping" in dsh("restore", "--original", "--all", "--cwd", ".").refusal()
    assert "/old/typo" in dsh("restore", "--original", "--all", "--project", "/old/typo").refusal()
    moved = dsh.json("restore", "--original", "--all", "--project", "/old/shop", "--cwd", ".")
    folders = {each["session_id"]: each["cwd"] for each in moved}
    assert folders == {top.id: str(dsh.project), below.id: str(dsh.project / "web")}
    dsh.json("capture", "--all")
    assert put_back_all(dsh, "--project", "/old/shop", "--cwd", ".") == set()
    dsh.configure(f"path_map: {{/old/shopping: '{dsh.project}'}}")
    assert put_back_all(dsh, "--project", ".") == {other.id, here.id}


@pytest.mark.parametrize(
    "flags",
    [
        *(f"latest --original {flag}" for flag in ("--turn 1", "--branch 1", "--workspace w", "--max-tokens 50000")),
        *(f"latest --original {flag}" for flag in ("--layers base", "--fetch", "--adapter pi", "--all", "--project .")),
        *("", "--original", "--all", "--original --all --launch", "latest --original --dry-run --launch"),
    ],
)
def test_contradicting_flags_are_usage_errors(dsh, flags):
    dsh.session("cc")
    dsh.json("capture")
    lose_everything(dsh)
    assert (dsh("restore", *flags.split()).code, dsh.files()) == (2, {})


@pytest.mark.parametrize(
    "name",
    [
        *("{id}/../../../settings.json", "/{id}/subagents/a", "{id}/subagents/..\\..\\a", "memory/MEMORY.md"),
        *("{id}/subagents/claude.md", "{id}/tasks/a/b.json", "{id}/other", "{id}/subagents/\x1b[2J"),
    ],
)
def test_a_name_that_is_not_the_agents_is_refused(dsh, name):
    session = dsh.session("cc")
    files = {session.path.name: session.path.read_bytes(), name.format(id=session.id): b"{}"}
    lose_everything(dsh)
    dsh("restore", crafted(dsh, "cc", session.id, files), "--original").refusal()
    assert dsh.files() == {}


@pytest.mark.parametrize("session_id", ["--print", "../up", "not the id in its file"])
@pytest.mark.parametrize("agent", AGENTS)
def test_an_id_that_is_not_the_files_is_refused(dsh, agent, session_id):
    session = dsh.session(agent)
    files = {session.path.name: session.path.read_bytes()}
    lose_everything(dsh)
    dsh("restore", crafted(dsh, agent, session_id, files), "--original").refusal()
    assert dsh.files() == {}


def test_a_received_session_comes_back_only_on_request_and_with_a_warning(dsh):
    session = dsh.session("cc")
    before = dsh.files()
    on_a_new_machine(dsh, dsh.json("capture")["id"])
    converted = dsh.json("resume")
    assert (converted["action"], session.path.exists()) == ("convert", False)
    lose_everything(dsh)
    assert "permissions, hooks and a system prompt" in " ".join(dsh("restore", "--original", "--all").out.split())
    assert dsh.files() == before


def test_a_redacted_snapshot_has_no_original(dsh):
    dsh.session("cc")
    dsh.json("export", dsh.json("capture")["id"], "--redact", "-o", dsh.data / "shared.dsh")
    shutil.rmtree(dsh.store)
    lose_everything(dsh)
    dsh.json("import", dsh.data / "shared.dsh")
    assert "no original files" in dsh("restore", "latest", "--original").refusal()
    done = dsh("restore", "--original", "--all")
    assert (done.code, "no original files" in done.err, dsh.files()) == (0, True, {})


@pytest.mark.parametrize("agent", AGENTS)
def test_resume_undeletes_and_then_opens(dsh, agent):
    session = dsh.session(agent)
    before, rows = dsh.files(), dsh.json("status")["conversations"]
    dsh.json("capture")
    lose_everything(dsh)
    resumed = dsh.json("resume", "--prompt", "Go on")
    assert (resumed["action"], resumed["session_id"], resumed["argv"][-2:]) == ("undelete", session.id, ["--", "Go on"])
    assert (dsh.files(), dsh.json("status")["conversations"], dsh.json("resume")["action"]) == (before, rows, "open")


@pytest.mark.parametrize("why", ["--in pi", "--max-tokens 50000", "emptied", "an adapter that cannot"])
def test_resume_converts_what_it_cannot_undelete(dsh, why, monkeypatch):
    session = dsh.session("cc")
    dsh.json("capture")
    session.path.unlink()
    if why == "emptied":
        session.path.touch()
    elif why == "an adapter that cannot":
        monkeypatch.setattr("dsh_cc.ClaudeCode.capabilities", frozenset({"read", "write"}))
        assert "cannot put a session back" in dsh("restore", "latest", "--original").refusal()
    resumed = dsh.json("resume", *(why.split() if why.startswith("--") else ()))
    assert (resumed["action"], resumed["written"], resumed["session_id"] != session.id) == ("convert", True, True)


def test_a_damaged_session_is_called_so(dsh):
    session = CcSession(dsh)
    session.turn("Fix the total")
    session.path.write_text(session.path.read_text().replace('"tool_result"', '"tool_result', 1))
    dsh.json("capture")
    session.path.unlink()
    assert "session-damaged" in kinds(dsh.json("resume"))
