"""Maps an agent's tools to actions, and actions back to calls, from one table."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

from msgspec import Raw, Struct, defstruct, structs

from dsh_resume.ir import (
    Action,
    Edit,
    Plan,
    PlanItem,
    Read,
    Replacement,
    Run,
    Text,
    ToolCall,
    ToolResult,
    Write,
    text_of,
)
from dsh_resume.sdk.edits import replacements_of
from dsh_resume.sdk.types import Call
from dsh_resume.sdk.values import in_folder, shaped

__all__ = ["Tool", "ToolMap", "with_failure_text"]

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")

_Values = dict[str, Any]
"""An action as flat fields, which are those that a row of the table can name."""


class _Todo(Struct):
    content: str
    status: Literal["pending", "in_progress", "completed"]


# The fields that a row can name besides, or in place of, the action's own: each with its type and any default.
_FLAT_FIELDS: dict[type, dict[str, tuple[Any, ...]]] = {
    Read: {"skip": (int | None, None), "last": (int | None, None)},
    Edit: {"old": (str,), "new": (str,), "everywhere": (bool, False)},
    Plan: {"items": (list[_Todo],)},
}
_OPTIONAL_FIELDS = frozenset({"description", "question", "image"})  # A call does the same without them.


class _Arguments(Protocol):
    def action(self) -> Action | None: ...


class Tool:
    """One row of a `ToolMap`: the tool `name` performs actions of this `kind`.

    `arguments` maps the tool's arguments to the action's fields. `Edit` has the fields `path`, `old`, `new` and
    `everywhere`. `Read` also has `skip`, a count of lines, and `last`, a line number. A `Plan`'s `items` are objects
    with `content` and `status`.

    `fixed` are fields that every call of the tool has, such as `{"image": True}`. `defaults` are the arguments that a
    written call gets if the action has no value for them: each a value, or a function of the action. `required`
    names the fields that the tool needs although an action may lack them.

    Where that cannot say it, `shape` is a Struct of the arguments with a method `action()`, and `write` returns the
    arguments for an action, or `None`. A tool that is not `offered` by default is only read.
    """

    def __init__(
        self,
        name: str,
        kind: type[Action],
        arguments: Mapping[str, str] | None = None,
        *,
        fixed: Mapping[str, object] | None = None,
        defaults: Mapping[str, object] | None = None,
        required: Collection[str] = (),
        shape: type[_Arguments] | None = None,
        write: Callable[[Any], dict[str, Any] | None] | None = None,
        offered: bool = True,
    ) -> None:
        self.name, self.kind, self.offered = name, kind, offered
        self._arguments, self._fixed, self._defaults = arguments or {}, fixed or {}, defaults or {}
        self._required, self._shape, self._write = set(required), shape, write
        self._fields = {*self._arguments.values(), *self._fixed}
        if unknown := self._fields.difference(kind.__struct_fields__, _FLAT_FIELDS.get(kind, ())):
            raise TypeError(f"the row of `{name}` names fields that {kind.__name__} lacks: {sorted(unknown)}")

    def _action_of(self, arguments: object) -> Action | None:
        if self._shape:
            tool = shaped(arguments, self._shape)
            return None if tool is None else tool.action()
        fields = shaped(arguments, self._struct)
        if fields is None:
            return None
        values = structs.asdict(fields)
        if self._required and any(values[field] is None for field in self._required):
            return None
        values.update(self._fixed)
        return _action(self.kind, values)

    def _arguments_for(self, action: Action, cwd: Path) -> dict[str, Any] | None:
        if self._write:
            return self._write(action)
        values = _values(action, self._fields, cwd)
        if values is None or any(values.get(field) != value for field, value in self._fixed.items()):
            return None
        needed = {field for field, value in values.items() if value != self._unset.get(field)}
        if not self._required <= needed <= self._fields | _OPTIONAL_FIELDS:
            return None  # The call would do something else than the action.
        arguments = {name: values[field] if field in needed else None for name, field in self._arguments.items()}
        for name, default in self._defaults.items():
            if arguments.get(name) in (None, ""):
                arguments[name] = default(action) if callable(default) else default
        return {name: value for name, value in arguments.items() if value is not None}

    @cached_property
    def _specs(self) -> dict[str, tuple[Any, ...]]:
        fields = structs.fields(self.kind)
        own = {field.name: (field.type,) if field.required else (field.type, field.default) for field in fields}
        return own | _FLAT_FIELDS.get(self.kind, {})

    @cached_property
    def _unset(self) -> _Values:
        return {field: spec[1] for field, spec in self._specs.items() if len(spec) > 1}

    @cached_property
    def _struct(self) -> type[Struct]:
        names = {field: name for name, field in self._arguments.items()}
        fields: list[Any] = [(field, *self._specs[field]) for field in names]
        return defstruct(self.name, fields, rename=names, kw_only=True)


class ToolMap:
    """An agent's tools. An action is written with the first offered row that can say all of it."""

    def __init__(self, *tools: Tool) -> None:
        self._by_name = {tool.name: tool for tool in reversed(tools)}
        self._offered = [tool for tool in tools if tool.offered]

    def action_of(self, name: str, arguments: object) -> Action | None:
        """Return what a call means, or `None` for an unknown tool or for arguments that do not fit."""
        tool = self._by_name.get(name)
        return None if tool is None else tool._action_of(arguments)

    def call(self, call_id: str, name: str, arguments: object) -> ToolCall:
        """Return a recorded call with its action. Arguments that are an object as JSON text are decoded."""
        if isinstance(arguments, str):
            decoded = shaped(Raw(arguments.encode(errors="replace")), dict[str, Any])
            arguments = arguments if decoded is None else decoded
        if not isinstance(arguments, dict | str):
            arguments = {} if arguments is None else {"input": arguments}
        return ToolCall(call_id, name, arguments, self.action_of(name, arguments))

    def express(self, action: Action, cwd: Path) -> Call | None:
        """Return the call that performs an action in a session in `cwd`, or `None` if no offered tool does."""
        for tool in self._offered:
            if isinstance(action, tool.kind) and (arguments := tool._arguments_for(action, cwd)) is not None:
                return Call(tool.name, arguments)
        return None


def with_failure_text(result: ToolResult, exit_line: str, failed_line: str = "") -> ToolResult:
    """Return a result whose text says that it failed, for an agent whose model is not sent a flag for that.

    `exit_line` has `{code}`, and is added unless the text names the exit code. Any other error gets `failed_line`.
    """
    if not result.is_error:
        return result
    text = text_of(result.content)
    if result.exit_code:
        if re.search(rf"code:? {result.exit_code}\b", text, re.IGNORECASE):
            return result
        return structs.replace(result, content=(*result.content, Text(exit_line.format(code=result.exit_code))))
    if text.startswith(failed_line):
        return result
    return structs.replace(result, content=(Text(failed_line), *result.content))


def _action(kind: type[Action], values: _Values) -> Action:
    """Return the action that has these flat fields."""
    if kind is Read:
        first = values.get("first") or (values["skip"] + 1 if (values.get("skip") or 0) > 0 else None)
        limit = max(values["last"] - (first or 1) + 1, 0) or None if values.get("last") else values.get("limit")
        return Read(values["path"], first, limit, values.get("image", values["path"].lower().endswith(_IMAGE_SUFFIXES)))
    if kind is Edit:
        if not values["old"]:  # That is how such tools create a file.
            return Write(values["path"], values["new"])
        return Edit(values["path"], (Replacement(values["old"], values["new"], values.get("everywhere", False)),))
    if kind is Plan:
        return Plan(tuple(PlanItem(todo.content, todo.status) for todo in values["items"]))
    return kind(**values)


def _values(action: Action, fields: set[str], cwd: Path) -> _Values | None:
    """Return an action as flat fields, preferring those among `fields`, or `None` if it has no such form."""
    match action:
        case Run(command, str(folder), description) if "cwd" not in fields:
            is_elsewhere = folder and cwd / folder != cwd
            return {"command": in_folder(command, folder) if is_elsewhere else command, "description": description}
        case Read(path, first, limit, image):
            first, limit = (number if number and number > 0 else None for number in (first, limit))
            start = {"skip": (first or 1) - 1 or None} if "skip" in fields else {"first": first}
            end = {"last": limit and (first or 1) + limit - 1} if "last" in fields else {"limit": limit}
            return {"path": path, "image": image, **start, **end}
        case Edit():
            match replacements_of(action):
                case [Replacement(old, new, everywhere)] if old:
                    return {"path": action.path, "old": old, "new": new, "everywhere": everywhere}
            return None
        case Plan(items):
            return {"items": [{"content": item.text, "status": item.status} for item in items]}
    return structs.asdict(action)
