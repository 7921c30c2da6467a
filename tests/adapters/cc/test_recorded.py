"""Sessions that Claude Code itself wrote."""

import json

import pytest

from dsh_resume.ir import Image, Reasoning, Text, ToolCall, ToolResult
from dsh_resume.sdk import read_session
from tests.adapters.cc.build import ADAPTER, context, problems
from tests.support.shared import SHARED, shared_files

SAMPLES = "agents/cc/samples/projects/*/*.jsonl"
DAMAGED = {"130d7b7e": ["record-salvaged"], "agent-acompact": ["gap-bridged"]}
ENDING_IN_A_CALL = dict.fromkeys(("00000007", "00000013", "61cb3ba8", "1e0a84da", "88db7fea"), ("call-closed",))
OF_ANY_MOVE = {"agent-missing", "drift-commit", "drift-files", "reasoning-dropped"}  # The project is not here.
CRASH_REPAIR = ("[Tool call interrupted", "No response requested.")


def load(path):
    return read_session(ADAPTER, ADAPTER.collect(ADAPTER.recognise(path, None)))


@pytest.mark.parametrize("path", shared_files(SAMPLES, "corpus/cc/**/*.jsonl"))
def test_only_real_damage_is_reported(path):
    if not path.stat().st_size:
        assert ADAPTER.recognise(path, None) is None
        return
    session = load(path)
    assert problems(session) == next((kinds for name, kinds in DAMAGED.items() if path.name.startswith(name)), [])
    summary = ADAPTER.describe(ADAPTER.recognise(path, None))
    assert summary.session_id == session.head.session_id if summary else not context(session)


@pytest.mark.parametrize("path", shared_files(SAMPLES, "agents/cc/samples/**/agent-*.jsonl", "corpus/cc/**/*.jsonl"))
def test_nothing_normal_gives_a_warning_in_a_restore(dsh, path):
    source = ADAPTER.recognise(path, None)
    if source is None or ADAPTER.describe(source) is None:
        assert not path.stat().st_size or not any(node.role in ("user", "assistant") for node in context(load(path)))
        return
    restored = dsh.json("switch", "codex", "--session", path, "--cwd", dsh.project, "--max-tokens", 10**7, "--dry-run")
    kinds = {note["kind"] for note in restored["notes"] if note["level"] != "info"}
    expected = next((kinds for name, kinds in (DAMAGED | ENDING_IN_A_CALL).items() if path.name.startswith(name)), [])
    assert kinds - OF_ANY_MOVE == set(expected)


@pytest.mark.parametrize("path", shared_files("corpus/codex/**/*.jsonl", "corpus/pi/**/*.jsonl"))
def test_other_agents_are_not_mistaken(path):
    assert ADAPTER.recognise(path, None) is None


def sent_blocks(content):
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        match block["type"]:
            case "tool_use":
                yield block["id"], block["name"], block["input"]
            case "tool_result":
                yield block["tool_use_id"], bool(block.get("is_error")), list(sent_blocks(block["content"]))
            case "image":
                yield block["source"]["data"]
            case kind:
                yield block[kind].strip()


def read_blocks(parts):
    for part in parts:
        match part:
            case ToolCall():
                yield part.id, part.name, part.arguments
            case ToolResult():
                yield part.call_id, part.is_error, list(read_blocks(part.content))
            case Image():
                yield part.data
            case Text() | Reasoning():
                yield part.text.strip()


def in_order(blocks):
    """Separate the results from the other blocks, since those of parallel calls may come in any order."""
    results = {block[0]: block for block in blocks if isinstance(block, tuple) and isinstance(block[1], bool)}
    return [block for block in blocks if block not in results.values()], results


@pytest.mark.parametrize("path", shared_files(SAMPLES))
def test_the_context_is_what_claude_code_sends_on_resume(path):
    lines = (SHARED / "agents/cc/samples/extras/sent-on-resume.jsonl").read_bytes().splitlines()
    (messages,) = (request["messages"] for request in map(json.loads, lines) if request["sessionId"] == path.stem)
    *sent, new_prompt = (block for message in messages for block in sent_blocks(message["content"]))
    assert new_prompt == "NEXT"
    sent = [block for block in sent if not any(repair in str(block) for repair in CRASH_REPAIR)]
    # The recording leaves out attachments.
    nodes = [node for node in context(load(path)) if json.loads(node.native or "{}").get("type") != "attachment"]
    # A summary is one block, which the reader splits around its reminders.
    parts = [[Text("".join(p.text for p in node.parts))] if node.role == "compaction" else node.parts for node in nodes]
    # A user's own command is followed by its wording for other agents.
    parts = [group[:1] if getattr(group[0], "text", "").startswith("<bash-") else group for group in parts]
    assert in_order([block for group in parts for block in read_blocks(group)]) == in_order(sent)
