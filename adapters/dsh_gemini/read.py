"""Replays a session's lines as Gemini CLI does.

A result is recorded twice: with its call, and in the next user's message. Here it stays with its call, and the last
version wins. A compaction has no mark: it is a summary, a fixed reply and copies of the last messages, after which all
the earlier ones are removed.
"""

import re
from collections.abc import Generator, Iterable, Sequence
from datetime import datetime
from itertools import islice

from msgspec import Raw, json, structs

from dsh_gemini import messages
from dsh_gemini.projects import MARKER, project_hash
from dsh_gemini.records import RECORDS, CallRecord, Ours, Record, as_lines
from dsh_gemini.tools import TOOLS, context_of
from dsh_resume.ir import Head, Node, Part, Reasoning, Report, Subagent, Text, ToolCall, ToolResult, text_of
from dsh_resume.sdk import SKIPPED, Stream, parse_time, shaped
from dsh_resume.sdk.blocks import from_gemini
from dsh_resume.sdk.builder import SessionBuilder
from dsh_resume.sdk.gemini_style import results_in, with_outcome
from dsh_resume.sdk.resources import with_spill

_SPILL = re.compile(r"[/\\]tool-outputs[/\\]session-[\w-]+[/\\][\w.-]*\w")
_WORKSPACE = re.compile(r"\*\*Workspace Directories:\*\*\n +- (.+)")


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    replay = _Replay(streams, report)
    session = replay.session
    for record in session.records(RECORDS, as_lines(streams[0])):
        replay.apply(record)
    replay.finish()
    for stream in streams[1:]:
        if stream.name == MARKER:
            with stream.open() as file:
                session.cwd = file.read().decode(errors="replace").strip() or session.cwd
    return (yield from session.finish())


class _Replay:
    def __init__(self, streams: Sequence[Stream], report: Report) -> None:
        self.session, self._report = SessionBuilder(streams, report), report
        self._main, self._streams = streams[0].name, {stream.name for stream in streams}
        self._hash = ""
        self._listed: dict[str, None] = {}  # Gemini CLI's own list. The builder's also has what was compacted away.
        self._callers: dict[str, str] = {}  # The message of each call.
        self._originals: dict[str, list[str]] = {}  # The messages that each of a compaction's copies stands for.
        self._summary: str | None = None
        self._subagents: dict[str, Subagent] = {}

    def apply(self, record: Record) -> None:
        if record.rewind_to is not None:
            ids = list(self._listed)
            self._arrange(ids[: ids.index(record.rewind_to)] if record.rewind_to in self._listed else [])
        elif record.patch:
            self._patch(record.patch)
        elif record.id:
            self._message(record)
        elif record.changes or record.session_id:
            self._header(record.changes or record, replaces=record.changes is not None)

    def finish(self) -> None:
        self._find_compaction(self._listed)  # A file that was imported may start with one.
        self.session.subagents += self._subagents.values()

    def _header(self, header: Record, *, replaces: bool) -> None:
        session = self.session
        session.session_id, self._hash = header.session_id or session.session_id, header.project_hash or self._hash
        session.title = header.summary or session.title
        if header.kind == "subagent":
            session.meta["kind"] = "subagent"
        if ours := shaped(header.dsh, Ours):
            session.origin, session.cwd = ours.origin, ours.cwd
        ids = [message_id for raw in header.messages or () if (message_id := self._nested(raw))]
        if replaces and header.messages is not None:
            self._arrange(ids)
        session.ignore()

    def _nested(self, raw: Raw) -> str | None:
        record = shaped(raw, Record)
        if record is None or not record.id:
            self._report.count(SKIPPED, f"{self._main} line {self.session.line}", line=self.session.line)
            return None
        self._message(record)
        return record.id

    def _message(self, record: Record) -> None:
        self._listed[record.id] = None
        if record.id in self._originals:
            self._update(record)
        elif record.type == "gemini":
            response = messages.response(record)
            self._callers.update((call.id, record.id) for call in response.calls)
            self._put(record.id, response, *self.session.get(record.id)[1:])
            self._answer_calls(record.tool_calls or ())
        elif record.type == "user":
            role = (shaped(record.dsh, Ours) or Ours()).role
            node = Node(role or "user", (), parse_time(record.timestamp), meta={"role": role} if role else None)
            self._prompt(record.id, node, record.content)
        elif record.type in ("info", "warning", "error"):
            self.session.put(record.id, messages.notice(record))
        else:
            self.session.put(record.id)
            self.session.unknown(record.type)
        self.session.ignore()

    def _prompt(self, message_id: str, node: Node, content: object) -> None:
        parts = from_gemini(content, TOOLS)
        workspace = None if self.session.cwd else _WORKSPACE.search(text_of(parts[:1]))
        if workspace and project_hash(workspace[1]) == self._hash:
            self.session.cwd = workspace[1]
        results, _ = results_in(parts)
        orphans = [Node("tool", (result,), node.time) for result in results if not self._answer(result, node.time)]
        self._put(message_id, messages.with_prompt(node, messages.beside_results(content)), *orphans)

    def _patch(self, patch: Record) -> None:
        for update in (patch, *(patch.updates or ())):
            if update.id in self._listed:
                self._update(update)
        if patch.remove_ids or patch.order_ids:
            removed, ordered = set(patch.remove_ids or ()), dict.fromkeys(patch.order_ids or ())
            ids = [*(key for key in self._listed if key not in ordered), *filter(self._listed.__contains__, ordered)]
            self._arrange([key for key in ids if key not in removed])
        if patch.id or patch.updates or patch.remove_ids or patch.order_ids:
            self.session.ignore()

    def _update(self, update: Record) -> None:
        *joined, message_id = self._originals.get(update.id, [update.id])
        nodes = self.session.get(message_id)
        if nodes and update.content is not None and not joined:
            if nodes[0].role == "assistant" or (nodes[0].meta or {}).get("kind") in ("acknowledgement", "interrupted"):
                response = messages.with_response(nodes[0], update.content)
                self._callers.update((call.id, message_id) for call in response.calls)
                self._put(message_id, response, *nodes[1:])
            else:
                self._prompt(message_id, nodes[0], update.content)
        self._answer_calls(update.tool_calls or ())

    def _answer_calls(self, calls: Iterable[CallRecord]) -> None:
        for call in calls:
            if isinstance(call.result, str):
                results = [ToolResult(call.id, (Text(call.result),), call.status == "error")]
            else:  # A patch gives each call all the results of its response.
                results, _ = results_in(from_gemini(call.result, TOOLS))
            for result in results:
                if result.call_id == call.id or len(results) == 1:
                    own = structs.replace(result, call_id=call.id or result.call_id)
                    self._answer(own, parse_time(call.timestamp), call.result_display)
            if call.agent_id and (stream := f"subagents/{call.agent_id}.jsonl") in self._streams:
                self._subagents[stream] = Subagent(call.agent_id, stream, call.id)

    def _answer(self, result: ToolResult, time: datetime | None, display: object = None) -> bool:
        """Put a result with its call, and return whether there is one."""
        message_id = self._callers.get(result.call_id, "")
        if message_id not in self._listed and message_id not in self._kept():
            return False
        response, *answers = self.session.get(message_id)
        calls = {call.id: call for call in response.calls}
        if result.call_id not in calls:
            return False
        by_call = {node.results[0].call_id: node for node in answers}
        node = by_call.get(result.call_id) or Node("tool", (result,), time or response.time)
        result = with_spill(structs.replace(result, hunks=node.results[0].hunks), _SPILL, self._streams)
        result = with_outcome(result, calls[result.call_id], display)
        context = tuple(context_of(calls[result.call_id], result))
        by_call[result.call_id] = structs.replace(node, parts=(result,), working_context=context)
        self._put(message_id, response, *(by_call[call_id] for call_id in calls if call_id in by_call))
        return True

    def _put(self, message_id: str, *nodes: Node) -> None:
        """Put a message, unless it is there as it is: a resume repeats every one."""
        if list(nodes) != self.session.get(message_id):
            self.session.put(message_id, *nodes)

    def _arrange(self, ids: list[str]) -> None:
        listed = dict.fromkeys(ids)
        self._find_compaction(listed)
        self._listed = listed
        if self._summary in listed:
            summary, *rest = self.session.get(self._summary)
            self._put(self._summary, structs.replace(summary, keeps=tuple(self._kept())), *rest)
        self.session.arrange(listed)

    def _kept(self) -> list[str]:
        return [old for copy, originals in self._originals.items() if copy in self._listed for old in originals]

    def _find_compaction(self, ids: dict[str, None]) -> None:
        """Make the first of these messages a compaction, if the fixed reply follows it."""
        firsts = ((key, node) for key in ids for node in self.session.get(key)[:1])
        match list(islice(((key, node) for key, node in firsts if node.role != "event" or node.meta), 2)):
            case [(key, Node(role="user" | "context") as summary), (_, Node(meta={"kind": "acknowledgement"}))]:
                self._summary = key
                self.session.put(key, structs.replace(summary, role="compaction", native=None, meta=None))
                removed = [each for old in self._listed if old not in ids for each in self._originals.get(old, [old])]
                self._match_copies([new for new in ids if new != key and self._gist(new)], removed)

    def _match_copies(self, copies: list[str], removed: list[str]) -> None:
        """Let the last removed messages stand for their copies, so that the history has each once, with its time.

        Neighbours of one role are copied as one message. If any copy differs, all of them stay.
        """
        candidates, originals = [old for old in removed if self._gist(old)], {}
        for copy in reversed(copies):
            rest, run = self._gist(copy), list[str]()
            while candidates and rest.endswith(gist := self._gist(candidates[-1])):
                rest = rest.removesuffix(gist)
                run.insert(0, candidates.pop())
            if rest:
                return
            originals[copy] = run
        for copy in copies:
            copied, *answers = self.session.get(copy)
            self._originals[copy] = originals[copy]
            self._callers.update((call.id, originals[copy][-1]) for call in copied.calls)
            if copied.calls and copied.native:  # Only the copy has the signatures.
                self._update(Record(id=copy, content=json.decode(copied.native)))
            for answer in answers:  # A compaction may shorten them.
                self._answer(answer.results[0], answer.time)
            self.session.put(copy)

    def _gist(self, message_id: str) -> str:
        """Return what a message shares with its copy. It is empty unless the message is sent."""
        parts = (part for node in self.session.get(message_id)[:1] for part in node.parts)
        return "".join(map(_gist, parts))


def _gist(part: Part) -> str:
    if isinstance(part, Text):
        return "".join(part.text.replace("\u200b", "").split())
    return "" if isinstance(part, Reasoning) else part.id if isinstance(part, ToolCall) else type(part).__name__
