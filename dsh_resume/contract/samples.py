"""Builds the conversations that the suite writes, and extracts what it compares."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from random import Random

from dsh_resume.ir import (
    Action,
    Content,
    Delegate,
    Delete,
    Edit,
    Fetch,
    Image,
    ListFiles,
    Move,
    Node,
    Part,
    Plan,
    PlanItem,
    Read,
    Replacement,
    Role,
    Run,
    Search,
    Text,
    ToolCall,
    ToolResult,
    Write,
)

TITLE = 'Fix the "café" total: 100% #1'
TIME = datetime(2026, 1, 5, 10, tzinfo=UTC)
IMAGE = Image(
    "image/png", "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
AWKWARD_TEXTS = (
    "Two lines\nand a blank one\n\nbefore the end\n",
    "  Indented, with a\ttab and spaces after  ",
    "Windows\r\nold Mac\rseparators \u2028 \u2029 \x85 \x0c and \x1b[31m",
    "naïve 日本語 🙂 עברית",
    "Quotes ' \" ` and \\n, %s {0} $HOME; DROP TABLE messages; --",
    '{"type": "message", "role": "user"}\n# user\n---\n> quoted\n| cell\n== assistant',
    "long " * 20_000,
)


def node(role: Role, *parts: Part | str) -> Node:
    return Node(role, tuple(Text(part) if isinstance(part, str) else part for part in parts), TIME)


def chat(turns: int = 3) -> list[Node]:
    """Return a conversation of numbered questions and answers."""
    return [
        message
        for turn in range(1, turns + 1)
        for message in (node("user", f"Question {turn}"), node("assistant", f"Answer {turn}"))
    ]


def result(call_id: str, *content: Content | str, is_error: bool = False) -> Node:
    parts = tuple(Text(part) if isinstance(part, str) else part for part in content)
    return node("tool", ToolResult(call_id, parts, is_error))


def actions(project: Path) -> list[Action]:
    """Return a simple action of each kind."""
    path = str(project / "src" / "cart.py")
    return [
        Run("pytest -q 'a b'"),
        Read(path),
        Write(path, "total = 0\nprint(total)\n"),
        Edit(path, (Replacement("total = 0\n", "total = 1\n"),)),
        Delete(path),
        Move(path, str(project / "basket.py")),
        Search("total", str(project / "src")),
        ListFiles(str(project / "src")),
        Fetch("https://example.invalid/page", "What is on it?"),
        Plan((PlanItem("Read", "completed"), PlanItem("Fix", "in_progress"), PlanItem("Test", "pending"))),
        Delegate("Review the cart", "Review"),
    ]


def messages(nodes: Iterable[Node]) -> list[tuple[str, str]]:
    """Return each message's role and text, without the messages that we add."""
    return [(message.role, message.text) for message in nodes if message.text and not message.ours]


def calls(nodes: Iterable[Node]) -> list[ToolCall]:
    return [call for message in nodes for call in message.calls]


def results(nodes: Iterable[Node]) -> list[ToolResult]:
    return [answer for message in nodes for answer in message.results]


def damaged(data: bytes) -> Iterator[bytes]:
    """Yield the data emptied, cut, overwritten, and with lines lost, shuffled or of a wrong shape. It is seeded."""
    random, lines = Random(0), data.splitlines(keepends=True)
    yield from (b"", b"\0" * 512, b"[" * 100_000, data * 2)
    for junk in (b"\xff\xfe\n", b"null\n", b"[]\n", b"{}\n", b'{"type": 7}\n'):
        yield junk + data
        yield data + junk
    for _ in range(10):
        at, line = random.randrange(len(data)), random.randrange(len(lines))
        yield data[:at]
        yield data[at:]
        yield data[:at] + random.randbytes(8) + data[at + 8 :]
        yield b"".join(lines[:line] + lines[line + 1 :])
        yield b"".join(random.sample(lines, len(lines)))
