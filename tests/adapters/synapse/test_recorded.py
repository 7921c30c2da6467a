"""Databases that the real programs wrote, against what an independent reader found in them."""

import json
import lzma
from pathlib import Path

import pytest

from dsh_resume.ir import branch_of
from dsh_resume.sdk import Setup, read_session
from dsh_synapse import LangGraph, Synapse

SAMPLES = Path(__file__).resolve().parents[4] / "shared/agents/synapse/samples"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text()) if SAMPLES.is_dir() else {}
INITIALS = {"user": "h", "context": "h", "assistant": "a", "tool": "t"}


@pytest.mark.skipif(not EXPECTED, reason="the recorded databases in ../shared are absent")
@pytest.mark.parametrize("sample", EXPECTED)
def test_every_thread_reads_as_expected(sample, tmp_path):
    data, path = (SAMPLES / sample).read_bytes(), tmp_path / "copy"
    path.write_bytes(lzma.decompress(data) if sample.endswith(".xz") else data)
    adapters = [kind(Setup(tmp_path)) for kind in (Synapse, LangGraph)]
    by_thread = {source.thread: (adapter, source) for adapter in adapters for source in adapter.sessions_in(path)}
    assert set(by_thread) == {name.split()[0] for name in EXPECTED[sample]}
    for name, expected in EXPECTED[sample].items():
        thread, _, namespace = name.partition(" ")
        adapter, source = by_thread[thread]
        streams = adapter.collect(source)
        if namespace:
            streams = [stream for stream in streams if namespace.replace(":", "_") in stream.name]
        session = read_session(adapter, streams)
        assert [note for note in session.head.notes if note.kind != "pending-rescued"] == []
        nodes = [node for node in branch_of(session).history() if node.role in INITIALS]
        # The other reader leaves out the writes that wait on the head.
        nodes = nodes[: len(nodes) - sum(note.count for note in session.head.notes if note.kind == "pending-rescued")]
        answered = {result.call_id for node in nodes for result in node.results}
        assert expected == {
            "messages": len(nodes),
            "roles": "".join(INITIALS[node.role] for node in nodes),
            "state": session.head.meta["state"],
            "next": session.head.meta["next"].split(),
            "dangling": sum(call.id not in answered for node in nodes for call in node.calls),
        }, name


@pytest.mark.skipif(not EXPECTED, reason="the recorded databases in ../shared are absent")
@pytest.mark.parametrize("sample", EXPECTED)
def test_a_move_loses_only_thinking_and_warns_only_of_open_calls(sample, dsh):
    data, path = (SAMPLES / sample).read_bytes(), dsh.project / "copy"
    path.write_bytes(lzma.decompress(data) if sample.endswith(".xz") else data)
    for thread, expected in EXPECTED[sample].items():
        if " " not in thread:
            snapshot = dsh.json("capture", "--session", f"{path}#{thread}")["id"]
            notes = dsh.json("restore", snapshot, "--adapter", "pi", "--cwd", dsh.project, "--dry-run")["notes"]
            kinds = {note["kind"] for note in notes if note["level"] != "info"}
            kinds -= {"agent-missing", "drift-files"}  # Neither pi nor the sample's project is here.
            assert kinds <= {"reasoning-dropped", *["call-closed"] * expected["dangling"]}, thread
