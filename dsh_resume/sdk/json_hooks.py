"""Hooks in a layout that several agents share: `{"hooks": {EVENT: [{"hooks": [{"command": …}]}]}}`."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from dsh_resume.sdk.hooks import HOOK_ARGUMENTS, Hooks, Trigger
from dsh_resume.sdk.json_text import JsonText

__all__ = ["JsonHooks"]


class JsonHooks(Hooks):
    triggers: ClassVar[Mapping[str, Trigger]]
    """The agent's events to hook."""
    options: ClassVar[Mapping[str, object]] = {}
    """A handler's further fields."""

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        return with_handlers(text, self.file, command, self.triggers, HOOK_ARGUMENTS, self.options)


def with_handlers(
    text: str,
    file: Path,
    command: Sequence[str] | None,
    events: Collection[str],
    arguments: tuple[str, ...],
    options: Mapping[str, object],
) -> str:
    """`Hooks.edit` for the handlers whose command has these `arguments` after the interpreter."""
    settings = JsonText(text, file)
    before, wanted = settings.text, events if command else ()
    present = settings.get().get("hooks", {})
    if not isinstance(present, dict):
        settings.refuse("`hooks` is not an object")
    for event in present:
        for place in reversed(_ours(settings, event, arguments)[1 if event in wanted else 0 :]):
            _remove(settings, place)
    for event in wanted:
        _ensure(settings, event, arguments, {"type": "command", "command": shlex.join(command or ()), **options})
    return text if settings.text == before else settings.text


def _ensure(settings: JsonText, event: str, arguments: tuple[str, ...], handler: dict[str, object]) -> None:
    """No other hook changes its index: an agent may remember by it which ones the user trusts."""
    if "hooks" not in settings.get():
        settings.add([], {}, "hooks")
    if event not in settings.get("hooks"):
        settings.add(["hooks"], [], event)
    if not isinstance(settings.get("hooks", event), list):
        settings.refuse(f"`hooks.{event}` is not a list")
    if not (found := _ours(settings, event, arguments)):
        settings.add(["hooks", event], {"hooks": [handler]})
    elif settings.get(*found[0], "command") != handler["command"]:
        settings.replace([*found[0], "command"], handler["command"])


def _ours(settings: JsonText, event: str, arguments: tuple[str, ...]) -> list[list[str | int]]:
    return [
        ["hooks", event, outer, "hooks", inner]
        for outer, group in enumerate(_listed(settings.get("hooks", event)))
        for inner, handler in enumerate(_listed(_field(group, "hooks")))
        if _is_ours(_field(handler, "command"), arguments)
    ]


def _remove(settings: JsonText, handler: list[str | int]) -> None:
    """With its group, its event and the `hooks` object, as far as it was all that they held."""
    for place in (handler, handler[:3], handler[:2], handler[:1]):
        holder = settings.get(*place[:-1])
        settings.remove(place)
        if len(holder) > 1:
            return


def _is_ours(command: object, arguments: tuple[str, ...]) -> bool:
    try:
        words = shlex.split(command) if isinstance(command, str) else []
    except ValueError:
        return False
    return tuple(words[1 : len(arguments) + 1]) == arguments


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _field(value: object, key: str) -> object:
    return value.get(key) if isinstance(value, dict) else None
