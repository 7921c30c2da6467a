"""Cursor's transcripts, made up in the form of published ones."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dsh_cursor import Cursor
from dsh_cursor.projects import slug
from dsh_resume.ir import Edit, ListFiles, Replacement, Run, Search, Write, branch_of, text_of
from dsh_resume.sdk import Setup, Source, read_session
from tests.support.registry import ADAPTERS

ID = "0a1b2c3d-0000-4000-8000-000000000002"
ENDED = {"type": "turn_ended", "status": "success"}


def said(role, *blocks):
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    return {"role": role, "message": {"content": content}}


def use(name, **arguments):
    return {"type": "tool_use", "name": name, "input": arguments}


def prompt(text, when="Monday, Jan 5, 2026, 12:30 AM (UTC-3:30)", before=""):
    return said("user", f"<timestamp>{when}</timestamp>\n{before}<user_query>\n{text}\n</user_query>")


WORK = [
    prompt("Oil the wick.", before="<attached_files>The wick is dry.</attached_files>\n"),
    said("assistant", "Looking.\n\n[REDACTED]", use("Shell", command="cat log.txt", working_directory="roof")),
    said("assistant", use("StrReplace", path="log.txt", old_string="dry", new_string="oiled")),
    said(
        "assistant", use("Write", path="a.md", contents="A"), use("Glob", glob_pattern="*.md"), use("Grep", pattern="A")
    ),
    said("assistant", "It is oiled."),
    ENDED,
]


def transcript(home, project, records=WORK, name=f"{ID}/{ID}.jsonl"):
    path = home / ".cursor/projects" / slug(project) / "agent-transcripts" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read(path, adapter=Cursor):
    agent = adapter(Setup(path.parent))
    return read_session(agent, agent.collect(Source.of_file(path)))


def test_prompts_replies_and_calls_are_read_and_no_result_is_made_up(dsh):
    session = read(transcript(dsh.home, dsh.project))
    first, *rest = session.log
    assert (first.text, first.time) == ("Oil the wick.", datetime(2026, 1, 5, 4, 0, tzinfo=UTC))
    assert "The wick is dry." in text_of(first.parts)
    assert [node.text for node in rest] == ["Looking.", "", "", "It is oiled."]
    assert [call.action for node in rest for call in node.calls] == [
        Run("cat log.txt", "roof"),
        Edit("log.txt", (Replacement("dry", "oiled"),)),
        Write("a.md", "A"),
        ListFiles(glob="*.md"),
        Search("A"),
    ]
    assert (session.head.notes, [node for node in session.log if node.results]) == ((), [])


def test_a_restore_reports_the_missing_results_and_tells_the_model(dsh):
    transcript(dsh.home, dsh.project)
    assert "--in" in dsh("resume", "--print").refusal()
    assert dsh("switch", "pi", "--strict").code != 0

    resumed = dsh.json("resume", "--in", "pi")

    losses = {note["kind"]: note["count"] for note in resumed["notes"] if note["level"] == "loss"}
    assert losses == {"result-unrecorded": 5, "reasoning-dropped": 1}
    *nodes, notice = branch_of(read(Path(resumed["path"]), ADAPTERS["pi"])).context()
    (only,) = {(text_of(result.content), result.is_error) for node in nodes for result in node.results}
    assert only == ("The result of this call was not recorded, nor whether it succeeded.", False)
    assert "The results of 5 earlier calls were not recorded" in notice.text
    (row,) = dsh.json("status")["conversations"]
    assert [head["adapter"] for head in row["heads"]] == ["cursor"]


@pytest.mark.parametrize(
    ("end", "state"),
    [
        ([ENDED], "healthy"),
        ([ENDED | {"status": "error", "error": "User aborted request"}], "healthy"),
        ([ENDED | {"status": "error", "error": "The model is away"}], "failed"),
        ([], "interrupted"),
    ],
)
def test_doctor_goes_by_the_end_of_the_turn_and_advises_no_repair(dsh, end, state):
    transcript(dsh.home, dsh.project, [*WORK[:2], *end])
    (session,) = json.loads(dsh("doctor", "--json").out)["sessions"]
    assert (session["state"], "repair" in (session["next"] or "")) == (state, False)


def test_the_project_is_found_from_the_name_of_the_folder_and_never_guessed(dsh):
    folders = [dsh.home / name for name in ("my.site_v2/app", "a-b", "a/b", "gone")]
    for number, folder in enumerate(folders):
        transcript(dsh.home, folder, name=f"chat{number}.jsonl")
        folder.mkdir(parents=True)
    folders[-1].rmdir()

    def listed():
        return {session["session_id"]: session["cwd"] for session in dsh.json("sessions", "--all")}

    assert listed() == {"chat0": str(folders[0]), "chat1": None, "chat2": None, "chat3": None}
    trust = dsh.home / ".cursor/projects" / slug(folders[3]) / ".workspace-trusted"
    trust.write_text(json.dumps({"workspacePath": str(folders[3])}))
    assert listed()["chat3"] == str(folders[3])


def test_subagents_are_kept_and_an_unknown_record_is_a_loss(dsh):
    path = transcript(dsh.home, dsh.project, [*WORK, {"type": "hologram"}])
    transcript(dsh.home, dsh.project, name=f"{ID}/subagents/helper.jsonl")
    assert [session["session_id"] for session in dsh.json("sessions")] == [ID]
    assert dsh.json("capture", "--session", path)["adapter"] == "cursor"
    head = read(path).head
    assert [subagent.stream for subagent in head.subagents] == ["subagents/helper.jsonl"]
    assert [(note.kind, note.level) for note in head.notes] == [("record-unknown", "loss")]
