"""Reads calls and their results, and completes them from the display records that lie between them."""

import re
from typing import Any

from msgspec import Raw, structs

from dsh_codex.code_mode import Script, Steps, Written, parse_script
from dsh_codex.records import Item, Shown
from dsh_codex.tools import SCRIPT, action_of, result_of
from dsh_resume.ir import Opaque, Part, ToolCall, ToolResult
from dsh_resume.sdk import shaped
from dsh_resume.sdk.edits import parse_unified

OUTPUT_TYPES = {
    "function_call": "function_call_output",
    "local_shell_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "tool_search_call": "tool_search_output",
}

_CIPHERTEXT = re.compile(r"gAAAA[\w=-]+", re.ASCII)

_ENCRYPTED = "[Encrypted by the provider]"

_LONGEST_KEY = 256  # Arguments with a longer one are garbled, and the provider refuses them.


class Calls:
    """Feed it calls, display records and outputs in the order of the file."""

    def __init__(self) -> None:
        self.spawned: dict[str, str] = {}
        self._open: dict[str, ToolCall] = {}
        self._shown: dict[str, Shown] = {}
        self._steps = Steps()

    def new_turn(self) -> None:
        self._steps.new_turn()

    def call(self, item: Item) -> ToolCall:
        name = item.name or item.type.removesuffix("_call")
        arguments = _without_ciphertext(_arguments(item))
        call = ToolCall(
            item.call_id or item.id or "", name, arguments, action_of(name, arguments, item.namespace), item.namespace
        )
        self._open[call.id] = call
        if name == SCRIPT and isinstance(arguments, str):
            self._steps.begin(call.id)
            match parse_script(arguments):
                # If it is killed, nothing else tells what the script was doing.
                case Script([Written(inner, given)], True) if given is not None:
                    return structs.replace(call, action=action_of(inner, given))
        return call

    def shown(self, shown: Shown) -> None:
        key = shown.call_id or shown.id
        if key in self._open:
            self._shown[key] = shown
            for thread in (shown.agent_thread_id, shown.new_thread_id, *(shown.receiver_thread_ids or ())):
                if thread:
                    self.spawned.setdefault(thread, key)
        else:
            self._steps.add(key, shown)

    def result(self, item: Item) -> ToolResult:
        key = item.call_id or ""
        result = result_of(key, item.output if item.tools is None else _tool_names(item.tools))
        call, shown = self._open.pop(key, None), self._shown.pop(key, None)
        if shown:
            changes = list((shown.changes or {}).values())
            hunks = parse_unified(changes[0].unified_diff) if len(changes) == 1 else ()
            result = structs.replace(result, is_error=result.is_error or shown.failed, hunks=hunks)
        if call and call.name == SCRIPT and isinstance(call.arguments, str):
            result = structs.replace(result, nested=self._steps.finish(call.arguments, result))
        return result


def _arguments(item: Item) -> dict[str, Any] | str:
    if item.input is not None:
        return item.input
    if isinstance(item.arguments, str):
        parsed = shaped(Raw(item.arguments.encode() or b"{}"), dict[str, Any])
        return item.arguments if parsed is None or any(len(key) > _LONGEST_KEY for key in parsed) else parsed
    return item.arguments or item.action or {}


def _without_ciphertext(arguments: dict[str, Any] | str) -> dict[str, Any] | str:
    """OpenAI encrypts a message to a subagent. It stays in the native record, since no other provider can read it."""
    if isinstance(arguments, dict) and _CIPHERTEXT.fullmatch(shaped(arguments.get("message"), str) or ""):
        return arguments | {"message": _ENCRYPTED}
    return arguments


def with_losses(call: ToolCall) -> tuple[Part, ...]:
    """The call, and a part for what of it only Codex can send."""
    encrypted = isinstance(call.arguments, dict) and call.arguments.get("message") == _ENCRYPTED
    return (call, Opaque("encrypted message to a subagent")) if encrypted else (call,)


def _tool_names(tools: list[dict[str, Any]]) -> str:
    return "Tools found: " + (", ".join(str(tool.get("name")) for tool in tools) or "none")
