"""Whatever the model was given travels, is Claude Code's own by an explicit list, or is a loss."""

import pytest

from dsh_resume.ir import ContextItem, Image, Opaque, Text, branch_of
from tests.adapters.cc.build import (
    assistant,
    attachment,
    chained,
    context,
    context_texts,
    problems,
    read,
    record,
    result,
    use,
    user,
)

PROMPT, ANSWER = user("u", None, "go"), assistant("a", None, "done")
CAVEAT = user("c", None, "<local-command-caveat>It ran locally.</local-command-caveat>", isMeta=True)


def command(name, arguments=""):
    tags = f"<command-name>/{name}</command-name>\n <command-message>{name}</command-message>\n <command-args>"
    return user(name, None, f"{tags}{arguments}</command-args>")


def output(text):
    return record(
        "system", "o", None, subtype="local_command", content=f"<local-command-stdout>{text}</local-command-stdout>"
    )


def travelling(*records):
    """The role and the text of each message that another agent gets."""
    session = read(*chained(*records))
    assert not problems(session)
    texts = (
        (node.role, "\n".join(part.text for part in node.parts if isinstance(part, Text) and not part.injected))
        for node in context(session)
    )
    return [(role, text) for role, text in texts if text]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([command("goal", "pass"), output("Set.")], [("user", "/goal pass"), ("context", "[Output]\nSet.")]),
        ([command("brand-new", "do it")], [("user", "/brand-new do it")]),
        ([CAVEAT, command("goal", "clear")], [("context", "[The user ran] /goal clear")]),
        ([CAVEAT, command("model", "opus"), output("Set."), command("plan", "it")], [("user", "/plan it")]),
        ([command("model", "opus"), output("Set.")], []),
        ([CAVEAT, command("compact", "keep x"), output("Done.")], [("context", "[The user ran] /compact keep x")]),
        ([CAVEAT, user("f", None, "/audit"), output("Fine.")], [("user", "/audit"), ("context", "[Output]\nFine.")]),
        ([user("m", None, "The skill's text.", isMeta=True)], [("context", "The skill's text.")]),
        ([user("m", None, "Continue from where you left off.", isMeta=True)], []),
        ([user("m", None, "Continue from where you left off.")], [("user", "Continue from where you left off.")]),
        ([user("m", None, "Hello", origin={"kind": "peer"})], [("context", "Hello")]),
        ([user("m", None, '<channel source="x">Hi</channel>')], [("context", '<channel source="x">Hi</channel>')]),
    ],
)
def test_commands_and_hidden_messages(records, expected):
    assert travelling(*records) == expected


@pytest.mark.parametrize("tag", ["ide_selection", "system-reminder", "editor_of_tomorrow"])
def test_context_beside_a_prompt_travels_and_makes_no_title(tag):
    blocks = [{"type": "text", "text": text} for text in (f"<{tag}>total = 1</{tag}>", "Round it.")]
    session = read(user("u", None, blocks))
    assert session.head.title == "Round it."
    assert [part.supplied for part in session.log[0].parts if "total = 1" in part.text] == [True]


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("file", {"filename": "/a", "content": {"type": "text", "file": {"filePath": "/a", "content": "MARK"}}}),
        ("edited_text_file", {"filename": "/a", "snippet": "MARK"}),
        ("hook_success", {"hookEvent": "SessionStart", "content": "MARK"}),
        ("hook_additional_context", {"content": ["MARK"]}),
        ("hook_blocking_error", {"blockingError": {"blockingError": "MARK"}}),
        ("async_hook_response", {"response": {"hookSpecificOutput": {"additionalContext": "MARK"}}}),
        ("invoked_skills", {"skills": [{"name": "money", "content": "MARK"}]}),
        ("plan_file_reference", {"planContent": "MARK"}),
        ("diagnostics", {"files": [{"uri": "/a", "diagnostics": [{"message": "MARK"}]}]}),
        ("mcp_resource", {"uri": "db://a", "content": {"contents": [{"text": "MARK"}]}}),
        ("of_tomorrow", {"rendered": "MARK"}),
    ],
)
def test_an_attachment_travels_whether_or_not_it_is_rendered(kind, fields):
    for rendered in (fields, {"rendered": "MARK"}):
        ((role, text),) = travelling(attachment("x", None, kind, **rendered))
        assert (role, text.count("MARK"), "system-reminder" in text) == ("context", 1, False)


def test_a_mentioned_image_travels():
    content = {"type": "image", "file": {"type": "image/png", "base64": "AAAA"}}
    (node,) = context(read(attachment("x", None, "file", filename="/a.png", content=content)))
    assert (node.text, node.parts[-1]) == ("[An attached file]\n\n/a.png", Image("image/png", "AAAA"))


def test_a_mentioned_pdf_is_named_and_its_content_is_opaque():
    content = {"type": "pdf", "file": {"filePath": "/a.pdf", "base64": "AAAA"}}
    (node,) = context(read(attachment("x", None, "file", filename="/a.pdf", content=content)))
    assert (node.text, node.parts[-1]) == ("[An attached file]\n\n/a.pdf", Opaque("file attachment"))


def test_boilerplate_and_bookkeeping_stay_behind_without_a_note():
    assert not travelling(
        attachment("d", None, "date", "Today is Monday."),
        attachment("i", None, "instructions", "Count in cents."),
        attachment("h", None, "hook_success", hookEvent="PostToolUse", content="Not sent."),
        record("system", "s", None, subtype="turn_duration"),
        {"type": "cost-state"},
    )


@pytest.mark.parametrize(
    ("line", "kind", "name"),
    [
        (record("user_v2", "x", None), "record-unknown", "user_v2"),
        ({"type": "note_v2"}, "record-unknown", "note_v2"),
        (attachment("x", None, "of_tomorrow", text="?"), "record-unknown", "of_tomorrow attachment"),
        (record("system", "x", None, subtype="of_tomorrow"), "record-unknown", "of_tomorrow system record"),
        (attachment("x", None, "hook_additional_context", body="moved"), "record-skipped", "line 2"),
        (attachment("x", None, "queued_command", text="moved"), "record-skipped", "line 2"),
        (user("x", None, [{"type": "text", "value": "moved"}]), "record-skipped", "line 2"),
    ],
)
def test_what_is_not_understood_is_a_loss(line, kind, name):
    session = read(*chained(PROMPT, line, ANSWER))
    (note,) = session.head.notes
    assert (note.kind, note.level, name in note.message) == (kind, "loss", True)
    assert context_texts(session) == [("user", "go"), ("assistant", "done")]


def test_an_unknown_record_on_a_dead_branch_is_a_warning():
    dead = chained(PROMPT, ANSWER, user("left", None, "left"), record("user_v2", "x", None))
    assert [note.level for note in read(*dead, user("right", "a", "right")).head.notes] == ["warning"]


@pytest.mark.parametrize(
    ("block", "parts"),
    [
        (
            {"type": "advisor_tool_result", "content": {"type": "advisor_result", "text": "Round last."}},
            [Text("[The advisor's answer]\nRound last.", supplied=True)],
        ),
        (
            {"type": "advisor_tool_result", "content": {"type": "advisor_redacted_result", "encrypted_content": "x"}},
            [Opaque("advisor_tool_result")],
        ),
        (
            {"type": "web_search_tool_result", "content": [{"title": "Tides", "encrypted_content": "x"}]},
            [Text("[Results of a web search]\nTides", supplied=True), Opaque("web_search_tool_result")],
        ),
        (
            {"type": "server_tool_use", "name": "advisor", "input": {}},
            [Text("[The provider ran advisor] {}", supplied=True)],
        ),
        ({"type": "text_v2", "text": "Still readable."}, [Opaque("text_v2", "Still readable.")]),
    ],
)
def test_blocks_of_the_provider(block, parts):
    assert list(read(assistant("a", None, block)).log[0].parts) == parts


def sent(*records):
    nodes = branch_of(read(*chained(*records))).as_sent().context()
    return [node.text.rpartition("\n")[2] for node in nodes]


def test_attachments_are_in_the_order_that_claude_code_sends():
    hook, file = attachment("h", None, "hook_success", "hook", "system"), attachment("f", None, "file", "file", "user")
    assert sent(hook, PROMPT, file, ANSWER) == ["file", "go", "hook", "done"]
    assert sent(ANSWER, attachment("q", None, "queued_command", prompt="queued"), file) == ["done", "queued", "file"]


def items(*records):
    return [item for node in branch_of(read(*chained(*records))).history() for item in node.working_context]


def called(key, name, output="ok", outcome=None, **arguments):
    return assistant(key, None, use(key, name, **arguments)), result(
        f"{key}!", None, key, output, toolUseResult=outcome
    )


def test_files_and_skills_are_recorded_by_name():
    files = [{"path": "/p/CLAUDE.md", "type": "Project"}, {"path": "/m/MEMORY.md", "type": "AutoMem"}]
    assert items(
        attachment("i", None, "instructions", files=files, removed=["/p/old.md"]),
        attachment("n", None, "nested_memory", path="/p/a/CLAUDE.md"),
        *called("s", "Skill", skill="kit:money"),
        user("t", None, "Base directory for this skill: C:\\skills\\audit\n\nCheck.", isMeta=True),
    ) == [
        ContextItem("instructions", "/p/CLAUDE.md"),
        ContextItem("memory", "/m/MEMORY.md"),
        ContextItem("instructions", "/p/old.md", active=False),
        ContextItem("instructions", "/p/a/CLAUDE.md"),
        ContextItem("skill", "money"),
        ContextItem("skill", "audit"),
    ]


def report(status):
    return user("n", None, f"<task-notification>\n<task-id>j1</task-id>\n{status}\n</task-notification>")


@pytest.mark.parametrize(
    "start",
    [
        called("b", "Bash", outcome={"backgroundTaskId": "j1"}, command="serve"),
        called("b", "Bash", "Command running in background with ID: j1.", command="serve"),
        called("b", "Agent", outcome={"status": "async_launched", "agentId": "j1"}, description="serve"),
    ],
)
@pytest.mark.parametrize(
    ("later", "has_ended"),
    [
        ([report("<status>failed</status>")], True),
        ([report("<event>A line of output</event>")], False),
        (called("k", "TaskStop", task_id="j1"), True),
        (called("k", "BashOutput", "<status>completed</status>", bash_id="j1"), True),
        (called("k", "BashOutput", "<status>running</status>", bash_id="j1"), False),
    ],
)
def test_a_job_starts_and_ends(start, later, has_ended):
    ended = [ContextItem("job", "j1", active=False)] if has_ended else []
    assert items(*start, *later) == [ContextItem("job", "j1", about="serve"), *ended]


def mode(name):
    return {"type": "permission-mode", "permissionMode": name}


PLANNING = user("p", None, "plan", permissionMode="plan")


@pytest.mark.parametrize(
    ("records", "is_on"),
    [
        ([PLANNING], True),
        ([PROMPT, attachment("m", None, "plan_mode")], True),
        ([PROMPT, *called("e", "EnterPlanMode")], True),
        ([PLANNING, *called("e", "ExitPlanMode")], False),
        ([PLANNING, assistant("e", None, use("e", "ExitPlanMode")), result("r", None, "e", is_error=True)], True),
        ([PLANNING, user("u", None, "do it", permissionMode="default")], False),
        ([PROMPT, mode("plan")], True),
        ([PLANNING, mode("plan"), mode("default")], False),
        ([mode("default"), PLANNING, mode("default")], True),
    ],
)
def test_plan_mode(records, is_on):
    assert items(*records)[-1] == ContextItem("plan-mode", active=is_on)
