"""Messages and compactions: what the user said, told apart from what Codex put in the user's mouth."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Literal, NamedTuple

from msgspec import structs

from dsh_codex.records import Item
from dsh_codex.tools import content_of
from dsh_resume.ir import Content, Opaque, Role, Text
from dsh_resume.sdk import untagged

Kind = Literal["said", "report", "aside", "setup"]
"""A `report` belongs to the conversation but is no prompt. An `aside` is for Codex's model only. So is `setup`, which
describes the machine and its permissions, and which Codex adds afresh to a session that lacks it."""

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
_SEALED = ("compaction", "compaction_summary", "context_compaction")


class Message(NamedTuple):
    """`reusable`: the record holds no setup, so it may be written into a new session."""

    role: Role
    parts: tuple[Content, ...]
    reusable: bool


def message_of(item: Item, written_as: str | None = None) -> Message:
    """`written_as` is the role of a message that we wrote, whose text is never Codex's own."""
    content = content_of(item.content)
    if item.role == "assistant":
        return Message("assistant", tuple(content), True)
    if (written_as and item.role == "user") or item.type == "agent_message":
        return Message("user" if written_as == "user" else "context", tuple(content), True)
    labels = chain((item.labels and item.labels.content_item_kinds) or (), repeat(None))
    kinds = [_kind(item.role, part, label) for part, label in zip(content, labels, strict=False)]
    parts = tuple(each for part, kind in zip(content, kinds, strict=True) for each in _marked(part, kind))
    return Message("user" if "said" in kinds else "context", parts, "setup" not in kinds)


def _kind(role: str, part: Content, label: str | None) -> Kind:
    if role != "user":
        return "setup"
    opening = _OPENINGS.match(part.text) if isinstance(part, Text) else None
    if label and label.startswith("user."):
        return "aside" if opening and opening[0].startswith(("<image", "</image")) else "said"
    if opening:
        return "setup" if opening["setup"] else "report" if opening["report"] else "aside"
    if label is None or label == "unknown":
        return "said"
    return "report" if label.startswith(_REPORT_LABELS) else "setup"


def _marked(part: Content, kind: Kind) -> Iterator[Content]:
    if not isinstance(part, Text) or kind == "said":
        yield part
    elif kind == "report":
        tags = next((tags for first, tags in _REPORT_TAGS.items() if part.text.lstrip().startswith(first)), None)
        yield from untagged(part.text, tags) if tags else summary_parts(part.text)
    else:
        yield structs.replace(part, injected=True)


def summary_parts(text: str) -> list[Text]:
    """Codex opens a summary with a line of its own."""
    opening, newline, summary = text.partition("\n")
    if text.startswith(_SUMMARY_OPENING) and summary:
        return [Text(opening + newline, injected=True), Text(summary)]
    return [Text(text)]


def is_sealed(item: Item) -> bool:
    return item.type in _SEALED


def is_setup(item: Item, written_as: str | None = None) -> bool:
    if item.type == "message":
        return not message_of(item, written_as).reusable
    return item.type in ("additional_tools", "configuration_update")


def replacement_parts(items: Sequence[Item], written_as: str | None) -> Iterator[Content]:
    """The content of the items that a compaction leaves in the context."""
    for item in items:
        if item.type in ("message", "agent_message"):
            yield from message_of(item, written_as).parts
        elif item.type != "additional_tools":
            yield Opaque(item.type)
