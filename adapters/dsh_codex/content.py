"""Reads messages, calls and results as IR parts."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

from msgspec import Raw, json, structs

from dsh_codex.code_mode import Script, ScriptCall, ScriptSteps, parse_script
from dsh_codex.fragments import Fragment, fragment_of, named_output
from dsh_codex.record_types import BLOCKS, BOOKKEEPING_ITEMS, MESSAGE_ITEMS
from dsh_codex.records import DisplayRecord, Item
from dsh_codex.tools import SCRIPT, action_of, content_of, result_of
from dsh_resume.ir import Content, Image, Opaque, Part, Role, Text, ToolCall, ToolResult
from dsh_resume.sdk import shaped
from dsh_resume.sdk.edits import parse_unified

_REMARKS = {"update_plan": "explanation", "exec_command": "justification", "shell_command": "justification"}
"""By tool, the argument in which the model speaks to the user. No action has a place for it."""

_USERS_LABELS = ("user.", "unknown")

_IMAGE_TYPES = {"/9j/": "image/jpeg", "UklG": "image/webp"}  # By the start of the base64. The default is PNG.

_CIPHERTEXT = re.compile(r"gAAAA[\w=-]+", re.ASCII)
_SEALED_TEXT = "[Encrypted by the provider]"
_MAX_KEY_LENGTH = 256  # Arguments with a longer one are garbled, and the provider refuses them.


class Message(NamedTuple):
    """A message as IR parts. A `reusable` record may be written into a new session as it is.

    It has no setup, no block that Codex would skip it for, and not the developer's authority.
    """

    role: Role
    parts: tuple[Content, ...]
    reusable: bool
    fragments: Sequence[Fragment] = ()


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

    def open_call(self, call_id: str | None) -> ToolCall | None:
        return self._open.get(call_id or "")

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


def is_message(item: Item) -> bool:
    """Return whether an item is a message. Goals, automations and apps send theirs as an output without a call."""
    return item.type in MESSAGE_ITEMS or (item.type == "function_call_output" and bool(item.name) and not item.call_id)


def is_privileged(item: Item) -> bool:
    """Return whether an item is a message with more authority than the user's, such as the developer's."""
    return item.type == "message" and item.role not in ("user", "assistant")


def has_known_blocks(item: Item) -> bool:
    """Return whether Codex knows every block of a message or an output."""
    blocks = item.output if item.content is None else item.content
    return not isinstance(blocks, list) or all(block.type in BLOCKS for block in blocks)


def message_of(item: Item, written_as: str | None = None) -> Message:
    """Convert a message. `written_as` is the role of one that we wrote, whose text is never Codex's own."""
    if item.type not in MESSAGE_ITEMS:
        return _output_as_message(item)
    content = content_of(item.content)
    well_formed = isinstance(item.content, list) and has_known_blocks(item)
    if item.role == "assistant":
        return Message("assistant", tuple(content), well_formed)
    if (written_as and item.role == "user") or item.type == "agent_message":
        return Message("user" if written_as == "user" else "context", tuple(content), well_formed)
    labels = chain((item.labels.content_item_kinds if item.labels else None) or (), repeat(None))
    parts: list[Content] = []
    fragments = []
    for part, label in zip(content, labels, strict=False):
        if isinstance(part, Text):
            fragments.append(fragment_of(item.role, part.text, label))
            parts += fragments[-1].parts
        else:
            fragments.append(Fragment((), prompt=item.role == "user" and (label or "user.").startswith(_USERS_LABELS)))
            parts.append(part)
    role: Role = "user" if any(fragment.prompt for fragment in fragments) else "context"
    reusable = well_formed and item.role == "user" and not any(fragment.setup for fragment in fragments)
    return Message(role, tuple(parts), reusable, fragments)


def replacement_parts(items: Sequence[Item], written_as: str | None) -> Iterator[Content]:
    """Yield the content of the items that a compaction leaves in the context. Elsewhere, a compaction is only text."""
    for item in items:
        if is_message(item):
            parts = message_of(item, written_as).parts
            yield from (Opaque("image in a compaction") if isinstance(part, Image) else part for part in parts)
        elif item.type not in BOOKKEEPING_ITEMS:
            yield Opaque(item.type)


def call_parts(call: ToolCall) -> tuple[Part, ...]:
    """Return the call, after what the model says in it, and before an opaque part for what only Codex can send."""
    is_script = call.name == SCRIPT and isinstance(call.arguments, str)
    made = parse_script(str(call.arguments)).calls if is_script else [ScriptCall(call.name, call.arguments)]
    remarks = (
        arguments.get(_REMARKS[name]) for name, arguments in made if name in _REMARKS and isinstance(arguments, dict)
    )
    said = [Text(remark, supplied=True) for remark in remarks if isinstance(remark, str) and remark.strip()]
    encrypted = isinstance(call.arguments, dict) and call.arguments.get("message") == _SEALED_TEXT
    return (*said, call, Opaque("encrypted message to a subagent")) if encrypted else (*said, call)


def hosted_parts(item: Item) -> tuple[Content, ...]:
    """Convert the call of a tool that the provider ran. Of a web search, only the request is recorded."""
    if item.type == "web_search_call":
        action = item.action or {}
        queries = shaped(action.get("queries"), list[str]) or []
        subjects = (action.get("query"), *queries, action.get("url"), action.get("pattern"))
        subject = "; ".join(dict.fromkeys(str(subject) for subject in subjects if subject))
        return (Opaque(item.type, f"[web search: {subject}]" if subject else "[web search]"),)
    prompt = Text(
        f"[image generation: {item.revised_prompt}]" if item.revised_prompt else "[image generation]", supplied=True
    )
    if not item.result:
        return (prompt,)
    if not isinstance(item.result, str):
        return prompt, Opaque(item.type)
    return prompt, Image(_IMAGE_TYPES.get(item.result[:4], "image/png"), item.result)


def _output_as_message(item: Item) -> Message:
    output = json.encode(item.output).decode() if isinstance(item.output, dict) else item.output
    parts: list[Content] = []
    fragments = []
    for part in content_of(output):
        if isinstance(part, Text):
            fragments.append(named_output(item.name or "", part.text))
        parts += fragments[-1].parts if isinstance(part, Text) else [part]
    return Message("context", tuple(parts), output is item.output and has_known_blocks(item), fragments)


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
