"""Reads messages, calls and results as IR parts, and separates what the user said from what Codex injected."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any, Literal, NamedTuple

from msgspec import Raw, structs

from dsh_codex.code_mode import Script, ScriptCall, ScriptSteps, parse_script
from dsh_codex.records import DisplayRecord, Item
from dsh_codex.tools import SCRIPT, action_of, content_of, result_of
from dsh_resume.ir import Content, Opaque, Part, Role, Text, ToolCall, ToolResult
from dsh_resume.sdk import shaped, untagged
from dsh_resume.sdk.edits import parse_unified

_Kind = Literal["prompt", "report", "aside", "setup"]
"""What a part of a message is.

A `report` belongs to the conversation but is not a prompt. An `aside` is for Codex's model only. So is `setup`, which
describes the machine and its permissions, and which Codex adds afresh to a session that lacks it.
"""

_SUMMARY_OPENING = "Another language model started to solve this problem"

_OPENINGS = re.compile(
    r"\s*(?:(?P<setup># AGENTS\.md instructions|<(?:environment_context|user_instructions|recommended_plugins"
    r"|permissions instructions)>)"
    rf"|(?P<report><(?:user_shell_command|subagent_notification|user_action)>|{_SUMMARY_OPENING})"
    r"|(?P<aside><(?:turn_aborted|skill)>|<image(?: name=[^\n]*)?>\Z|</image>\Z"
    r"|Warning: apply_patch was requested via|Warning: The maximum number of unified exec))"
)

_REPORT_LABELS = ("shell.", "multi_agent.subagent_notification", "compaction.")

_REPORT_TAGS = {
    "<user_shell_command>": {"user_shell_command": "", "command": "[The user ran] ", "result": ""},
    "<subagent_notification>": {"subagent_notification": "[A subagent reports]\n"},
    "<user_action>": {"user_action": "", "context": "", "action": "[The user started] ", "results": ""},
}

_SEALED_TYPES = ("compaction", "compaction_summary", "context_compaction")

OUTPUT_TYPES = {
    "function_call": "function_call_output",
    "local_shell_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "tool_search_call": "tool_search_output",
}

_CIPHERTEXT = re.compile(r"gAAAA[\w=-]+", re.ASCII)
_SEALED_TEXT = "[Encrypted by the provider]"
_MAX_KEY_LENGTH = 256  # Arguments with a longer one are garbled, and the provider refuses them.


class Message(NamedTuple):
    """A message as IR parts. A `reusable` record holds no setup, so it may be written into a new session."""

    role: Role
    parts: tuple[Content, ...]
    reusable: bool


class Calls:
    """Converts calls and results, and completes them from the display records between them.

    It must be given the calls, display records and outputs in file order.
    """

    def __init__(self) -> None:
        self.spawned: dict[str, str] = {}  # By a subagent's thread, the id of the call that started it.
        self._open: dict[str, ToolCall] = {}
        self._displays: dict[str, DisplayRecord] = {}
        self._steps = ScriptSteps()

    def new_turn(self) -> None:
        self._steps.new_turn()

    def call(self, item: Item) -> ToolCall:
        """Convert a call, and remember it until its result comes."""
        name = item.name or item.type.removesuffix("_call")
        arguments = _without_ciphertext(_arguments(item))
        action = action_of(name, arguments, item.namespace)
        call = ToolCall(item.call_id or item.id or "", name, arguments, action, item.namespace)
        self._open[call.id] = call
        if name == SCRIPT and isinstance(arguments, str):
            self._steps.begin(call.id)
            match parse_script(arguments):
                # If it is killed, nothing else tells what the script was doing.
                case Script([ScriptCall(inner_name, inner_arguments)], straight=True) if inner_arguments is not None:
                    return structs.replace(call, action=action_of(inner_name, inner_arguments))
        return call

    def add_display(self, display: DisplayRecord) -> None:
        """Attach a display record to its open call, or else to the running scripts."""
        call_id = display.call_id or display.id
        if call_id in self._open:
            self._displays[call_id] = display
            for thread in (display.agent_thread_id, display.new_thread_id, *(display.receiver_thread_ids or ())):
                if thread:
                    self.spawned.setdefault(thread, call_id)
        else:
            self._steps.add(call_id, display)

    def result(self, item: Item) -> ToolResult:
        """Convert an output, with the status, hunks and script steps that its display records give."""
        call_id = item.call_id or ""
        result = result_of(call_id, item.output if item.tools is None else _tool_names(item.tools))
        call = self._open.pop(call_id, None)
        display = self._displays.pop(call_id, None)
        if display:
            changes = list((display.changes or {}).values())
            hunks = parse_unified(changes[0].unified_diff) if len(changes) == 1 else ()
            result = structs.replace(result, is_error=result.is_error or display.failed, hunks=hunks)
        if call and call.name == SCRIPT and isinstance(call.arguments, str):
            result = structs.replace(result, nested=self._steps.finish(call.arguments, result))
        return result


def message_of(item: Item, written_as: str | None = None) -> Message:
    """Convert a message. `written_as` is the role of one that we wrote, whose text is never Codex's own."""
    content = content_of(item.content)
    if item.role == "assistant":
        return Message("assistant", tuple(content), reusable=True)
    if (written_as and item.role == "user") or item.type == "agent_message":
        return Message("user" if written_as == "user" else "context", tuple(content), reusable=True)
    recorded_labels = item.labels.content_item_kinds if item.labels else None
    labels = chain(recorded_labels or (), repeat(None))
    kinds = [_kind(item.role, part, label) for part, label in zip(content, labels, strict=False)]
    parts = tuple(converted for part, kind in zip(content, kinds, strict=True) for converted in _converted(part, kind))
    return Message("user" if "prompt" in kinds else "context", parts, reusable="setup" not in kinds)


def summary_parts(text: str) -> list[Text]:
    """Split a summary from the line with which Codex opens it."""
    opening, newline, summary = text.partition("\n")
    if text.startswith(_SUMMARY_OPENING) and summary:
        return [Text(opening + newline, injected=True), Text(summary)]
    return [Text(text)]


def replacement_parts(items: Sequence[Item], written_as: str | None) -> Iterator[Content]:
    """Yield the content of the items that a compaction leaves in the context."""
    for item in items:
        if item.type in ("message", "agent_message"):
            yield from message_of(item, written_as).parts
        elif item.type != "additional_tools":
            yield Opaque(item.type)


def is_sealed(item: Item) -> bool:
    """Return whether an item is a compaction that the provider encrypted."""
    return item.type in _SEALED_TYPES


def is_setup(item: Item, written_as: str | None = None) -> bool:
    """Return whether an item holds settings or instructions, which are never written to a new session."""
    if item.type == "message":
        return not message_of(item, written_as).reusable
    return item.type in ("additional_tools", "configuration_update")


def call_parts(call: ToolCall) -> tuple[Part, ...]:
    """Return the call, followed by an opaque part if it has content that only Codex can send."""
    encrypted = isinstance(call.arguments, dict) and call.arguments.get("message") == _SEALED_TEXT
    return (call, Opaque("encrypted message to a subagent")) if encrypted else (call,)


def _kind(role: str, part: Content, label: str | None) -> _Kind:
    """Classify a part of a message by its role, Codex's label for it, and its opening text."""
    if role != "user":
        return "setup"
    opening = _OPENINGS.match(part.text) if isinstance(part, Text) else None
    if label and label.startswith("user."):
        return "aside" if opening and opening[0].startswith(("<image", "</image")) else "prompt"
    if opening:
        if opening["setup"]:
            return "setup"
        return "report" if opening["report"] else "aside"
    if label is None or label == "unknown":
        return "prompt"
    return "report" if label.startswith(_REPORT_LABELS) else "setup"


def _converted(part: Content, kind: _Kind) -> Iterator[Content]:
    """Yield a part with its tags put into words if it is a report, or marked as injected if it is Codex's own."""
    if not isinstance(part, Text) or kind == "prompt":
        yield part
    elif kind == "report":
        tags = next((tags for first, tags in _REPORT_TAGS.items() if part.text.lstrip().startswith(first)), None)
        yield from untagged(part.text, tags) if tags else summary_parts(part.text)
    else:
        yield structs.replace(part, injected=True)


def _arguments(item: Item) -> dict[str, Any] | str:
    if item.input is not None:
        return item.input
    if isinstance(item.arguments, str):
        parsed = shaped(Raw(item.arguments.encode() or b"{}"), dict[str, Any])
        return item.arguments if parsed is None or any(len(key) > _MAX_KEY_LENGTH for key in parsed) else parsed
    return item.arguments or item.action or {}


def _without_ciphertext(arguments: dict[str, Any] | str) -> dict[str, Any] | str:
    """Replace a message to a subagent, which OpenAI encrypts, with a placeholder.

    The ciphertext stays in the native record only, since no other provider can read it.
    """
    if isinstance(arguments, dict) and _CIPHERTEXT.fullmatch(shaped(arguments.get("message"), str) or ""):
        return arguments | {"message": _SEALED_TEXT}
    return arguments


def _tool_names(tools: list[dict[str, Any]]) -> str:
    return "Tools found: " + (", ".join(str(tool.get("name")) for tool in tools) or "none")
