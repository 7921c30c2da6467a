"""A note as Markdown. See docs/handoff.md."""

import json
import re
from collections.abc import Iterator

from dsh_resume.handoff.model import LISTS, SECTIONS, Handoff

VERSION = 1
ESCAPED = "json-string"
"""Marks a block whose text is one JSON string."""

_CODE = ("first_command", "useful_commands", "git_status")
# What an editor would change, a terminal would obey, or UTF-8 cannot hold.
_FRAGILE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_MARKUP = re.compile(r"^\s*(#|```|\*\(none)", re.MULTILINE)


def render(note: Handoff) -> str:
    header = {
        "handoff_format": VERSION,
        "time": note.saved and note.saved.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "resume_window_hours": note.resume_window_hours or "unknown",
        "branch": note.branch,
        "commit": note.commit,
        "adapter": note.adapter,
        "session_id": note.session_id,
        "snapshot": note.snapshot,
    }
    facts = "\n".join(f"- **{key}:** {_line(str(value))}" for key, value in header.items() if value)
    objective = f"\n{_block(note.goal_objective)}" if note.goal_objective else " *(none supplied)*"
    goal = f"## codex_goal\n\nresume_policy: {note.goal_resume_policy}\n\nobjective:{objective}"
    return "\n\n".join(["# Session handoff", facts, goal, *sections(note)]) + "\n"


def sections(note: Handoff) -> Iterator[str]:
    """Each that has something to say, but the goal's."""
    for name, value in (*((name, getattr(note, name)) for name in SECTIONS), *note.other.items()):
        if value and name in LISTS:
            yield f"## {name}\n\n" + "\n".join(f"- {_line(item)}" for item in value)
        elif value:
            plain = (
                name not in _CODE and value == value.strip() and not (_MARKUP.search(value) or _FRAGILE.search(value))
            )
            yield f"## {_line(name)}\n\n{value if plain else _block(value)}"


def _block(text: str) -> str:
    """No line of the text can end it."""
    kind, body = (ESCAPED, json.dumps(text)) if _FRAGILE.search(text) else ("text", text)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return f"{fence}{kind}\n{body}\n{fence}"


def _line(text: str) -> str:
    return _FRAGILE.sub("\ufffd", text.replace("\n", " "))
