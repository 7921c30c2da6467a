"""Each row, message and block of a thread travels, is known boilerplate, or is reported."""

import json
import tempfile
import uuid
from pathlib import Path

import pytest

from dsh_resume.ir import ContextItem, Image, Opaque, Reasoning, Text, branch_of
from dsh_resume.sdk import Setup
from dsh_synapse import LangGraph, Synapse
from tests.adapters.synapse.test_commands import PNG, capture, restored
from tests.adapters.synapse.threads import Thread, calling, message, result

DEEPAGENTS_CODE = {"ls_integration": "deepagents-code"}


@pytest.fixture
def thread(dsh):
    return Thread.of(dsh.project)


def moved(dsh, thread):
    """Return the text of the session that pi gets, and the kinds of the losses."""
    outcome = dsh.json("restore", capture(dsh, thread)["id"], "--adapter", "pi", "--cwd", dsh.project)
    return Path(outcome["path"]).read_text(), {note["kind"] for note in outcome["notes"] if note["level"] == "loss"}


def notes(thread, kind=Synapse):
    return [(note.kind, note.level, note.data.get("which")) for note in thread.read(kind).head.notes]


def test_a_channel_with_text_is_one_loss_and_a_counter_is_none(thread):
    thread.chat("one").write("So far: one.", "summary").write(3, "steps", "other").checkpoint({"summary": "So far"})
    thread.write("More.", "summary").write([{"content": "a"}], "todos", "other").checkpoint({"files": {}, "steps": 3})
    assert notes(thread) == [("record-unknown", "loss", ["channel summary"])]


@pytest.mark.parametrize(
    ("add", "name"),
    [
        (lambda thread: thread.write([message("human", "two")], "messages_v2"), "messages_v2"),
        (lambda thread: thread.checkpoint({"__start__": {"question": "Why?"}}), "question"),
        (lambda thread: thread.write("x", "notes", kind="pickle"), "notes"),
        (lambda thread: thread.checkpoint({"_goal_objective": "Sail"}), "_goal_objective"),
    ],
)
def test_an_unknown_channel_is_a_loss_wherever_it_shows(thread, add, name):
    add(thread.chat("one"))
    assert notes(thread) == [("record-unknown", "loss", [f"channel {name}"])]


@pytest.mark.posix("Windows does not tell who has a database open, so no thread is repaired in place or removed")
def test_an_application_with_channels_of_its_own_is_healthy_and_is_repaired_in_place(dsh):
    thread = Thread(dsh.home / "app.db").chat("one", "two").checkpoint({"topic": "tides"})
    assert dsh("doctor", "--session", thread.path).code == 0
    thread.write([calling("a")]).checkpoint(
        {"topic": "tides", "branch:to:tools": None}, key=str(uuid.UUID(int=0xD << 124))
    )
    assert dsh.json("repair", "--session", thread.path)["in_place"]


def test_a_thread_that_is_all_of_an_unknown_serializer_is_refused(dsh, thread):
    thread.checkpoint({"messages": ["one"]}, kind="msgpack+aes")
    assert "`msgpack+aes`" in dsh("capture", "--session", thread.path).refusal()


def test_a_checkpoint_that_lost_its_link_does_not_start_the_thread_anew(thread):
    thread.chat("one", "two").checkpoint(source="loop")
    thread.sql("UPDATE checkpoints SET parent_checkpoint_id = NULL WHERE checkpoint_id = ?", thread.head)
    assert (thread.context_texts(), notes(thread)[0][:2]) == (["one", "two"], ("checkpoint-missing", "loss"))


def test_an_unknown_message_travels_and_is_a_loss_only_on_the_live_branch(dsh, thread):
    thread.chat("one", "two").add(message("human", "three", id="3"), message("ai_v2", "renamed", id="4"))
    text, losses = moved(dsh, thread)
    assert ("renamed" in text, losses) == (True, {"record-unknown"})
    thread.write([message("remove", "", id="3"), message("remove", "", id="4")]).checkpoint()
    assert notes(thread) == [("record-unknown", "warning", ["message ai_v2"])]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda thread: thread.write([{"type": "human", "body": "two"}]).checkpoint(),
        lambda thread: thread.checkpoint({"_summarization_event": {"cutoff": 1, "message": "short"}}),
        lambda thread: thread.checkpoint(["no", "dict"]),
        lambda thread: thread.write(["two"], kind="msgpack_v2").checkpoint(),
    ],
)
def test_a_known_value_of_another_shape_is_a_loss(thread, spoil):
    spoil(thread.chat("one"))
    assert [note[:2] for note in notes(thread)] == [("record-skipped", "loss")]


@pytest.mark.parametrize(
    "said",
    [
        message("system", "MARK"),
        message("chat", "MARK", role="critic"),
        message("function", "MARK", name="look"),
        message("human", "MARK", additional_kwargs={"lc_source": "rubric_grader"}),
        message("human", "MARK", additional_kwargs={"lc_source": "summarization"}),
        message("human", "MARK", additional_kwargs={"synapse_collaboration": {"role": "target"}}),
    ],
)
def test_context_travels_hides_nothing_and_makes_no_turn(dsh, thread, said):
    thread.chat("first", "answer").add(said)
    text, losses = moved(dsh, thread)
    assert ("MARK" in text, "answer" in text, losses, capture(dsh, thread)["turns"]) == (True, True, set(), 1)
    again = restored(dsh, thread)
    assert (again.context_texts(), branch_of(again.read()).turns) == (thread.context_texts(), 1)


def test_context_makes_no_title_and_a_prompt_with_our_marker_does(dsh, thread):
    thread.add(message("human", "Graded", additional_kwargs={"lc_source": "rubric_grader"}), message("ai", "Oh."))
    thread.chat("[DSH-Resume] This session was moved, it says. Why?")
    titles = capture(dsh, thread)["title"], dsh.json("sessions")[0]["title"]
    assert titles == ("[DSH-Resume] This session was moved, it says. Why?",) * 2


@pytest.mark.parametrize(
    ("response", "losses"),
    [
        (message("ai", [{"type": "text_v2", "body": {"lines": ["MARK"]}}]), set()),
        (message("ai", [{"type": "text", "value": "MARK"}]), set()),
        (message("ai", [{"type": "refusal", "refusal": "MARK"}]), set()),
        (message("ai", "", additional_kwargs={"refusal": "MARK"}), set()),
        (message("ai", "", additional_kwargs={"function_call": {"name": "look", "arguments": "MARK"}}), set()),
        (message("ai", "", tool_calls=[{"name": "look", "args": {"at": "MARK"}, "id": None}]), set()),
        (message("ai", [{"type": "tool_use", "id": "a", "name": "look", "input": {"at": "MARK"}}]), set()),
        ({"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": '"MARK"'}}]}, set()),
        (message("ai", [{"type": "mcp_call", "name": "look", "output": "MARK"}]), set()),
        (message("ai", [{"type": "document", "source": {"type": "text", "data": "MARK"}}]), set()),
        (message("ai", [{"type": "non_standard", "value": {"type": "server_tool_use", "input": ["MARK"]}}]), set()),
        (message("ai", [{"type": "picture", "caption": "MARK", "base64": PNG}]), {"content-dropped"}),
        (
            message("ai", [{"type": "web_search_tool_result", "content": [{"url": "MARK", "encrypted_content": "x"}]}]),
            {"content-dropped"},
        ),
        (message("ai", "MARK", additional_kwargs={"reasoning": {"summary": [{"text": "Hm"}]}}), {"reasoning-dropped"}),
    ],
)
def test_what_can_be_read_of_a_response_travels_and_the_rest_is_a_loss(dsh, thread, response, losses):
    text, lost = moved(dsh, thread.chat("go").add(response))
    assert ("MARK" in text, lost) == (True, losses)


def test_a_generated_image_travels_with_its_prompt(dsh, thread):
    block = {"type": "image_generation_call", "result": PNG, "revised_prompt": "A red buoy"}
    text, losses = moved(dsh, thread.chat("draw").add(message("ai", [block])))
    assert (PNG in text, "A red buoy" in text, losses) == (True, True, set())


def test_a_block_that_repeats_a_call_is_one_call(thread):
    block = {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "look", "arguments": "{}"}
    thread.chat("go").add(message("ai", [block], tool_calls=[{"name": "look", "args": {}, "id": "a"}]))
    assert len(thread.context()[-1].parts) == 1


def test_a_file_beside_an_image_stays_in_its_own_agent(dsh, thread):
    blocks = [{"type": "image", "base64": PNG, "mime_type": "image/png"}, {"type": "file", "base64": "AAAA"}]
    thread.chat("go").add(calling("a"), result("a", blocks))
    assert restored(dsh, thread).context()[2].results[0].content == (Image("image/png", PNG), Opaque("file"))


def test_only_the_known_header_of_guidance_is_boilerplate(thread):
    flag = {"additional_kwargs": {"coding_steer": True}}
    header = "[Mid-run user guidance]\nThe user is steering it.\n\n"
    thread.add(message("human", f"{header}Left.", **flag), message("human", f"{header}Right."))
    thread.add(message("human", "A new header\n\nBack.", **flag), message("human", "Compact the current context."))
    assert thread.context_texts() == ["Left.", "Right.", "A new header\n\nBack."]
    plain = Thread(thread.path.parent.parent / "app.db").chat("Compact the current context.")
    assert plain.context_texts(LangGraph) == ["Compact the current context."]


def test_deepagents_code_has_goals_mentions_skills_and_memory(tmp_path):
    goal = message("human", "<goal_objective>a &amp; b</goal_objective>", additional_kwargs={"lc_source": "goal_state"})
    extra = {"deepagents_code_user_prompt": {}, "__skill": {"name": "tides"}}
    thread = Thread(tmp_path / "app.db").checkpoint({"_goal_objective": "a & b"}, **DEEPAGENTS_CODE)
    thread.write({"/p/AGENTS.md": "Be brief.", "/empty.md": ""}, "memory_contents", "other")
    thread.add(goal, goal, message("human", "See @a\n\n\n## Referenced Files\n\nIts text", additional_kwargs=extra))
    first, repeated, prompt = thread.context(LangGraph)
    assert (first.text, repeated.role, prompt.text) == ("/goal a & b", "context", "See @a")
    assert prompt.parts[1] == Text("## Referenced Files\n\nIts text", supplied=True)
    assert first.working_context == (ContextItem("instructions", "/p/AGENTS.md"),)
    assert (prompt.working_context, notes(thread, LangGraph)) == ((ContextItem("skill", "tides"),), [])


def test_the_notice_names_the_skills_and_servers_that_were_used(dsh, thread):
    thread.chat("go").add(calling("a", name="read_file", file_path="/skills/tides/SKILL.md"), result("a", "x"))
    text, _ = moved(dsh, thread.add(calling("b", name="harbour__depth"), result("b", "9")))
    assert "MCP servers were used, and were not found here: harbour." in text
    assert "skills were used, and were not found here: tides." in text


def test_the_set_up_is_what_synapse_loads(tmp_path):
    project = tmp_path / "project"
    files = {
        ".synapse/mcp.json": json.dumps({"servers": [{"name": "a"}, {"name": "b"}]}),
        "project/.synapse/mcp.json": json.dumps([{"name": "b", "enabled": False}, 7]),
        "project/.synapse/settings.json": '{"enable_memory": true}',
        **dict.fromkeys(("AGENTS.md", "project/AGENTS.md", "project/MEMORY.md", "project/skills/s/SKILL.md"), "x"),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def loaded(**env):
        return {(item.kind, item.name) for item in Synapse(Setup(tmp_path, env)).working_context(project)}

    always = {("instructions", str(project / "AGENTS.md"))}
    assert loaded(MCP_SERVERS_JSON='{"name": "c"}') == always | {("mcp", "a"), ("mcp", "c")}
    real_paths = loaded(VIRTUAL_MODE="False", AGENT_ENABLE_MCP="0")
    assert real_paths == always | {("memory", str(project / "MEMORY.md")), ("skill", "s")}


def use_model(dsh, model, **profile):
    (dsh.home / ".synapse").mkdir(exist_ok=True)
    (dsh.home / ".synapse/models.json").write_text(json.dumps({"models": {"m": {"model": model, **profile}}}))


def reasoning_in(thread):
    responses = (fields for fields in thread.channels()["messages"] if fields["type"] == "ai")
    return [fields.get("additional_kwargs", {}).get("reasoning_content") for fields in responses]


@pytest.mark.parametrize(
    ("model", "profile"), [("openai:DeepSeek-v4", {}), ("openai:k3", {"base_url": "https://api.moonshot.example/v1"})]
)
def test_a_model_that_demands_reasoning_gets_a_stand_in_which_is_no_thinking(dsh, thread, model, profile):
    thread.chat("go").add(calling("a"), result("a", "x"))
    thread.add(message("ai", "Done.", additional_kwargs={"reasoning_content": "Hm."}))
    use_model(dsh, model, **profile)
    filled = restored(dsh, thread)
    assert reasoning_in(filled) == ["(Not recorded.)", "Hm."]
    assert [part.text for node in filled.context() for part in node.parts if isinstance(part, Reasoning)] == ["Hm."]
    use_model(dsh, "openai:gpt-5")
    assert reasoning_in(restored(dsh, filled)) == [None, "Hm."]


def test_unsigned_reasoning_goes_to_any_endpoint_that_is_sent_it(dsh, thread):
    fields = {"additional_kwargs": {"reasoning_content": "Hm."}, "response_metadata": {"model_provider": "xai"}}
    use_model(dsh, "azure_openai:gpt-5")
    assert reasoning_in(restored(dsh, thread.chat("go").add(message("ai", "Done.", **fields)))) == ["Hm."]


@pytest.mark.parametrize(
    ("refused", "error"),
    [
        ([calling("a"), result("a", "x")], "400: `reasoning_content` must be passed back"),
        ([calling("a"), result("a", [{"type": "image", "base64": PNG, "mime_type": "image/png"}])], "400: no image"),
        ([message("ai", [{"type": "thinking", "thinking": "Hm."}, "Yes."])], "400: Invalid value: 'thinking'"),
        ([result("lost", "x")], "400"),
    ],
)
def test_a_repair_does_not_leave_what_the_provider_refuses(dsh, thread, refused, error):
    use_model(dsh, "openai:deepseek-v4")
    thread.chat("go").add(*refused).write(error, "__error__")
    outcome = dsh.json("repair")
    assert (outcome["state"], outcome["in_place"]) == ("damaged", False)
    repaired = Thread(thread.path, outcome["session_id"]).chat("again").write(error, "__error__")
    assert dsh.json("repair", "--session", repaired.name, "--dry-run")["state"] == "failed"


def test_threads_behind_a_linked_folder_are_found(dsh):
    Thread(dsh.home / "elsewhere/checkpoints.sqlite").chat("hello")
    (dsh.project / ".synapse").symlink_to(dsh.home / "elsewhere")
    assert dsh.json("capture")["title"] == "hello"


@pytest.mark.posix("a temporary file has a name on Windows")
def test_a_long_thread_is_spooled_to_a_file_without_a_name(thread, monkeypatch, tmp_path):
    (folder := tmp_path / "spools").mkdir()
    monkeypatch.setattr("dsh_resume.system.spool.IN_MEMORY", 200)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with thread.chat("one", "two").streams()[0].open() as file:
        assert (len(file.read()) > 200, list(folder.iterdir())) == (True, [])
