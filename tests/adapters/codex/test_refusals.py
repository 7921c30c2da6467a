"""A restore into Codex sends what Codex would, unless the provider is known to refuse it."""

from pathlib import Path

import pytest

from tests.adapters.codex import rollouts as r
from tests.adapters.codex.rollouts import compacted, event, item, say

PLAIN = item("reasoning", summary=[], content=[{"type": "reasoning_text", "text": "MARK"}])
SEALED = item("reasoning", summary=[], encrypted_content="MARK")
RELAY = 'openai_base_url = "http://127.0.0.1:9/v1"'
ACME = 'model_provider = "acme"'


def thread(dsh, config, record, error=None):
    r.codex(dsh.home, config)
    records = [say("user", "One"), record, say("assistant", "Two")]
    if error:
        records += [say("user", "Three"), event("task_complete", error={"message": error})]
    return r.rollout(dsh.home, *records, cwd=str(dsh.project), model_provider="acme" if config == ACME else "openai")


def kinds(result):
    return {note["kind"] for note in result["notes"]} - {"agent-missing"}


def text(result):
    return Path(result["path"]).read_text()


@pytest.mark.parametrize(("config", "record"), [(ACME, PLAIN), (RELAY, PLAIN), (RELAY, SEALED), ("", SEALED)])
def test_reasoning_goes_back_to_the_provider_that_wrote_it(dsh, config, record):
    path = thread(dsh, config, record)
    assert dsh("doctor", "--session", path).code == 0
    result = dsh.json("switch", "codex", "--session", path, "--strict")
    assert "MARK" in text(result)


@pytest.mark.parametrize(
    ("config", "record", "error"),
    [
        ("", PLAIN, None),
        (RELAY, PLAIN, "Invalid 'input[3].content': array too long."),
        (ACME, PLAIN, "400 array_above_max_length at input[3].content"),
        (ACME, item("reasoning", id="rs_1", summary=[{"text": "MARK"}]), "Item with id 'rs_1' not found."),
        ("", SEALED, "The encrypted content for item rs_1 could not be verified."),
    ],
)
def test_a_repair_removes_refused_reasoning_with_a_note(dsh, config, record, error):
    path = thread(dsh, config, record, error)
    assert "content-refused" in dsh("doctor", "--session", path, "--json").out
    result = dsh.json("repair", "--session", path)
    assert (result["state"], "reasoning-dropped" in kinds(result), "MARK" in text(result)) == ("damaged", True, False)
    assert dsh("doctor", "--session", result["path"]).code == 0


def test_a_refused_compaction_gives_way_to_what_it_replaced(dsh):
    path = thread(dsh, "", compacted(item("compaction", encrypted_content="MARK")), "invalid_encrypted_content")
    result = dsh.json("repair", "--session", path)
    assert kinds(result) == {"content-refused"}
    assert [text for _, text in r.context_texts(r.load(dsh.home, Path(result["path"])))][:3] == ["One", "Two", "Three"]


def test_a_refused_goal_becomes_a_message(dsh):
    goal = item("function_call_output", name="goal_objective", output="MARK")
    result = dsh.json("repair", "--session", thread(dsh, ACME, goal, "input: missing field `call_id`"))
    assert (result["state"], kinds(result)) == ("damaged", {"content-refused"})
    assert ("MARK" in text(result), "function_call_output" in text(result)) == (True, False)


def test_a_repair_that_removes_nothing_says_so(dsh):
    path = thread(dsh, "", SEALED, "400 Bad Request")
    result = dsh.json("repair", "--session", path)
    assert (kinds(result), "MARK" in text(result)) == ({"nothing-removed"}, True)
    assert "--strip-thinking" in dsh("repair", "--session", path).out
    assert kinds(dsh.json("repair", "--session", path, "--strip-thinking")) == {"thinking-stripped"}
