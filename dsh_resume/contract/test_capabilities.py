"""Tests that what an adapter declares that it can write is read back."""

import pytest

from dsh_resume.contract.bench import Bench
from dsh_resume.contract.samples import IMAGE, actions, calls, chat, messages, node, result, results
from dsh_resume.ir import Read, Run, ToolCall, text_of

pytestmark = pytest.mark.needs("write")


@pytest.mark.needs("images")
def test_a_pasted_image_comes_back(bench: Bench) -> None:
    context = bench.context(bench.write([node("user", "Look", IMAGE), node("assistant", "A dot")]))
    assert [message.role for message in context if IMAGE in message.parts] == ["user"]


@pytest.mark.needs("images", "tools")
def test_an_image_in_a_result_comes_back(bench: Bench) -> None:
    call = ToolCall("call_1", "view", {}, Read(str(bench.project / "dot.png"), image=True))
    context = bench.context(bench.write([node("user", "Look"), node("assistant", call), result(call.id, IMAGE)]))
    assert [IMAGE in answer.content for answer in results(context)] == [True]


@pytest.mark.needs("tools")
def test_parallel_calls_come_back_with_their_results(bench: Bench) -> None:
    unknown, failing = ToolCall("call_1", "look_up", {"key": ["é", 1]}), ToolCall("call_2", "sh", {}, Run("make"))
    nodes = [node("user", "Go"), node("assistant", "Both at once", unknown, failing)]
    nodes += [result(unknown.id, "Found it"), result(failing.id, "No rule", is_error=True), node("assistant", "Done")]
    context = bench.context(bench.write(nodes))
    assert messages(context) == messages(nodes)
    first, second = calls(context)
    assert (first.name, first.arguments) == (unknown.name, unknown.arguments)
    answers = {answer.call_id: answer for answer in results(context)}
    for call, text, is_error in ((first, "Found it", False), (second, "No rule", True)):
        assert text in text_of(answers[call.id].content)
        assert answers[call.id].is_error == is_error


@pytest.mark.needs("tools")
def test_an_expressed_action_reads_back_as_the_same_call(bench: Bench) -> None:
    """A tool's defaults may add to an action, so the two are compared by the calls that they become."""
    target = bench.adapter.target(bench.project, bench.runtime.now())
    expressed = [call for action in actions(bench.project) if (call := bench.adapter.express(action, target))]
    nodes = [node("user", "Go")]
    for number, action in enumerate(actions(bench.project)):
        if bench.adapter.express(action, target):
            nodes += [node("assistant", ToolCall(f"call_{number}", "tool", {}, action)), result(f"call_{number}", "OK")]
    context = bench.context(bench.write(nodes))
    read_back = calls(context)
    assert [(call.name, call.arguments) for call in read_back] == expressed
    scripted = {answer.call_id: answer.nested[0].call for answer in results(context) if len(answer.nested) == 1}
    read_actions = [
        scripted.get(call.id, call).action for call in read_back
    ]  # A script's action is its one inner call's.
    assert [bench.adapter.express(action, target) if action else None for action in read_actions] == expressed


@pytest.mark.needs("compaction")
def test_a_compaction_replaces_what_came_before(bench: Bench) -> None:
    after = [node("user", "And now?"), node("assistant", "Now this")]
    restored = bench.write([*chat(), node("compaction", "Three questions were answered."), *after])
    summary, *rest = messages(bench.context(restored))
    assert summary[0] == "compaction"
    assert "Three questions were answered." in summary[1]
    assert rest == messages(after)
    assert set(messages(chat())) <= set(messages(bench.read(bench.find(restored)).log))
