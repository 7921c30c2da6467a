"""What a user, an app, a hook or a tool gave the model travels, and only Codex's own boilerplate does not."""

import json

import pytest

from dsh_resume.ir import Image, Run, Text, branch_of, turns_of
from tests.adapters.codex import rollouts as r
from tests.adapters.codex.rollouts import call, compacted, event, item, labelled, output, say, script, script_output
from tests.transcript_view.texts import PNG

GOAL = item("function_call_output", name="goal_objective", namespace="agent", output="Dry the nets")
SET_GOAL = '<codex_internal_context source="user_goal">\nUser set the goal: {}\n</codex_internal_context>'
OLD_GOAL = (
    '<codex_internal_context source="goal">Go on.<objective>\nDry the nets\n</objective></codex_internal_context>'
)
SKILL = "<skill>\n<name>knots</name>\n<path>/s/SKILL.md</path>\nMARK\n</skill>"
DELEGATION = "<codex_delegation><source_thread_id>t</source_thread_id><input>MARK</input></codex_delegation>"
RUNNING = "Wall time: 1 seconds\nProcess running with session ID 7\nOutput:\n"
EXITED = "Wall time: 1 seconds\nProcess exited with code 0\nOutput:\n"


def restored(dsh, records, agent="pi"):
    """Return the notes of a restore, and all that it wrote."""
    result = dsh.json("switch", agent, "--session", r.rollout(dsh.home, *records, cwd=str(dsh.project)))
    with open(result["path"]) as file:  # noqa: PTH123
        return result["notes"], file.read()


def losses(notes):
    return [note["kind"] for note in notes if note["level"] == "loss"]


def prompts(session):
    return [session.log[turn.prompt].text for turn in turns_of(session)]


def active(session):
    items = {(each.kind, each.name): each for node in branch_of(session).history() for each in node.working_context}
    return [(each.kind, each.about or each.name) for each in items.values() if each.active]


@pytest.mark.parametrize("agent", ["pi", "codex"])
@pytest.mark.parametrize("place", [lambda record: record, compacted], ids=["plain", "compacted"])
@pytest.mark.parametrize(
    "record",
    [
        say("user", SKILL),
        say("user", '<hook_prompt hook_run_id="stop:1">MARK</hook_prompt>'),
        say("user", "<new_reminder>MARK</new_reminder>"),
        say("user", r.SETUP_TEXT, SKILL),
        say("developer", "MARK"),
        say("developer", "<app-context>Anything goes.</app-context>\nMARK"),
        labelled("developer", "hooks.additional_context", "MARK"),
        labelled("user", "new.kind", "MARK"),
        labelled("user", "user.text", DELEGATION),
        labelled("user", "user.heartbeat", "<heartbeat><instructions>MARK</instructions></heartbeat>"),
        item("function_call_output", name="send_message_to_thread", output=DELEGATION),
        item("function_call_output", name="tab", output=[{"type": "input_text", "text": "MARK"}]),
    ],
)
def test_context_travels_and_makes_no_turn(dsh, record, place, agent):
    records = [place(record), say("user", "Hello"), say("assistant", "Hi")]
    session = r.read(dsh.home, *records)
    assert (session.head.title, prompts(session), session.head.notes) == ("Hello", ["Hello"], ())
    notes, written = restored(dsh, records, agent)
    assert (losses(notes), "MARK" in written) == ([], True)
    assert [text for text in ("Anything goes", "sandbox_mode", '"developer"') if text in written] == []


@pytest.mark.parametrize(
    "text",
    [
        "<task>Count the nets</task>",
        "<environment_context> is a tag, but what is it for?",
        "<skill> or talent?",
        "Why does it say\n## My request for Codex:\nhere?",
        "[DSH-Resume] is a marker",
    ],
)
def test_a_prompt_that_only_resembles_context_is_a_prompt(tmp_path, text):
    assert prompts(r.read(tmp_path, say("user", text))) == [text]


@pytest.mark.parametrize(
    "text",
    [
        "# Context from my IDE setup:\n\n## Active file: MARK\n\n## My request for Codex:\nRound it.\n",
        "\n# Files mentioned by the user:\r\n\r\n## MARK: /a\r\n\r\n## My request:\r\nRound it.",
        '<in-app-browser-context source="ui">MARK</in-app-browser-context>\n## My request:\nRound it.',
        '<{0}>[{{"question":"MARK","answer":"Round it."}}]</{0}>'.format("send_user_message_question_reply"),
    ],
)
def test_what_an_editor_puts_before_a_request_travels_but_is_no_title(dsh, text):
    assert r.read(dsh.home, say("user", text)).head.title == "Round it."
    _, written = restored(dsh, [say("user", text)])
    assert "MARK" in written


@pytest.mark.parametrize(
    "records",
    [
        [GOAL],
        [labelled("user", "user.goal", SET_GOAL.format('"Dry the nets"')), GOAL],
        [labelled("user", "user.goal.omitted", SET_GOAL.format("[too long].")), GOAL],
        [say("user", OLD_GOAL), say("assistant", "Begun"), say("user", OLD_GOAL)],
    ],
)
def test_a_goal_is_one_prompt_and_the_title_and_no_damage(dsh, records):
    path = r.rollout(dsh.home, *records, say("assistant", "Done"), cwd=str(dsh.project))
    session = r.load(dsh.home, path)
    assert (session.head.title, prompts(session)) == ("Dry the nets", ["Dry the nets"])
    assert dsh("doctor", "--session", path).code == 0
    _, written = restored(dsh, records)
    assert ("Dry the nets" in written, "Go on." in written, "earlier tool call" in written) == (True, False, False)


def test_a_goal_that_the_model_set_is_no_prompt(tmp_path):
    made = [call("c", "create_goal", objective="Dry the nets"), output("c", "{}")]
    assert prompts(r.read(tmp_path, say("user", "Hello"), *made, GOAL)) == ["Hello"]


def test_a_rollback_counts_the_turns_that_codex_counts(tmp_path):
    turns = [say("user", "One"), say("user", DELEGATION), say("user", OLD_GOAL)]
    session = r.read(tmp_path, *turns, event("thread_rolled_back", num_turns=1))
    assert r.context_texts(session) == [("user", "One")]


def test_a_review_is_a_turn_and_its_report_travels(dsh):
    report = say("user", "<user_action><action>review</action><results>MARK</results></user_action>")
    records = [event("entered_review_mode", user_facing_hint="current changes"), report]
    assert prompts(r.read(dsh.home, *records)) == ["/review current changes"]
    assert "MARK" in restored(dsh, records)[1]


def test_a_generated_image_and_its_prompt_travel_and_are_on_the_page(dsh):
    drawing = item("image_generation_call", revised_prompt="A blue square", result=PNG)
    assert r.read(dsh.home, drawing).log[0].parts[-1] == Image("image/png", PNG)
    notes, written = restored(dsh, [say("user", "Draw"), drawing])
    assert (losses(notes), "A blue square" in written, PNG in written) == ([], True, True)
    dsh.json("export", "latest", "-o", "page.html")
    page = (dsh.project / "page.html").read_text()
    assert ("A blue square" in page, PNG in page) == (True, True)


def test_what_the_model_says_inside_a_call_travels(dsh):
    plan = call("c", "update_plan", explanation="MARK", plan=[{"step": "a", "status": "pending"}])
    assert "MARK" in restored(dsh, [say("user", "Plan"), plan, output("c", "Plan updated")])[1]


def test_a_message_between_agents_in_its_own_line_travels(tmp_path):
    line = {"type": "inter_agent_communication", "payload": {"author": "scout", "content": "Nine gulls"}}
    assert r.read(tmp_path, line).log[0].parts == (Text("[A message from the agent scout]\nNine gulls", supplied=True),)


@pytest.mark.parametrize("agent", ["pi", "codex"])
@pytest.mark.parametrize(
    ("record", "kind"),
    [
        ({"type": "response_item_v2", "payload": {}}, "record-unknown"),
        ({"payload": {"instructions": "x"}}, "record-unknown"),
        (item("message_v2"), "record-unknown"),
        (event("thread_rolled_back_v2"), "record-unknown"),
        (compacted(item("message_v2")), "record-unknown"),
        (item("message", role="user", content=[{"type": "input_film"}]), "content-dropped"),
        (item("message", role="user", words="Lost"), "record-skipped"),
        (event("thread_rolled_back", num_turns=[]), "record-skipped"),
    ],
)
def test_what_is_not_understood_is_a_loss(dsh, record, kind, agent):
    assert kind in losses(restored(dsh, [say("user", "Hello"), record], agent)[0])


def test_an_unknown_record_in_an_undone_turn_is_only_a_warning(tmp_path):
    undone = [say("user", "Two"), {"type": "novelty"}, event("thread_rolled_back", num_turns=1)]
    (note,) = r.read(tmp_path, say("user", "One"), *undone).head.notes
    assert (note.kind, note.level, note.data["which"]) == ("record-unknown", "warning", ["novelty"])


def test_text_in_an_unknown_block_is_rewritten_since_codex_would_skip_its_message(dsh):
    _, written = restored(dsh, [item("message", role="user", content=[{"type": "words", "text": "Hello"}])], "codex")
    assert '{"type":"input_text","text":"Hello"}' in written


def mode(name):
    return event("task_started", collaboration_mode_kind=name)


def finished(code):
    return event("exec_command_end", call_id="c", process_id="7", exit_code=code)


STARTED = [call("c", "exec_command", cmd="serve"), output("c", RUNNING)]
SCRIPTED = [
    script("s", "text(await tools.exec_command({cmd: 'serve'}))"),
    script_output("s", '{"wall_time_seconds":1.0,"session_id":7}'),
]
SPAWNED = [call("a", "spawn_agent", message="Count"), output("a", json.dumps({"task_name": "gulls"}))]
REPORT = item("agent_message", author="gulls", content=[{"text": "Message Type: FINAL_ANSWER\nNine"}])


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([mode("plan")], [("plan-mode", "")]),
        ([mode("plan"), mode("default")], []),
        (
            [mode("plan"), say("user", "Do"), mode("default"), event("thread_rolled_back", num_turns=1)],
            [("plan-mode", "")],
        ),
        (STARTED, [("job", "serve")]),
        ([*STARTED, finished(-1)], [("job", "serve")]),
        ([*STARTED, finished(0)], []),
        ([STARTED[0], finished(0), STARTED[1]], []),
        ([*STARTED, call("p", "write_stdin", session_id=7), output("p", RUNNING)], [("job", "serve")]),
        ([*STARTED, call("p", "write_stdin", session_id=7), output("p", EXITED)], []),
        ([call("c", "exec_command", cmd="cat log"), output("c", EXITED + RUNNING)], []),
        (SCRIPTED, [("job", "serve")]),
        (
            [
                *SCRIPTED,
                script("p", "text(await tools.write_stdin({session_id: 7}))"),
                script_output("p", '{"exit_code":0}'),
            ],
            [],
        ),
        (SPAWNED, [("job", "the subagent gulls")]),
        ([*SPAWNED, REPORT], []),
        (
            [*SPAWNED, REPORT, call("f", "followup_task", target="gulls"), output("f", "{}")],
            [("job", "the subagent gulls")],
        ),
        ([say("user", SKILL)], [("skill", "knots")]),
        ([call("c", "exec_command", cmd="sed -n 1,99p ~/.codex/skills/knots/SKILL.md")], [("skill", "knots")]),
        ([script("s", "await tools.mcp__tides__high_water({})")], [("mcp", "tides")]),
    ],
)
def test_the_working_context_is_what_is_still_at_work(tmp_path, records, expected):
    assert active(r.read(tmp_path, say("user", "Hello"), *records)) == expected


@pytest.mark.parametrize(
    "source",
    [
        'text(await tools.exec_command({"cmd": "dsh switch pi"}));',
        '// @exec: {}\nconst r = await tools.exec_command({cmd: "dsh switch pi"}); if (r) text(r.output ?? "");',
        "const cmd = 'dsh switch pi'; text(await tools.exec_command({cmd, yield_time_ms: 9}))",
    ],
)
def test_a_script_that_only_moves_the_session_is_closed_as_done(dsh, source):
    records = [say("user", "Move"), script("s", source)]
    assert r.read(dsh.home, *records).log[1].calls[0].action == Run("dsh switch pi")
    notes, written = restored(dsh, records)
    assert ("call-closed" in [note["kind"] for note in notes], "it is done" in written) == (False, True)
