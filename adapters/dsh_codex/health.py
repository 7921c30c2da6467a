"""How Codex ends a turn, what it loses or has refused, and whether its picker knows a thread."""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

from msgspec import Raw

from dsh_codex import locate
from dsh_codex.records import Line
from dsh_codex.rollout import header_of, lines_of, stream_of
from dsh_codex.settings import load_config
from dsh_codex.write import Json, is_valid_id
from dsh_resume.ir import Branch, Node, Session, Text, ToolCall, ToolResult
from dsh_resume.sdk import Source, parse_time, shaped
from dsh_resume.sdk.health import Ending, Finding, Health

_TURN_EVENTS = ("task_started", "task_complete", "turn_aborted")
_VARYING = re.compile(r'^(Chunk ID|Wall time):? .*$|"duration_seconds": ?[\d.]+', re.MULTILINE)
_POLLS = ("wait", "wait_agent")
_LONGEST_CALL_ID = 64
_MOST_ITEMS = 16_384


class CodexHealth(Health):
    programs = ("codex",)
    limits_images = False

    def __init__(self, home: Path, databases: Path) -> None:
        self._home, self._databases = home, databases

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        """Old releases record no turn events, and none records that it waits for an approval."""
        last = None
        for _, _, line in lines_of(stream_of(source.path)):
            event = shaped(line.payload, Line) if line.type == "event_msg" else None
            last = event.type if event and event.type in _TURN_EVENTS else last
        if last is None or (guess == "failed" and last == "task_complete"):
            return guess
        return "open" if last == "task_started" else "closed"

    def faults(self, source: Source, branch: Branch) -> Iterator[Finding]:
        yield from _bad_ordinal(source)
        for count, node in enumerate(branch.context(), 1):
            if any(len(call.id) > _LONGEST_CALL_ID for call in node.calls):
                yield Finding.at(node, "call-id-invalid", "problem", "A call's id is longer than the provider takes.")
            elif _has_bad_id(node):
                yield Finding.at(node, "item-id-invalid", "problem", "An item has an id that the provider refuses.")
            elif count > _MOST_ITEMS:
                yield Finding.at(node, "too-many-items", "problem", f"The provider takes only {_MOST_ITEMS:,} items.")
            else:
                continue
            break

    def outcome(self, call: ToolCall, result: ToolResult) -> object:
        listens = call.name == "write_stdin" and isinstance(call.arguments, dict) and not call.arguments.get("chars")
        if listens or call.name in _POLLS:
            return None
        return [_VARYING.sub("", part.text) if isinstance(part, Text) else part for part in result.content]

    def owner(self, source: Source, session_id: str) -> int | None:
        return locate.holder(self._home, session_id)

    def setup(self, sessions: Mapping[str, Source]) -> Iterator[Finding]:
        config = load_config(self._home)
        if config.problem:
            yield Finding("config-unreadable", "problem", f"{config.problem}.", "Mend that file.")
        own = {key: source for key, source in sessions.items() if source.path.is_relative_to(self._home)}
        headers = filter(None, (header_of(stream_of(source.path)) for source in own.values()))
        if others := [each.id for each in headers if each.model_provider not in (None, config.provider)]:
            message = f"Sessions that began with another provider than Codex's {config.provider}: {len(others):,}."
            step = "If Codex hides or refuses one, run `dsh switch codex --session ID`."
            yield Finding("provider-differs", "warning", message, step, text=" ".join(others))
        yield from self._unlisted(own)

    def _unlisted(self, sessions: Mapping[str, Source]) -> Iterator[Finding]:
        path = max(self._databases.glob("state_*.sqlite"), key=lambda each: (len(each.name), each.name), default=None)
        if path is None:
            return  # Codex lists all files when it creates the database.
        try:
            with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
                listed = {key for (key,) in db.execute("SELECT id FROM threads NOT INDEXED")}
        except (sqlite3.Error, UnicodeDecodeError) as error:
            message = f"Cannot read {path}: {error}. The conversations are not in it."
            step = "Close Codex. If this stays, move that file aside: Codex builds a new one."
            yield Finding("unreadable", "problem", message, step)
            return
        for key in (key for key in sessions if key not in listed):
            message = f"{key} is not in {path.name}, so Codex's picker may miss it."
            yield Finding("not-indexed", "warning", message, f"Run `codex resume {key}`.")


def _has_bad_id(node: Node) -> bool:
    """Only among the provider's own kinds of id: Codex makes others itself, and copes with them."""
    record = (node.native and shaped(Raw(node.native), Json)) or {}
    item = shaped(record.get("payload"), Json) or {}
    key = shaped(item.get("id"), str) or ""
    return key.startswith(("msg_", "rs_", "fc_", "ctc_")) and not is_valid_id(key, item.get("type"))


def _bad_ordinal(source: Source) -> Iterator[Finding]:
    """A gap does no harm."""
    previous = None
    for number, _, line in lines_of(stream_of(source.path)):
        if previous is not None and (line.ordinal is None or line.ordinal <= previous):
            effect = (
                "has no ordinal: Codex cannot resume" if line.ordinal is None else "repeats an ordinal: Codex hides"
            )
            message = f"A record {effect} what was written from there on."
            yield Finding("ordinal-broken", "problem", message, line=number, time=parse_time(line.timestamp))
            return
        previous = line.ordinal
