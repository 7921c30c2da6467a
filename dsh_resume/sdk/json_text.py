"""Edits a JSON settings file in place, so that every character outside the edit stays as its owner wrote it."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from dsh_resume.errors import DshError

__all__ = ["JsonText", "plain_json"]

KeyPath = Sequence[str | int]
"""The keys and indexes that lead to a value."""

_GAP = re.compile(r"[ \t\r\n,:]*")
_INDENT = re.compile(r"\n([ \t]+)")
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[]}}])")
_REMARK = re.compile(r"(,)?[ \t]*//[^\r\n]*")
_SPACE = " \t\r\n"


class _Item(NamedTuple):
    """A member of an object or an array, with its offsets in the text. `start` is that of its key, if it has one."""

    key: str | int
    start: int
    value_start: int
    end: int


def plain_json(text: str) -> str:
    """Return JSON with spaces in place of its comments and trailing commas, so that all else keeps its offset."""
    return _TRAILING_COMMA.sub(_blanked, _COMMENT.sub(_blanked, text))


_cached_plain_json = lru_cache(maxsize=1)(plain_json)


def unusable(file: Path, cause: str) -> DshError:
    """Return the error that says why a file of settings cannot be edited."""
    return DshError(f"Cannot use {file}: {cause}.", hint="Nothing in it was changed. Fix it, and try again.")


def _margin(space: str) -> str:
    """Return the indent of the last line."""
    line = space.rpartition("\n")[2]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _blanked(match: re.Match[str]) -> str:
    return " " * len(match[0]) if match[1] else match[0]


class JsonText:
    """The text of a JSON object, with methods that edit it. Blank text counts as an empty object.

    A `place` is the sequence of keys and indexes that leads to a value. With `comments`, the text may have those and
    trailing commas, and no edit removes a comment.
    """

    def __init__(self, text: str, file: Path, *, comments: bool = False) -> None:
        self._file, self._has_comments = file, comments
        self.text = text if text.strip(_SPACE) else "{}\n"
        if not self._json.strip(_SPACE):
            self.text += "{}\n" if text.endswith("\n") else "\n{}\n"
        self._decoder = json.JSONDecoder(parse_constant=self._refuse_constant)
        self._newline = "\r\n" if "\r\n" in text else "\n"
        first_indent = _INDENT.search(text)
        self._indent = first_indent[1] if first_indent else "  "
        try:
            root = self._decoder.decode(self._json)
        except (ValueError, RecursionError) as error:
            self.refuse(f"it is not valid JSON ({error})")
        if not isinstance(root, dict):
            self.refuse("it is not a JSON object")

    @property
    def _json(self) -> str:
        return _cached_plain_json(self.text) if self._has_comments else self.text

    def refuse(self, cause: str) -> NoReturn:
        """Raise the `DshError` that says why the file cannot be used."""
        raise unusable(self._file, cause)

    def get(self, *place: str | int) -> Any:
        """Return the decoded value at `place`, by default the whole object."""
        value, _ = self._decoder.raw_decode(self._json, self._offset_of(place))
        return value

    def add(self, place: KeyPath, value: object, key: str | None = None) -> None:
        """Append a value to the array at `place`, or under `key` to the object there."""
        start = self._offset_of(place)
        items = self._items(start)
        if items:  # Copy the white space that comes before the first item.
            offset, comma = items[-1].end, ","
            lead, tail = self.text[start + 1 : items[0].start], ""
            if lead.strip(_SPACE):
                lead = self._newline + _margin(lead) if "\n" in lead else " "
            if "\n" in lead and (remark := _REMARK.match(self.text, offset)):  # It stays on its line.
                comma = "" if remark[1] else ","
                self._splice(offset, offset, comma)
                offset, comma, tail = remark.end() + len(comma), "", remark[1] or ""
        else:  # Indent one level more than the line of the opening bracket.
            offset, comma = start + 1, ""
            tail = self._newline + _margin(self.text[:start])
            lead = tail + self._indent
        label = "" if key is None else f"{json.dumps(key)}: "
        self._splice(offset, offset, f"{comma}{lead}{label}{self._format(value, lead)}{tail}")

    def replace(self, place: KeyPath, value: object) -> None:
        """Replace the value at `place`."""
        start = self._offset_of(place)
        self._splice(start, self._end_of_value(start), self._format(value, ""))

    def remove(self, place: KeyPath) -> None:
        """Remove the item at `place`, with its key and its comma."""
        start = self._offset_of(place[:-1])
        items = self._items(start)
        index = [item.key for item in items].index(place[-1])
        end = self._skip_gap(items[-1].end)
        if self.text[start:end] != self._json[start:end]:
            self._remove_among_comments(items, index, start)
        elif len(items) == 1:
            self._splice(start + 1, self._skip_gap(items[0].end), "")
        elif index > 0:
            self._splice(items[index - 1].end, items[index].end, "")
        else:
            self._splice(items[0].start, items[1].start, "")

    def _remove_among_comments(self, items: list[_Item], index: int, opening: int) -> None:
        item, text = items[index], _COMMENT.sub(_blanked, self.text)
        before = items[index - 1].end if index else opening + 1
        comma = text.find(",", item.end, self._skip_gap(item.end))
        comma = text.find(",", before, item.start) if comma < 0 else comma
        start, end = item.start, item.end + (comma == item.end)
        space = self.text[before:start][len(self.text[before:start].rstrip(_SPACE)) :]
        line_break = self._newline + _margin(space)
        inner = "".join(match[1] + line_break for match in _COMMENT.finditer(self.text, start, end) if match[1])
        if self.text[end] in "\r\n":  # The item's line goes with it.
            start, inner = (start, inner.rstrip(_SPACE)) if inner else (start - len(space), "")
        if comma >= end:
            self._splice(comma, comma + 1, "")
        self._splice(start, end, inner)
        if 0 <= comma < start:
            self._splice(comma, comma + 1, "")

    def _format(self, value: object, lead: str) -> str:
        """Encode a value, on several lines if `lead`, the white space before it, starts a new line."""
        if "\n" not in lead:
            return json.dumps(value, ensure_ascii=False)
        margin = self._newline + lead.rpartition("\n")[2]
        return json.dumps(value, ensure_ascii=False, indent=self._indent).replace("\n", margin)

    def _offset_of(self, key_path: KeyPath) -> int:
        offset = self._skip_gap(0)
        for key in key_path:
            matches = [item.value_start for item in self._items(offset) if item.key == key]
            if len(matches) > 1:
                self.refuse(f"it has the key `{key}` twice")
            (offset,) = matches
        return offset

    def _items(self, start: int) -> list[_Item]:
        """Return the members of the object or array that opens at `start`."""
        items: list[_Item] = []
        offset = self._skip_gap(start + 1)
        while self._json[offset] not in "]}":
            key, value_start = len(items), offset
            if self.text[start] == "{":
                key, key_end = self._decoder.raw_decode(self._json, offset)
                value_start = self._skip_gap(key_end)
            items.append(_Item(key, offset, value_start, self._end_of_value(value_start)))
            offset = self._skip_gap(items[-1].end)
        return items

    def _end_of_value(self, start: int) -> int:
        _, end = self._decoder.raw_decode(self._json, start)
        return end

    def _skip_gap(self, offset: int) -> int:
        """Return the offset after any white space, commas and colons."""
        gap = _GAP.match(self._json, offset)
        return gap.end() if gap else offset

    def _splice(self, start: int, end: int, new: str) -> None:
        self.text = self.text[:start] + new + self.text[end:]

    def _refuse_constant(self, word: str) -> NoReturn:
        self.refuse(f"it is not valid JSON (it has {word})")
