"""Edits hooks that are `[[hooks]]` tables in a TOML file, so that every other line stays as its owner wrote it.

The lines are edited as text, since tomlkit moves tables of one array that do not stand together.
"""

import json
import re
import tomllib
from collections.abc import Sequence
from typing import Any

from dsh_resume.sdk.hooks import HOOK_ARGUMENTS
from dsh_resume.sdk.json_hooks import JsonHooks, is_our_command
from dsh_resume.sdk.json_text import unusable
from dsh_resume.system.shell import hook_line

__all__ = ["TomlHooks"]

_HOOK_TABLE = re.compile(r"^[ \t]*\[\[[ \t]*hooks[ \t]*\]\].*\n(?:(?![ \t]*\[).*(?:\n|\Z))*", re.MULTILINE)


class TomlHooks(JsonHooks):
    """Is like `JsonHooks`, but each hook is a table with `event`, `command` and the `options`."""

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        try:
            settings = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise unusable(self.file, f"it is not valid TOML ({error})") from error
        hooks = settings.get("hooks", [])
        if not isinstance(hooks, list):
            raise unusable(self.file, "`hooks` is not a list")
        events = self.triggers if command else ()
        wanted = [{"event": event, "command": hook_line(command or ()), **self.options} for event in events]
        if [_identity(hook) for hook in hooks if _is_ours(hook)] == list(map(_identity, wanted)):
            return text
        newline = "\r\n" if "\r\n" in text else "\n"
        edited = _HOOK_TABLE.sub(lambda table: _without_our_hook(table[0]), text)
        if wanted and edited and not edited.endswith("\n"):
            edited += newline
        for hook in wanted:
            lines = ["[[hooks]]", *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in hook.items())]
            edited += "".join(line + newline for line in lines)
        expected = settings | {"hooks": [hook for hook in hooks if not _is_ours(hook)] + wanted}
        if {"hooks": []} | _parsed(edited) != expected:
            raise unusable(self.file, "its `hooks` are not written as `[[hooks]]` tables")
        return edited


def _is_ours(hook: object) -> bool:
    return isinstance(hook, dict) and is_our_command(hook.get("command"), HOOK_ARGUMENTS)


def _identity(hook: dict[str, Any]) -> tuple[object, object]:
    return hook.get("event"), hook["command"]


def _without_our_hook(table: str) -> str:
    """Return the lines of a table, but of ours only the comments and blank lines."""
    if not any(map(_is_ours, _parsed(table).get("hooks", ()))):
        return table
    return "".join(line for line in table.splitlines(keepends=True) if line.strip()[:1] in ("", "#"))


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return {}
