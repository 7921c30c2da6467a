"""Reads the files of a thread as nodes."""

import re
from collections.abc import Generator, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Raw

from dsh_codex import records
from dsh_codex.content import OUTPUT_TYPES, Calls, call_parts, is_sealed, message_of, replacement_parts, summary_parts
from dsh_codex.records import Compacted, Event, Header, Item, Line, Settings
from dsh_codex.rollout import ChainFile, chain_of, header_of, lines_of, parse_name
from dsh_codex.settings import DEFAULT_PROVIDER
from dsh_resume.ir import Environment, Git, Head, Node, Note, Opaque, Part, Reasoning, Report, Subagent, Text, Usage
from dsh_resume.sdk import SKIPPED, Stream, parse_time, shaped, title_from

TITLE_STREAM = "thread_name.json"
"""This stream holds the thread's line of `session_index.jsonl`, since a rollout has no title."""

_BARE_ITEMS = frozenset({"message", "reasoning", "web_search_call", *OUTPUT_TYPES, *OUTPUT_TYPES.values()})

_LEGACY_DISPLAY_EVENTS = frozenset(
    {"exec_command_end", "patch_apply_end", "mcp_tool_call_end", "collab_agent_spawn_end"}
)

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_CWD = re.compile(r"<environment_context>.*?<cwd>([^<]*)</cwd>", re.DOTALL)


class _Malformed(Exception):
    """A record that the model's history depends on has the wrong shape."""


class _Turn(NamedTuple):
    """A prompt on the live branch."""

    parent: str | None
    prompt: str


class Reader:
    """Reads the streams of one thread. Iterate over `nodes`, and then call `head`."""

    def __init__(self, streams: Sequence[Stream], report: Report) -> None:
        self._streams, self._report = streams, report
        by_rollout = {name.rollout: stream for stream in streams[1:] if (name := parse_name(stream.name))}
        self._chain = chain_of(streams[0], by_rollout.get)
        name = parse_name(streams[0].name)
        self.header = self._chain[-1].header or Header(name.thread if name else streams[0].name.partition(".")[0])
        self._calls = Calls()
        self._leaf: str | None = None
        self._turns: list[_Turn] = []
        self._provider = DEFAULT_PROVIDER
        self._cwd = self.header.cwd
        self._model: str | None = None
        self._name: str | None = None
        self._time: datetime | None = None
        self._total_tokens: records.Tokens | None = None
        self._new_turn_id: str | None = None  # The id of a turn that has no node yet.

    def nodes(self) -> Generator[Node, None, None]:
        """Yield the nodes of each file in the chain, oldest first."""
        first = self._chain[0]
        if first.header and first.header.history_base:
            message = f"The earlier turns of {first.stream.name} are in another rollout, which was not found."
            self._report.add(Note("history-base-missing", message, "loss"))
        for index, file in enumerate(self._chain):
            yield from self._file_nodes(file, is_first=index == 0)

    def head(self) -> Head:
        """Return the head, as far as the nodes have been read."""
        provenances = (shaped(file.header.dsh, records.Provenance) for file in reversed(self._chain) if file.header)
        provenance = next(filter(None, provenances), None)
        prompt = next((turn.prompt for turn in self._turns if turn.prompt), "")
        return Head(
            title=self._indexed_name() or self._name or (provenance.title if provenance else title_from(prompt)),
            session_id=self.header.id,
            leaf=self._leaf or "",
            environment=Environment(
                cwd=self._cwd, git=_git(self.header), agent_version=self.header.cli_version, model=self._model
            ),
            origin=provenance.origin if provenance else None,
            subagents=self._subagents(),
            meta={"kind": "subagent"} if self.header.is_subagent else None,
        )

    def _indexed_name(self) -> str | None:
        for stream in self._streams[1:]:
            if stream.name == TITLE_STREAM:
                with stream.open() as file:
                    name = shaped(Raw(file.read()), records.IndexEntry)
                return name.thread_name if name else None
        return None

    def _subagents(self) -> tuple[Subagent, ...]:
        not_subagents = {TITLE_STREAM, *(file.stream.name for file in self._chain)}
        others = ((stream.name, header_of(stream)) for stream in self._streams if stream.name not in not_subagents)
        return tuple(Subagent(header.id, name, self._calls.spawned.get(header.id)) for name, header in others if header)

    def _file_nodes(self, file: ChainFile, *, is_first: bool) -> Generator[Node, None, None]:
        name = file.stream.name
        # Line numbers start again in each file. The first file's ids stay as they were before a revert or a fork.
        prefix = "" if is_first else f"{name.partition('.')[0][-12:]}:"
        if file.header:
            self._provider = file.header.model_provider or DEFAULT_PROVIDER
            self._time = parse_time(file.header.timestamp)
        revert_point = None
        last_number = repeats = 0  # A damaged line may hold several records.
        for number, raw, line in lines_of(file.stream, self._report):
            if revert_point is None and file.end is not None and (line.ordinal or 0) >= file.end:
                if not file.header or file.header.id != self.header.id:
                    break  # What the other thread did after the fork is not this one's history.
                revert_point = self._leaf, list(self._turns)  # The turns that a revert undid stay as a dead branch.
            try:
                node = self._node(line, raw)
            except _Malformed:
                self._report.count(SKIPPED, f"{name} line {number}", line=number)
                continue
            if node:
                repeats = repeats + 1 if number == last_number else 0
                last_number = number
                node.id = f"{prefix}{number}.{repeats}" if repeats else f"{prefix}{number}"
                node.line = number
                node.stream = None if file.end is None else name
                yield self._linked(node, line)
        if revert_point:
            self._leaf, self._turns = revert_point

    def _linked(self, node: Node, line: Line) -> Node:
        node.time = self._time = parse_time(line.timestamp) or self._time
        if node.role == "user":
            self._turns.append(_Turn(self._leaf, node.text))
        elif node.role == "assistant":
            node.model = self._model
        if self._new_turn_id:  # A fork that copies its parent gives each line a new time, but keeps this id.
            node.meta = {"turn": self._new_turn_id}
            self._new_turn_id = None
        node.parent = self._leaf
        self._leaf = node.id
        return node

    def _node(self, line: Line, raw: bytes) -> Node | None:
        if line.type == "event_msg":
            event = shaped(line.payload, Event)
            return self._event(event, line.payload) if event else None
        if line.type == "response_item":
            return self._item(line, line.payload, raw)
        if line.type in _BARE_ITEMS:
            return self._item(line, Raw(raw), raw)
        if line.type == "compacted":
            return self._compaction(line, raw)
        if line.type == "turn_context":
            self._apply_settings(line.payload)
        return None

    def _item(self, line: Line, payload: Raw, raw: bytes) -> Node | None:
        item = shaped(payload, Item)
        if item is None:
            raise _Malformed
        if item.type in ("message", "agent_message"):
            return self._message(item, line, raw)
        if item.type in OUTPUT_TYPES:
            call = self._calls.call(item)
            well_formed = item.type != "function_call" or (
                isinstance(item.arguments, str) and isinstance(call.arguments, dict)
            )
            return Node("assistant", call_parts(call), native=raw if well_formed and item.call_id else None)
        if item.type == "custom_tool_call_output" and item.name and isinstance(item.output, str):
            return Node("context", (Text(item.output),), native=raw)  # A script's `notify`, beside its real output.
        if item.type in OUTPUT_TYPES.values():
            return Node("tool", (self._calls.result(item),), native=None if isinstance(item.output, dict) else raw)
        if item.type == "reasoning":
            return Node("assistant", (self._reasoning(item),), native=raw)
        if item.type.endswith("_call"):
            return Node("assistant", (_hosted_call(item),), native=raw)
        if item.type in ("additional_tools", "configuration_update", "ghost_snapshot"):
            return None
        return Node("context", (Opaque(item.type),), native=None if is_sealed(item) else raw)

    def _message(self, item: Item, line: Line, raw: bytes) -> Node:
        role, parts, reusable = message_of(item, line.dsh_role)
        if line.metadata and line.metadata.compaction_output:
            return Node("event", parts)  # The summary, which the compaction after it holds again.
        if self._cwd is None and not reusable:
            matches = (_CWD.match(part.text) for part in parts if isinstance(part, Text))
            self._cwd = next((match[1] for match in matches if match), None)
        return Node(role, parts, native=raw if reusable and isinstance(item.content, list) else None)

    def _reasoning(self, item: Item) -> Reasoning:
        pieces = item.summary or (item.content if isinstance(item.content, list) else [])
        text = "\n\n".join(piece.text for piece in pieces if piece.text)
        return Reasoning(text, self._provider if item.encrypted_content else None)

    def _compaction(self, line: Line, raw: bytes) -> Node:
        compacted = shaped(line.payload, Compacted)
        if compacted is None:
            raise _Malformed
        if compacted.replacement_history is None:
            prompts = [Text(turn.prompt) for turn in self._turns if turn.prompt]
            return Node("compaction", (*prompts, *summary_parts(compacted.message)), native=raw)
        items = [shaped(entry, Item) or Item("unreadable") for entry in compacted.replacement_history]
        parts: tuple[Part, ...] = tuple(replacement_parts(items, line.dsh_role))
        return Node("compaction", parts, sealed_by=self._provider if any(map(is_sealed, items)) else None, native=raw)

    def _event(self, event: Event, payload: Raw) -> Node | None:
        if event.type == "token_count":
            return self._usage(shaped(event.info, records.TokenInfo))
        if event.type == "item_completed" or event.type in _LEGACY_DISPLAY_EVENTS:
            if display := shaped(event.item or payload, records.DisplayRecord):
                self._calls.add_display(display)
        elif event.type == "task_started":
            self._calls.new_turn()
            self._new_turn_id = (
                event.turn_id if isinstance(event.turn_id, str) and _UUID.fullmatch(event.turn_id) else None
            )
        elif event.type in ("task_complete", "error"):
            failure = shaped(payload if event.type == "error" else event.error, records.Failure)
            return Node("event", error=failure.message) if failure else None
        elif event.type == "thread_settings_applied":
            self._apply_settings(event.thread_settings)
        elif event.type == "thread_name_updated":
            self._name = event.thread_name
        elif event.type == "thread_rolled_back" and event.num_turns > 0 and self._turns:
            self._leaf = self._turns[-event.num_turns :][0].parent
            del self._turns[-event.num_turns :]
        return None

    def _apply_settings(self, payload: Raw) -> None:
        if settings := shaped(payload, Settings):
            self._model = settings.model or self._model
            self._provider = settings.model_provider_id or self._provider

    def _usage(self, info: records.TokenInfo | None) -> Node | None:
        """Return an event with the last response's usage, or `None` if it was counted already.

        The count comes after the response and its results, and is repeated whenever the rate limits change.
        """
        if info is None or info.total_token_usage == self._total_tokens:
            return None
        self._total_tokens = info.total_token_usage
        last = info.last_token_usage
        uncached = max(0, last.input_tokens - last.cached_input_tokens - last.cache_write_input_tokens)
        usage = Usage(uncached, last.output_tokens, last.cached_input_tokens, last.cache_write_input_tokens)
        return Node("event", model=self._model, usage=usage)


def _hosted_call(item: Item) -> Opaque:
    """Convert a call of a tool that the provider ran, whose result is not recorded."""
    if item.type != "web_search_call":
        return Opaque(item.type)
    action = item.action or {}
    subject = action.get("query") or action.get("url")
    return Opaque(item.type, f"[web search: {subject}]" if subject else "[web search]")


def _git(header: Header) -> Git | None:
    """Return the repository's state, without any credentials in its URL."""
    git = shaped(header.git, records.GitInfo)
    if git is None or git == records.GitInfo():
        return None
    remote = git.repository_url
    if remote:
        remote = re.sub(r"(?<=://)[^/]*@", "", remote)
    return Git(remote, git.branch, git.commit_hash)
