"""LangChain messages as plain dicts, and the reducer of the `messages` channel."""

from collections.abc import Iterable, Iterator
from typing import Any

from dsh_synapse.records import EXT, MODEL, ext, instance

Message = dict[str, Any]

MARK = "dsh_resume"
"""Our key in a message's `response_metadata`, which is saved with it and never sent to a model."""

_CLASSES = {"human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage", "system": "SystemMessage"}
_TYPES = {"user": "human", "assistant": "ai", "developer": "system"} | {
    f"{name}Chunk": kind for kind, name in _CLASSES.items()
}
_REMOVE_ALL = "__remove_all__"


def message_of(value: object) -> Message | None:
    """An application may also write a role dict, a pair of role and text, or a string."""
    found = instance(value)
    match found[1] if found else value:
        case str(text):
            return {"type": "human", "content": text}
        case [str(role), content]:
            return {"type": _TYPES.get(role, role), "content": content}
        case dict(fields) if EXT not in fields and isinstance(kind := fields.get("role") or fields.get("type"), str):
            return {key: each for key, each in fields.items() if key != "role"} | {"type": _TYPES.get(kind, kind)}
    return None


def serialized(message: Message) -> dict[str, Any]:
    kind = message["type"]
    if kind not in _CLASSES:
        fields = message | {"type": "chat", "role": kind}
        return ext(MODEL, ["langchain_core.messages.chat", "ChatMessage", fields, "model_validate_json"])
    return ext(MODEL, [f"langchain_core.messages.{kind}", _CLASSES[kind], message, "model_validate_json"])


def is_known(message: Message) -> bool:
    return message["type"] in _CLASSES


def section(fields: dict[str, Any], key: str) -> dict[str, Any]:
    value = fields.get(key)
    return value if isinstance(value, dict) else {}


def mark_of(message: Message) -> dict[str, Any]:
    return section(section(message, "response_metadata"), MARK)


def is_summary(message: Message) -> bool:
    return section(message, "additional_kwargs").get("lc_source") == "summarization"


def calls_of(message: Message) -> Iterator[dict[str, Any]]:
    """With those whose arguments could not be parsed: the model is sent them too."""
    for key in ("tool_calls", "invalid_tool_calls"):
        if isinstance(calls := message.get(key), list):
            yield from (call for call in calls if isinstance(call, dict) and isinstance(call.get("id"), str))


def open_calls(messages: list[Message]) -> dict[int, list[str]]:
    """By the place of a response, the ids of its calls that no result answers before the next response."""
    gaps: dict[int, list[str]] = {}
    waiting: list[str] = []
    for at, message in enumerate(messages):
        if message["type"] == "ai":
            waiting = gaps[at] = [call["id"] for call in calls_of(message)]
        elif message.get("tool_call_id") in waiting:
            waiting.remove(message["tool_call_id"])
    return {at: ids for at, ids in gaps.items() if ids}


def overwritten(update: object) -> list[Any] | None:
    """The new list, if the update replaces the channel's value."""
    found = instance(update)
    match found[1] if found and found[0] == "Overwrite" else None, update:
        case ({"value": new}, _) | (_, {"__overwrite__": new}) | (_, {"type": "__overwrite__", "value": new}):
            return new if isinstance(new, list) else []
    return None


class Channel:
    """A list of messages that takes updates as LangGraph's `add_messages` does."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self.reset(messages)

    def reset(self, messages: Iterable[Message]) -> None:
        self.messages = list(messages)
        self._places = {key: at for at, each in enumerate(self.messages) if (key := _id(each))}

    def add(self, message: Message) -> None:
        key = _id(message)
        if message["type"] == "remove":
            self.reset(each for each in self.messages if key not in (_REMOVE_ALL, _id(each)))
        elif key in self._places:
            self.messages[self._places[key]] = message
        else:
            if key:
                self._places[key] = len(self.messages)
            self.messages.append(message)


def _id(message: Message) -> str:
    return str(message.get("id") or "")
