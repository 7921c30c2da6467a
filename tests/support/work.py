"""Sessions with tool calls, and what an agent would send its model for one."""

import json
from pathlib import Path
from uuid import uuid4

from dsh_resume.ir import Image, Text, ToolCall, ToolResult, branch_of
from dsh_resume.ops.refs import resolve
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from tests.support.sessions import write_session


class CcSession:
    """A Claude Code session that grows: a new one, or the one that a restore wrote."""

    def __init__(self, dsh, restored=None):
        self._cwd = str(dsh.project)
        if restored:
            self.id, self.path = restored["session_id"], Path(restored["path"])
            self._last = [r["uuid"] for r in map(json.loads, self.path.read_bytes().splitlines()) if "uuid" in r][-1]
        else:
            self.id, self.path = write_session(dsh.home, "cc", cwd=dsh.project)
            self.path.write_text("")
            self._last = None

    def user(self, content):
        self.record("user", message={"role": "user", "content": content})

    def assistant(self, *blocks, **fields):
        content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
        message = {"role": "assistant", "id": f"msg_{uuid4().hex}", "model": "claude-test", "content": content}
        self.record("assistant", message=message | fields)

    def call(self, name, arguments, output="ok", *before):
        key = f"toolu_{uuid4().hex}"
        self.assistant(*before, {"type": "tool_use", "id": key, "name": name, "input": arguments})
        self.user([{"type": "tool_result", "tool_use_id": key, "content": output}])

    def turn(self, prompt, output="ok", answer="Done."):
        self.user(prompt)
        self.call("Bash", {"command": "make"}, output)
        self.assistant(answer)

    def compact(self, summary):
        earlier, self._last = self._last, None
        self.record("system", subtype="compact_boundary", logicalParentUuid=earlier)
        self.record("user", message={"role": "user", "content": summary}, isCompactSummary=True)

    def record(self, kind, **fields):
        parent, self._last = self._last, str(uuid4())
        links = {"type": kind, "uuid": self._last, "parentUuid": parent, "sessionId": self.id, "cwd": self._cwd}
        with self.path.open("a") as file:
            file.write(json.dumps(links | {"timestamp": "2026-01-05T10:00:00.000Z"} | fields) + "\n")


def branch(dsh, restored):
    """The live branch of a session that a restore wrote."""
    key = dsh.json("capture", "--adapter", restored["adapter"], "--session", restored["session_id"])["id"]
    with Runtime() as runtime:
        return branch_of(SnapshotReader(runtime, resolve(runtime, key)).session())


def words(nodes):
    """All that these nodes tell a model, as one text."""
    return "\n".join(_words(part) for node in nodes for part in node.parts)


def _words(part):
    if isinstance(part, ToolResult):
        return "\n".join(map(_words, part.content))
    if isinstance(part, ToolCall):
        return f"{part.name} {json.dumps(part.arguments)}"
    return "<image>" if isinstance(part, Image) else part.text if isinstance(part, Text) else "<thinking>"


def kinds(result):
    return {note["kind"]: note for note in result["notes"]}
