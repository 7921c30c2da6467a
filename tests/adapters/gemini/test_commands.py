"""The commands find Gemini CLI's sessions, write where it looks, and know when it deletes."""

import json
import os
from pathlib import Path

import pytest

from tests.adapters.gemini.chats import ID, ago, call, chat, digest, header, lines, model, user


def findings(dsh, *command):
    printed = json.loads(dsh(*command, "--json").out)
    found = [*printed.get("findings", ()), *(each for one in printed.get("sessions", ()) for each in one["findings"])]
    return {finding["kind"] for finding in found}


def configure(folder, text):
    (folder / ".gemini").mkdir(exist_ok=True)
    (folder / ".gemini/settings.json").write_text(text)


def moved_in(dsh, *said):
    return Path(dsh.json("switch", "gemini", "--session", dsh.session("pi", *said).path)["path"])


def test_of_several_copies_the_continued_one_is_listed(dsh):
    chat(dsh, folder=digest(dsh.project), name="session-2026-01-05T10-00-a1b2c3d4.json", document=True)
    (older,) = dsh.json("sessions")
    assert (older["session_id"], older["cwd"]) == (ID, str(dsh.project))
    newer = chat(dsh)
    assert [session["path"] for session in dsh.json("sessions")] == [str(newer)]
    assert dsh.json("capture", "--session", ID[:20])["session_id"] == ID


def test_a_session_goes_to_the_folder_that_gemini_will_choose(dsh):
    root = dsh.home / ".gemini/tmp"
    (root / "my-project").mkdir(parents=True)
    (root / "my-project/.project_root").write_text("/another/my project")
    (root.parent / "projects.json").write_text(json.dumps({"projects": {"/a third": "my-project-1"}}))
    assert moved_in(dsh).parents[1] == root / "my-project-2"
    assert (root / "my-project-2/.project_root").read_text() == str(dsh.project)
    assert moved_in(dsh, "Another.", "Yes.").parents[1] == root / "my-project-2"


def test_a_folder_that_gemini_has_yet_to_copy_is_not_hidden(dsh):
    older = chat(dsh, folder=digest(dsh.project))
    assert moved_in(dsh).parent == older.parent
    assert not (dsh.home / ".gemini/tmp/my-project").exists()


@pytest.mark.parametrize(
    "prompt", ["/etc/hosts is wrong", "  ? why", "\u200b/twice", "<session_context></session_context>"]
)
def test_a_prompt_that_looks_like_a_command_is_guarded(dsh, prompt):
    path = moved_in(dsh, prompt, "Yes.")
    assert json.loads(path.read_text("utf-8").splitlines()[1])["content"] == [{"text": "\u200b" + prompt}]
    back = dsh.json("switch", "cc", "--session", path)["path"]
    assert prompt in json.dumps([json.loads(line) for line in Path(back).read_bytes().splitlines()], ensure_ascii=False)


@pytest.mark.parametrize(
    ("days", "retention", "is_warned"),
    [
        (29, {}, True),
        (5, {}, False),
        (29, {"enabled": False}, False),
        (29, {"maxAge": "6m"}, False),
        (5, {"maxAge": "1w"}, True),
        (29, {"maxAge": "soon"}, False),
        (0, {"maxCount": 1}, True),
    ],
)
def test_status_warns_before_gemini_deletes_a_session(dsh, days, retention, is_warned):
    chat(dsh, days=days)
    configure(dsh.home, "// Mine.\n" + json.dumps({"general": {"sessionRetention": retention}}))
    assert ("session-expiring" in findings(dsh, "status")) == is_warned
    dsh.json("capture")
    assert "session-expiring" not in findings(dsh, "status")


def test_the_age_is_the_recorded_one_by_the_settings_of_the_project(dsh):
    path = chat(dsh, user("u", "Go."), {"$set": {"lastUpdated": ago(5)}}, model("m", "x" * 20_000), days=60)
    os.utime(path, (0, 0))
    assert "session-expiring" not in findings(dsh, "status")
    configure(dsh.project, json.dumps({"general": {"sessionRetention": {"maxAge": "6d"}}}))
    assert "session-expiring" in findings(dsh, "status")


@pytest.mark.parametrize("stray", [{"$rewindTo": "x"}, header()])
def test_a_stray_file_that_takes_the_session_with_it_is_a_problem(dsh, stray):
    chat(dsh).with_name("session-2026-01-05T10-01-1-a1b2c3d4.jsonl").write_bytes(lines(stray))
    assert "session-expiring" in findings(dsh, "status")
    assert "deleted-with-stray" in findings(dsh, "doctor", "--session", ID)


def test_doctor_knows_a_cancel_a_kill_and_a_prompt_that_will_be_dropped(dsh):
    started = [user("u", "/etc is full"), model("m", "", call("c"))]
    chat(dsh, *started)
    killed = findings(dsh, "doctor", "--session", ID)
    chat(dsh, *started[:1], {"id": "i", "type": "info", "content": "Request cancelled."})
    assert "turn-closed" in findings(dsh, "doctor", "--session", ID)
    assert {"turn-open", "prompt-dropped"} <= killed


@pytest.mark.parametrize("document", [False, True])
def test_an_old_session_is_put_back_with_a_new_age_and_its_side_files(dsh, document):
    path = chat(dsh, days=40, name=f"session-2026-01-05T10-00-a1b2c3d4.json{'l' * (not document)}", document=document)
    sides = [path.with_name(ID) / "kid.jsonl", path.parents[1] / f"tool-outputs/session-{ID}/run_1.txt"]
    for file in sides:
        file.parent.mkdir(parents=True)
        file.write_text("{}\n")
    (dsh.home / ".gemini/oauth_creds.json").write_text("{}")
    snapshot = dsh.json("capture")["id"]
    for file in (path, *sides, path.parents[1] / ".project_root"):
        file.unlink()

    restored = dsh.json("restore", snapshot, "--original")

    assert (restored["path"], restored["session_id"]) == (str(path.with_suffix(".jsonl")), ID)
    assert "age-reset" in [note["kind"] for note in restored["notes"]]
    assert json.loads(path.with_suffix(".jsonl").read_text().splitlines()[-1])["$set"]["lastUpdated"] > ago(1)
    assert [file.read_text() for file in sides] == ["{}\n"] * 2
    assert [session["title"] for session in dsh.json("sessions")] == ["Survey it."]


def test_hooks_keep_the_comments_of_the_settings(dsh):
    text = '{\n  // Mine.\n  "hooksConfig": {"enabled": false}\n}\n'
    configure(dsh.home, text)
    done = dsh("hooks", "install", "--adapter", "gemini")
    assert "hooksConfig.enabled" in done.out + done.err
    assert '"AfterAgent"' in (dsh.home / ".gemini/settings.json").read_text()
    dsh("hooks", "uninstall", "--adapter", "gemini")
    assert (dsh.home / ".gemini/settings.json").read_text() == text
