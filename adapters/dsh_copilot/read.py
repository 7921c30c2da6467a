"""Replays a session's events as Copilot CLI does: in the order of the file, whatever their links say.

A node's native record is a line for each event that a new session needs in order to send the same again.
"""

import hashlib
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from pathlib import PurePath

import yaml
from msgspec import structs

from dsh_copilot.events import BOOKKEEPING, EVENTS, OURS, WORKSPACE, Data, Event
from dsh_copilot.messages import Attachment, Ours, Outcome, Prompt, Response, Tokens
from dsh_copilot.tools import jobs_of
from dsh_resume.ir import ContextItem, Git, Head, Node, Part, Report, Role, Text, ToolCall, Usage, text_of
from dsh_resume.sdk import Stream, dump_line, parse_time, shaped, untagged
from dsh_resume.sdk.builder import SessionBuilder


def read(streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
    replay = _Replay(SessionBuilder(streams, report))
    session = replay.session
    for event in session.records(EVENTS):
        if event.type not in BOOKKEEPING and (data := shaped(event.data, Data)) is not None:
            replay.apply(event, data)
    workspace = next((workspace_of(stream) for stream in streams[1:] if stream.name == WORKSPACE), {})
    session.title = workspace.get("name") or workspace.get("summary") or ""
    session.session_id = workspace.get("id") or session.session_id
    session.cwd = session.cwd or workspace.get("cwd")
    head = yield from session.finish()
    return structs.replace(head, environment=structs.replace(head.environment, git=replay.git))


def workspace_of(stream: Stream) -> dict[str, str]:
    """Return the settings in a `workspace.yaml`, each as text. There are none if it is broken."""
    with stream.open() as file, suppress(yaml.YAMLError, RecursionError, ValueError):
        if isinstance(settings := yaml.load(file, yaml.BaseLoader), dict):
            return {
                key: value.encode(errors="replace").decode() for key, value in settings.items() if type(value) is str
            }
    return {}


def _record(event_type: str, data: Data) -> bytes:
    return dump_line({"type": event_type, "data": data})


class _Replay:
    def __init__(self, session: SessionBuilder) -> None:
        self.session = session
        self.git: Git | None = None
        self._event = Event("")
        self._thread: str | None = None
        self._assets: dict[str, Attachment] = {}
        self._asset_records: dict[str, bytes] = {}
        self._calls: dict[str, ToolCall] = {}
        self._commands: dict[str, tuple[str, bytes]] = {}  # The user's own, which have not ended yet.
        self._usage: dict[str | None, Usage] = {}  # Of each thread's next response.
        self._prompts: list[str] = []
        self._skills: dict[str, str] = {}  # Each one's text, by its hash.
        self._skill: tuple[str, str, bytes] | None = None  # The last one's name, text and record.
        self._kept: list[str] | None = None  # The messages since a compaction began.
        self._clearing = b""
        self._hook_texts: set[str] = set()
        self._handlers: dict[str, Callable[[Data], None]] = {
            "user.message": self._prompt,
            "assistant.message": self._response,
            "tool.execution_complete": self._outcome,
            "system.notification": self._notification,
            "session.compaction_complete": self._compaction,
            "session.context_cleared": self._clear,
        }

    def apply(self, event: Event, data: Data) -> None:
        """Replay an event. One that gets to no `_put` and no `ignore` counts as unknown."""
        self._event, self._thread = event, event.agent_id or shaped(data.get("parentToolCallId"), str)
        if handler := self._handlers.get(event.type):
            handler(data)
        elif event.type.startswith("skill."):
            self._skill_event(data)
        elif self._remember(data) or self._change_of_state(data):
            self.session.ignore()

    def _put(self, role: Role, parts: Iterable[Part] = (), **fields: object) -> None:
        node = Node(role, tuple(parts), parse_time(self._event.timestamp), thread=self._thread)
        node, key = structs.replace(node, **fields), self._event.id
        if key and not self.session.get(key):
            self.session.put(key, node)
        else:
            key = self.session.add(node)
        self.session.ignore()
        if self._kept is not None:
            self._kept.append(key)

    def _native(self, data: Data, attachments: Iterable[Attachment] = ()) -> bytes | None:
        """Return the event after its assets. There is none if Copilot CLI would have to read a file to send it."""
        attachments = list(attachments)
        if any(each.path and not each.tagged_files_entry and each.asset_id not in self._assets for each in attachments):
            return None
        assets = [self._asset_records.get(each.asset_id or "", b"") for each in attachments]
        return b"".join([*assets, _record(self._event.type, data)])

    def _remember(self, data: Data) -> bool:
        """Take in what later events need, and return whether the event is of such a kind."""
        match self._event.type, data:
            case "session.start", {"sessionId": str(session_id)}:
                self.session.session_id = session_id
                self.session.agent_version = shaped(data.get("copilotVersion"), str)
                self.session.origin = (shaped(data.get(OURS), Ours) or Ours()).origin
                self._place(data.get("context"))
            case "session.resume" | "session.context_changed", _:
                self._place(data.get("context", data))
            case "session.binary_asset", {"assetId": str(asset_id)} if asset := shaped(data, Attachment):
                self._assets[asset_id], self._asset_records[asset_id] = asset, _record(self._event.type, data)
            case "session.usage_record", {"usage": usage}:
                self._usage[self._thread] = (shaped(usage, Tokens) or Tokens()).usage()
            case "session.compaction_start", _:
                self._kept = self._kept if self._thread else []
            case "tool.user_requested", {"toolCallId": str(call_id), "arguments": {"command": str(command)}}:
                self._commands[call_id] = command, _record(self._event.type, data)
            case _:
                return False
        return True

    def _change_of_state(self, data: Data) -> bool:
        match self._event.type, data:
            case "session.error", {"message": str(message)}:
                self._put("event", error=message)
            case "session.mode_changed", {"newMode": mode}:
                self._put("event", working_context=(ContextItem("plan-mode", active=mode == "plan"),))
            case "session.schedule_created" | "session.schedule_cancelled", {"id": key}:
                job = ContextItem("job", f"schedule {key}", "prompt" in data, str(data.get("prompt", "")))
                self._put("event", working_context=(job,))
            case "session.handoff", {"context": str(text)} if text:
                self._put("context", [Text(text)])
            case "hook.end", {"hookType": "sessionStart", "output": {"additionalContext": str(text)}}:
                if text not in self._hook_texts:  # Copilot CLI does not replay the record: it runs the hook again.
                    self._hook_texts.add(text)
                    self._put("context", [Text(text)], native=self._native(data))
            case "hook.end" | "session.handoff", _:
                pass
            case _:
                return False
        return True

    def _place(self, context: object) -> None:
        known = {key: value for key, value in (shaped(context, Data) or {}).items() if isinstance(value, str)}
        if "cwd" in known and not self._thread:
            self.session.cwd = known["cwd"]
            host, name = known.get("repositoryHost"), known.get("repository")
            git = Git(f"https://{host}/{name}" if host and name else None, known.get("branch"), known.get("headCommit"))
            self.git = git if git != Git() else None

    def _prompt(self, data: Data) -> None:
        if (prompt := shaped(data, Prompt)) is None:
            return
        if prompt.dsh.copy:
            self.session.ignore()
            return
        if prompt.source in (None, "user") and not self._thread:
            self._prompts.append(prompt.content)
        self._put(prompt.role, prompt.parts(self._assets), native=self._native(data, prompt.attachments or ()))

    def _response(self, data: Data) -> None:
        if (response := shaped(data, Response)) is None:
            return
        parts, tokens = list(response.parts()), response.output_tokens
        usage = self._usage.pop(self._thread, Usage(output=tokens) if tokens else None)
        self._calls.update((part.id, part) for part in parts if isinstance(part, ToolCall))
        reply = response.api_call_id if response.chunk_count else None
        native = self._native({key: value for key, value in data.items() if key != "outputTokens"})
        servers = {call.mcp_server_name: None for call in response.tool_requests or ()}
        used = tuple(ContextItem("mcp", name) for name in servers if name)
        if parts:
            self._put(
                "assistant", parts, model=response.model, usage=usage, reply=reply, native=native, working_context=used
            )
        self.session.ignore()

    def _outcome(self, data: Data) -> None:
        if (outcome := shaped(data, Outcome)) is None:
            return
        result = outcome.part(self._assets)
        native = None if outcome.dsh.images else self._native(data, outcome.attachments)
        if asked := self._commands.pop(outcome.tool_call_id, None):
            text = f"The user ran a command:\n{asked[0]}\n\nIts output:\n{text_of(result.content)}"
            self._put("context", [Text(text)], native=native and asked[1] + native)
        else:
            jobs = jobs_of(self._calls.pop(result.call_id, None), result)
            self._put("tool", [result], native=native, working_context=tuple(jobs))

    def _notification(self, data: Data) -> None:
        match data:
            case {"kind": {"type": "instruction_discovered", "sourcePath": str(path)}}:
                found = ContextItem("instructions", str(PurePath(self.session.cwd or "", path)))
                self._put("event", working_context=(found,))
            case {"content": str(text)}:
                shell = (shaped(data.get("kind"), Data) or {}).get("shellId")
                ended = (ContextItem("job", str(shell), active=False),) if shell else ()
                parts = untagged(text, {"system_notification": ""})
                self._put("context", parts, native=self._native(data), working_context=ended)

    def _skill_event(self, data: Data) -> None:
        """Replay a skill's use or its text. An event whose type ends in `_ref` has the hash of an earlier text."""
        text = shaped(data.get("content"), str) or self._skills.get(str(data.get("contentId")))
        match self._event.type.removesuffix("_ref"), data:
            case "skill.invoked", {"name": str(name)} if text is not None:
                self._skills[f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"] = text
                if not self._thread:  # The record leaves out the tools that the skill may use unasked.
                    used = {"name": name, "path": str(data.get("path", "")), "content": text}
                    self._skill = name, text, _record("skill.invoked", used)
                self._put("event", working_context=(ContextItem("skill", name),))
            case "skill.context_delivered", {"source": str(source)} if text is not None:
                whole = f"{data.get('prefix') or ''}{text}{data.get('suffix') or ''}"
                record = _record("skill.context_delivered", {"content": whole, "source": source})
                self._put("context", [Text(whole)], native=(self._skill[2] if self._skill else b"") + record)

    def _compaction(self, data: Data) -> None:
        """Replace all before its start with every prompt so far, the summary, and the text of the last skill."""
        summary = data.get("summaryContent")
        if self._thread or data.get("success") is False:
            self._kept = self._kept if self._thread else None
            self.session.ignore()
        elif isinstance(summary, str):
            texts = ["The user's messages so far:", *self._prompts, "A summary:"] if self._prompts else []
            texts.append(summary)
            if self._skill:
                texts.append(f"The skill {self._skill[0]} is still in use:\n{self._skill[1]}")
            texts.append(shaped(data.get("activeWorkflowSummary"), str) or "")
            kept, native = tuple(self._kept or ()), self._clearing + _record(self._event.type, data)
            self._kept, self._clearing = None, b""
            self._put("compaction", map(Text, filter(None, texts)), keeps=kept, native=native)

    def _clear(self, data: Data) -> None:
        self.session.ignore()
        if self._thread:
            return
        self._prompts, self._skill, self._kept = [], None, None
        if OURS in data:  # A summary follows.
            self._clearing = _record(self._event.type, data)
        else:
            first = shaped(data.get("initialMessage"), str)
            self._put("compaction", [Text(first)] if first else [], native=self._native(data))
