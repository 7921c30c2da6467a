"""Edits a JSON settings file in place, so that every character outside the edit stays as its owner wrote it."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from dsh_resume.errors import DshError

__all__ = ["JsonText"]

Place = Sequence[str | int]
"""The keys and indexes that lead to a value."""

_GAP = re.compile(r"[ \t\r\n,:]*")
_INDENT = re.compile(r"\n([ \t]+)")
_SPACE = " \t\r\n"


class _Item(NamedTuple):
    key: str | int
    start: int
    value: int
    end: int


class JsonText:
    """A JSON object. Blank text counts as an empty one."""

    def __init__(self, text: str, file: Path) -> None:
        self.text, self._file = text if text.strip(_SPACE) else "{}\n", file
        self._decoder = json.JSONDecoder(parse_constant=self._not_a_number)
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._indent = found[1] if (found := _INDENT.search(text)) else "  "
        try:
            top = self._decoder.decode(self.text)
        except (ValueError, RecursionError) as error:
            self.refuse(f"it is not valid JSON ({error})")
        if not isinstance(top, dict):
            self.refuse("it is not a JSON object")

    def refuse(self, cause: str) -> NoReturn:
        raise DshError(f"Cannot use {self._file}: {cause}.", hint="Nothing in it was changed. Mend it, and try again.")

    def get(self, *place: str | int) -> Any:
        return self._decoder.raw_decode(self.text, self._find(place))[0]

    def add(self, place: Place, value: object, key: str | None = None) -> None:
        """As the last item of an array, or with `key` of an object."""
        start = self._find(place)
        items = self._items(start)
        if items:
            at, lead, tail = items[-1].end, self.text[start + 1 : items[0].start], ""
        else:
            line = self.text[self.text.rfind("\n", 0, start) + 1 : start]
            tail = self._newline + line[: len(line) - len(line.lstrip(" \t"))]
            at, lead = start + 1, tail + self._indent
        written = ("" if key is None else f"{json.dumps(key)}: ") + self._written(value, lead)
        self._splice(at, at, f"{',' if items else ''}{lead}{written}{tail}")

    def replace(self, place: Place, value: object) -> None:
        start = self._find(place)
        self._splice(start, self._decoder.raw_decode(self.text, start)[1], self._written(value, ""))

    def remove(self, place: Place) -> None:
        start = self._find(place[:-1])
        items = self._items(start)
        at = [item.key for item in items].index(place[-1])
        if len(items) == 1:
            self._splice(start + 1, self._skip(items[0].end), "")
        elif at:
            self._splice(items[at - 1].end, items[at].end, "")
        else:
            self._splice(items[0].start, items[1].start, "")

    def _written(self, value: object, lead: str) -> str:
        """On several lines if its siblings, which follow `lead`, each start one."""
        if "\n" not in lead:
            return json.dumps(value, ensure_ascii=False)
        margin = self._newline + lead.rpartition("\n")[2]
        return json.dumps(value, ensure_ascii=False, indent=self._indent).replace("\n", margin)

    def _find(self, place: Place) -> int:
        at = self._skip(0)
        for key in place:
            found = [item.value for item in self._items(at) if item.key == key]
            if len(found) > 1:
                self.refuse(f"it has the key `{key}` twice")
            (at,) = found
        return at

    def _items(self, start: int) -> list[_Item]:
        items: list[_Item] = []
        at = self._skip(start + 1)
        while self.text[at] not in "]}":
            key, value = len(items), at
            if self.text[start] == "{":
                key, after = self._decoder.raw_decode(self.text, at)
                value = self._skip(after)
            items.append(_Item(key, at, value, self._decoder.raw_decode(self.text, value)[1]))
            at = self._skip(items[-1].end)
        return items

    def _skip(self, at: int) -> int:
        return gap.end() if (gap := _GAP.match(self.text, at)) else at

    def _splice(self, start: int, end: int, new: str) -> None:
        self.text = self.text[:start] + new + self.text[end:]

    def _not_a_number(self, word: str) -> NoReturn:
        self.refuse(f"it is not valid JSON (it has {word})")
