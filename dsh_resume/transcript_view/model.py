"""Turns a branch of any agent's session into blocks to show, a step at a time."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec import json

from dsh_resume.convert.call_text import arguments_text, call_subject, plan_text
from dsh_resume.convert.pairing import is_unknown, pair_calls, pairs_of
from dsh_resume.convert.paths import relative
from dsh_resume.ir import (
    Action,
    Delegate,
    Delete,
    Edit,
    FileChange,
    Hunk,
    Image,
    Move,
    Node,
    Opaque,
    Part,
    Patch,
    Plan,
    Reasoning,
    Report,
    Run,
    Session,
    Text,
    ToolCall,
    ToolResult,
    Write,
    branch_of,
    turns_of,
)
from dsh_resume.ir.branch import Step
from dsh_resume.sdk.edits import format_unified, hunks_between, shown_hunks
from dsh_resume.term.wording import counted, shortened


class Diff(NamedTuple):
    """Each line starts with a space, `+`, `-`, or `@@` between hunks. A move's `path` is `old → new`."""

    path: str
    verb: Literal["write", "edit", "delete", "move"]
    lines: tuple[str, ...] = ()

    def signed(self, sign: str) -> int:
        """How many lines start with `+`, or with `-`."""
        return sum(line.startswith(sign) for line in self.lines)


def diffs_of(action: Action | None, result: ToolResult, cwd: str | None) -> tuple[Diff, ...]:
    """The lines that the result records win over those that were asked for: they have context and numbers."""
    if isinstance(action, Patch):
        return tuple(_diff(change, (), cwd) for change in action.changes)
    return (_diff(action, result.hunks, cwd),) if isinstance(action, FileChange) else ()


def _diff(change: FileChange, recorded: tuple[Hunk, ...], cwd: str | None) -> Diff:
    path = relative(change.path, cwd)
    match change:
        case Write():
            added = (line for hunk in hunks_between("", change.content) for line in hunk.lines)
            return Diff(path, "write", _lines(recorded, numbered=True) or tuple(added))
        case Edit():
            hunks = recorded or shown_hunks(change)
            return Diff(path, "edit", _lines(hunks, numbered=bool(recorded or change.hunks)))
        case Delete():
            return Diff(path, "delete")
        case Move():
            return Diff(f"{path} → {relative(change.to, cwd)}", "move")


def _lines(hunks: tuple[Hunk, ...], *, numbered: bool) -> tuple[str, ...]:
    """Line numbers are shown only where they are the file's."""
    if numbered and all(hunk.start is not None for hunk in hunks):
        return tuple(format_unified(hunks).split("\n")[:-1])
    lines = [line for hunk in hunks for line in (f"@@ {hunk.anchor or ''}".rstrip(), *hunk.lines)]
    return tuple(lines[1:] if lines[:1] == ["@@"] else lines)


Kind = Literal["prompt", "answer", "thinking", "context", "compaction", "error"]

_KINDS: dict[str, Kind] = {"user": "prompt", "assistant": "answer"}

_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")

_LINE = 160


class Said(NamedTuple):
    """An answer, thinking and a compaction are mostly Markdown. Only a compaction's text may be empty."""

    kind: Kind
    text: str


class Call(NamedTuple):
    """A call with its result. `subject` is one line, and `input` is in `language`, a name that Pygments knows.

    A file change has `diffs` in the place of `input`. `nested` are the calls that a script made.
    """

    name: str
    subject: str
    action: Action | None
    input: str
    language: str
    diffs: tuple[Diff, ...]
    status: Literal["ok", "failed", "unknown"]
    exit_code: int | None
    output: str
    images: tuple[Image, ...]
    nested: tuple["Call", ...]

    @property
    def outcome(self) -> str:
        """A few words, or none for a plain success."""
        if self.status == "unknown":
            return "no result"
        return f"exit {self.exit_code}" if self.exit_code else "failed" if self.status == "failed" else ""

    @property
    def changed(self) -> tuple[int, int]:
        """How many lines it adds, and removes."""
        return sum(diff.signed("+") for diff in self.diffs), sum(diff.signed("-") for diff in self.diffs)

    @property
    def remark(self) -> str:
        """What follows the subject, if anything: ` (+3 -1)`."""
        added, removed = self.changed
        words = self.outcome or (f"+{added} -{removed}" if added or removed else "")
        return f" ({words})" if words else ""

    @property
    def summary(self) -> str:
        """One line: `Edit: src/app.py (+3 -1)`."""
        return ": ".join(filter(None, (self.name, self.subject))) + self.remark


Block = Said | Image | Call


class Heading(NamedTuple):
    """A turn, numbered as `restore --turn` takes it. Turn 0 is what came before the first prompt."""

    number: int
    time: datetime | None
    opening: str


class TranscriptView:
    """The branch that ends at `leaf`, by default the live one, in the order that it happened.

    Compacted turns are there; what the agent injected for its model is not. `headings` has turn 0 only if that shows
    anything.
    """

    def __init__(self, session: Session, leaf: str | None = None, *, report: Report | None = None) -> None:
        self.head, log = session
        compactions: set[str] = set()

        def set_aside(node: Node) -> bool:
            compactions.add(node.id)
            return True

        # In a branch, a compaction moves what it keeps behind itself. Here it is put back where it happened.
        self._branch = branch_of(session, report, leaf=leaf, undo=set_aside)
        places = {node.id: at for at, node in reversed(list(enumerate(log.outline))) if node.id in compactions}
        waiting = sorted(places.values(), reverse=True)
        numbers = {turn.prompt: turn.number for turn in turns_of(session, leaf)}
        self._steps: list[list[Step]] = [[]]
        for step in self._branch.steps:
            while waiting and waiting[-1] < step[0]:
                self._steps[-1].append([waiting.pop()])
            if step[0] in numbers:
                self._steps.append([])
            self._steps[-1].append(step)
        self._steps[-1] += [[index] for index in reversed(waiting)]

        self.headings = [Heading(0, None, "Before the first prompt")] if any(self.blocks(0)) else []
        for index, number in numbers.items():
            (prompt,) = self._branch.load([index])
            self.headings.append(Heading(number, prompt.time, shortened(prompt.text, _LINE)))

    def blocks(self, turn: int) -> Iterator[Block]:
        """Those of the turn with this number."""
        for step in self._steps[turn]:
            nodes = pair_calls(self._branch.load(step), Report())
            results = (node.results[0] for _, node in pairs_of(nodes))
            for node in nodes:
                if node.role == "compaction":
                    yield Said("compaction", node.text)
                elif node.role != "event":
                    yield from self._parts(node, results)
                if node.error:
                    yield Said("error", node.error)

    def _parts(self, node: Node, results: Iterator[ToolResult]) -> Iterator[Block]:
        for part in node.parts:
            if isinstance(part, ToolCall) and node.role == "assistant":
                yield self._call(part, next(results))
            elif isinstance(part, Image):
                yield part
            elif isinstance(part, Reasoning) and part.text.strip():
                yield Said("thinking", part.text)
            elif (text := _text([part])).strip():
                yield Said("context" if isinstance(part, Opaque) else _KINDS.get(node.role, "context"), text)

    def _call(self, call: ToolCall, result: ToolResult) -> Call:
        cwd, unknown = self.head.environment.cwd, is_unknown(result)
        diffs = diffs_of(call.action, result, cwd)
        given, language = ("", "text") if diffs else _input(call)
        nested = tuple(
            self._call(each.call, ToolResult("", each.content, each.is_error, each.exit_code)) for each in result.nested
        )
        subject = " · ".join(each.subject or each.name for each in nested) or _subject(call, cwd)
        return Call(
            name=shortened(call.name, _LINE),
            subject=shortened(subject, _LINE),
            action=call.action,
            input=given,
            language=language,
            diffs=diffs,
            status="unknown" if unknown else "failed" if result.is_error else "ok",
            exit_code=result.exit_code,
            output="" if unknown else _text(result.content),
            images=tuple(part for part in result.content if isinstance(part, Image)),
            nested=nested,
        )


def _text(parts: Iterable[Part]) -> str:
    texts = (
        part.text or f"[{part.kind}]" if isinstance(part, Opaque) else part.text
        for part in parts
        if isinstance(part, Opaque) or (isinstance(part, Text) and not part.injected)
    )
    return _COLOURS.sub("", "\n".join(texts)).strip("\n")


def _subject(call: ToolCall, cwd: str | None) -> str:
    match call.action:
        case Plan(items=items):
            return f"{sum(item.status == 'completed' for item in items)} of {len(items)} done"
        case Delegate(description=str(description)):
            return description
    return call_subject(call, lambda path: relative(path, cwd)) if call.action or call.arguments else ""


def _input(call: ToolCall) -> tuple[str, str]:
    match call.action:
        case Run(command=command):
            return command, "bash"
        case Plan():
            return plan_text(call.action), "text"
        case Delegate(task=task):
            return task, "text"
    if isinstance(call.arguments, str):
        return call.arguments, "text"
    return (json.format(arguments_text(call)) if call.arguments else ""), "json"


LABELS = {"thinking": "Thinking", "context": "Context", "compaction": "Compacted here", "error": "Error"}

NO_SUMMARY = "No readable summary was recorded."


def title_of(transcript: TranscriptView) -> str:
    return transcript.head.title or "Untitled session"


def facts_of(transcript: TranscriptView) -> list[tuple[str, str]]:
    """Labels with values. What is not known is left out."""
    head, env = transcript.head, transcript.head.environment
    turns = [heading for heading in transcript.headings if heading.number]
    facts = {
        "Agent": f"{head.adapter} {env.agent_version or ''}".strip(),
        "Model": env.model,
        "Length": counted(len(turns), "turn"),
        "Folder": env.cwd,
        "Branch": env.git and env.git.branch,
        "Session": head.session_id,
    }
    return [(label, value) for label, value in facts.items() if value]


def utc_time(time: datetime | None) -> str:
    """A page is read elsewhere, so it is not in this machine's zone."""
    try:
        return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if time else ""
    except OverflowError:
        return ""
