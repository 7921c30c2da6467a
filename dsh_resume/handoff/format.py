"""The handoff note: its fields, and how it is read from and written as Markdown. See docs/handoff.md.

A note that a person has edited, or that another tool has written, is read too.
"""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from msgspec import Struct

from dsh_resume.errors import DshError
from dsh_resume.ir import Note, Report

Policy = Literal["ensure-active", "reference-only"]

POLICIES: tuple[Policy, ...] = ("ensure-active", "reference-only")

DEFAULT_HOURS, MAX_HOURS = 24, 168

_CLOCK_SKEW = timedelta(minutes=5)


class Handoff(Struct, frozen=True, kw_only=True):
    """The fields from `next_action` to `git_status` are the file's sections, in its order.

    An edit can leave `saved` or the window unreadable; they are then `None`. `other` has the sections that it added.
    """

    saved: datetime | None = None
    resume_window_hours: int | None = DEFAULT_HOURS
    branch: str | None = None
    commit: str | None = None
    adapter: str | None = None
    session_id: str | None = None
    snapshot: str | None = None
    goal_objective: str | None = None
    goal_resume_policy: Policy = "reference-only"
    next_action: str | None = None
    first_command: str | None = None
    allowed_before_first_command: str | None = None
    avoid_before_first_command: str | None = None
    stop_condition: str | None = None
    route_id: str | None = None
    route_owner: str | None = None
    handoff_focus: str | None = None
    working_on: str | None = None
    blockers: str | None = None
    avoid: str | None = None
    verification_state: str | None = None
    learnings: str | None = None
    introspection: str | None = None
    relevant_files: tuple[str, ...] = ()
    relevant_commits: str | None = None
    useful_commands: str | None = None
    files_edited_in_session: tuple[str, ...] = ()
    open_plan_items_in_session: tuple[str, ...] = ()
    git_status: str | None = None
    other: dict[str, str] = {}

    def is_fresh(self, now: datetime) -> bool:
        """A time in the future would never expire, so it does not count."""
        if self.saved is None or self.resume_window_hours is None:
            return False
        return -_CLOCK_SKEW <= now - self.saved <= timedelta(hours=self.resume_window_hours)

    def is_goal_active(self, now: datetime) -> bool:
        return bool(self.goal_objective) and self.goal_resume_policy == "ensure-active" and self.is_fresh(now)


_FIELDS = Handoff.__struct_fields__

SECTIONS = _FIELDS[_FIELDS.index("next_action") : _FIELDS.index("other")]

LISTS = ("relevant_files", "files_edited_in_session", "open_plan_items_in_session")


def hours_from(text: str) -> int | None:
    """`None` unless it is a window that a note may have."""
    digits = text.strip()
    valid = digits.isascii() and digits.isdigit() and len(digits) < 10 and 1 <= int(digits) <= MAX_HOURS
    return int(digits) if valid else None


def policy_from(text: str) -> Policy | None:
    return next((policy for policy in POLICIES if policy == text.strip()), None)


_GOAL = "codex_goal"

_FACTS = ("branch", "commit", "adapter", "session_id", "snapshot")

_HEADER = ("handoff_format", "time", "resume_window_hours", *_FACTS)

_FENCE = re.compile(r" {0,3}(`{3,})([^`]*)")

_HEADING = re.compile(r" {0,3}(#{1,6})\s+(\S.*)")

_PAIR = re.compile(r"[\s*+-]*([A-Za-z][\w -]{0,40})\**:\**(.*)")

_BULLET = re.compile(r"^([-*+]|\d+[.)])\s+")

_NOTHING = re.compile(r"\*\(none[^)]*\)\*")

_ANEW = "Mend it, or write a new one with `dsh handoff save`."


def parse(data: bytes, where: str, report: Report) -> Handoff:
    """A value that cannot be read is reported, and never makes a note fresh or a goal active."""
    parts = _split(_decoded(data, where))
    header, remarks = _pairs(parts.pop(""), _HEADER)
    version = header.get("handoff_format", "1")
    if version != str(VERSION):
        hint = "Upgrade DSH-Resume." if version.isdigit() else _ANEW
        raise DshError(f"{where} has the format {version[:20]!r}, and this release reads {VERSION}.", hint=hint)
    if not (parts.keys() & {_GOAL, *SECTIONS}):
        raise DshError(f"{where} is not a handoff note: it has no section such as `## next_action`.", hint=_ANEW)
    fields: dict[str, Any] = {name: header.get(name) or None for name in _FACTS}
    fields |= _goal(parts.pop(_GOAL, []), parts, report)
    for name in parts.keys() & SECTIONS:
        text = _text(parts.pop(name))
        fields[name] = _items(text) if name in LISTS else text or None
    parts["remarks"] = [*(line for line in remarks if not line.startswith("# ")), *parts.get("remarks", ())]
    saved, hours = _time(header.get("time", "")), hours_from(header.get("resume_window_hours", str(DEFAULT_HOURS)))
    if saved is None:
        report.add(_unreadable("`time` is not like 2026-01-05T10:00:00Z, so the note counts as stale"))
    if hours is None:
        report.add(_unreadable(f"`resume_window_hours` is not 1 to {MAX_HOURS}, so the note counts as stale"))
    other = {name: text for name, lines in parts.items() if (text := _text(lines))}
    return Handoff(saved=saved, resume_window_hours=hours, other=other, **fields)


def _decoded(data: bytes, where: str) -> list[str]:
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise DshError(f"{where} is not UTF-8.", hint="Save it as UTF-8, and try again.") from error
    return re.split(r"\r*\n|\r", text)


def _split(lines: list[str]) -> dict[str, list[str]]:
    """The lines below each heading; those before the first are under the empty name."""
    parts: dict[str, list[str]] = {"": []}
    current = parts[""]
    for line, fenced in _marked(lines):
        heading = None if fenced else _HEADING.fullmatch(line)
        name = _key(heading[2]) if heading else ""
        if heading and name and (len(heading[1]) == 2 or name in (_GOAL, *SECTIONS)):
            current = parts.setdefault(name, [])
        else:
            current.append(line)
    return parts


def _marked(lines: list[str]) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is in a block. A fence opens none unless the next of its length is a bare one."""
    ends: dict[int, int] = {}
    following: dict[str, int | None] = {}
    for at in reversed(range(len(lines))):
        if fence := _FENCE.fullmatch(lines[at]):
            if end := following.get(fence[1]):
                ends[at] = end
            following[fence[1]] = None if fence[2].strip() else at
    until = -1
    for at, line in enumerate(lines):
        until = until if at <= until else ends.get(at, -1)
        yield line, at <= until


def _pairs(lines: list[str], keys: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
    """The first value of each of these keys, and the other lines."""
    found: dict[str, str] = {}
    rest = []
    for line, fenced in _marked(lines):
        pair = None if fenced else _PAIR.fullmatch(line)
        if pair and (key := _key(pair[1])) in keys and key not in found:
            found[key] = pair[2].strip()
        else:
            rest.append(line)
    return found, rest


def _goal(lines: list[str], parts: dict[str, list[str]], report: Report) -> dict[str, Any]:
    """A remark beside the objective's block is not part of the objective: it goes to `parts`."""
    pairs, rest = _pairs(lines, ("resume_policy", "objective"))
    given = pairs.get("resume_policy", "reference-only")
    if (policy := policy_from(given.strip("`").lower())) is None:
        report.add(_unreadable("`resume_policy` is not ensure-active or reference-only, so the goal is not pursued"))
    inline = _NOTHING.sub("", pairs.get("objective", ""))
    marked = list(_marked([inline, *rest]))
    if not inline and (block := [line for line, fenced in marked if fenced]):
        parts.setdefault("remarks", []).extend(line for line, fenced in marked if not fenced)
    else:
        block = [inline, *rest]
    return {"goal_objective": _text(block) or None, "goal_resume_policy": policy or "reference-only"}


def _text(lines: list[str]) -> str:
    """What one whole block holds, exactly; or else the lines without the space around them."""
    text = "\n".join(lines).strip()
    first, *rest = text.split("\n")
    opening = _FENCE.fullmatch(first)
    if not opening or [at for at, line in enumerate(rest) if line.strip() == opening[1]] != [len(rest) - 1]:
        return "" if _NOTHING.fullmatch(text) else text
    body = "\n".join(rest[:-1])
    if opening[2].strip() == ESCAPED and body.lstrip().startswith('"'):
        with suppress(ValueError):
            return str(json.loads(body))
    return body


def _items(text: str) -> tuple[str, ...]:
    return tuple(_BULLET.sub("", line.strip()) for line in text.split("\n") if line.strip())


def _key(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip(" \t\xa0#*:`").lower())


def _time(text: str) -> datetime | None:
    """Without a zone it is local, as a person would mean it."""
    try:
        return datetime.fromisoformat(re.sub(r"\s*UTC$", "Z", text)).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        return None


def _unreadable(problem: str) -> Note:
    return Note("handoff-unreadable", f"{problem}.", "warning")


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
