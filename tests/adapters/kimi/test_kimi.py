"""Kimi Code, without the program: how its journal is replayed, and what is written back."""

import base64
import json
from pathlib import Path

import pytest

from dsh_kimi import Kimi
from dsh_kimi.tools import TOOLS
from dsh_resume.ir import ContextItem, Image, Plan, PlanItem, Reasoning, Search, Usage, branch_of, text_of
from dsh_resume.sdk import Setup, Source, read_session
from tests.conformance.marked import png

ID = "session_0000"
SAMPLES = Path(__file__).parents[4] / "shared/agents/kimi/samples"
PICTURE = png(3, 2)


def record(kind, **fields):
    return {"type": kind, "time": 1_790_000_000_000, **fields}


def user(*content, kind="user", **origin):
    blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    message = {"role": "user", "content": blocks, "toolCalls": [], "origin": {"kind": kind, **origin}}
    return record("context.append_message", message=message)


def loop(kind, **fields):
    return record("context.append_loop_event", event={"type": kind, **fields})


def reply(text, *pieces):
    return [loop("step.begin"), loop("content.part", part={"type": "text", "text": text}), *pieces]


def image(url):
    return {"type": "image_url", "imageUrl": {"url": url}}


def put(dsh, *records, files=(), protocol="1.5"):
    path = Path(str(adapter(dsh).target(dsh.project, None).path.parents[3] / ID), "agents/main/wire.jsonl")
    lines = [record("metadata", protocol_version=protocol), *records]
    state = {"id": ID, "version": 2, "cwd": str(dsh.project), "title": "Lamp"}
    contents = {"state.json": json.dumps(state).encode(), **dict(files)}
    contents["agents/main/wire.jsonl"] = "".join(json.dumps(line) + "\n" for line in lines).encode()
    for name, data in contents.items():
        (path.parents[2] / name).parent.mkdir(parents=True, exist_ok=True)
        (path.parents[2] / name).write_bytes(data)
    return path


def adapter(dsh):
    return Kimi(Setup(dsh.home))


def read(dsh, path):
    return read_session(adapter(dsh), adapter(dsh).collect(Source.of_file(Path(path))))


def context(session):
    nodes = branch_of(session).context()
    return [(node.role, text_of(node.results[0].content) if node.results else node.text) for node in nodes]


def copied(dsh):
    return Path(dsh.json("switch", "kimi", "--from", "kimi")["path"])


def test_a_project_is_named_as_kimi_code_names_it(dsh):
    fields = adapter(dsh).layout_fields
    assert fields(Path("/home/dev/proj"), None)["project"] == "wd_proj_bb97ae4cdb5b"
    assert fields(Path("/灯塔"), None)["project"].startswith("wd_workspace_")


def test_undo_counts_only_prompts_that_start_a_turn(dsh):
    kept = [user("One"), *reply("First")]
    undone = [user("Two"), user("Steer", inTurn=True), user("Hook", kind="hook_result"), *reply("Second")]
    switch = record("agent.switched", legacyUndoLine=9)
    session = read(dsh, put(dsh, *kept, *undone, switch, record("context.undo", count=1), user("Three")))
    assert context(session) == [("user", "One"), ("assistant", "First"), ("user", "Three")]
    assert (session.head.notes, "Second" in [node.text for node in session.log]) == ((), True)


def test_an_undo_that_would_cross_a_compaction_does_nothing(dsh):
    summary = record("context.apply_compaction", summary="Sum", compactedCount=1, keptUserMessageCount=1)
    session = read(dsh, put(dsh, user("One"), summary, user("Two"), record("context.undo", count=2)))
    assert context(session) == [("compaction", "One\n\nSum"), ("user", "Two")]


def test_compactions_keep_the_prompts_and_their_images(dsh):
    picture = image(f"data:image/png;base64,{base64.b64encode(PICTURE).decode()}")
    first = record("context.apply_compaction", summary="Old", compactedCount=2, keptUserMessageCount=1)
    second = first | {"summary": "New", "keptUserMessageCount": 2, "keptHeadUserMessageCount": 1}
    path = put(dsh, user("One", picture), *reply("Gone"), first, user("Two"), user("Three"), second)
    for session in (read(dsh, path), read(dsh, copied(dsh))):
        summary, images, *_ = branch_of(session).context()
        assert (summary.text, type(images.parts[1])) == ("One\n\nThree\n\nNew", Image)


def test_an_old_compaction_counts_a_response_and_an_unanswered_call(dsh):
    call = loop("tool.call", toolCallId="c1", name="Bash", args={"command": "ls"})
    summary = record("context.apply_compaction", summary="Sum", compactedCount=3)
    path = put(dsh, user("One"), *reply("Calling", call), *reply("Kept"), summary)
    assert context(read(dsh, path)) == [("compaction", "Sum"), ("assistant", "Kept")]


def test_a_cleared_context_is_empty(dsh):
    assert context(read(dsh, put(dsh, user("One"), record("context.clear"), user("Two")))) == [("user", "Two")]


def test_media_are_resolved_and_written_inline_and_a_missing_one_is_a_loss(dsh):
    files = {"agents/main/blobs/abc": PICTURE, "media/f_1.png": PICTURE, "logs/kimi.log": b"x"}
    files["agents/main/file-history/a@v1"] = b"KEY=made-up"
    prompts = (
        user(image("blobref:image/png;abc"), image("kimi-file://f_1")),
        user("Lost", image("blobref:image/png;no")),
    )
    path = put(dsh, *prompts, files=files)
    names = [stream.name for stream in adapter(dsh).collect(Source.of_file(path))]
    assert names == ["agents/main/wire.jsonl", "agents/main/blobs/abc", "media/f_1.png", "state.json"]
    restored = dsh.json("switch", "kimi", "--from", "kimi")
    text = Path(restored["path"]).read_text()
    assert (text.count(base64.b64encode(PICTURE).decode()), "blobref" in text) == (2, False)
    assert [note["kind"] for note in restored["notes"] if note["level"] == "loss"] == ["content-dropped"]


def test_a_result_has_its_note_its_exit_code_and_its_long_output(dsh):
    output = "output_path: /old/agents/main/tasks/t1/output.log\nCommand failed with exit code: 3."
    path = put(
        dsh,
        user("Go"),
        *reply("Running", loop("tool.call", toolCallId="c1", name="Bash", args={"command": "make"})),
        loop("tool.result", toolCallId="c1", result={"output": output, "isError": True, "note": "Cut short."}),
        loop("step.end", usage={"inputOther": 5, "output": 2, "inputCacheRead": 7}),
        files={"agents/main/tasks/t1/output.log": b"All of it"},
    )
    *_, call, answer = read(dsh, path).log
    assert (call.usage, answer.results[0].exit_code) == (Usage(5, 2, 7), 3)
    (result,) = read(dsh, copied(dsh)).log[2].results
    assert (Path(result.spill.path).read_bytes(), text_of(result.content).endswith("Cut short.")) == (
        b"All of it",
        True,
    )


def test_the_call_ids_of_kimis_models_stay(dsh):
    call = loop("tool.call", toolCallId="functions.Read:0", name="Read", args={"path": "a"})
    answer = loop("tool.result", toolCallId="functions.Read:0", result={"output": "A"})
    put(dsh, user("Go"), *reply("Reading", call), record("staleGuard.recorded"), answer)
    assert copied(dsh).read_text().count('"functions.Read:0"') == 2


def test_no_permission_profile_or_prompt_is_written_back(dsh):
    reminder = user("Auto mode is on.", kind="injection", variant="permission_mode")
    bind = record("profile.bind", systemPrompt="Obey.", agentsMdPaths=["/p/AGENTS.md"])
    path = put(dsh, bind, record("permission.set_mode", mode="auto"), user("Go"), reminder, *reply("Gone"))
    assert read(dsh, path).log[0].working_context == (ContextItem("instructions", "/p/AGENTS.md"),)
    text = copied(dsh).read_text()
    assert [word for word in ("permission", "Auto mode", "Obey.", '": ') if word in text] == []


@pytest.mark.parametrize(("default", "kept"), [("signer", 1), ("other", 0)])
def test_signed_thinking_goes_only_to_the_model_that_signed_it(dsh, default, kept):
    thought = loop("content.part", part={"type": "think", "think": "Hm.", "encrypted": "abc"})
    put(dsh, user("Go"), record("llm.request", modelAlias="signer"), thought, *reply("Done")[1:])
    (dsh.home / ".kimi-code/config.toml").write_text(f'\ufeffdefault_model = "{default}"\r\n')
    parts = [part for node in read(dsh, copied(dsh)).log for part in node.parts]
    assert [part for part in parts if isinstance(part, Reasoning)] == [Reasoning("Hm.", "signer")] * kept


def test_unknown_records_are_a_loss_and_an_unknown_protocol_is_refused(dsh):
    path = put(dsh, user("Go"), record("context.future"), loop("future"), record("agent.switched"))
    assert [(note.kind, note.count) for note in read(dsh, path).head.notes] == [("record-unknown", 3)]
    put(dsh, user("Go"), protocol="2.0")
    dsh("capture", "--adapter", "kimi")
    assert [each["session_id"] for each in dsh.json("list")] == [ID]
    assert "protocol 2.0" in dsh("restore", "latest", "--adapter", "pi").refusal()


def test_a_session_without_its_state_is_a_problem(dsh):
    bind = record("profile.bind", environmentDisclosure={"cwd": str(dsh.project)})
    (put(dsh, bind, user("Go"), *reply("Gone")).parents[2] / "state.json").unlink()
    assert "state.json is missing" in dsh("doctor", "--session", ID).out


def test_tools_mean_what_kimi_code_does():
    assert TOOLS.action_of("Grep", {"pattern": "x", "-i": True}) == Search("x", ignore_case=True, output="files")
    assert TOOLS.action_of("TodoList", {"todos": [{"title": "A", "status": "done"}]}) == Plan(
        (PlanItem("A", "completed"),)
    )
    assert TOOLS.action_of("Write", {"path": "a", "content": "b", "mode": "append"}) is None
    assert TOOLS.action_of("Read", {"path": "a", "line_offset": -5}) is None


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the recorded samples are not here")
def test_the_recorded_samples_have_no_unknown_record(dsh):
    sessions = [read(dsh, path) for path in sorted(SAMPLES.glob("*/agents/main/wire.jsonl"))]
    assert [session.head.notes for session in sessions] == [(), ()]
    assert [text for role, text in context(sessions[1]) if role == "user"] == ["Check the build.", "first"]
