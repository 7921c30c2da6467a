"""Tells `dsh doctor` how Claude Code ends a turn, what it drops or is refused, and when it deletes a session."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from dsh_cc import locate
from dsh_cc.settings import load_json
from dsh_resume.ir import Branch, Node, Session, Text, ToolCall, ToolResult, branch_of
from dsh_resume.sdk import Source, modified_at
from dsh_resume.sdk.health import Ending, Finding, Health

_JOINED_WITHIN = timedelta(seconds=5)
_DEFAULT_DAYS = 30
_FOREVER_DAYS = 365_000
_CALL_ID = re.compile(r"[A-Za-z0-9_-]+")
_POLLING_TOOLS = ("BashOutput", "TaskOutput")
_CANCEL_OPENING = "[Request interrupted by user"


class _Retention(Struct, rename="camel"):
    cleanup_period_days: float = _DEFAULT_DAYS


class _IndexEntry(Struct, rename="camel"):
    session_id: str


class _Index(Struct):
    entries: list[_IndexEntry]


class ClaudeHealth(Health):
    """Diagnoses Claude Code's sessions and settings."""

    programs = ("claude",)

    def __init__(self, config_dir: Path, session_dir: Path) -> None:
        self._config_dir, self._session_dir = config_dir, session_dir

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        if guess != "open":
            return guess
        if _was_cancelled(session) or locate.turn_finished(source.path):
            return "closed"
        # The status outlives a killed process, so only that of a running one is believed.
        process = locate.process_of(self._config_dir / "sessions", session.head.session_id)
        return "approval" if process and process.status == "waiting" else guess

    def faults(self, source: Source, branch: Branch) -> Iterator[Finding]:
        outline, steps = branch.session.log.outline, branch.steps[branch.start :]
        responses = (index for index, step in enumerate(steps) if outline[step[0]].role == "assistant")
        last_response = max(responses, default=0)
        call_ids: set[str] = set()
        first_nodes: dict[tuple[str, str], Node] = {}
        for index, step in enumerate(steps):
            for fault, node in _faults_of(branch.load(step), call_ids, superseded=index < last_response):
                first_nodes.setdefault(fault, node)
        for (kind, message), node in first_nodes.items():
            yield Finding.at(node, kind, "problem", message)

    def bridges(self, before: Node, after: Node) -> bool:
        return bool(before.time and after.time and timedelta() <= after.time - before.time < _JOINED_WITHIN)

    def outcome(self, call: ToolCall, result: ToolResult) -> object:
        return None if call.name in _POLLING_TOOLS else result.content

    def expires(self, source: Source) -> datetime | None:
        if not source.path.is_relative_to(self._session_dir):
            return None
        return modified_at(source.path) + timedelta(days=self._retention_days)

    def setup(self, sessions: Mapping[str, Source]) -> Iterator[Finding]:
        where = f"`cleanupPeriodDays` in {self._config_dir / 'settings.json'}"
        yield Finding(
            "retention", "info", f"Claude Code deletes a session after {self._retention_days:g} idle days ({where})."
        )
        files = {source.path.with_name("sessions-index.json") for source in sessions.values()}
        listed: dict[Path, set[str]] = {}
        for file in files:
            if index := load_json(file, _Index):
                listed[file.parent] = {entry.session_id for entry in index.entries}
        for session_id, source in sessions.items():
            if source.path.parent in listed and session_id not in listed[source.path.parent]:
                message = (
                    f"{session_id} is not in sessions-index.json, so the picker of an older Claude Code may miss it."
                )
                yield Finding("not-indexed", "warning", message, f"Run `claude --resume {session_id}`.")

    @cached_property
    def _retention_days(self) -> float:
        days = (load_json(self._config_dir / "settings.json", _Retention) or _Retention()).cleanup_period_days
        return min(max(days, 0), _FOREVER_DAYS)


def _was_cancelled(session: Session) -> bool:
    """Return whether the user interrupted the last turn."""
    for index in sorted((index for step in branch_of(session).steps for index in step), reverse=True):
        node = session.log[index]
        texts = (part.text for part in node.parts if isinstance(part, Text))
        if node.role == "context" and any(text.startswith(_CANCEL_OPENING) for text in texts):
            return True
        if node.role in ("user", "assistant"):
            break
    return False


def _faults_of(step: list[Node], call_ids: set[str], *, superseded: bool) -> Iterator[tuple[tuple[str, str], Node]]:
    """Yield the kind and message of each fault in a step, with its node, and add the step's calls to `call_ids`.

    A `superseded` step has a later response, so Claude Code no longer closes its open calls.
    """
    answered = {result.call_id for node in step for result in node.results}
    for node in step:
        if superseded and node.calls and answered.isdisjoint(call.id for call in node.calls):
            yield ("call-unanswered", "An earlier call has no result: Claude Code silently drops its record."), node
        for call in node.calls:
            if not _CALL_ID.fullmatch(call.id):
                yield ("call-id-invalid", "A call's id has characters that the provider refuses."), node
            elif call.id in call_ids:
                yield ("call-id-repeated", "A call's id is used twice: Claude Code silently drops the second."), node
            call_ids.add(call.id)
        for result in node.results:
            if result.is_error and result.content in ((), (Text(""),)):
                yield ("result-empty", "A failed call has an empty result, which the provider refuses."), node
