"""The mock models refuse what their providers refuse. Each case breaks one rule in a history that is valid."""

import base64
import copy
import json
import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.conformance import marked
from tests.conformance.mocks import MockModel, Reply, anthropic, chat, responses
from tests.conformance.mocks.server import ROUTES, read_request
from tests.conformance.request import Call

PNG = marked.png(2, 2)
ENCODED = base64.b64encode(PNG).decode()
URL = f"data:image/png;base64,{ENCODED}"

# A prompt with an image, thinking, a call, its result, and an answer.
HISTORIES = {
    anthropic: [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Look."},
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": anthropic.sign("Hm.")},
                {"type": "tool_use", "id": "c1", "name": "run", "input": {"cmd": "ls"}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "a.txt"}]},
        {"role": "assistant", "content": "Done."},
    ],
    responses: [
        {
            "role": "user",
            "content": [{"type": "input_text", "text": "Look."}, {"type": "input_image", "image_url": URL}],
        },
        {"type": "reasoning", "id": "rs_1", "summary": [{"text": "Hm."}], "encrypted_content": responses.sign("Hm.")},
        {"type": "function_call", "call_id": "c1", "name": "run", "arguments": '{"cmd": "ls"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "a.txt"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Done."}]},
    ],
    chat: [
        {
            "role": "user",
            "content": [{"type": "text", "text": "Look."}, {"type": "image_url", "image_url": {"url": URL}}],
        },
        {
            "role": "assistant",
            "reasoning_content": "Hm.",
            "tool_calls": [{"id": "c1", "function": {"name": "run", "arguments": '{"cmd": "ls"}'}}],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "a.txt"},
        {"role": "assistant", "content": "Done."},
    ],
}
TOOLS = [{"type": "function", "name": "run", "function": {"name": "run"}}]  # readable in all three dialects
TEXT = {"type": "text", "text": "Wait."}

# The history's entries by index, in a new order.
BAD_ORDERS = [
    (anthropic, [], "no messages"),
    (anthropic, [0, 1], "c1 has no result"),
    (anthropic, [0, 1, 0, 2], "c1 has no result"),
    (anthropic, [0, 2], "answers no open call"),
    (anthropic, [0, 1, 2, 1, 2], "used twice"),
    (responses, [], "no input"),
    (responses, [0, 2], "c1 has no result"),
    (responses, [0, 3, 2], "answers no open call"),
    (responses, [0, 2, 3, 2, 3], "call id c1 is used twice"),
    (responses, [0, 1, 1], "item id rs_1 is used twice"),
    (chat, [], "no messages"),
    (chat, [0, 1], "c1 has no result"),
    (chat, [0, 1, 0, 2], "c1 has no result"),
    (chat, [0, 1, 2, 2], "answers no open call"),
    (chat, [0, 1, 2, 1, 2], "used twice"),
]
# A path in the history, and its new value.
BAD_VALUES = [
    (anthropic, "0.role", "tool", "unknown role"),
    (anthropic, "0.content", [], "content is empty"),
    (anthropic, "0.content.0.text", " \n", "blank"),
    (anthropic, "0.content.0.text", "\ud83d", "lone surrogate"),
    (anthropic, "0.content.0.type", "input_text", "unknown block type"),
    (anthropic, "0.content.0.origin", "pi", "extra keys"),
    (anthropic, "0.content.1.source.media_type", "image/jpeg", "not image/jpeg"),
    (anthropic, "0.content.1.source.media_type", "image/bmp", "not supported"),
    (anthropic, "0.role", "assistant", "cannot hold image"),
    (anthropic, "1.content.0.thinking", "Edited.", "Invalid `signature`"),
    (anthropic, "1.content.0.signature", responses.sign("Hm."), "Invalid `signature`"),
    (anthropic, "1.content.0", {"type": "redacted_thinking", "data": "foreign"}, "Invalid `data`"),
    (anthropic, "3.content", HISTORIES[anthropic][1]["content"][:1], "ends in thinking"),
    (anthropic, "1.content.1.id", "call|fc", "call id"),
    (anthropic, "1.content.1.name", "mcp.tool", "tool name"),
    (anthropic, "1.content.1.input", "ls", "not an object"),
    (anthropic, "2.content", [TEXT, *HISTORIES[anthropic][2]["content"]], "do not come first"),
    (anthropic, "2.content.0", {"type": "tool_result", "tool_use_id": "c1", "is_error": True}, "must hold text"),
    (anthropic, "2.content.0.content", [{"type": "text", "text": ""}], "blank"),
    (anthropic, "2.content", ["a.txt"], "malformed"),
    (responses, "0.role", "tool", "unknown role"),
    (responses, "0.content.1.image_url", "data:image/png;base64,!", "not image/png"),
    (responses, "1.encrypted_content", None, "could not be verified"),
    (responses, "1.encrypted_content", anthropic.sign("Hm."), "could not be verified"),
    (responses, "1.content", [TEXT], "plain content"),
    (responses, "2.id", "toolu_1", "does not begin with 'fc'"),
    (responses, "2.call_id", "c" * 65, "1 to 64"),
    (responses, "2.name", "mcp.tool", "tool name"),
    (responses, "2.arguments", {"cmd": "ls"}, "not a string"),
    (responses, "3.type", "custom_tool_call_output", "c1 has no result"),
    (responses, "3.output", None, "neither a string nor a list"),
    (responses, "4.content.0.type", "input_text", "part type"),
    (chat, "0.role", "human", "unknown role"),
    (chat, "1.tool_calls.0.id", "c" * 41, "1 to 40"),
    (chat, "1.tool_calls.0.function.name", "mcp.tool", "tool name"),
    (chat, "1.tool_calls.0.function.arguments", {"cmd": "ls"}, "not a string"),
    (chat, "2.content", HISTORIES[chat][0]["content"], "cannot hold image_url"),
    (chat, "3.tool_calls", [], "empty list"),
    (chat, "3.content", None, "content is null"),
]


def short(value):
    return getattr(value, "__name__", ascii(value)).rpartition("mocks.")[2][:24]


def body(protocol, history):
    return {"input" if protocol is responses else "messages": history, "tools": TOOLS}


def refusal(protocol, history):
    return "\n".join(read_request(protocol, body(protocol, history)).problems)


@pytest.mark.parametrize("protocol", HISTORIES, ids=short)
def test_one_history_reads_the_same_in_every_dialect(protocol):
    request = read_request(protocol, body(protocol, HISTORIES[protocol]))

    assert request.problems == []
    assert (request.texts("user"), request.texts("assistant")) == (["Look."], ["Done."])
    assert [image.data for image in request.images] == [PNG]
    assert [reasoning.text for reasoning in request.reasoning] == ["Hm."]
    assert request.calls == [Call("run", {"cmd": "ls"}, "c1")]
    assert [(result.call_id, result.text) for result in request.results] == [("c1", "a.txt")]
    assert list(request.tools) == ["run"]


@pytest.mark.parametrize(("protocol", "order", "complaint"), BAD_ORDERS, ids=short)
def test_a_bad_order_is_refused(protocol, order, complaint):
    assert complaint in refusal(protocol, [HISTORIES[protocol][index] for index in order])


@pytest.mark.parametrize(("protocol", "path", "value", "complaint"), BAD_VALUES, ids=short)
def test_a_bad_value_is_refused(protocol, path, value, complaint):
    history = place = copy.deepcopy(HISTORIES[protocol])
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        place = place[step]
    place[last] = value

    assert complaint in refusal(protocol, history)


def test_a_thinking_model_demands_the_reasoning_of_a_call():
    whole, bare = HISTORIES[chat], copy.deepcopy(HISTORIES[chat])
    del bare[1]["reasoning_content"]

    def refused(history, **fields):
        return any("reasoning_content" in problem for problem in chat.problems(body(chat, history) | fields))

    assert refused(bare, model="deepseek-v4-pro")
    assert not refused(whole, model="deepseek-v4-pro")
    assert not refused(bare, model="deepseek-v4-pro", thinking={"type": "disabled"})
    assert not refused(bare, model="mock")


def test_content_flattened_to_text_earns_no_mark_as_a_call_or_result():
    text = "\n".join(f"cat {name}\n{output}" for name, output in marked.OUTPUTS.items()) + marked.WRITTEN
    request = read_request(chat, body(chat, [{"role": "assistant", "content": text + marked.PROMPT}]))

    assert not any(marked.grade(request).values())


@pytest.mark.parametrize(("route", "protocol"), ROUTES.items(), ids=short)
def test_a_refused_request_does_not_use_up_the_script(route, protocol):
    listener = socket.create_server(("127.0.0.1", 0))
    history = HISTORIES[protocol]

    def post(history):
        with closing(HTTPConnection(*listener.getsockname())) as connection:
            connection.request("POST", route, json.dumps(body(protocol, history)))
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    with closing(MockModel(listener)) as model:
        model.script([Reply("Scripted.")])
        assert post(history[:-2])[0] == 400
        model.window = 10
        assert ("prompt is too long" if protocol is anthropic else "context_length_exceeded") in post(history)[1]
        model.window = None
        status, stream = post(history)

    assert status == 200
    assert "Scripted." in stream
    assert [bool(request.problems) for request in model.requests] == [True, True, False]
