"""Adds and removes a plugin of ours in the patch file. It is edited as text, so comments and `!!js` tags stay."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from dsh_deepseek.settings import parse_patches
from dsh_resume.sdk import DshError
from dsh_resume.sdk.mcp import SERVER_NAME, McpServers

_IN_PLACE = "  # in place of []"
_EMPTY_LIST = re.compile(r"^\[\](?=\r?$)", re.MULTILINE)
_FIRST_ITEM = re.compile(r"^( *)-\s", re.MULTILINE)

_CLIENT_ID = "dsh-resume-mcp"


class DeepSeekServers(McpServers):
    """Each server is an instance of the Harness's MCP client."""

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        if command is None:
            return with_plugin(text, self.file, _CLIENT_ID, None)
        others = _entries(with_plugin(text, self.file, _CLIENT_ID, None).removeprefix("\ufeff"), self.file)
        if f"'serverName': '{SERVER_NAME}'" in repr(others):
            self.refuse(f"it has another server called `{SERVER_NAME}`")
        program, arguments = (json.dumps(words, ensure_ascii=False) for words in (command[0], list(command[1:])))
        config = f"{{transport: stdio, serverName: {SERVER_NAME}, command: {program}, args: {arguments}}}"
        return with_plugin(text, self.file, _CLIENT_ID, f'name: "@deepseek-ai/dsh-mcp-client", config: {config}')


def with_plugin(text: str, file: Path, plugin_id: str, fields: str | None) -> str:
    """Return the text with one line that inserts the plugin with these `fields`, or for `None` with no such line."""
    body, opening = text.removeprefix("\ufeff"), f"- insert: [{{id: {plugin_id}, "
    line = f"{opening}{fields}}}]"
    before, wanted = _entries(body, file), parse_patches(line) if fields else []
    others = [entry for entry in before if not _inserts(entry, plugin_id)]
    if [entry for entry in before if _inserts(entry, plugin_id)] == wanted:
        return text
    our_line = re.compile(rf"^ *{re.escape(opening)}.*\}}\]({re.escape(_IN_PLACE)})?(\r?\n|\Z)", re.MULTILINE)
    edited = our_line.sub(lambda match: f"[]{match[2]}" if match[1] and not others else "", body)
    if fields:
        edited = _with_line(edited, line)
    elif edited.strip() and not _entries(edited, file) and not _EMPTY_LIST.search(edited):
        edited += "[]\n"  # The Harness does not start with a file that has only comments.
    try:
        is_right = (parse_patches(edited) or []) == others + wanted
    except ValueError:
        is_right = False
    if not is_right:
        _refuse(file, "its entries are not each on lines of their own that start with `-`")
    return text.removesuffix(body) + edited


def _inserts(entry: object, plugin_id: str) -> bool:
    match entry:
        case {"insert": [{"id": found}]}:
            return bool(found == plugin_id)
    return False


def _entries(text: str, file: Path) -> list[object]:
    try:
        entries = parse_patches(text) or []
    except ValueError as error:
        _refuse(file, str(error))
    if not isinstance(entries, list):
        _refuse(file, "it is not a list")
    return entries


def _refuse(file: Path, cause: str) -> NoReturn:
    raise DshError(f"Cannot use {file}: {cause}.", hint="Nothing in it was changed. Fix it, and try again.")


def _with_line(text: str, line: str) -> str:
    if _EMPTY_LIST.search(text):
        return _EMPTY_LIST.sub(lambda _: line + _IN_PLACE, text, count=1)
    newline, item = "\r\n" if "\r\n" in text else "\n", _FIRST_ITEM.search(text)
    gap = newline if text and not text.endswith("\n") else ""
    return text + gap + (item[1] if item else "") + line + newline
