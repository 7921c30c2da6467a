"""Turns a branch of any agent's session into blocks to show, a step at a time."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec import json

from dsh_resume.convert.call_text import arguments_text, call_subject, plan_text
from dsh_resume.convert.fit import is_shortened
from dsh_resume.convert.pairing import is_unknown, pair_calls, pairs_of
from dsh_resume.convert.paths import display_path
from dsh_resume.ir import (
    Action,
    Delegate,
    Delete,
    Edit,
    FileChange,
    Hunk,
    Image,
    Move,
    Nested,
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

TextKind = Literal["prompt", "answer", "thinking", "context", "compaction", "error"]

CallStatus = Literal["ok", "failed", "unknown"]

LABELS = {"thinking": "Thinking", "context": "Context", "compaction": "Compacted here", "error": "Error"}

NO_SUMMARY = "No readable summary was recorded."

_KIND_OF_ROLE: dict[str, TextKind] = {"user": "prompt", "assistant": "answer"}

_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*[mK]")

_MAX_LINE_LENGTH = 160


class TextBlock(NamedTuple):
    """A piece of text. An answer, thinking and a compaction are mostly Markdown. Only a compaction may be empty."""

    kind: TextKind
    text: str


class Diff(NamedTuple):
    """A change to one file. Each line starts with a space, `+`, `-` or `@@`. A move's `path` is `old → new`."""

    path: str
    verb: Literal["write", "edit", "delete", "move"]
    lines: tuple[str, ...] = ()


class CallBlock(NamedTuple):
    """A tool call with its result. `subject` is one line, and `input` is in `language`, a name that Pygments knows.

    A file change has `diffs` instead of `input`. `nested` are the calls that a script made. `label` selects the call
    for `dsh show --call`. If it `is_partial`, the session has only a part: the rest was spilled or clipped.
    """

    label: str
    name: str
    subject: str
    action: Action | None
    input: str
    language: str
    diffs: tuple[Diff, ...]
    status: CallStatus
    exit_code: int | None
    output: str
    images: tuple[Image, ...]
    nested: tuple["CallBlock", ...]
    is_partial: bool

    @property
    def outcome(self) -> str:
        """A few words on how the call ended, or none if it simply succeeded."""
        if self.status == "unknown":
            return "no result"
        if self.exit_code:
            return f"exit {self.exit_code}"
        return "failed" if self.status == "failed" else ""

    @property
    def line_counts(self) -> tuple[int, int]:
        """How many lines the call adds, and how many it removes."""
        signs = [line[:1] for diff in self.diffs for line in diff.lines]
        return signs.count("+"), signs.count("-")

    @property
    def remark(self) -> str:
        """The outcome or the line counts that follow the subject, if any, such as ` (+3 -1)`."""
        if self.outcome:
            return f" ({self.outcome})"
        added, removed = self.line_counts
        return f" (+{added} -{removed})" if added or removed else ""

    @property
    def headline(self) -> str:
        """The call in one line, such as `Edit: src/app.py (+3 -1)`."""
        return ": ".join(filter(None, (self.name, self.subject))) + self.remark


Block = TextBlock | Image | CallBlock


class Heading(NamedTuple):
    """The heading of a turn, numbered as for `restore --turn`. Turn 0 is what came before the first prompt."""

    number: int
    time: datetime | None
    preview: str


class CallPlace(NamedTuple):
    """Where a call is: at `position` among those of a step, and if `nested` is not 0, that call of the script there."""

    label: str
    id: str
    turn: int
    step: Step
    position: int
    nested: int = 0


class TranscriptView:
    """Presents the branch that ends at `leaf`, by default the live one, in the order in which it happened.

    It includes compacted turns, but not what the agent injected for its model. `headings` has turn 0 only if that has
    anything to show.
    """

    def __init__(self, session: Session, leaf: str | None = None, *, report: Report | None = None) -> None:
        self.session = session
        self.head, log = session
        compaction_ids: set[str] = set()

        def set_aside(compaction: Node) -> bool:
            compaction_ids.add(compaction.id)
            return True

        # In a branch, a compaction precedes the nodes that it retains. Here it is put back where it happened.
        self._branch = branch_of(session, report, leaf=leaf, undo=set_aside)
        compactions: dict[str, int] = {}
        for index, node in enumerate(log.outline):
            if node.id in compaction_ids:
                compactions.setdefault(node.id, index)
        turn_numbers = {turn.prompt: turn.number for turn in turns_of(session, leaf)}
        self._steps_by_turn = _split_into_turns(self._branch.steps, turn_numbers, compactions.values())

        self.headings = [Heading(0, None, "Before the first prompt")] if any(self.blocks(0)) else []
        for index, number in turn_numbers.items():
            (prompt,) = self._branch.load([index])
            self.headings.append(Heading(number, prompt.time, shortened(prompt.text, _MAX_LINE_LENGTH)))

    @property
    def turn_count(self) -> int:
        return len(self._steps_by_turn) - 1

    def nodes(self, turn: int) -> Iterator[Node]:
        """Yield the nodes of the turn with this number."""
        return (node for step in self._steps_by_turn[turn] for node in self._branch.load(step))

    def blocks(self, turn: int, clean: Callable[[Node], Node] | None = None) -> Iterator[Block]:
        """Yield the blocks of the turn with this number, loading one step at a time. `clean` gets each node first."""
        for step in self._steps_by_turn[turn]:
            nodes = pair_calls(self._branch.load(step), Report())
            nodes = list(map(clean, nodes)) if clean else nodes
            calls = (
                call_block(self._places[step[0], position].label, call, node.results[0], self.head.environment.cwd)
                for position, (call, node) in enumerate(pairs_of(nodes))
            )
            for node in nodes:
                if node.role == "compaction":
                    yield TextBlock("compaction", node.text)
                elif node.role != "event":
                    yield from _node_blocks(node, calls)
                if node.error:
                    yield TextBlock("error", node.error)

    def calls(self) -> Iterator[CallPlace]:
        """Yield the place of each call. A script is followed by its own calls, with the ids that a restore gives."""
        for _, places in groupby(self._places.values(), key=lambda place: place.step):
            same_step = list(places)
            for place, (_, result) in zip(same_step, self._recorded_pairs(same_step[0].step), strict=True):
                yield place
                for number in range(1, len(result.nested) + 1):
                    yield place._replace(label=f"{place.label}_{number}", id=f"{place.id}_{number}", nested=number)

    def label_at(self, step: Step, position: int) -> str | None:
        """Return the label of a step's call, if the step is on this branch."""
        place = self._places.get((step[0], position))
        return place.label if place else None

    def call_at(self, place: CallPlace) -> tuple[ToolCall, ToolResult]:
        """Return a call and its result as it was first recorded, even if the agent has since replaced that."""
        call, result = self._recorded_pairs(place.step)[place.position]
        return _unfolded(result.nested[place.nested - 1]) if place.nested else (call, result)

    def _recorded_pairs(self, step: Step) -> list[tuple[ToolCall, ToolResult]]:
        log = self.session.log
        nodes = [log[index] if log.outline[index].role == "tool" else self._branch.load([index])[0] for index in step]
        return [(call, node.results[0]) for call, node in pairs_of(pair_calls(nodes, Report()))]

    @cached_property
    def _places(self) -> dict[tuple[int, int], CallPlace]:
        """The calls by their step's first index and their position. Those that share an id are `ID#1`, `ID#2`."""
        outline, amendments = self.session.log.outline, self._branch.amendments
        places = {}
        for turn, steps in enumerate(self._steps_by_turn):
            for step in steps:
                response = (amendments.get(outline[at].id, at) for at in step if outline[at].role == "assistant")
                for position, call in enumerate(call for index in response for call in outline[index].calls):
                    places[step[0], position] = CallPlace(call.id, call.id, turn, step, position)
        totals, seen = Counter(place.id for place in places.values()), Counter[str]()
        for key, place in places.items():
            if totals[place.id] > 1 or not place.id:
                seen[place.id] += 1
                places[key] = place._replace(label=f"{place.id}#{seen[place.id]}")
        return places


def call_block(label: str, call: ToolCall, result: ToolResult, cwd: str | None) -> CallBlock:
    """Return the block that shows a call. Paths in `cwd` are shown relative to it."""
    diffs = _diffs_of(call.action, result, cwd)
    input_text, language = ("", "text") if diffs else _input_and_language(call)
    nested = tuple(
        call_block(f"{label}_{number}", *_unfolded(inner), cwd) for number, inner in enumerate(result.nested, 1)
    )
    subject = " · ".join(block.subject or block.name for block in nested) or _subject(call, cwd)
    status = _status(result)
    return CallBlock(
        label=label,
        name=shortened(call.name, _MAX_LINE_LENGTH),
        subject=shortened(subject, _MAX_LINE_LENGTH),
        action=call.action,
        input=input_text,
        language=language,
        diffs=diffs,
        status=status,
        exit_code=result.exit_code,
        output="" if status == "unknown" else _visible_text(result.content),
        images=tuple(part for part in result.content if isinstance(part, Image)),
        nested=nested,
        is_partial=result.spill is not None or is_clipped(call, result),
    )


def is_clipped(call: ToolCall, result: ToolResult) -> bool:
    """Return whether a restore has shortened the call or its result."""
    texts = (part.text for part in result.content if isinstance(part, Text))
    return any(map(is_shortened, texts)) or is_shortened(str(call.arguments))


def _unfolded(inner: Nested) -> tuple[ToolCall, ToolResult]:
    return inner.call, ToolResult(inner.call.id, inner.content, inner.is_error, inner.exit_code)


def _node_blocks(node: Node, calls: Iterator[CallBlock]) -> Iterator[Block]:
    for part in node.parts:
        if isinstance(part, ToolCall) and node.role == "assistant":
            yield next(calls)
        elif isinstance(part, Image):
            yield part
        elif isinstance(part, Reasoning) and part.text.strip():
            yield TextBlock("thinking", part.text)
        elif (text := _visible_text([part])).strip():
            is_context = isinstance(part, Opaque) or (isinstance(part, Text) and part.supplied)
            kind = "context" if is_context else _KIND_OF_ROLE.get(node.role, "context")
            yield TextBlock(kind, text)


def title_of(transcript: TranscriptView) -> str:
    """Return the title of a transcript's page."""
    return transcript.head.title or "Untitled session"


def facts_of(transcript: TranscriptView) -> list[tuple[str, str]]:
    """Return the labels and values for the top of a page. What is not known is left out."""
    head, environment = transcript.head, transcript.head.environment
    turns = [heading for heading in transcript.headings if heading.number]
    facts = {
        "Agent": f"{head.adapter} {environment.agent_version or ''}".strip(),
        "Model": environment.model,
        "Length": counted(len(turns), "turn"),
        "Folder": environment.cwd,
        "Branch": environment.git.branch if environment.git else None,
        "Session": head.session_id,
    }
    return [(label, value) for label, value in facts.items() if value]


def utc_time(time: datetime | None) -> str:
    """Format a time in UTC, since a page may be read in any zone. The result is empty if the time is unknown."""
    try:
        return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if time else ""
    except OverflowError:
        return ""


def _split_into_turns(steps: Iterable[Step], prompts: Container[int], compactions: Iterable[int]) -> list[list[Step]]:
    """Return the steps of each turn, from turn 0 on, with each compaction at its position in the log."""
    pending = sorted(compactions, reverse=True)
    turns: list[list[Step]] = [[]]
    for step in steps:
        while pending and pending[-1] < step[0]:
            turns[-1].append([pending.pop()])
        if step[0] in prompts:
            turns.append([])
        turns[-1].append(step)
    turns[-1] += [[index] for index in reversed(pending)]
    return turns


def _visible_text(parts: Iterable[Part]) -> str:
    """Return the text of the parts, without injected text and colour codes."""
    texts = []
    for part in parts:
        if isinstance(part, Opaque):
            texts.append(part.text or f"[{part.kind}]")
        elif isinstance(part, Text) and not part.injected:
            texts.append(part.text)
    return _COLOUR_CODES.sub("", "\n".join(texts)).strip("\n")


def _status(result: ToolResult) -> CallStatus:
    if is_unknown(result):
        return "unknown"
    return "failed" if result.is_error else "ok"


def _subject(call: ToolCall, cwd: str | None) -> str:
    match call.action:
        case Plan(items=items):
            completed = [item for item in items if item.status == "completed"]
            return f"{len(completed)} of {len(items)} done"
        case Delegate(description=str(description)):
            return description
    return call_subject(call, lambda path: display_path(path, cwd)) if call.action or call.arguments else ""


def _input_and_language(call: ToolCall) -> tuple[str, str]:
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


def _diffs_of(action: Action | None, result: ToolResult, cwd: str | None) -> tuple[Diff, ...]:
    """Return the action's file changes. Hunks that the result recorded are preferred: they have context and numbers."""
    if isinstance(action, Patch):
        return tuple(_diff(change, (), cwd) for change in action.changes)
    return (_diff(action, result.hunks, cwd),) if isinstance(action, FileChange) else ()


def _diff(change: FileChange, recorded: tuple[Hunk, ...], cwd: str | None) -> Diff:
    path = display_path(change.path, cwd)
    match change:
        case Write():
            added = (line for hunk in hunks_between("", change.content) for line in hunk.lines)
            return Diff(path, "write", _diff_lines(recorded, numbered=True) or tuple(added))
        case Edit():
            hunks = recorded or shown_hunks(change)
            return Diff(path, "edit", _diff_lines(hunks, numbered=bool(recorded or change.hunks)))
        case Delete():
            return Diff(path, "delete")
        case Move():
            return Diff(f"{path} → {display_path(change.to, cwd)}", "move")


def _diff_lines(hunks: tuple[Hunk, ...], *, numbered: bool) -> tuple[str, ...]:
    """Return the lines of the hunks. `numbered` says whether their line numbers are the file's, and may be shown."""
    if numbered and all(hunk.start is not None for hunk in hunks):
        return tuple(format_unified(hunks).split("\n")[:-1])
    lines = [line for hunk in hunks for line in (f"@@ {hunk.anchor or ''}".rstrip(), *hunk.lines)]
    return tuple(lines[1:] if lines[:1] == ["@@"] else lines)
