"""Whatever the IR holds, every writer gives a valid history that reads back as it was written."""

import re

import pytest
from hypothesis import example, given

from dsh_resume.contract import samples
from dsh_resume.contract.samples import IMAGE
from dsh_resume.convert.round_trip import shared_length
from dsh_resume.ir import Image, Text, ToolCall, ToolResult, branch_of, text_of
from dsh_resume.sdk import read_session
from tests.properties.strategies import CONVERSATIONS, seeded


def assert_valid(nodes):
    """Check the rules that the providers share."""
    assert nodes[0].role != "assistant"
    waiting, used = [], set()
    for node in nodes:
        assert node.parts
        assert not waiting or node.role in ("assistant", "tool")
        for part in node.parts:
            if isinstance(part, ToolCall):
                assert re.fullmatch(r"[\w-]{1,40}", part.id, re.ASCII)
                assert re.fullmatch(r"[\w-]{1,64}", part.name, re.ASCII)
                assert part.id not in used
                used.add(part.id)
                waiting.append(part.id)
            elif isinstance(part, ToolResult):
                assert part.call_id == waiting.pop(0)
                assert not part.is_error or text_of(part.content).strip()
            elif isinstance(part, Text):
                assert part.text.strip()
                assert "\0" not in part.text
            else:
                assert part == IMAGE
                assert node.role != "assistant"
    assert not waiting


def comparable(nodes):
    """Return the texts, calls and results, listed apart because formats differ in how they group a response."""
    texts, calls, results = [], [], []
    for node in nodes:
        if node.role == "assistant":
            calls += [(call.id, call.name, call.arguments) for call in node.calls]
            texts += "".join(node.text.split())
        elif node.role == "tool":
            results += [
                (result.call_id, "".join(text_of(result.content).split()), result.content.count(IMAGE))
                for result in node.results
            ]
        else:
            texts.append((node.role, node.text, sum(isinstance(part, Image) for part in node.parts)))
    return texts, calls, results


@pytest.mark.needs("tools")
def test_any_conversation_is_written_valid_and_reads_back(bench, monkeypatch):
    adapter, write, written_nodes = bench.adapter, bench.adapter.write, []

    def watched(transcript, target):
        written_nodes[:] = transcript.nodes
        return write(transcript, target)

    monkeypatch.setattr(adapter, "write", watched)

    @seeded(30)
    @given(CONVERSATIONS)
    @example([samples.node("user", "Go"), samples.node("assistant", "Before ", ToolCall("a", "tool", {}), " after")])
    def check(nodes):
        restored = bench.write(nodes)
        sources = (source for source in adapter.locate(bench.project) if str(source.path) == restored.path)
        (source,) = (source for source in sources if source.thread is None or restored.session_id in source.thread)
        branch = branch_of(read_session(adapter, adapter.collect(source)))
        sent = [node for node in branch.context() if node.role != "event"]
        start = max((at for at, node in enumerate(written_nodes) if node.role == "compaction"), default=0)
        assert not branch.session.head.notes
        assert_valid(sent)
        assert comparable(sent) == comparable(written_nodes[start:])
        assert shared_length(branch), "the digest must hold, or a round trip translates everything"

    check()
