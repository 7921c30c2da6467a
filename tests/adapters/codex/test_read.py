import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_resume.ir import Opaque, Reasoning, Run, Text, Usage, branch_of, text_of
from tests.adapters.codex import rollouts as r
from tests.adapters.codex.rollouts import call, event, item, output, ran, say, script, script_output

HEADER = "Chunk ID: 1\nWall time: 0.1 seconds\nProcess exited with code {}\nOutput:\n"


def test_injected_text_is_no_prompt_and_setup_is_never_reused(tmp_path):
    session = r.read(
        tmp_path,
        say("developer", r.PERMISSIONS),
        say("user", r.SETUP_TEXT),
        say("user", "hello"),
        say("user", "<turn_aborted>x</turn_aborted>"),
        say("user", "<user_shell_command>ls</user_shell_command>"),
    )
    assert [(node.role, bool(node.text), bool(node.native)) for node in session.log] == [
        ("context", False, False),
        ("context", False, False),
        ("user", True, True),
        ("context", False, True),
        ("context", True, True),
    ]
    assert session.head.title == "hello"


def test_a_label_outranks_the_opening_text(tmp_path):
    labels = {"internal_chat_message_metadata_passthrough": {"content_item_kinds": ["user.text", "new.kind"]}}
    assert r.context_texts(r.read(tmp_path, say("user", r.SETUP_TEXT, "added", **labels))) == [("user", r.SETUP_TEXT)]


@pytest.mark.parametrize(
    ("text", "transferred", "failed", "code"),
    [
        (HEADER.format(0) + "ok", "ok", False, 0),
        (HEADER.format(2) + "no", HEADER.format(2) + "no", True, 2),
        ("Command: sh -c 'a\nb'\n" + HEADER.format(0) + "ok", "ok", False, 0),
        ('{"output":"ok","metadata":{"exit_code":0}}', "ok", False, 0),
        ("Wall time: 2 seconds\naborted by user", "Wall time: 2 seconds\naborted by user", True, None),
        ("It printed Exit code: 1", "It printed Exit code: 1", False, None),
    ],
)
def test_an_output_tells_how_the_call_went(tmp_path, text, transferred, failed, code):
    (result,) = r.results(r.read(tmp_path, call("c", "exec_command", cmd="x"), output("c", text)))
    assert (text_of(result.content), result.is_error, result.exit_code) == (transferred, failed, code)


def test_reasoning_is_signed_by_the_provider_and_a_search_is_opaque(tmp_path):
    thought = item("reasoning", summary=[{"text": "hm"}], encrypted_content="x")
    session = r.read(tmp_path, thought, item("reasoning", summary=[]), item("web_search_call", action={"query": "q"}))
    parts = [node.parts[0] for node in session.log]
    assert parts == [Reasoning("hm", "acme"), Reasoning(), Opaque("web_search_call", "[web search: q]")]


def test_a_rollback_leaves_a_dead_branch(tmp_path):
    turns = [say("user", "one"), say("assistant", "1"), say("user", "oops"), say("assistant", "2")]
    session = r.read(tmp_path, *turns, event("thread_rolled_back", num_turns=1))
    assert r.context_texts(session) == [("user", "one"), ("assistant", "1")]
    assert len(session.log) == 4


def test_a_sealed_compaction_can_be_undone(tmp_path):
    history = [say("user", "one")["payload"], {"type": "compaction", "encrypted_content": "x"}]
    compacted = {"type": "compacted", "payload": {"message": "", "replacement_history": history}}
    session = r.read(tmp_path, say("user", "one"), say("assistant", "1"), compacted)
    assert [(node.role, node.sealed_by) for node in r.context(session)] == [("compaction", "acme")]
    assert [node.text for node in branch_of(session, undo=lambda node: node.sealed_by).context()] == ["one", "1"]


def test_an_old_compaction_keeps_the_prompts(tmp_path):
    compacted = {"type": "compacted", "payload": {"message": "so far"}}
    assert r.context_texts(r.read(tmp_path, say("user", "one"), say("assistant", "1"), compacted)) == [
        ("compaction", "one\n\nso far")
    ]


def test_usage_counts_once_and_a_failure_is_no_message(tmp_path):
    tokens = {"input_tokens": 10, "cached_input_tokens": 4, "output_tokens": 2}
    count = event("token_count", info={"total_token_usage": tokens, "last_token_usage": tokens})
    session = r.read(tmp_path, say("user", "hi"), count, count, event("task_complete", error={"message": "limit"}))
    assert [(node.usage, node.error) for node in session.log][1:] == [(Usage(6, 2, 4), None), (None, "limit")]
    assert r.context_texts(session) == [("user", "hi")]


def steps(result):
    return [(step.call.action, text_of(step.content), step.is_error) for step in result.nested]


def test_a_script_has_the_steps_that_it_ran(tmp_path):
    loop = script("s", "for (const cmd of all) text(await tools.exec_command({cmd}))")
    (result,) = r.results(r.read(tmp_path, loop, ran("a", "A"), ran("b", "B", 1), script_output("s")))
    assert steps(result) == [(Run("a"), "A", False), (Run("b"), "B", True)]


def test_parallel_scripts_get_their_own_steps(tmp_path):
    scripts = [script(key, f"text(await tools.exec_command({{cmd: '{key}',}}))") for key in "ab"]
    session = r.read(tmp_path, *scripts, ran("b", "B"), ran("a", "A"), script_output("a"), script_output("b"))
    assert list(map(steps, r.results(session))) == [[(Run("a"), "A", False)], [(Run("b"), "B", False)]]


def test_a_script_of_one_unrecorded_call_lends_it_its_output(tmp_path):
    one = script("s", 'const cmd = "it\\"s"; text(await tools.exec_command({cmd: cmd}))')
    (result,) = r.results(r.read(tmp_path, one, script_output("s", '{"exit_code":3,"output":"no"}')))
    assert steps(result) == [(Run('it"s'), "no", True)]


def test_a_script_with_a_step_unaccounted_for_stays_whole(tmp_path):
    two = script("s", "await tools.exec_command({cmd: 'a'}); text(await tools.write_stdin({session_id: 1}))")
    (result,) = r.results(r.read(tmp_path, two, ran("a", "A"), script_output("s", "more")))
    assert (result.nested, text_of(result.content)) == ((), "more")


def test_a_bad_record_costs_only_itself(tmp_path):
    session = r.read(tmp_path, say("user", "a\ud83d"), item("message", content=5), say("assistant", "b"))
    assert r.context_texts(session) == [("user", "a\ufffd"), ("assistant", "b")]
    assert {note.kind for note in session.head.notes} == {"record-salvaged", "record-skipped"}


def test_the_bare_format_names_its_folder_in_a_message(tmp_path):
    lines = [{"id": "old", "instructions": None}, say("user", r.SETUP_TEXT)["payload"], say("user", "hi")["payload"]]
    (tmp_path / "any.txt").write_text("".join(json.dumps(line) + "\n" for line in lines))
    session = r.load(tmp_path, tmp_path / "any.txt")
    assert (session.head.session_id, session.head.environment.cwd) == ("old", "/old")
    assert r.context(session)[-1].parts == (Text("hi"),)


def test_the_remote_loses_its_credentials(tmp_path):
    session = r.read(tmp_path, git={"repository_url": "https://me:secret@example.com/a.git"})
    assert session.head.environment.git.remote == "https://example.com/a.git"


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.data())
def test_no_wrong_value_makes_reading_fail(tmp_path_factory, data):
    home = tmp_path_factory.getbasetemp() / "codex-wrong-values"
    records = [
        say("user", "first"),
        say("user", "hi"),
        call("c", "update_plan", plan=[{"step": "a", "status": "pending"}]),
        output("c", "ok"),
        script("s", "await tools.exec_command({cmd: 'a'})"),
        ran("a", "A"),
        script_output("s"),
        {"type": "compacted", "payload": {"replacement_history": [say("user", "hi")["payload"]]}},
    ]
    parent, key = data.draw(st.sampled_from([place for record in records[1:] for place in places(record)]))
    parent[key] = data.draw(st.sampled_from([None, -1, 1e300, "", "\ud83d", [], [None], {}, {"type": []}]))
    assert r.read(home, *records).log[0].text == "first"
