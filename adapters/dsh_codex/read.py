"""Reads the files of a thread as nodes."""

import re
from collections.abc import Generator, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

from msgspec import Raw, structs

from dsh_codex import record_types as types
from dsh_codex import records
from dsh_codex.activity import FINAL_ANSWER, Activity
from dsh_codex.content import (
    Calls,
    call_parts,
    has_known_blocks,
    hosted_parts,
    is_message,
    is_privileged,
    message_of,
    replacement_parts,
)
from dsh_codex.fragments import summary_parts
from dsh_codex.records import Compacted, Event, Header, Item, Line, Settings
from dsh_codex.refusals import DEFAULT_PROVIDER, Refusals, risks_of, signer_of
from dsh_codex.rollout import ChainFile, chain_of, header_of, is_bare_header, lines_of, parse_name
from dsh_resume.ir import (
    ContextItem,
    Environment,
    Git,
    Head,
    Node,
    Note,
    Opaque,
    Part,
    Reasoning,
    Report,
    Subagent,
    Text,
    Usage,
    text_of,
)
from dsh_resume.sdk import SKIPPED, Stream, mark_bookkeeping, mark_unknown, parse_time, shaped, title_from

T = TypeVar("T")

TITLE_STREAM = "thread_name.json"
"""This stream holds the thread's line of `session_index.jsonl`, since a rollout has no title."""

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_CWD = re.compile(r"<environment_context>.*?<cwd>([^<]*)</cwd>", re.DOTALL)


class _Malformed(Exception):
    """A record that the model's history depends on has the wrong shape."""


class _Turn(NamedTuple):
    """A turn on the live branch: the user's own words, and all of its first message. A rollback `counts` most."""

    parent: str | None
    prompt: str
    message: str
    counts: bool


class Reader:
    """Reads the streams of one thread. Iterate over `nodes`, and then call `head`."""

    def __init__(self, streams: Sequence[Stream], report: Report) -> None:
        self._streams, self._report = streams, report
        by_rollout = {name.rollout: stream for stream in streams[1:] if (name := parse_name(stream.name))}
        self._chain = chain_of(streams[0], by_rollout.get)
        name = parse_name(streams[0].name)
        self.header = self._chain[-1].header or Header(name.thread if name else streams[0].name.partition(".")[0])
        self._calls = Calls()
        self._activity = Activity()
        self._refusals = Refusals()
        self._place = streams[0].name, 0  # The stream and the line that are being read.
        self._leaf: str | None = None
        self._turns: list[_Turn] = []
        self._provider = DEFAULT_PROVIDER
        self._cwd = self.header.cwd
        self._model: str | None = None
        self._is_fast = False
        self._name: str | None = None
        self._time: datetime | None = None
        self._total_tokens: records.Tokens | None = None
        self._new_turn_id: str | None = None  # The id of a turn that has no node yet.
        self._goal: str | None = None
        self._model_sets_goal = False
        self._review: str | None = None  # What the user asked to have reviewed, until the review comes.
        self._has_planned = False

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
            self._cwd = file.header.cwd or self._cwd
        revert_point = None
        last_number = repeats = 0  # A damaged line may hold several records.
        last_ordinal = -1
        for number, raw, line in lines_of(file.stream, self._report):
            self._place = name, number
            last_ordinal = max(last_ordinal, line.ordinal or 0)
            if revert_point is None and file.end is not None and (line.ordinal or 0) >= file.end:
                if not file.header or file.header.id != self.header.id:
                    mark_bookkeeping(self._report, name, number)
                    break  # What the other thread did after the fork is not this one's history.
                revert_point = self._leaf, list(self._turns)  # The turns that a revert undid stay as a dead branch.
            try:
                node = self._node(line, raw)
            except _Malformed:
                self._report.count(SKIPPED, f"{name} line {number}", line=number)
                continue
            if node is None or node.role == "event":  # Whatever is on none of the lists has been marked as unknown.
                mark_bookkeeping(self._report, name, number)
            if node:
                repeats = repeats + 1 if number == last_number else 0
                last_number = number
                node.id = f"{prefix}{number}.{repeats}" if repeats else f"{prefix}{number}"
                for each in (*self._amendments(node), node) if node.error else (node,):
                    each.line = number
                    each.stream = None if file.end is None else name
                    yield self._linked(each, line)
        if revert_point:
            self._leaf, self._turns = revert_point
        if file.end is not None and last_ordinal + 1 < file.end:
            message = f"{name} ends before the point from which this thread continues it."
            self._report.add(Note("history-base-missing", message, "loss"))

    def _amendments(self, failure: Node) -> Iterator[Node]:
        for count, amendment in enumerate(self._refusals.amendments(failure.error or "", self._report)):
            amendment.id = f"{failure.id}~{count}"
            yield amendment

    def _linked(self, node: Node, line: Line) -> Node:
        node.time = self._time = parse_time(line.timestamp) or self._time
        if node.role == "assistant":
            node.model = self._model
        if self._new_turn_id:  # A fork that copies its parent gives each line a new time, but keeps this id.
            node.meta = (node.meta or {}) | {"turn": self._new_turn_id}
            self._new_turn_id = None
        node.parent = self._leaf
        self._leaf = node.id
        return node

    def _unknown(self, record_type: str) -> Node:
        """Report the current record as unknown, and return an event that keeps its place in the chain."""
        mark_unknown(self._report, *self._place, record_type)
        return Node("event")

    def _node(self, line: Line, raw: bytes) -> Node | None:
        """Return a line's node, or `None` if it is bookkeeping."""
        if line.type == "event_msg":
            return self._event(_decoded(line.payload, Event), line.payload)
        if line.type == "response_item":
            return self._item(_decoded(line.payload, Item), line, raw)
        if line.type in types.BARE_ITEMS:
            return self._item(_decoded(Raw(raw), Item), line, raw)
        if line.type == "compacted":
            return self._compaction(_decoded(line.payload, Compacted), line, raw)
        if line.type == "inter_agent_communication":
            return _communication(_decoded(line.payload, records.Communication))
        if line.type == "turn_context":
            return self._apply_settings(line.payload)
        if line.type in types.BOOKKEEPING_LINES or line.record_type == "state" or is_bare_header(line, raw):
            return None
        return self._unknown(line.type)

    def _item(self, item: Item, line: Line, raw: bytes) -> Node | None:
        if is_message(item):
            return self._message(item, line, raw)
        if item.type in types.OUTPUT_TYPES:
            return self._call(item, raw)
        if item.type in types.OUTPUT_TYPES.values():
            return self._output(item, raw)
        if item.type == "reasoning":
            blocks = (*(item.summary or ()), *(item.content if isinstance(item.content, list) else ()))
            text = "\n\n".join(dict.fromkeys(block.text for block in blocks if block.text))
            node = Node("assistant", (Reasoning(text, signer_of(item, self._provider)),), native=raw)
            return self._refusals.watch(node, *risks_of(item))
        if item.type in types.HOSTED_ITEMS:
            return Node("assistant", hosted_parts(item), native=raw)
        if item.type in types.BOOKKEEPING_ITEMS:
            return None
        if item.type in types.SEALED_ITEMS:
            return Node("context", (Opaque(item.type),))
        # A newer Codex may know it, so its record is kept for one.
        self._unknown(f"response_item/{item.type}")
        return Node("assistant" if item.type.endswith("_call") else "context", (Opaque(item.type),), native=raw)

    def _call(self, item: Item, raw: bytes) -> Node:
        call = self._calls.call(item)
        if call.name == "create_goal" or (isinstance(call.arguments, str) and "create_goal(" in call.arguments):
            self._model_sets_goal = True
        well_formed = item.type != "function_call" or (
            isinstance(item.arguments, str) and isinstance(call.arguments, dict)
        )
        native = raw if well_formed and item.call_id else None
        return Node("assistant", call_parts(call), native=native, working_context=tuple(self._activity.of_call(call)))

    def _output(self, item: Item, raw: bytes) -> Node:
        if item.type == "custom_tool_call_output" and item.name and isinstance(item.output, str):
            return Node("context", (Text(item.output),), native=raw)  # A script's `notify`, beside its real output.
        if item.output is None and item.tools is None:
            raise _Malformed
        call = self._calls.open_call(item.call_id)
        result = self._calls.result(item)
        native = raw if has_known_blocks(item) and not isinstance(item.output, dict) else None
        jobs = tuple(self._activity.of_result(call, result)) if call else ()
        return Node("tool", (result,), native=native, working_context=jobs)

    def _message(self, item: Item, line: Line, raw: bytes) -> Node:
        if item.content is None and item.output is None:
            raise _Malformed
        role, parts, reusable, fragments = message_of(item, line.dsh_role)
        if line.metadata and line.metadata.compaction_output:
            return Node("event", parts)  # The summary, which the compaction after it holds again.
        node = Node(role, parts, native=raw if reusable else None)
        if role == "assistant":
            return node
        if is_privileged(item) and node.text and all(isinstance(part, Text) for part in parts):
            # The core leaves such a record out of a received snapshot. Otherwise the writer makes it the user's.
            node.native, node.meta = raw, {"kind": "system-prompt"}
        if self._cwd is None and not reusable:
            matches = (_CWD.match(part.text) for part in parts if isinstance(part, Text))
            self._cwd = next((match[1] for match in matches if match), None)
        skills = (ContextItem("skill", fragment.skill) for fragment in fragments if fragment.skill)
        node.working_context = (*skills, *self._activity.of_message(item, node))
        if goal := next((fragment.goal for fragment in fragments if fragment.goal), None):
            self._apply_goal(node, goal)
        elif self._review is not None and node.text and any(fragment.relayed for fragment in fragments):
            self._apply_review(node, self._review)
        counts = (node.role == "user" and not goal) or any(fragment.relayed for fragment in fragments)
        if node.role == "user" or counts:
            prompt = node.text if node.role == "user" else ""
            self._turns.append(_Turn(self._leaf, prompt, text_of(node.parts), counts))
            self._review = None
        return node if item.output is None else self._refusals.watch(node, "output without a call")

    def _apply_goal(self, node: Node, goal: str) -> None:
        """Make a message the user's prompt if it is the first to state a goal that the model did not set itself."""
        if goal != self._goal and not self._model_sets_goal:
            node.role = "user"
            node.parts = tuple(Text(goal) if part == Text(goal, supplied=True) else part for part in node.parts)
        self._goal, self._model_sets_goal = goal, False

    def _apply_review(self, node: Node, subject: str) -> None:
        """Make a review's report the prompt that asked for it. Codex sends the model nothing else of `/review`."""
        report = (
            structs.replace(part, supplied=not part.injected) if isinstance(part, Text) else part for part in node.parts
        )
        node.role, node.parts, node.native = "user", (Text(f"/review {subject}".strip()), *report), None

    def _compaction(self, compacted: Compacted, line: Line, raw: bytes) -> Node:
        self._refusals.forget()
        if compacted.replacement_history is None:
            messages = [Text(turn.message) for turn in self._turns if turn.message]
            return Node("compaction", (*messages, *summary_parts(compacted.message)), native=raw)
        items = [shaped(entry, Item) or Item("unreadable") for entry in compacted.replacement_history]
        for item in items:
            if item.type not in types.ITEMS or not has_known_blocks(item):
                self._unknown(f"compacted/{item.type}")
        parts: tuple[Part, ...] = tuple(replacement_parts(items, line.dsh_role))
        if not any(item.type in types.SEALED_ITEMS for item in items):
            return Node("compaction", parts, native=raw)
        return self._refusals.watch(
            Node("compaction", parts, sealed_by=self._provider, native=raw), "encrypted content"
        )

    def _event(self, event: Event, payload: Raw) -> Node | None:
        if event.type == "token_count":
            return self._usage(shaped(event.info, records.TokenInfo))
        if event.type in types.DISPLAY_EVENTS:
            display = shaped(event.item or payload, records.DisplayRecord)
            return self._display(display) if display else None
        if event.type == "task_started":
            self._calls.new_turn()
            self._new_turn_id = (
                event.turn_id if isinstance(event.turn_id, str) and _UUID.fullmatch(event.turn_id) else None
            )
            return self._mode_event(shaped(event.collaboration_mode_kind, str))
        if event.type in ("task_complete", "error"):
            failure = shaped(payload if event.type == "error" else event.error, records.Failure)
            return Node("event", error=failure.message) if failure else None
        if event.type == "thread_settings_applied":
            # A `turn_context` never names the tier, so there its absence says nothing.
            self._is_fast = (shaped(event.thread_settings, Settings) or Settings()).service_tier in ("priority", "fast")
            return self._apply_settings(event.thread_settings)
        if event.type == "thread_name_updated":
            self._name = event.thread_name
        elif event.type == "entered_review_mode":
            self._review = shaped(event.user_facing_hint, str) or ""
        elif event.type == "thread_rolled_back":
            self._roll_back(event.num_turns)
        return None if event.type in types.EVENTS else self._unknown(f"event_msg/{event.type}")

    def _display(self, display: records.DisplayRecord) -> Node | None:
        if display.type == "EnteredReviewMode":
            self._review = display.user_facing_hint or ""
        self._calls.add_display(display)
        ended = tuple(self._activity.of_display(display))
        return Node("event", working_context=ended) if ended else None

    def _roll_back(self, count: int) -> None:
        counted = [index for index, turn in enumerate(self._turns) if turn.counts]
        if count > 0 and counted:
            first = counted[-count:][0]
            self._leaf = self._turns[first].parent
            del self._turns[first:]

    def _mode_event(self, mode: str | None) -> Node | None:
        """Return an event that says whether plan mode is on. Each record says so again, since a turn may be undone."""
        self._has_planned = self._has_planned or mode == "plan"
        if not (mode and self._has_planned):
            return None
        return Node("event", working_context=(ContextItem("plan-mode", active=mode == "plan"),))

    def _apply_settings(self, payload: Raw) -> Node | None:
        settings = shaped(payload, Settings) or Settings()
        self._model = settings.model or self._model
        self._provider = settings.model_provider_id or self._provider
        self._cwd = settings.cwd or self._cwd  # Codex resumes a thread in the folder of its last turn.
        return self._mode_event(settings.collaboration_mode.mode if settings.collaboration_mode else None)

    def _usage(self, info: records.TokenInfo | None) -> Node | None:
        """Return an event with the last response's usage, or `None` if it was counted already.

        The count comes after the response and its results, and is repeated whenever the rate limits change.
        Codex's running total leaves out a compaction that the server made.
        """
        if info is None or info.total_token_usage == self._total_tokens:
            return None
        self._total_tokens = info.total_token_usage
        last = info.last_token_usage
        uncached = max(0, last.input_tokens - last.cached_input_tokens - last.cache_write_input_tokens)
        counts = uncached, last.output_tokens, last.cached_input_tokens, last.cache_write_input_tokens
        return Node("event", model=self._model, usage=Usage(*counts, fast=self._is_fast))


def _decoded(payload: Raw, kind: type[T]) -> T:
    value = shaped(payload, kind)
    if value is None:
        raise _Malformed
    return value


def _communication(message: records.Communication) -> Node:
    parts = [Text(f"[A message from the agent {message.author}]\n{message.content}", supplied=True)]
    sealed = [Opaque("encrypted_content")] if message.encrypted_content else []
    is_final = message.content.startswith(FINAL_ANSWER)
    ended = (ContextItem("job", message.author, active=False),) if is_final else ()
    return Node("context", (*parts, *sealed), working_context=ended)


def _git(header: Header) -> Git | None:
    """Return the repository's state, without any credentials in its URL."""
    git = shaped(header.git, records.GitInfo)
    if git is None or git == records.GitInfo():
        return None
    remote = git.repository_url
    if remote:
        remote = re.sub(r"(?<=://)[^/]*@", "", remote)
    return Git(remote, git.branch, git.commit_hash)
