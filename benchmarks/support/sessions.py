"""Generates Claude Code sessions of any size. Their text is drawn, with a fixed seed, from Python's own library."""

import random
import re
import sysconfig
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.support.measure import Home
from dsh_resume.sdk import dump_line, format_time

MB = 1_000_000
_CALLS_IN_A_TURN = 8
_USAGE = {"input_tokens": 3, "cache_creation_input_tokens": 900, "cache_read_input_tokens": 60000, "output_tokens": 200}


@cache
def _library() -> str:
    root = Path(sysconfig.get_path("stdlib"))
    files = [*root.glob("*.py"), *(path for path in root.glob("*/*.py") if path.parent.name != "test")]
    return "".join(path.read_text("utf-8", "replace") for path in sorted(files))


class Session:
    """A session that is never compacted. It has a call in about 14 kB, and each output twice, as in Claude Code."""

    def __init__(self, home: Home, seed: int = 0, folder: Path | None = None) -> None:
        self._random, self._cwd = random.Random(seed), str(folder or home.project)
        self._time = datetime(2026, 1, 5, tzinfo=UTC) + timedelta(hours=seed)
        self._parent: str | None = None
        self._lines = self._turns()
        self.id = self._uuid()
        self.path = home.path / ".claude" / "projects" / re.sub("[^A-Za-z0-9]", "-", self._cwd) / f"{self.id}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def grow(self, size: int) -> "Session":
        """Append whole steps, until at least `size` bytes are added."""
        with self.path.open("ab") as file:
            while size > 0:
                size -= file.write(next(self._lines))
        return self

    def _turns(self) -> Iterator[bytes]:
        while True:
            yield self._line("user", {"content": f"Explain and mend this: {self._text(200)}"})
            for _ in range(_CALLS_IN_A_TURN):
                yield self._step()
            yield self._reply(self._uuid(), {"type": "text", "text": f"Done. {self._text(600)}"}, "end_turn")

    def _step(self) -> bytes:
        reply, call = self._uuid(), f"toolu_{self._uuid().replace('-', '')[:24]}"
        name, arguments, output, recorded = self._tool()
        result = {"type": "tool_result", "tool_use_id": call, "content": output}
        return (
            self._reply(reply, {"type": "text", "text": f"Next: {self._text(150)}"}, "tool_use")
            + self._reply(reply, {"type": "tool_use", "id": call, "name": name, "input": arguments}, "tool_use")
            + self._line("user", {"content": [result]}, toolUseResult=recorded)
        )

    def _tool(self) -> tuple[str, dict[str, Any], str, dict[str, Any]]:
        path, text = f"{self._cwd}/module_{self._random.randrange(200)}.py", self._text(self._random.randrange(12000))
        match self._random.choice(("Bash", "Bash", "Read", "Read", "Edit")):
            case "Bash":
                return "Bash", {"command": f"python {path}"}, text, {"stdout": text, "stderr": "", "interrupted": False}
            case "Read":
                numbered = "\n".join(f"{at}\t{line}" for at, line in enumerate(text.split("\n"), 1))
                return "Read", {"file_path": path}, numbered, {"type": "text", "file": {"content": text}}
        old, new = f"# {self._uuid()}\n{self._text(200)}", self._text(300)
        before = f"{text[: len(text) // 2]}\n{old}{text[len(text) // 2 :]}"
        recorded = {"oldString": old, "newString": new, "originalFile": before, "structuredPatch": []}
        return "Edit", {"file_path": path, "old_string": old, "new_string": new}, f"{path} is updated.", recorded

    def _reply(self, key: str, block: dict[str, Any], stop: str) -> bytes:
        message = {"id": f"msg_{key}", "type": "message", "model": "test-model", "content": [block]}
        return self._line("assistant", message | {"stop_reason": stop, "usage": _USAGE})

    def _line(self, role: str, message: dict[str, Any], **more: object) -> bytes:
        parent, self._parent = self._parent, self._uuid()
        self._time += timedelta(milliseconds=self._random.randrange(5000))
        context = {"cwd": self._cwd, "sessionId": self.id, "version": "2.1.0", "gitBranch": "main"}
        links = {"parentUuid": parent, "isSidechain": False, "type": role, "uuid": self._parent}
        return dump_line(
            links | context | {"message": {"role": role, **message}, "timestamp": format_time(self._time)} | more
        )

    def _text(self, length: int) -> str:
        start = self._random.randrange(len(_library()) - length)
        return _library()[start : start + length]

    def _uuid(self) -> str:
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))
