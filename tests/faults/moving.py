"""Restores a file, and checks what must hold whatever was wrong with it."""

import re
from pathlib import Path
from typing import NamedTuple

from dsh_resume.ir import Image, Reasoning, Text, ToolCall, ToolResult, text_of
from dsh_resume.ir.codec import decode_document
from tests.faults.records import line


class Moved(NamedTuple):
    """A restored session. `nodes` run from its last compaction on, as written: reading has repaired nothing."""

    nodes: list
    notes: dict
    path: Path

    @property
    def texts(self):
        return [node.text for node in self.nodes if node.role in ("user", "assistant") and node.text]

    @property
    def text(self):
        return "\n".join(node.text for node in self.nodes if node.role != "tool")

    @property
    def outputs(self):
        return [text_of(result.content) for result in self.parts(ToolResult)]

    @property
    def warnings(self):
        """The kinds of all notes that are more than information."""
        return {kind for kind, note in self.notes.items() if note["level"] != "info"}

    def parts(self, kind):
        return [part for node in self.nodes for part in node.parts if isinstance(part, kind)]

    @property
    def images(self):
        return self.parts(Image)

    @property
    def thinking(self):
        return [part.text for part in self.parts(Reasoning)]


def move_records(dsh, records, target, *options):
    source, data = dsh.home / "source.jsonl", b"".join(map(line, records))
    source.write_bytes(data)
    captured = dsh.json("capture", "--session", source)
    dsh.json("export", captured["id"], "--format", "native", "-o", dsh.home / captured["id"])
    assert (dsh.home / captured["id"] / source.name).read_bytes() == data
    moved = restore(dsh, captured["id"], target, *options)
    assert source.read_bytes() == data
    return moved._replace(notes={note["kind"]: note for note in captured["notes"]} | moved.notes)


def restore(dsh, snapshot, target, *options):
    restored = dsh.json("restore", snapshot, "--adapter", target, "--cwd", dsh.project, *options)
    again = dsh.json("capture", "--adapter", target, "--session", restored["session_id"])
    assert [note for note in again["notes"] if note["level"] != "info"] == [], "the new session is damaged"
    document = dsh.home / f"{again['id']}.json"
    dsh.json("export", again["id"], "--format", "ir", "-o", document)
    nodes = [node for node in decode_document(document.read_bytes()).log if node.role != "event"]
    _assert_acceptable(nodes)
    start = max((at for at, node in enumerate(nodes) if node.role == "compaction"), default=0)
    notes = {note["kind"]: note for note in restored["notes"] if note["kind"] != "agent-missing"}
    return Moved(nodes[start:], notes, Path(restored["path"]))


def _assert_acceptable(nodes):
    waiting, used = [], set()
    for node in nodes:
        assert node.parts, "an empty message"
        assert not waiting or node.role in ("assistant", "tool"), "a message parts a call from its result"
        for part in node.parts:
            if isinstance(part, ToolCall):
                assert re.fullmatch(r"[A-Za-z0-9_-]{1,40}", part.id)
                assert part.id not in used
                used.add(part.id)
                waiting.append(part.id)
            elif isinstance(part, ToolResult):
                assert part.call_id in waiting, "a result without a call"
                waiting.remove(part.call_id)
            elif isinstance(part, Text):
                assert part.text.strip(), "a blank text"
    assert waiting == [], "calls without results"
