"""A history that a provider would refuse is repaired. `move` checks pairs, ids and blanks for every test here."""

import base64
import json
import struct

import pytest

from dsh_resume.ir import ToolCall, ToolResult
from tests.faults.moving import move_records
from tests.faults.records import (
    TIME,
    cc,
    codex,
    codex_call,
    codex_output,
    codex_says,
    item,
    pi,
    pi_call,
    pi_result,
    result,
    talk,
    text,
    use,
    with_call,
)
from tests.support.sessions import AGENTS

each_source = pytest.mark.parametrize("source", AGENTS)
SIGNATURE = "c2ln" * 20


def png(side):
    return base64.b64encode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", side, side) + bytes(9)).decode()


def image(data):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


@each_source
def test_a_call_without_a_result_gets_an_unknown_outcome(move, source):
    moved = move(with_call(source, "")[:-2])
    (output,) = moved.outputs
    assert "Outcome unknown" in output
    assert moved.warnings == {"call-closed"}


def test_the_calls_of_an_aborted_pi_message_are_dropped(move):
    aborted = pi("a", "m0", "assistant", pi_call("c"), stopReason="aborted")
    moved = move([*talk("pi", "One"), aborted, pi("b", "a", "user", text("Two"))])
    assert (moved.texts, moved.outputs) == (["One", "Two"], [])


@each_source
def test_a_result_without_a_call_is_kept_as_labelled_text(move, source):
    records = with_call(source, "the output")
    del records[-3]
    moved = move(records)
    assert "[Result of an earlier tool call]\n\nthe output" in moved.text
    assert "result-as-text" in moved.warnings


def test_a_developer_message_does_not_part_a_pair(move):
    *start, output, last = with_call("codex", "the output")
    moved = move([*start, codex_says("developer", "Approved"), codex_says("user", "Hurry"), output, last])
    assert (moved.outputs, moved.warnings) == (["the output"], set())


@pytest.mark.needs("compaction")
def test_a_compaction_does_not_part_a_pair(move):
    *start, output, last = with_call("pi", "the output")
    entry = {"type": "compaction", "id": "k", "parentId": "a", "timestamp": TIME, "summary": "So far"}
    moved = move([*start, entry | {"firstKeptEntryId": "a"}, output | {"parentId": "k"}, last])
    assert (moved.outputs, moved.warnings) == (["the output"], set())


def test_a_reused_call_id_keeps_each_result_with_its_call(move):
    again = [cc("b", "z", "assistant", use("c", "pwd")), cc("s", "b", "user", result("c", "second"))]
    assert move([*with_call("cc", "first"), *again]).outputs == ["first", "second"]


@pytest.mark.parametrize("target", ["cc", "codex", "synapse"])
def test_long_joined_ids_that_differ_only_at_the_end_stay_apart(move):
    one, two = (f"call_1|fc_{'x' * 400}{end}" for end in "ab")
    calls = pi("a", "m0", "assistant", pi_call(one), pi_call(two))
    moved = move([*talk("pi", "Look"), calls, pi_result("r", "a", two, "second"), pi_result("s", "r", one, "first")])
    assert moved.outputs == ["first", "second"]
    assert [call.id for call in moved.parts(ToolCall)] == [answer.call_id for answer in moved.parts(ToolResult)]


@pytest.mark.parametrize("key", ["", "fc_" + "x" * 70, "msg_1"], ids=["empty", "long", "prefix"])
def test_a_bad_item_id_is_left_out_and_the_call_id_kept(dsh, key):
    thought = item("reasoning", id="rs_1", summary=[], encrypted_content="sealed")
    moved = move_records(
        dsh, [*talk("codex", "Look"), thought, codex_call("c", id=key), codex_output("c", "")], "codex"
    )
    payloads = [json.loads(raw)["payload"] for raw in moved.path.read_bytes().splitlines()]
    (call,) = (payload for payload in payloads if payload.get("type") == "function_call")
    assert (call["call_id"], call.get("id")) == ("c", None)


def test_only_intact_thinking_returns_and_only_to_its_provider(move, target):
    signatures = {"intact": SIGNATURE, "missing": None, "empty": "", "cut": SIGNATURE[:-3], "redacted": "REDACTED" * 8}
    thoughts = [
        {"type": "thinking", "thinking": name, "signature": signature} for name, signature in signatures.items()
    ]
    lines = [cc(f"t{n}", f"t{n - 1}" if n else "m0", "assistant", block, reply="r") for n, block in enumerate(thoughts)]
    moved = move([*talk("cc", "One"), *lines, cc("z", "t4", "assistant", text("Two"), reply="r")])
    assert moved.thinking == (["intact"] if target == "cc" else [])
    assert moved.notes["reasoning-dropped"]["count"] == 5 - len(moved.thinking)


def test_base_layers_strip_all_thinking(dsh):
    thought = {"type": "thinking", "thinking": "Hm", "signature": SIGNATURE}
    records = [*talk("cc", "One"), cc("z", "m0", "assistant", thought, text("Two"))]
    moved = move_records(dsh, records, "cc", "--layers", "base")
    assert (moved.texts, moved.thinking) == (["One", "Two"], [])


def test_another_providers_ciphertext_is_replaced_by_the_earlier_records(move):
    header, *rest = talk("codex", "One", "Two")
    header["payload"]["model_provider"] = "elsewhere"
    sealed = codex("compacted", message="", replacement_history=[{"type": "compaction", "encrypted_content": "SEALED"}])
    thought = item("reasoning", summary=[], encrypted_content="SEALED")
    moved = move([header, *rest, sealed, codex_says("user", "Three"), thought, codex_says("assistant", "Four")])
    assert moved.texts == ["One", "Two", "Three", "Four"]
    assert b"SEALED" not in moved.path.read_bytes()


@pytest.mark.parametrize("source", ["cc", "pi"])
def test_blank_blocks_and_the_messages_left_empty_are_dropped(move, source):
    make = {"cc": cc, "pi": pi}[source]
    blanks = [make("a", "m0", "assistant", text(" \n")), make("b", "a", "user"), make("c", "b", "assistant")]
    moved = move([*talk(source, "One"), *blanks, make("d", "c", "assistant", text(""), text("Two"))])
    assert (moved.texts, moved.warnings) == (["One", "Two"], set())


@pytest.mark.parametrize("target", ["cc"])
@pytest.mark.parametrize(("count", "side", "most"), [(110, 10, 100), (25, 2400, 20)], ids=["many", "large"])
def test_the_newest_images_within_the_limits_are_sent(move, count, side, most):
    shots = [cc(f"m{n}", f"m{n - 1}" if n else None, "user", image(png(side + n))) for n in range(count)]
    moved = move(shots)
    assert 0 < len(moved.images) <= most
    assert moved.images[-1].data == png(side + count - 1)
    assert moved.warnings


@pytest.mark.needs("images")
def test_an_image_that_is_not_base64_leaves_a_placeholder(move):
    moved = move([cc("m0", None, "user", text("See"), image("[REDACTED]"))])
    assert (moved.images, moved.warnings) == ([], {"image-invalid"})
    assert "[An image that cannot be read]" in moved.text


def test_a_reference_to_a_tool_that_may_be_gone_becomes_text(move):
    moved = move(with_call("cc", [{"type": "tool_reference", "tool_name": "mcp__gone__search"}]))
    assert moved.outputs == ["[tool loaded: mcp__gone__search]"]
    assert b'"tool_reference"' not in moved.path.read_bytes()


@pytest.mark.parametrize("arguments", ['{"cmd": "ls GARBLED', json.dumps({"GARBLED" * 100: 1})], ids=["torn", "key"])
def test_garbled_arguments_are_kept_as_text_in_a_valid_call(move, arguments):
    moved = move([*talk("codex", "Look"), codex_call("c", arguments), codex_output("c", "bad arguments")])
    (call,) = moved.parts(ToolCall)
    assert "GARBLED" in str(call.arguments)
    assert isinstance(call.arguments, str) or max(map(len, call.arguments)) <= 256
    assert moved.outputs == ["bad arguments"]


def test_a_history_beyond_the_window_keeps_its_last_turn(move):
    texts = [f"Message {n}. " + "word " * 800 for n in range(60)]
    moved = move(talk("cc", *texts), "--max-tokens", 40_000)
    assert moved.texts[-2:] == texts[-2:]
    assert len(moved.text) < 40_000 * 4
