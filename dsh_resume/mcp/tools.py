"""Answers the tools `find` and `show`. Each call reads the config and lists the sessions anew."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, ValidationError, convert, structs

from dsh_resume.errors import Ambiguous, DshError, os_errors, suggestion, with_hint
from dsh_resume.ir import Node, Note, Session
from dsh_resume.mcp.pages import PAGE_SIZE, Page, page_of, record, tool_call
from dsh_resume.mcp.scope import Recorded, Scope
from dsh_resume.ops.find import OUTPUT_TO_COME, Hit, Wanted, find_hits
from dsh_resume.ops.find_index import finish_index
from dsh_resume.ops.guard import read_streams
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.secret_scan import configured_redactor
from dsh_resume.ops.show import Reading, parse_turns, view_of
from dsh_resume.ops.show_call import Record, whole_call
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.redact.replace import Redactor
from dsh_resume.store import Snapshot
from dsh_resume.system.shell import with_own_command
from dsh_resume.term.text import one_line, safe
from dsh_resume.term.wording import SHORT_ID, counted, shortened
from dsh_resume.transcript_view.model import TranscriptView, call_block, title_of, utc_time
from dsh_resume.transcript_view.terminal import turn_lines, whole_call_lines

_CONVERSATIONS, _EXCERPTS = 5, 3  # On a page of `find`, and for each of those.
_MAX_CANDIDATES = 10
_MAX_TITLE, _MAX_EXCERPT = 120, 250

_Text = Annotated[str, Meta(max_length=2000)]
_Count = Annotated[int, Meta(ge=0, le=1 << 40)]


class _Find(Struct, forbid_unknown_fields=True):
    query: _Text = ""
    file: _Text = ""
    offset: _Count = 0


class _Show(Struct, forbid_unknown_fields=True):
    id: _Text = ""
    turn: int | _Text = ""
    call: _Text = ""
    branch: _Count = 0
    offset: _Count = 0


class Tool(NamedTuple):
    """What a model is told of a tool. Every request that it makes pays for these words."""

    description: str
    schema: dict[str, Any]
    arguments: type[_Find | _Show]


def _schema(**properties: dict[str, str]) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


def _text(description: str) -> dict[str, str]:
    return {"type": "string", "description": description}


_NUMBER = {"type": "integer"}

TOOLS = {
    "find": Tool(
        "Search earlier conversations with any coding agent, and the compacted part of this one.",
        _schema(query=_text("A few words"), file=_text("Only those that changed this file"), offset=_NUMBER),
        _Find,
    ),
    "show": Tool(
        f"Read turns of a conversation, or a tool call's whole result, {PAGE_SIZE} characters at a time.",
        _schema(
            id=_text("From find or a `dsh show` command. Default: the last active session"),
            turn=_text("3, -1 or 2:5"),
            call=_text("A call's id"),
            branch=_NUMBER,
            offset=_NUMBER,
        ),
        _Show,
    ),
}


class Answer(NamedTuple):
    text: str
    is_error: bool = False


class _Loaded(NamedTuple):
    """A session that was read, which holds while `stamp` does."""

    stamp: object
    view: TranscriptView
    faults: Sequence[Note]


class Recall:
    """Answers one call at a time. It keeps the session that it read last, since a reader asks for its next page."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._loaded: _Loaded | None = None
        self._indexer: threading.Thread | None = None

    def call(self, name: str, arguments: Mapping[str, object]) -> Answer:
        """Run a tool. Whatever a model or a user can correct is an answer that `is_error`."""
        redact: Callable[[str], str] = str
        try:
            wanted = _parsed(name, arguments)
            with os_errors("answer"), Runtime(env=self._env) as runtime:
                redactor, scope = configured_redactor(runtime), Scope(runtime)
                redact = redactor.redact_text
                if isinstance(wanted, _Find):
                    lines = list(self._find(runtime, scope, redactor, wanted))
                else:
                    lines = list(self._show(runtime, scope, redactor, wanted))
            # Texts are redacted before they are cut. This pass is for titles, and for secrets that colour codes split.
            return Answer(safe(redact("\n".join(lines))))
        except DshError as error:
            return Answer(safe(redact(_error_text(error))), is_error=True)

    def _find(self, runtime: Runtime, scope: Scope, redactor: Redactor, wanted: _Find) -> Iterator[str]:
        if not (wanted.query.strip() or wanted.file):
            raise DshError("There is nothing to find.", hint="Give `query` a few words, or `file` a path.")
        if "\0" in wanted.file:
            raise DshError("`file` is no path.", hint="Give one such as src/cart.py.")
        end = wanted.offset + _CONVERSATIONS
        search = Wanted(
            wanted.query,
            wanted.file or None,
            limit=end + 1,
            among=scope.keys,
            excerpts=_EXCERPTS,
            clean=redactor.redact_text,
            listing=scope.of_all_projects,
        )
        hits, _ = find_hits(runtime, search)
        if shown := hits[wanted.offset : end]:
            yield record("\n\n".join("\n".join(_hit_lines(hit, redactor)) for hit in shown))
            yield "To read a turn, give `show` the id and the turn."
        else:
            yield f"No {'further ' if hits else ''}conversation of {scope.name} matches. Try fewer or other words."
            if wanted.file:
                yield "What a shell command wrote is not known: try the file's name as the `query`."
        if hits[end:]:
            yield f"More: {tool_call('find', query=wanted.query, file=wanted.file, offset=end)}"
        kinds = {note.kind for note in runtime.warnings.notes if note.level != "info"}
        if OUTPUT_TO_COME.kind in kinds:
            self._finish_index()
            yield "Only titles, prompts and replies were searched. Tool output is being indexed: ask again later."
        if kinds - {OUTPUT_TO_COME.kind, "withheld"}:  # Their messages may name another project's files.
            yield with_own_command("Some sessions were not searched in full. `dsh find` in a terminal says why.")

    def _finish_index(self) -> None:
        """Index the tool output meanwhile. It is written in short transactions, so the process may end at any time."""

        def finish() -> None:
            with suppress(DshError), Runtime(env=self._env) as runtime:
                finish_index(runtime)

        if self._indexer is None or not self._indexer.is_alive():
            self._indexer = threading.Thread(target=finish, daemon=True)
            self._indexer.start()

    def _show(self, runtime: Runtime, scope: Scope, redactor: Redactor, wanted: _Show) -> Iterator[str]:
        selector = None if wanted.turn == "" else wanted.turn
        if selector is not None:
            parse_turns(selector)
        reading = self._read(runtime, scope, scope.select(wanted.id.strip()), wanted.branch or None)
        view, numbers = reading.view, reading.turns(selector)
        again = partial(tool_call, "show", id=reading.id, branch=wanted.branch)
        if wanted.call:
            found = whole_call(runtime, reading.record, wanted.call, numbers if selector else None, reading.report)
            call, result = redactor.redact_value((found.call, found.result))
            lines = list(whole_call_lines(call_block(call.id, call, result, view.head.environment.cwd)))
            page = page_of([(0, lines)], wanted.offset)
            more = again(turn=str(wanted.turn), call=wanted.call, offset=page.offset)
            more += f" (of about {sum(map(len, lines))} characters)"
        else:
            reading.report_omissions(numbers)
            page = _page_of_turns(view, numbers, wanted.offset, redactor, lambda label: again(call=label))
            more = again(turn=f"{page.following or ''}:{numbers[-1] or 1}" if numbers else "", offset=page.offset)
        title = shortened(redactor.redact_text(title_of(view)), _MAX_TITLE)
        yield record(f"{title} · {view.head.adapter} {reading.id} · {counted(view.turn_count, 'turn')}\n{page.text}")
        yield from (f"Warning: {with_own_command(one_line(note.message))}" for note in reading.report.notes)
        yield "That is all of it." if page.following is None else f"More: {more}"

    def _read(self, runtime: Runtime, scope: Scope, recorded: Recorded, branch: int | None) -> Reading:
        load: Callable[[], Session]
        stamp: object
        if isinstance(recorded, Snapshot):
            reader = SnapshotReader(runtime, recorded)
            ref, stamp, streams, load = recorded.id[:SHORT_ID], (recorded.id, branch), reader.streams, reader.session
        else:
            adapter, source, summary = recorded
            ref, streams = summary.session_id, list(adapter.collect(source))
            stamp = recorded.selector, source.marker, summary.title, [stream.name for stream in streams], branch

            def load() -> Session:
                head, log = read_streams(adapter, streams, source.path)
                return Session(structs.replace(head, session_id=ref, title=summary.title or head.title), log)

        if self._loaded is None or self._loaded.stamp != stamp:
            self._loaded = None  # Its memory is freed first.
            self._loaded = _Loaded(stamp, *view_of(load(), ref, branch))
        return Reading(runtime, ref, Record(self._loaded.view, streams, scope.is_withheld), self._loaded.faults, branch)


def _parsed(name: str, arguments: Mapping[str, object]) -> _Find | _Show:
    if name not in TOOLS:
        raise DshError(f"There is no tool `{name[:80]}`.", hint=suggestion(name, TOOLS))
    tool = TOOLS[name]
    try:
        return convert(
            {key: value for key, value in arguments.items() if value is not None}, tool.arguments, strict=False
        )
    except ValidationError as error:
        takes = ", ".join(f"`{key}` ({each['type']})" for key, each in tool.schema["properties"].items())
        raise DshError(f"Wrong argument: {shortened(str(error), 200)}.", hint=f"`{name}` takes {takes}.") from None


def _page_of_turns(
    view: TranscriptView, numbers: Sequence[int], offset: int, redactor: Redactor, whole: Callable[[str], str]
) -> Page:
    def clean(node: Node) -> Node:
        return structs.replace(node, parts=redactor.redact_value(node.parts), error=redactor.redact_value(node.error))

    return page_of(((number, turn_lines(view, [number], whole, clean=clean)) for number in numbers), offset)


def _hit_lines(hit: Hit, redactor: Redactor) -> Iterator[str]:
    facts = hit.entries[0].facts
    title = shortened(redactor.redact_text(facts.title), _MAX_TITLE) or "Untitled"
    lacks = f" · lacks: {shortened(' '.join(hit.missing), _MAX_TITLE)}" if hit.missing else ""
    yield one_line(f"{title} · {facts.key.adapter} · {utc_time(facts.updated)} · {counted(facts.turns, 'turn')}{lacks}")
    last_ref = None
    for turn, excerpt, match in ((hit.turn, hit.excerpt, hit.match), *hit.others):
        ref = match.snapshot[:SHORT_ID] if match.snapshot else match.session_id
        if ref != last_ref:
            yield f"  id {one_line(last_ref := ref)}"
        where = [f"branch {match.branch}" if match.branch else "", f"turn {turn}" if turn else "", match.kind]
        yield f"    {', '.join(filter(None, where))}: {one_line(excerpt)[:_MAX_EXCERPT]}"


def _error_text(error: DshError) -> str:
    candidates = error.candidates[:_MAX_CANDIDATES] if isinstance(error, Ambiguous) else []
    # A candidate's description may quote a session, so only its id is given.
    text = " ".join([with_hint(error), *(one_line(selector) for selector, _ in candidates)])
    return with_own_command(text.replace("--call", "`call`"))
