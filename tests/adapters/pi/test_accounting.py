"""All that pi would send its model travels, or is counted."""

from pathlib import Path

import pytest

from dsh_resume.convert.round_trip import ContentDigest, shared_length
from dsh_resume.ir import ContextItem, Text, branch_of
from dsh_resume.sdk import title_from
from tests.adapters.pi.helpers import (
    HEADER,
    assistant,
    call,
    chain,
    context_texts,
    entries,
    kinds,
    message,
    put,
    read,
    result,
    user,
)
from tests.support import work
from tests.support.shared import shared_files

SKILL = '<skill name="money" location="/s/money/SKILL.md">\nRound to even.\n</skill>'
SKILL_TEXT = Text("The skill money, from /s/money/SKILL.md:\nRound to even.", supplied=True)
HINT = "[Image: original 4000x10, displayed at 2000x5.]"
THINKING = {"type": "thinking", "thinking": "Let me see.", "thinkingSignature": "c2ln"}


def hidden(words, custom_type="extension"):
    return {"type": "custom_message", "customType": custom_type, "content": words, "display": False}


def system(content="", **sections):
    return message("system", content, sections=sections)


def plan_state(enabled):
    return {"type": "custom", "customType": "plan-mode", "data": {"enabled": enabled}}


def stored(dsh, *records):
    return put(dsh.home / "session.jsonl", chain(*records, header=HEADER | {"cwd": str(dsh.project)}))


def switch(dsh, target, *records):
    """Return the result, and the text that the target would send."""
    restored = dsh.json("switch", target, "--session", stored(dsh, *records))
    return restored, work.words(work.branch(dsh, restored).context())


def levels(restored, *wanted):
    return [note["kind"] for note in restored["notes"] if note["level"] in wanted and note["kind"] != "agent-missing"]


def test_a_hidden_message_reaches_the_model_the_pages_and_search(dsh):
    restored, sent = switch(dsh, "cc", user("Time it."), assistant("Started."), hidden("Parsing is slow."))
    assert sent.index("Started.") < sent.index("Parsing is slow.")
    assert (levels(restored, "loss", "warning"), work.branch(dsh, restored).turns) == ([], 1)
    for page in ("page.md", "page.html"):
        dsh.json("export", restored["snapshot"], "-o", page)
        assert "Parsing is slow." in Path(page).read_text()
    assert "is slow" in dsh("search", "Parsing").out


@pytest.mark.parametrize(
    ("recorded", "parts"),
    [
        (f"{SKILL}\n\nMend it.", (SKILL_TEXT, Text("/skill:money Mend it."))),
        (SKILL, (SKILL_TEXT, Text("/skill:money"))),
        (
            '<file name="/p/a.xml">\n<file>\n</file>\n\n</file>\n<file name="/p/b.png"></file>\nCompare.',
            (
                Text("Attached file /p/a.xml:\n<file>\n</file>\n", supplied=True),
                Text("Attached file /p/b.png", supplied=True),
                Text("Compare."),
            ),
        ),
        (
            '<file name="/p/task.md">\nDo it.\n</file>\n',
            (Text("Attached file /p/task.md:\nDo it.", supplied=True), Text("@task.md")),
        ),
        (f"Look.\n\n{HINT}", (Text("Look."), Text(HINT, supplied=True))),
        *((own, (Text(own),)) for own in (f"Explain {SKILL}", '<file name="a">', "A\n\n[B]", "[DSH-Resume] Hello")),
    ],
)
def test_what_the_user_typed_is_the_prompt_and_the_title(recorded, parts):
    session = read(chain(user(recorded)))
    (prompt,) = session.log
    (typed,) = (part.text for part in parts if not part.supplied)
    assert (prompt.role, prompt.parts, session.head.title) == ("user", parts, title_from(typed))


def test_an_extension_message_is_the_request_only_if_it_starts_the_first_run():
    session = read(chain(hidden("Welcome."), system(), hidden("Goal: pass."), assistant("ok"), system(), hidden("On.")))
    assert [role for role, _ in context_texts(session)] == ["context", "user", "assistant", "context"]
    assert session.head.title == "Goal: pass."


def test_a_copy_has_the_same_prompts_and_still_stands_for_its_origin(dsh):
    records = (
        system(rule="Be fair."),
        hidden("Goal: pass."),
        assistant("ok"),
        user(SKILL),
        hidden("Due."),
        assistant("ok"),
    )
    restored, _ = switch(dsh, "pi", *records)
    copy = work.branch(dsh, restored)
    assert [node.text for node in copy.context() if node.role == "user"] == ["Goal: pass.", "/skill:money"]
    assert shared_length(copy)
    assert '"role":"system"' not in Path(restored["path"]).read_text()


def test_a_copy_from_before_prompts_were_taken_apart_still_stands_for_its_origin():
    digest = ContentDigest()
    digest.add(read(chain(user("x"))).log[0].with_parts([Text(SKILL), Text("shown")]))
    origin = {"adapter": "pi", "session_id": "s", "snapshot": "s", "leaf": "e", "digest": digest.hex()}
    notice = hidden("[DSH-Resume] This session was moved here.") | {"display": True}
    copied = user(SKILL), hidden("hidden"), hidden("shown") | {"display": True}, notice
    first, last = {"type": "custom", "customType": "dsh-resume.origin", "data": origin}, {"type": "session_info"}
    session = read(chain(first, *copied, last, user(SKILL)))
    assert shared_length(branch_of(session)) == 5
    assert context_texts(session)[-1] == ("user", "/skill:money")


def test_only_the_current_additions_to_the_system_prompt_travel_also_past_a_compaction():
    first = system("Be brief.", preamble="pi's own", rule="Old rule.", mood="Be calm.", mode="Read only.")
    summary = {"type": "compaction", "summary": "S", "firstKeptEntryId": "e4"}
    session = read(chain(first, user("one"), system(rule="New rule.", mode=None), user("two"), summary))
    sent = [words.rpartition("\n")[2] for _, words in context_texts(session)]
    assert (sent, kinds(session)) == (["S", "Be brief.", "Be calm.", "New rule.", "two"], [])


@pytest.mark.parametrize("role", ["branchSummary", "compactionSummary"])
def test_a_summary_that_is_stored_as_a_message_travels(role):
    ((_, words),) = context_texts(read(chain(message(role, summary="It leaked."))))
    assert words.endswith("It leaked.")


def test_bookkeeping_gives_no_note():
    private = message("bashExecution", command="ls", excludeFromContext=True)
    types = ("model_change", "thinking_level_change", "label", "session_info", "custom", "usage")
    records = system(), user("go"), private, {"type": "branch_summary", "summary": ""}, *({"type": t} for t in types)
    assert kinds(read(chain(*records))) == []


@pytest.mark.parametrize(
    ("record", "kind"),
    [
        ({"type": "goal", "text": "Pass."}, "record-unknown"),
        (message("operator", "Pass."), "record-unknown"),
        ({"type": "context_edit", "targetId": "e3", "replacement": {"content": [{"type": "new"}]}}, "record-unknown"),
        ({"type": "message", "message": {"role": "user", "body": "Pass."}}, "record-skipped"),
        ({"type": "custom_message", "body": "Pass."}, "record-skipped"),
        (message("user", [{"type": "text", "value": "Pass."}]), "content-dropped"),
    ],
)
def test_what_is_not_understood_is_a_loss(dsh, record, kind):
    restored, _ = switch(dsh, "cc", user("go"), assistant(call("c", command="ls")), result("c", "a"), record)
    assert levels(restored, "loss") == [kind]


def test_an_unknown_record_on_an_abandoned_branch_is_a_warning():
    records = user("one"), assistant("1"), user("two"), {"type": "goal"}, user("again") | {"parentId": "e2"}
    assert [(note.kind, note.level) for note in read(chain(*records)).head.notes] == [("record-unknown", "warning")]


@pytest.mark.parametrize("orphan", [{"type": "session_info"}, {"type": "custom"}, assistant("more")])
def test_a_lost_parent_link_is_damage_and_is_joined_back_on(dsh, orphan):
    records = system(), user("First."), assistant("1"), orphan | {"parentId": None}, user("Second."), assistant("2")
    restored, sent = switch(dsh, "cc", *records)
    assert ("First." in sent, levels(restored, "warning")) == (True, ["gap-bridged"])
    assert "would silently lose 2 of" in dsh("doctor", "--session", stored(dsh, *records)).out


@pytest.mark.parametrize("root", [system(), user("Again."), {"type": "label"}])
def test_a_rewind_to_the_very_start_stays_one(root):
    session = read(chain(user("First."), assistant("1"), root | {"parentId": None}, user("Second.")))
    assert ("user", "First.") not in context_texts(session)


def test_files_skills_and_servers_are_recorded():
    def instructions(*paths):
        return system(project_context="\n".join(f'<project_instructions path="{path}">\nx' for path in paths))

    reads = call("a", "read", path="/s/skills/taxes/SKILL.md"), call("b", "read", path="/p/docs/SKILL.md")
    script = result("c", "7", nestedCalls={"calls": [{"name": "bash"}, {"name": "mcp__stock__look"}]})
    session = read(chain(instructions("/a"), user(SKILL), assistant(*reads), script, instructions("/b")))
    assert [item for node in session.log for item in node.working_context] == [
        ContextItem("instructions", "/a"),
        ContextItem("skill", "money"),
        ContextItem("skill", "taxes"),
        ContextItem("mcp", "stock"),
        ContextItem("instructions", "/a", active=False),
        ContextItem("instructions", "/b"),
    ]


@pytest.mark.parametrize("ended", [False, True])
def test_plan_mode_travels_while_it_is_on(dsh, ended):
    planning = user("Rename it."), hidden("[PLAN MODE ACTIVE] Only look.", "plan-mode-context"), assistant("A plan.")
    records = (*planning, plan_state(False)) if ended else planning
    _, sent = switch(dsh, "cc", *records)
    assert ("Plan mode was on" in sent, "Only look." in sent) == (not ended, False)
    restored, _ = switch(dsh, "pi", *records)
    written = entries(Path(restored["path"]).read_bytes())
    states = [entry["data"] for entry in written if entry.get("customType") == "plan-mode"]
    assert states == ([] if ended else [{"enabled": True}])


@pytest.mark.parametrize(
    ("api", "signature", "error", "is_kept"),
    [
        ("anthropic-messages", "short", None, True),
        ("openai-completions", None, "429 rate limit", True),
        ("openai-responses", '{"type": "reasoning"}', None, True),
        ("openai-responses", '{"type": "reas', None, False),
        ("anthropic-messages", "c2lnREDACTED", None, False),
        ("anthropic-messages", "c2ln", "400 messages.1.content.0: Invalid `signature` in `thinking` block", False),
        ("openai-responses", "{}", "400 Invalid 'input[2].content': array too long.", False),
        ("openai-responses", "{}", "400 The encrypted content gAAA...bc== could not be verified.", False),
    ],
)
def test_pi_gets_its_thinking_back_unless_it_is_damaged_or_refused(dsh, api, signature, error, is_kept):
    put(dsh.home / ".pi/agent/settings.json", {"defaultProvider": "another", "defaultModel": "x"})
    records = [user("go"), assistant(THINKING | {"thinkingSignature": signature}, "Done.", api=api), user("more")]
    if error:
        records.append(assistant(stopReason="error", errorMessage=error))
    restored = dsh.json("repair", "--session", stored(dsh, *records))
    written = Path(restored["path"]).read_bytes()
    assert (b"Let me see." in written, levels(restored, "loss")) == (is_kept, [] if is_kept else ["reasoning-dropped"])
    assert read(written).head.environment.model == "m1"


@pytest.mark.parametrize("path", shared_files("agents/pi/**/*.jsonl", "corpus/pi/*/*.jsonl", "cases/pi-*"))
def test_a_recorded_session_moves_with_nothing_unknown_and_no_warning(dsh, path):
    options = "--cwd", dsh.project, "--max-tokens", 2_000_000, "--dry-run"
    restored = dsh.json("switch", "cc", "--session", path, *options)
    expected = {"reasoning-dropped", "drift-files"}  # The project's files are not here.
    if any(name in path.name for name in ("killed", "019e44d4-6ecf", "before-compaction")):
        expected.add("call-closed")  # These really have a call without a result.
    assert set(levels(restored, "loss", "warning")) <= expected
