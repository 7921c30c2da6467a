"""Handles LangChain messages as plain dicts, and reduces the `messages` channel."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Raw

from dsh_resume.sdk import shaped
from dsh_synapse.records import EXT, MODEL, ext, instance

Message = dict[str, Any]

OUR_KEY = "dsh_resume"
"""Our key in a message's `response_metadata`, which is saved with the message and never sent to a model."""

_CLASSES = {"human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage", "system": "SystemMessage"}
_TYPES = {"user": "human", "assistant": "ai", "developer": "system"} | {
    f"{name}Chunk": kind for kind, name in _CLASSES.items()
}
_REMOVE_ALL = "__remove_all__"

CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "invalid_tool_call", "function_call", "custom_tool_call")
"""The types of the content blocks that are calls. As a rule they repeat a message's `tool_calls`."""


def message_of(value: object) -> Message | None:
    """Return a value of the `messages` channel as a message, or `None` if it is not one.

    Besides a message object, an application may write a dict with a role, a pair of role and text, or a string.
    """
    saved = instance(value)
    match saved.fields if saved else value:
        case str(text):
            return {"type": "human", "content": text}
        case [str(role), content]:
            return {"type": _TYPES.get(role, role), "content": content}
        case dict(fields) if EXT not in fields and isinstance(kind := fields.get("role") or fields.get("type"), str):
            return _with_type(fields, _TYPES.get(kind, kind))
    return None


def _with_type(fields: dict[str, Any], kind: str) -> Message:
    """Return a message's fields under this type. A role of the application's own stays, as `role`."""
    if fields.get("type") in ("chat", "ChatMessageChunk") and kind not in _CLASSES:
        return fields | {"type": kind}
    message = {key: field for key, field in fields.items() if key != "role"} | {"type": kind}
    if "type" not in fields and isinstance(calls := fields.get("tool_calls"), list):
        message["tool_calls"] = list(map(_from_chat_completions, calls))
    return message


def _from_chat_completions(call: object) -> object:
    """Return a call in LangChain's form, as it converts one that an application writes in OpenAI's."""
    match call:
        case {"function": {"name": name, "arguments": arguments}, **rest}:
            return {"name": name, "args": _decoded(arguments), "id": rest.get("id"), "type": "tool_call"}
    return call


def _decoded(arguments: object) -> object:
    decoded = shaped(Raw(arguments.encode()), dict[str, Any]) if isinstance(arguments, str) else None
    return arguments if decoded is None else decoded


def serialized(message: Message) -> dict[str, Any]:
    """Return a message as the object that LangGraph's serializer loads."""
    kind = message["type"]
    if kind == "function":
        return ext(MODEL, ["langchain_core.messages.function", "FunctionMessage", message, "model_validate_json"])
    if kind not in _CLASSES:
        fields = message | {"type": "chat", "role": kind}
        return ext(MODEL, ["langchain_core.messages.chat", "ChatMessage", fields, "model_validate_json"])
    return ext(MODEL, [f"langchain_core.messages.{kind}", _CLASSES[kind], message, "model_validate_json"])


def is_known(message: Message) -> bool:
    """Return whether a message has one of LangChain's types, or a role that the application chose."""
    return message["type"] in _CLASSES or message["type"] == "function" or "role" in message


def section(fields: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the dict under a key, or an empty one if there is anything else."""
    value = fields.get(key)
    return value if isinstance(value, dict) else {}


def our_metadata(message: Message) -> dict[str, Any]:
    """Return the metadata that we added to a message."""
    return section(section(message, "response_metadata"), OUR_KEY)


def is_summary(message: Message) -> bool:
    """Return whether a message is the summary of a compaction."""
    return section(message, "additional_kwargs").get("lc_source") == "summarization"


def calls_of(message: Message) -> Iterator[dict[str, Any]]:
    """Yield a message's calls, including those whose arguments could not be parsed, which the model is also sent."""
    calls = [call for call in listed_calls(message) if has_id(call)]
    yield from calls
    if message["type"] == "ai" and isinstance(content := message.get("content"), list):
        ids = {call["id"] for call in calls}
        yield from (call for block in content if (call := call_in(block)) and call["id"] not in ids)


def listed_calls(message: Message) -> list[Any]:
    """Return all that a message lists as a call, whatever its shape."""
    lists = (message.get(key) or [] for key in ("tool_calls", "invalid_tool_calls"))
    return [call for calls in lists for call in (calls if isinstance(calls, list) else [calls])]


def has_id(call: object) -> bool:
    """Return whether a listed call has an id, by which a result can answer it."""
    return isinstance(call, dict) and isinstance(call.get("id"), str)


def call_in(block: object) -> dict[str, Any] | None:
    """Return the call that a content block holds, if it is one."""
    if not isinstance(block, dict) or block.get("type") not in CALL_BLOCKS:
        return None
    arguments = block.get("input") or block.get("args") or _decoded(block.get("arguments"))
    call = {"id": block.get("call_id") or block.get("id"), "name": block.get("name"), "args": arguments}
    return call if has_id(call) else None


def open_calls(messages: list[Message]) -> dict[int, list[str]]:
    """Return, by the index of each response, the ids of its calls that no result answers before the next response."""
    unanswered: dict[int, list[str]] = {}
    waiting: list[str] = []
    for index, message in enumerate(messages):
        if message["type"] == "ai":
            waiting = unanswered[index] = [call["id"] for call in calls_of(message)]
        elif message.get("tool_call_id") in waiting:
            waiting.remove(message["tool_call_id"])
    return {index: ids for index, ids in unanswered.items() if ids}


def overwritten(update: object) -> list[Any] | None:
    """Return the new list if the update replaces the channel's value, else `None`."""
    saved = instance(update)
    overwrite = saved.fields if saved and saved.class_name == "Overwrite" else None
    match overwrite, update:
        case ({"value": new}, _) | (_, {"__overwrite__": new}) | (_, {"type": "__overwrite__", "value": new}):
            return new if isinstance(new, list) else []
    return None


class Channel:
    """A list of messages that takes updates as LangGraph's `add_messages` does."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self.reset(messages)

    def reset(self, messages: Iterable[Message]) -> None:
        self.messages = list(messages)
        self._index_by_id = {
            message_id: index for index, message in enumerate(self.messages) if (message_id := _id(message))
        }

    def add(self, message: Message) -> None:
        """Append a message, or replace or remove the one with its id."""
        message_id = _id(message)
        if message["type"] == "remove":
            self.reset(
                () if message_id == _REMOVE_ALL else (other for other in self.messages if _id(other) != message_id)
            )
        elif message_id in self._index_by_id:
            self.messages[self._index_by_id[message_id]] = message
        else:
            if message_id:
                self._index_by_id[message_id] = len(self.messages)
            self.messages.append(message)


def _id(message: Message) -> str:
    return str(message.get("id") or "")
