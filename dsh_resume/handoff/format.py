"""Defines the fields of a handoff note, and reads and writes it as Markdown. See docs/formats.md.

The parser also reads a file that a person has edited, or that another tool has written.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from dsh_resume.errors import DshError
from dsh_resume.ir import Note, Report

ResumePolicy = Literal["ensure-active", "reference-only"]

POLICIES: tuple[ResumePolicy, ...] = ("ensure-active", "reference-only")

MAX_HOURS = 168

_DEFAULT_HOURS = 24
_CLOCK_SKEW = timedelta(minutes=5)


class Handoff(Struct, frozen=True, kw_only=True):
    """The content of a handoff note. The fields from `next_action` to `git_status` are the file's sections, in order.

    `saved` and the window are `None` if an edit made them unreadable. `other` has the sections that an edit added.
    """

    saved: datetime | None = None
    resume_window_hours: int | None = _DEFAULT_HOURS
    branch: str | None = None
    commit: str | None = None
    adapter: str | None = None
    session_id: str | None = None
    snapshot: str | None = None
    goal_objective: str | None = None
    goal_resume_policy: ResumePolicy = "reference-only"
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
        """Return whether `now` is inside the resume window. A future time would never expire, so it is stale."""
        if self.saved is None or self.resume_window_hours is None:
            return False
        return -_CLOCK_SKEW <= now - self.saved <= timedelta(hours=self.resume_window_hours)

    def is_goal_active(self, now: datetime) -> bool:
        """Return whether there is a goal that is still to be pursued at the time `now`."""
        return bool(self.goal_objective) and self.goal_resume_policy == "ensure-active" and self.is_fresh(now)


class _Line(NamedTuple):
    text: str
    fenced: bool


_VERSION = 1

_FIELDS = Handoff.__struct_fields__
_SECTIONS = _FIELDS[_FIELDS.index("next_action") : _FIELDS.index("other")]
_LIST_SECTIONS = ("relevant_files", "files_edited_in_session", "open_plan_items_in_session")
_CODE_SECTIONS = ("first_command", "useful_commands", "git_status")
_GOAL_SECTION = "codex_goal"

_TEXT_KEYS = ("branch", "commit", "adapter", "session_id", "snapshot")
_HEADER_KEYS = ("handoff_format", "time", "resume_window_hours", *_TEXT_KEYS)

_JSON_STRING = "json-string"
"""The language of a fenced block whose content is one JSON string."""

_FENCE = re.compile(r" {0,3}(?P<ticks>`{3,})(?P<language>[^`]*)")
_HEADING = re.compile(r" {0,3}(?P<hashes>#{1,6})\s+(?P<title>\S.*)")
_PAIR = re.compile(r"[\s*+-]*(?P<key>[A-Za-z][\w -]{0,40})\**:\**(?P<value>.*)")
_BULLET = re.compile(r"^([-*+]|\d+[.)])\s+")
_PLACEHOLDER = re.compile(r"\*\(none[^)]*\)\*")
_MARKUP = re.compile(r"^\s*(#|```|\*\(none)", re.MULTILINE)

_FRAGILE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
"""The characters that an editor would change, a terminal would obey, or UTF-8 cannot hold."""

_FIX_HINT = "Fix it, or write a new one with `dsh handoff save`."


def parse(data: bytes, where: str, report: Report) -> Handoff:
    """Read a handoff note from the bytes of its file. `where` names the file in errors.

    A value that cannot be read is reported, and never makes the handoff note fresh or its goal active.
    """
    bodies = _split_sections(_decode_lines(data, where))
    header, remarks = _split_pairs(bodies.pop(""), _HEADER_KEYS)
    version = header.get("handoff_format", "1")
    if version != str(_VERSION):
        hint = "Upgrade DSH-Resume." if version.isdigit() else _FIX_HINT
        raise DshError(f"{where} has the format {version[:20]!r}, and this release reads {_VERSION}.", hint=hint)
    if bodies.keys().isdisjoint((_GOAL_SECTION, *_SECTIONS)):
        raise DshError(f"{where} is not a handoff note: it has no section such as `## next_action`.", hint=_FIX_HINT)

    fields: dict[str, Any] = {key: header.get(key) or None for key in _TEXT_KEYS}
    fields |= _parse_goal(bodies.pop(_GOAL_SECTION, []), bodies, report)
    for name in bodies.keys() & _SECTIONS:
        text = _section_text(bodies.pop(name))
        if name in _LIST_SECTIONS:
            fields[name] = _list_items(text)
        elif text:
            fields[name] = text

    saved = _parse_time(header.get("time", ""))
    if saved is None:
        report.add(_unreadable("`time` is not like 2026-01-05T10:00:00Z, so the handoff note counts as stale."))
    hours = parse_hours(header.get("resume_window_hours", str(_DEFAULT_HOURS)))
    if hours is None:
        report.add(_unreadable(f"`resume_window_hours` is not 1 to {MAX_HOURS}, so the handoff note counts as stale."))

    bodies["remarks"] = [*(line for line in remarks if not line.startswith("# ")), *bodies.get("remarks", ())]
    other = {name: text for name, lines in bodies.items() if (text := _section_text(lines))}
    return Handoff(saved=saved, resume_window_hours=hours, other=other, **fields)


def parse_hours(text: str) -> int | None:
    """Return the resume window that the text gives, or `None` if it is not a valid one."""
    digits = text.strip()
    valid = digits.isascii() and digits.isdigit() and len(digits) < 10 and 1 <= int(digits) <= MAX_HOURS
    return int(digits) if valid else None


def parse_policy(text: str) -> ResumePolicy | None:
    """Return the resume policy that the text names, or `None` if it names none."""
    return next((policy for policy in POLICIES if policy == text.strip()), None)


def render(handoff: Handoff) -> str:
    """Return the text of the handoff note's file."""
    time = handoff.saved.isoformat(timespec="milliseconds").replace("+00:00", "Z") if handoff.saved else None
    values = {
        "handoff_format": _VERSION,
        "time": time,
        "resume_window_hours": handoff.resume_window_hours or "unknown",
        "branch": handoff.branch,
        "commit": handoff.commit,
        "adapter": handoff.adapter,
        "session_id": handoff.session_id,
        "snapshot": handoff.snapshot,
    }
    header = "\n".join(f"- **{key}:** {_single_line(str(value))}" for key, value in values.items() if value)
    objective = f"\n{_fenced_block(handoff.goal_objective)}" if handoff.goal_objective else " *(none supplied)*"
    goal = f"## {_GOAL_SECTION}\n\nresume_policy: {handoff.goal_resume_policy}\n\nobjective:{objective}"
    return "\n\n".join(["# Session handoff", header, goal, *render_sections(handoff)]) + "\n"


def render_sections(handoff: Handoff) -> Iterator[str]:
    """Yield the Markdown of each section that is not empty, except the goal's."""
    standard = [(name, getattr(handoff, name)) for name in _SECTIONS]
    for name, value in (*standard, *handoff.other.items()):
        if not value:
            continue
        if name in _LIST_SECTIONS:
            body = "\n".join(f"- {_single_line(item)}" for item in value)
        elif name in _CODE_SECTIONS or value != value.strip() or _MARKUP.search(value) or _FRAGILE.search(value):
            body = _fenced_block(value)
        else:
            body = value
        yield f"## {_single_line(name)}\n\n{body}"


def _decode_lines(data: bytes, where: str) -> list[str]:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise DshError(f"{where} is not UTF-8.", hint="Save it as UTF-8, and try again.") from error
    return re.split(r"\r*\n|\r", text)


def _split_sections(lines: list[str]) -> dict[str, list[str]]:
    """Return the lines below each heading, by its name. Those before the first heading have the empty name."""
    bodies: dict[str, list[str]] = {"": []}
    body = bodies[""]
    for line, fenced in _flag_fenced(lines):
        heading = None if fenced else _HEADING.fullmatch(line)
        name = _normalize_key(heading["title"]) if heading else ""
        if heading and name and (heading["hashes"] == "##" or name in (_GOAL_SECTION, *_SECTIONS)):
            body = bodies.setdefault(name, [])
        else:
            body.append(line)
    return bodies


def _flag_fenced(lines: list[str]) -> Iterator[_Line]:
    """Yield each line, and whether it belongs to a fenced block.

    A fence opens a block only if the next fence of its length names no language, so that one which was never closed
    cannot swallow the sections after it.
    """
    block_ends: dict[int, int] = {}
    next_closing: dict[str, int | None] = {}
    for index in reversed(range(len(lines))):
        if fence := _FENCE.fullmatch(lines[index]):
            if closing := next_closing.get(fence["ticks"]):
                block_ends[index] = closing
            next_closing[fence["ticks"]] = None if fence["language"].strip() else index
    block_end = -1
    for index, line in enumerate(lines):
        if index > block_end:
            block_end = block_ends.get(index, -1)
        yield _Line(line, fenced=index <= block_end)


def _split_pairs(lines: list[str], keys: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
    """Return the value of the first `key: value` line for each of `keys`, and all the other lines."""
    values: dict[str, str] = {}
    other_lines = []
    for line, fenced in _flag_fenced(lines):
        pair = None if fenced else _PAIR.fullmatch(line)
        key = _normalize_key(pair["key"]) if pair else ""
        if pair and key in keys and key not in values:
            values[key] = pair["value"].strip()
        else:
            other_lines.append(line)
    return values, other_lines


def _parse_goal(lines: list[str], bodies: dict[str, list[str]], report: Report) -> dict[str, Any]:
    """Return the goal's two fields. Text beside the objective's fenced block goes to the remarks in `bodies`."""
    values, other_lines = _split_pairs(lines, ("resume_policy", "objective"))
    policy = parse_policy(values.get("resume_policy", "reference-only").strip("`").lower())
    if policy is None:
        report.add(_unreadable("`resume_policy` is not ensure-active or reference-only, so the goal is not pursued."))
    inline = _PLACEHOLDER.sub("", values.get("objective", ""))
    objective = [inline, *other_lines]
    flagged = list(_flag_fenced(objective))
    if not inline and any(line.fenced for line in flagged):
        objective = [line.text for line in flagged if line.fenced]
        bodies.setdefault("remarks", []).extend(line.text for line in flagged if not line.fenced)
    return {"goal_objective": _section_text(objective) or None, "goal_resume_policy": policy or "reference-only"}


def _section_text(lines: list[str]) -> str:
    """Return the exact content if the lines are one fenced block, and else the lines without the space around them."""
    text = "\n".join(lines).strip()
    first, *rest = text.split("\n")
    fence = _FENCE.fullmatch(first)
    closings = [index for index, line in enumerate(rest) if fence and line.strip() == fence["ticks"]]
    if fence is None or closings != [len(rest) - 1]:
        return "" if _PLACEHOLDER.fullmatch(text) else text
    content = "\n".join(rest[:-1])
    if fence["language"].strip() == _JSON_STRING and content.lstrip().startswith('"'):
        with suppress(ValueError):
            return str(json.loads(content))
    return content


def _list_items(text: str) -> tuple[str, ...]:
    return tuple(_BULLET.sub("", line.strip()) for line in text.split("\n") if line.strip())


def _normalize_key(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip(" \t\xa0#*:`").lower())


def _parse_time(text: str) -> datetime | None:
    """Return the time, or `None` if it cannot be read. One without a zone is local, as a person would mean it."""
    try:
        return datetime.fromisoformat(re.sub(r"\s*UTC$", "Z", text)).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        return None


def _unreadable(message: str) -> Note:
    return Note("handoff-unreadable", message, "warning")


def _fenced_block(text: str) -> str:
    """Return the text between fences that none of its lines can close."""
    language, content = (_JSON_STRING, json.dumps(text)) if _FRAGILE.search(text) else ("text", text)
    longest_run = max(map(len, re.findall("`+", content)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}{language}\n{content}\n{fence}"


def _single_line(text: str) -> str:
    return _FRAGILE.sub("\ufffd", text.replace("\n", " "))
