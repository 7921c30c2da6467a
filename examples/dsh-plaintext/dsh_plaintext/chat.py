"""Reads and writes the format: a header on one line, then each message under its role and time.

    plaintext-chat {"id":"7c9e","title":"Greetings","cwd":"/home/me/shop","created":"2026-01-05T10:00:00Z"}

    == user 2026-01-05T10:00:00.000Z
    | Every line of a message begins with a bar,
    | so that no text can pass for a heading.

Only a line feed ends a line. A carriage return is text like any other.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime

import msgspec

from dsh_resume.ir import Node, Origin, Report, Role, Tally, Text
from dsh_resume.sdk import dump_line, format_time, mark_unknown, parse_time, shaped

MAGIC = b"plaintext-chat "

_BAR = b"| "
_HEADING = re.compile(rb"== ([!-~]+) ([!-~]+)")
_ROLES: dict[bytes, Role] = {b"user": "user", b"assistant": "assistant", b"context": "context"}
_BAD_LINE = Tally(
    "bad-line", "loss", "1 damaged line is skipped ({which}).", "{n} damaged lines are skipped ({which})."
)


class Header(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    title: str = ""
    cwd: str | None = None
    created: str | None = None
    origin: Origin | None = None


def dump_header(header: Header) -> bytes:
    return MAGIC + dump_line(header)


def dump_message(role: Role, time: datetime, text: str) -> bytes:
    body = b"".join(_BAR + line + b"\n" for line in text.encode().split(b"\n"))
    return f"\n== {role} {format_time(time)}\n".encode() + body


def parse_header(line: bytes) -> Header | None:
    return shaped(msgspec.Raw(line.removeprefix(MAGIC)), Header) if line.startswith(MAGIC) else None


def parse_messages(lines: Iterable[bytes], report: Report, stream: str = "") -> Iterator[Node]:
    """Yield the messages of a whole file. A message's id is its line number, which stays as the file grows."""
    parent = None
    for number, heading, body in _sections(lines, report):
        text = b"\n".join(body).decode(errors="replace")
        role = _ROLES.get(heading[1])
        if role is None:  # Its text still travels, and the note says that it was not understood.
            mark_unknown(report, stream, number, heading[1].decode())
        part = Text(text, supplied=role is None)
        yield Node(role or "context", (part,), parse_time(heading[2].decode()), str(number), parent, line=number)
        parent = str(number)


def _sections(lines: Iterable[bytes], report: Report) -> Iterator[tuple[int, re.Match[bytes], list[bytes]]]:
    """Yield each message's line number, heading and lines of text."""
    section: tuple[int, re.Match[bytes], list[bytes]] | None = None
    for number, whole in enumerate(lines, 1):
        line = whole.removesuffix(b"\n")
        if heading := _HEADING.fullmatch(line):
            if section:
                yield section
            section = number, heading, []
        elif section and line.startswith(_BAR):
            section[2].append(line.removeprefix(_BAR))
        elif line and not (number == 1 and parse_header(line)):
            report.count(_BAD_LINE, f"line {number}", line=number)
            if section and line.startswith(b"=="):  # What follows a damaged heading is not this message's.
                yield section
                section = None
    if section:
        yield section
