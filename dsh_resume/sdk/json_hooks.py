"""Edits hooks in a layout that several agents share: `{"hooks": {EVENT: [{"hooks": [{"command": …}]}]}}`.

Each entry of an event is a group, and each entry of a group is a handler.
"""

import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePath
from typing import ClassVar

from msgspec import Struct, json

from dsh_resume.sdk.hooks import HOOK_ARGUMENTS, HookEvent, Hooks, Trigger
from dsh_resume.sdk.json_text import JsonText
from dsh_resume.system.shell import hook_line

__all__ = ["JsonHooks"]


class _Input(Struct):
    hook_event_name: str
    transcript_path: str | None = None
    session_id: str | None = None


class JsonHooks(Hooks):
    """Implements `edit` for the shared layout. A subclass sets `triggers`."""

    triggers: ClassVar[Mapping[str, Trigger]]
    """The agent's events to hook, each with the trigger that it means."""
    options: ClassVar[Mapping[str, object]] = {}
    """The fields that each handler has besides `type` and `command`."""
    comments: ClassVar[bool] = False
    """Whether the agent takes comments and trailing commas in the file."""

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        return with_handlers(text, self.file, command, self.triggers, HOOK_ARGUMENTS, self.options, self.comments)

    def event(self, payload: bytes) -> HookEvent | None:
        """Read an input with `hook_event_name`, and `transcript_path` or else `session_id`."""
        sent = json.decode(payload, type=_Input)
        trigger = self.triggers.get(sent.hook_event_name)
        if trigger and sent.transcript_path:
            return HookEvent(trigger, Path(sent.transcript_path))
        return HookEvent(trigger, None, session_id=sent.session_id) if trigger and sent.session_id else None


def with_handlers(
    text: str,
    file: Path,
    command: Sequence[str] | None,
    events: Collection[str],
    arguments: tuple[str, ...],
    options: Mapping[str, object],
    comments: bool = False,
) -> str:
    """Do what `Hooks.edit` does, for the handlers whose command has these `arguments` after the interpreter."""
    settings = JsonText(text, file, comments=comments)
    before = settings.text
    wanted_events = events if command else ()
    hooks = settings.get().get("hooks", {})
    if not isinstance(hooks, dict):
        settings.refuse("`hooks` is not an object")
    for event in hooks:
        handlers = _our_handlers(settings, event, arguments)
        surplus = handlers[1:] if event in wanted_events else handlers
        for key_path in reversed(surplus):  # From the end, so that the other indexes stay valid.
            _remove_handler(settings, key_path)
    handler = {"type": "command", "command": hook_line(command or ()), **options}
    for event in wanted_events:
        _ensure_handler(settings, event, arguments, handler)
    return text if settings.text == before else settings.text


def _ensure_handler(settings: JsonText, event: str, arguments: tuple[str, ...], handler: dict[str, object]) -> None:
    """Append the handler to an event, or update the command of the one that we installed before.

    No other hook changes its index, because an agent may remember by index which hooks the user trusts.
    """
    if "hooks" not in settings.get():
        settings.add([], {}, "hooks")
    if event not in settings.get("hooks"):
        settings.add(["hooks"], [], event)
    if not isinstance(settings.get("hooks", event), list):
        settings.refuse(f"`hooks.{event}` is not a list")
    installed = _our_handlers(settings, event, arguments)
    if not installed:
        settings.add(["hooks", event], {"hooks": [handler]})
    elif settings.get(*installed[0], "command") != handler["command"]:
        settings.replace([*installed[0], "command"], handler["command"])


def _our_handlers(settings: JsonText, event: str, arguments: tuple[str, ...]) -> list[list[str | int]]:
    """Return the key path of each of our handlers for an event."""
    return [
        ["hooks", event, group_index, "hooks", handler_index]
        for group_index, group in enumerate(_as_list(settings.get("hooks", event)))
        for handler_index, handler in enumerate(_as_list(_field(group, "hooks")))
        if is_our_command(_field(handler, "command"), arguments)
    ]


def _remove_handler(settings: JsonText, handler: list[str | int]) -> None:
    """Remove a handler, and then its group, its event and the `hooks` object as long as each is left empty."""
    group, event, hooks = handler[:3], handler[:2], handler[:1]
    for key_path in (handler, group, event, hooks):
        has_siblings = len(settings.get(*key_path[:-1])) > 1
        settings.remove(key_path)
        if has_siblings:
            return


def is_our_command(command: object, arguments: tuple[str, ...]) -> bool:
    """Return whether a hook's command line is one of ours with these arguments after the interpreter."""
    try:
        words = shlex.split(command) if isinstance(command, str) else []
    except ValueError:
        return False
    subcommand = arguments[-1]
    if words and PurePath(words[0]).stem in ("dsh", "dsh-resume"):  # A user may have typed it so.
        return words[1:2] == [subcommand]
    return tuple(words[1 : len(arguments) + 1]) == arguments or words[1:4] == ["-m", "dsh_resume", subcommand]


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _field(value: object, key: str) -> object:
    return value.get(key) if isinstance(value, dict) else None
