"""Sessions that were deleted, moved or hidden are still found, and so are their copies."""

import json
import os
import shutil
import time

import pytest
import zstandard

from dsh_resume.ir import ToolCall
from tests.faults.moving import move_records, restore
from tests.faults.records import cc, codex_header, codex_says, line, result, talk
from tests.support.sessions import AGENTS

TEXTS = ["One", "Two", "Three", "Four"]


def listed(dsh, *options):
    return sorted(session["session_id"] for session in dsh.json("sessions", *options))


def test_a_snapshot_outlives_the_cleanup_and_its_copy_is_too_new_for_the_next(dsh):
    session = dsh.session("cc", *TEXTS)
    os.utime(session.path, (0, 0))
    snapshot, before = dsh.json("capture")["id"], time.time()
    shutil.rmtree(dsh.home / ".claude")
    moved = restore(dsh, snapshot, "cc")
    assert moved.texts == TEXTS
    assert moved.path.stat().st_mtime > before - 60


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("left", [TEXTS[:2], ["One", "", "", ""]], ids=["shorter", "blanked"])
def test_a_session_that_shrank_is_a_warning_that_names_the_snapshot_before_it(dsh, agent, left):
    session = dsh.session(agent, *TEXTS)
    before_shrinking = dsh.json("capture")["id"]
    dsh.session(agent, *left, session_id=session.id)
    (note,) = dsh.json("capture")["notes"]
    assert (note["kind"], note["level"]) == ("source-shrank", "warning")
    assert before_shrinking[:8] in note["message"]
    assert restore(dsh, before_shrinking, agent).texts == TEXTS


def test_a_rewritten_start_is_not_taken_for_the_old_one(dsh):
    session = dsh.session("cc", *TEXTS[:2])
    dsh.json("capture")
    dsh.session("cc", "Uno", *TEXTS[1:], session_id=session.id)
    assert restore(dsh, dsh.json("capture")["id"], "cc").texts == ["Uno", *TEXTS[1:]]


def test_an_emptied_session_does_not_displace_its_snapshot(dsh):
    session = dsh.session("cc", *TEXTS)
    dsh.json("capture")
    session.path.write_bytes(b"")
    assert "holds no conversation" in dsh("capture", "--session", session.path).refusal()
    assert restore(dsh, "latest", "cc").texts == TEXTS


@pytest.mark.parametrize("agent", AGENTS)
def test_a_moved_projects_session_is_found_by_id_and_restored_in_the_new_folder(dsh, agent):
    session = dsh.session(agent, *TEXTS, cwd=dsh.home / "gone")
    assert listed(dsh) == []
    assert restore(dsh, dsh.json("capture", "--session", session.id[:8])["id"], agent).texts == TEXTS
    assert len(listed(dsh)) == 1


@pytest.mark.parametrize(("agent", "other"), [("cc", "my.project"), ("pi", "../home-my project")])
def test_projects_that_share_a_folder_name_stay_apart(dsh, agent, other):
    wanted, unrelated = dsh.session(agent), dsh.session(agent, cwd=os.path.normpath(dsh.home / other))
    assert wanted.path.parent == unrelated.path.parent
    assert listed(dsh) == [wanted.id]


@pytest.mark.parametrize("spelling", [r"C:\app\a.py", r"\\?\C:\app\a.py", "/mnt/c/app/a.py", r"c:\APP\a.py"])
def test_every_spelling_of_a_windows_path_follows_the_project(dsh, spelling):
    read = {"type": "tool_use", "id": "c", "name": "Read", "input": {"file_path": spelling}}
    records = [*talk("cc", "Look"), cc("a", "m0", "assistant", read), cc("r", "a", "user", result("c", "x"))]
    moved = move_records(dsh, [record | {"cwd": r"C:\app"} for record in records], "pi")
    assert moved.parts(ToolCall)[0].arguments["path"] == str(dsh.project / "a.py")


def test_codex_sessions_are_listed_from_the_files_once_each(dsh):
    archived, packed, twice = (dsh.session("codex") for _ in range(3))
    archive = dsh.home / ".codex/archived_sessions"
    archive.mkdir()
    shutil.move(archived.path, archive)
    shutil.copy(twice.path, archive)
    packed.path.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(packed.path.read_bytes()))
    packed.path.unlink()
    (dsh.home / ".codex/session_index.jsonl").write_bytes(line({"id": "no-file", "thread_name": "Gone"}))
    assert listed(dsh) == sorted([archived.id, packed.id, twice.id])


def test_claude_codes_stale_index_is_not_believed(dsh):
    session = dsh.session("cc")
    session.path.with_name("sessions-index.json").write_text('{"entries": [{"sessionId": "no-file"}]}')
    assert listed(dsh) == [session.id]


@pytest.mark.parametrize("recorded", [{}, {"model_provider": "old"}], ids=["absent", "other"])
def test_a_codex_copy_has_the_configured_provider_and_an_early_prompt(dsh, recorded):
    (dsh.home / ".codex").mkdir()
    (dsh.home / ".codex/config.toml").write_text('model_provider = "mine"')
    setup = [codex_says("developer", "Instructions")] * 300
    moved = move_records(dsh, [codex_header(**recorded), *setup, *talk("codex", *TEXTS)[1:]], "codex")
    header, *top = (json.loads(raw)["payload"] for raw in moved.path.read_bytes().splitlines()[:5])
    assert header["model_provider"] == "mine"
    assert "UserMessage" in [payload.get("item", {}).get("type") for payload in top]


def test_a_newer_subagent_is_part_of_its_parent_and_not_the_latest(dsh):
    parent, child = dsh.session("codex"), dsh.session("codex", started=5)
    header, *rest = child.path.read_bytes().splitlines(keepends=True)
    source = {"subagent": {"thread_spawn": {"parent_thread_id": parent.id, "depth": 1}}}
    header = json.loads(header)
    header["payload"] |= {"source": source, "session_id": parent.id}
    child.path.write_bytes(b"".join([line(header), *rest]))
    assert listed(dsh) == [parent.id]
    assert dsh.json("capture")["session_id"] == parent.id
    dsh.json("export", "latest", "--format", "native", "-o", "out")
    assert (dsh.project / "out" / child.path.name).exists()
