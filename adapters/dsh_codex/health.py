"""Tells `dsh doctor` how Codex ends a turn, what it drops or is refused, and whether its picker lists a thread."""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cached_property
from pathlib import Path

from dsh_codex.config import Layers, newest_database, read_layers
from dsh_codex.records import Item, Line
from dsh_codex.refusals import DEFAULT_PROVIDER, RELAY, has_plain_content, is_refusal
from dsh_codex.rollout import header_of, lines_of, stream_of
from dsh_codex.write import Json, is_valid_id, native_record
from dsh_resume.ir import Branch, Node, Reasoning, Session, Text, ToolCall, ToolResult
from dsh_resume.sdk import Source, parse_time, shaped
from dsh_resume.sdk.health import Ending, Finding, Health
from dsh_resume.sdk.host import sqlite_uri

_TURN_EVENTS = ("task_started", "task_complete", "turn_aborted")
_VARYING = re.compile(r'^(Chunk ID|Wall time):? .*$|"duration_seconds": ?[\d.]+', re.MULTILINE)
_POLLING_TOOLS = ("wait", "wait_agent")
_MAX_CALL_ID_LENGTH = 64
_MAX_ITEMS = 16_384


class CodexHealth(Health):
    """Diagnoses Codex's threads and settings."""

    programs = ("codex",)
    limits_images = False

    def __init__(self, home: Path, env: Mapping[str, str]) -> None:
        self._home, self._env = home, env

    @cached_property
    def _config(self) -> Layers:
        """Return the configuration in the files. Codex is not asked: starting it would change what is examined."""
        return read_layers(self._env, self._home)

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        """Return how the last turn ended, by its last turn event.

        Old releases record no turn events, and none records that it waits for an approval.
        """
        last_event = None
        for _, _, line in lines_of(stream_of(source.path)):
            event = shaped(line.payload, Line) if line.type == "event_msg" else None
            if event and event.type in _TURN_EVENTS:
                last_event = event.type
        if last_event is None or (guess == "failed" and last_event == "task_complete"):
            return guess
        return "open" if last_event == "task_started" else "closed"

    def faults(self, source: Source, branch: Branch) -> Iterator[Finding]:
        yield from _bad_ordinal(source)
        yield from _refused_content(branch)
        is_openai = self._config.provider == DEFAULT_PROVIDER and not self._config.uses_relay
        for number, node in enumerate(branch.context(), 1):
            if finding := _refusal(node, number) or (_foreign_reasoning(node) if is_openai else None):
                yield finding
                break

    def outcome(self, call: ToolCall, result: ToolResult) -> object:
        listens = call.name == "write_stdin" and isinstance(call.arguments, dict) and not call.arguments.get("chars")
        if listens or call.name in _POLLING_TOOLS:
            return None
        return [_VARYING.sub("", part.text) if isinstance(part, Text) else part for part in result.content]

    def setup(self, sessions: Mapping[str, Source]) -> Iterator[Finding]:
        config = self._config
        if config.problem:
            yield Finding("config-unreadable", "problem", f"{config.problem}.", "Fix that file.")
        in_home = {thread: source for thread, source in sessions.items() if source.path.is_relative_to(self._home)}
        headers = filter(None, (header_of(stream_of(source.path)) for source in in_home.values()))
        if others := [header.id for header in headers if header.model_provider not in (None, config.provider)]:
            message = f"Sessions that began with another provider than Codex's {config.provider}: {len(others):,}."
            next_step = "If Codex hides or refuses one, run `dsh switch codex --session ID`."
            yield Finding("provider-differs", "warning", message, next_step, text=" ".join(others))
        yield from self._unlisted(in_home)

    def _unlisted(self, sessions: Mapping[str, Source]) -> Iterator[Finding]:
        """Yield a finding for each thread that the newest state database lacks."""
        path = newest_database(self._config, self._env, self._home, "state")
        if path is None:
            return  # Codex lists all files when it creates the database.
        try:
            with closing(sqlite3.connect(sqlite_uri(path, "mode=ro"), uri=True)) as db:
                listed = {thread for (thread,) in db.execute("SELECT id FROM threads NOT INDEXED")}
        except (sqlite3.Error, UnicodeDecodeError) as error:
            message = f"Cannot read {path}: {error}. The conversations are not in it."
            next_step = "Close Codex. If this stays, move that file aside: Codex builds a new one."
            yield Finding("unreadable", "problem", message, next_step)
            return
        for thread in sessions:
            if thread not in listed:
                message = f"{thread} is not in {path.name}, so Codex's picker may miss it."
                yield Finding("not-indexed", "warning", message, f"Run `codex resume {thread}`.")


def _refusal(node: Node, number: int) -> Finding | None:
    """Return why the provider would refuse this node, which is the `number`th of the context."""
    if any(len(call.id) > _MAX_CALL_ID_LENGTH for call in node.calls):
        return Finding.at(node, "call-id-invalid", "problem", "A call's id is longer than the provider takes.")
    if _has_bad_id(node):
        return Finding.at(node, "item-id-invalid", "problem", "An item has an id that the provider refuses.")
    if number > _MAX_ITEMS:
        return Finding.at(node, "too-many-items", "problem", f"The provider takes only {_MAX_ITEMS:,} items.")
    return None


def _foreign_reasoning(node: Node) -> Finding | None:
    """Return a finding if OpenAI would refuse this node as reasoning that a relay wrote in its name."""
    if not any(isinstance(part, Reasoning) and part.signer == RELAY for part in node.parts):
        return None
    item = shaped(native_record(node).get("payload"), Item)
    if item is None or not has_plain_content(item):
        return None
    return Finding.at(node, "content-refused", "problem", "Reasoning has plain content, which OpenAI refuses.")


def _refused_content(branch: Branch) -> Iterator[Finding]:
    """Yield a finding if the thread ends in an error, and the reader has found items that the provider refuses."""
    outline = branch.session.log.outline
    nodes = (outline[index] for step in reversed(branch.steps) for index in step)
    last = next((node for node in nodes if node.error or node.role == "assistant"), None)
    if last and last.error and branch.amendments and is_refusal(last.error):
        message = "The provider refuses an item of the history, and Codex sends that again with every prompt."
        yield Finding.at(last, "content-refused", "problem", message)


def _has_bad_id(node: Node) -> bool:
    """Return whether an item has an invalid id of one of the provider's own kinds.

    Codex makes ids of other kinds itself, and copes with them.
    """
    item = shaped(native_record(node).get("payload"), Json) or {}
    item_id = shaped(item.get("id"), str) or ""
    return item_id.startswith(("msg_", "rs_", "fc_", "ctc_")) and not is_valid_id(item_id, item.get("type"))


def _bad_ordinal(source: Source) -> Iterator[Finding]:
    """Yield a finding for the first ordinal that is missing or repeated. A gap does no harm."""
    previous = None
    for number, _, line in lines_of(stream_of(source.path)):
        if previous is not None and (line.ordinal is None or line.ordinal <= previous):
            if line.ordinal is None:
                message = "A record has no ordinal: Codex cannot resume what was written from there on."
            else:
                message = "A record repeats an ordinal: Codex hides what was written from there on."
            yield Finding("ordinal-broken", "problem", message, line=number, time=parse_time(line.timestamp))
            return
        previous = line.ordinal
