"""Defines the `mcp` capability: how our MCP server is registered in an agent's settings."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, NoReturn

from dsh_resume.sdk.json_text import JsonText, unusable

__all__ = ["SERVER_NAME", "JsonServers", "McpServers", "TomlServers"]

SERVER_NAME = "dsh"

MCP_ARGUMENTS = ("-EP", "-m", "dsh_resume", "mcp")
"""The arguments after the interpreter that start our server."""

_TOML_NAME = rf"""mcp_servers[ \t]*\.[ \t]*["']?{SERVER_NAME}["']?[ \t]*"""
_TOML_TABLE = re.compile(
    rf"(?:(?:\r?\n){{1,2}}|\A)[ \t]*\[[ \t]*{_TOML_NAME}(?:\.[^\]\n]*)?\][^\r\n]*"
    r"(?:\r?\n(?![ \t]*\[)[^\r\n]*)*?(?=\s*?(?:\r?\n[ \t]*\[|\Z))"
)
_TOML_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_TOML_VALUE = rf"""{_TOML_STRING}|\[(?:{_TOML_STRING}|[^\]"'])*+\]"""


class McpServers(ABC):
    """Edits the text of the `file` that lists an agent's MCP servers. Only the core reads and replaces files.

    `advice` is what the user must still do for the agent to use the server.
    """

    def __init__(self, file: Path, advice: str = "") -> None:
        self.file, self.advice = file, advice

    @abstractmethod
    def edit(self, text: str, command: Sequence[str] | None) -> str:
        """Do what `Hooks.edit` does, for the server `SERVER_NAME`. Grant no trust, and keep what the user added."""

    def is_ours(self, entry: object, command: Sequence[str] | None) -> bool:
        """Return whether the entry that has our name starts our server. If not, refuse to install `command` there."""
        fields = entry if isinstance(entry, dict) else {}
        values = (fields.get("command"), fields.get("args", []))
        words = [str(word) for value in values for word in (value if isinstance(value, list) else [value])]
        if "mcp" in words[1:] and PurePath(words[words.index("mcp", 1) - 1]).stem in (
            "dsh",
            "dsh-resume",
            "dsh_resume",
        ):
            return True
        if command:
            self.refuse(f"it has another server called `{SERVER_NAME}`")
        return False

    def refuse(self, cause: str) -> NoReturn:
        raise unusable(self.file, cause)


class JsonServers(McpServers):
    """Servers in JSON: `{KEY: {NAME: {"command": …, "args": […]}}}`. A new entry also gets the `fields`.

    `key` may be a path with dots. `comments` says that the agent takes those. With `one_list`, the arguments are part
    of `command`. With `listed`, the servers are an array, and each has a `name`.
    """

    def __init__(
        self,
        file: Path,
        fields: Mapping[str, object] | None = None,
        *,
        key: str = "mcpServers",
        comments: bool = False,
        one_list: bool = False,
        listed: bool = False,
        advice: str = "",
    ) -> None:
        super().__init__(file, advice)
        self._fields, self._key, self._comments = fields or {}, key.split("."), comments
        self._one_list, self._listed = one_list, listed

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        settings = JsonText(text, self.file, comments=self._comments)
        before, place = settings.text, self._place(settings)
        if place is None and command:
            self._add(settings, self._launch(command))
        elif place is not None and self.is_ours(settings.get(*place), command):
            if command:
                self._update(settings, place, self._launch(command))
            else:
                while len(place) > 1 and len(settings.get(*place[:-1])) == 1:  # What held only our server goes too.
                    place.pop()
                settings.remove(place)
        return text if settings.text == before else settings.text

    def _launch(self, command: Sequence[str]) -> dict[str, object]:
        return {"command": list(command)} if self._one_list else {"command": command[0], "args": list(command[1:])}

    def _place(self, settings: JsonText) -> list[str | int] | None:
        """Return the key path of the entry that has our name."""
        servers = settings.get()
        for name, kind in self._containers():
            servers = servers.get(name, kind())
            if not isinstance(servers, kind):
                self.refuse(f"`{name}` is not {'a list' if kind is list else 'an object'}")
        if not self._listed:
            return [*self._key, SERVER_NAME] if SERVER_NAME in servers else None
        names = [server.get("name") if isinstance(server, dict) else None for server in servers]
        return [*self._key, names.index(SERVER_NAME)] if SERVER_NAME in names else None

    def _containers(self) -> list[tuple[str, Any]]:
        return [*((name, dict) for name in self._key[:-1]), (self._key[-1], list if self._listed else dict)]

    def _add(self, settings: JsonText, launch: Mapping[str, object]) -> None:
        for depth, (name, kind) in enumerate(self._containers()):
            if name not in (parent := settings.get(*self._key[:depth])):
                if self._listed and "name" in parent:  # The list would hide it.
                    self.refuse(f"its one server is not in a list under `{name}`")
                settings.add(self._key[:depth], kind(), name)
        if self._listed:
            settings.add(self._key, {"name": SERVER_NAME, **self._fields, **launch})
        else:
            settings.add(self._key, {**self._fields, **launch}, SERVER_NAME)

    def _update(self, settings: JsonText, place: list[str | int], launch: Mapping[str, object]) -> None:
        for name, value in launch.items():
            if name not in settings.get(*place):
                settings.add(place, value, name)
            elif settings.get(*place, name) != value:
                settings.replace([*place, name], value)


class TomlServers(McpServers):
    """Servers in TOML: a table `[mcp_servers.NAME]` with `command` and `args`. Each edit is checked by parsing it."""

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        settings = self._parsed(text, "it is not valid TOML")
        servers = settings.pop("mcp_servers", {})
        if not isinstance(servers, dict):
            self.refuse("`mcp_servers` is not a table")
        entry = servers.pop(SERVER_NAME, None)
        if not (command if entry is None else self.is_ours(entry, command)):
            return text
        if command is None:
            edited = _TOML_TABLE.sub(_comments_of, text)
            edited = edited[:-1].removesuffix("\r") if _ends_with_table(text) else edited
        else:
            launch = {"command": command[0], "args": list(command[1:])}
            servers[SERVER_NAME] = (entry or {}) | launch
            if servers[SERVER_NAME] == entry:
                return text
            edited = _with_table(text, launch) if entry is None else _with_values(text, launch)
        cause = "its `mcp_servers` are not written as `[mcp_servers.NAME]` tables"
        if {"mcp_servers": {}} | self._parsed(edited, cause) != settings | {"mcp_servers": servers}:
            self.refuse(cause)
        return edited

    def _parsed(self, text: str, cause: str) -> dict[str, Any]:
        import tomllib

        try:
            return tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            self.refuse(f"{cause} ({error})")


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _with_table(text: str, values: Mapping[str, object]) -> str:
    """Append a line end and the table. Removing just those gives the text back, whether or not it ended its line."""
    newline = "\r\n" if "\r\n" in text else "\n"
    lines = [f"[mcp_servers.{SERVER_NAME}]", *(f"{key} = {_toml(value)}" for key, value in values.items())]
    return (text and text + newline) + "".join(line + newline for line in lines)


def _with_values(text: str, values: Mapping[str, object]) -> str:
    statement = re.compile(rf"^([ \t]*({'|'.join(values)})[ \t]*=[ \t]*)(?:{_TOML_VALUE})", re.MULTILINE)

    def updated(table: re.Match[str]) -> str:
        return statement.sub(lambda match: match[1] + _toml(values[match[2]]), table[0])

    return _TOML_TABLE.sub(updated, text, count=1)


def _ends_with_table(text: str) -> bool:
    """Return whether the text ends as `_with_table` leaves one that was empty, or had not ended its last line."""
    tables = (table for table in _TOML_TABLE.finditer(text) if not table[0].startswith(("\n\n", "\r\n\r\n")))
    return any(text[table.end() :] in ("\n", "\r\n") and not _comments_of(table) for table in tables)


def _comments_of(table: re.Match[str]) -> str:
    return "".join(re.findall(r"(?:\r?\n[ \t]*)+#[^\r\n]*", table[0]))
