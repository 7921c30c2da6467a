from pathlib import Path

import pytest

from dsh_resume.convert.paths import PathMap
from dsh_resume.convert.sanitize import sanitize
from dsh_resume.ir import Image, Node, Opaque, Read, Reasoning, Report, Text, ToolCall, ToolResult
from dsh_resume.sdk import blocks
from dsh_resume.sdk.tools import Tool, ToolMap

TOOLS = ToolMap(Tool("cat", Read, {"file": "path"}))
IMAGE, CALL = Image("image/png", "AAAA"), TOOLS.call("c1", "cat", {"file": "/old/a"})
CODECS = {
    "anthropic": lambda _, parts: blocks.from_anthropic(blocks.to_anthropic(parts), TOOLS),
    "gemini": lambda _, parts: blocks.from_gemini(blocks.to_gemini(parts, {"c1": "cat"}), TOOLS),
    "chat": lambda role, parts: blocks.from_chat(blocks.to_chat(role, parts), TOOLS),
    "responses": lambda role, parts: sum(
        (blocks.from_responses(item, TOOLS) for item in blocks.to_responses(role, parts)), ()
    ),
}


@pytest.mark.parametrize("codec", CODECS)
def test_what_is_written_is_read_back(codec):
    messages = [
        ("user", (Text("Look"), IMAGE)),
        ("assistant", (Text("Yes"), CALL)),
        ("tool", (ToolResult("c1", (Text("out"), IMAGE)),)),
        ("tool", (ToolResult("c1"),)),
        ("tool", (ToolResult("c1", (Text("no"),), is_error=codec in ("anthropic", "gemini")),)),
    ]
    assert [(role, CODECS[codec](role, parts)) for role, parts in messages] == messages


def test_an_unknown_block_is_opaque_and_only_signed_thinking_has_a_signer():
    thinking = {"type": "thinking", "thinking": "Hm"}
    parts = blocks.from_anthropic([{"type": "video"}, 7, thinking, thinking | {"signature": "s"}], TOOLS, "a")
    assert parts == (Opaque("video"), Opaque("unknown"), Reasoning("Hm"), Reasoning("Hm", "a"))
    assert blocks.from_gemini([{"fileData": {}}], TOOLS) == (Opaque("fileData"),)


def test_a_signed_call_stays_as_it_is_for_its_provider_and_loses_its_record_for_another():
    signed = {"functionCall": {"id": "c1", "name": "cat", "args": CALL.arguments}, "thoughtSignature": "s"}
    step, report = [Node("assistant", blocks.from_gemini([signed], TOOLS, "google"), native=b"{}")], Report()
    assert PathMap("/old", Path("/new"), None).remap_native_step(sanitize(step, lambda _: True, report)) == step
    assert sanitize(step, lambda _: False, report) == [Node("assistant", (CALL,))]
    assert [note.kind for note in report.notes] == ["signature-dropped"]


def test_a_response_is_grouped_with_its_results():
    other = ToolCall("c2", "x", {})
    nodes = [Node("user"), Node("assistant", (CALL,)), Node("assistant", (other,))]
    nodes += [Node("tool", (ToolResult("c1"),)), Node("tool", (ToolResult("c2"),)), Node("assistant")]
    steps = [(step.parts, [answer.call for answer in step.answers]) for step in blocks.steps_of(nodes)]
    assert steps == [([], []), ([CALL, other], [CALL, other]), ([], [])]
