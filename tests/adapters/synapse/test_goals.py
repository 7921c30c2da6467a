"""A goal is in the messages that start its turns, and in a table beside the list of sessions."""

import pytest

from dsh_resume.ir import branch_of
from dsh_resume.sdk import Setup
from dsh_synapse import Synapse
from tests.adapters.synapse.test_accounting import moved
from tests.adapters.synapse.test_commands import capture, restored, sql
from tests.adapters.synapse.threads import Thread, calling, result

HEADER = "[Mid-run user guidance]\nThe user is steering it.\n\n"


def continuation(objective):
    tagged = f"<objective>\n{objective}\n</objective>"
    return f"[goal continuation]\n继续推进当前长程目标。\n{tagged}\nRULES 最终消耗的 token 数\uff09。\n"


def edited(objective):
    tagged = f"<untrusted_objective>\n{objective}\n</untrusted_objective>"
    return f"当前长程目标的目标文本。\n{tagged}\nRULES 不要调用 update_goal。"


def set_goal(thread, objective, status="active", title="Sailing"):
    sql(
        thread.path.with_name("sessions.sqlite"),
        "CREATE TABLE IF NOT EXISTS sessions (thread_id PRIMARY KEY, title, model, created_at, updated_at)",
        "CREATE TABLE IF NOT EXISTS thread_goals (thread_id PRIMARY KEY, goal_id, objective, status, token_budget,"
        " tokens_used, created_at_ms, updated_at_ms)",
        f"REPLACE INTO sessions (thread_id, title) VALUES ('{thread.name}', '{title}')",
        f"REPLACE INTO thread_goals VALUES ('{thread.name}', 'g', '{objective}', '{status}', 500, 20, 0, 0)",
    )


def goal_of(thread):
    query = f"SELECT objective, status, token_budget, tokens_used FROM thread_goals WHERE thread_id = '{thread.name}'"
    return sql(thread.path.with_name("sessions.sqlite"), query)


def prompts(thread):
    return [node.text for node in thread.context() if node.role == "user"]


@pytest.fixture
def thread(dsh):
    return Thread.of(dsh.project)


def test_a_goal_is_the_first_prompt_and_the_title_and_its_continuations_are_no_turns(dsh, thread):
    thread.chat(continuation("Sail\nfar"), "Under way.", continuation("Sail\nfar"), "Still sailing.")
    set_goal(thread, "Sail\nfar", "complete", title="[goal continuation] 继续")
    snapshot, (text, losses) = capture(dsh, thread), moved(dsh, thread)
    assert (snapshot["title"], snapshot["turns"]) == ("/goal Sail far", 1)
    assert dsh.json("sessions", "--adapter", "synapse")[0]["title"] == "/goal Sail far"
    assert (text.count("Sail\\nfar"), "RULES" in text, losses) == (2, False, set())
    assert restored(dsh, thread).channels()["messages"][0]["content"] == continuation("Sail\nfar")


def test_guidance_that_is_queued_with_a_goal_is_still_typed(thread):
    notes = f"Multiple notes (in order):\n1. {continuation('Sail')}2. Reef first.\n3. {edited('Row')}"
    thread.chat(continuation("Sail"), "Aye.", HEADER + notes)
    assert prompts(thread) == ["/goal Sail", "2. Reef first.\n\n\n/goal edit Row"]


def test_a_goal_that_the_model_set_was_not_typed(thread):
    thread.chat("Make it a goal.").add(calling("a", name="create_goal", objective="Sail"), result("a", "ok"))
    assert prompts(thread.chat(continuation("Sail"))) == ["Make it a goal."]


def test_a_template_that_is_not_known_travels_whole(thread):
    text = continuation("Sail").replace("最终", "")
    assert prompts(thread.chat(text)) == [text]


def test_an_unfinished_goal_travels_though_no_message_has_it(dsh, thread):
    set_goal(thread.chat("one", "two"), "Chart the bay", "paused")
    adapter = Synapse(Setup(dsh.home))
    before = list(adapter.locate(dsh.project))
    set_goal(thread, "Chart the sound", "paused")
    assert list(adapter.locate(dsh.project)) != before  # The daemon sees that the thread has changed.
    assert "which is paused]\\nChart the sound" in moved(dsh, thread)[0]
    assert branch_of(thread.read()).turns == 1
    set_goal(thread, "Chart the sound", "complete")
    assert thread.context_texts() == ["one", "two"]


@pytest.mark.posix("Windows does not tell who has a database open, so no thread is repaired in place or removed")
def test_a_restored_thread_has_the_goal_paused_and_is_told_once(dsh, thread):
    set_goal(thread.chat("one", "two"), "Sail")
    outcome = dsh.json("restore", capture(dsh, thread)["id"])
    copy = Thread(thread.path, outcome["session_id"])
    assert goal_of(copy) == [("Sail", "paused", 500, 20)]
    assert "goal-paused" in [note["kind"] for note in outcome["notes"]]
    assert copy.context_texts() == thread.context_texts()
    dsh.json("tidy", "--yes")
    assert (goal_of(copy), goal_of(thread)) == ([], [("Sail", "active", 500, 20)])


def test_an_earlier_turn_does_not_get_a_later_goal(dsh, thread):
    set_goal(thread.chat("one", "two", "three", "four"), "Sail")
    copy = restored(dsh, thread, "--turn", "1")
    assert (goal_of(copy), copy.context_texts()) == ([], ["one", "two"])


def test_a_list_that_cannot_be_read_is_reported(thread):
    thread.chat("one").path.with_name("sessions.sqlite").write_text("not a database")
    assert [(note.level, "goal" in note.message) for note in thread.read().head.notes] == [("warning", True)]
