"""The plan that TaskCreate and TaskUpdate build up, one call at a time."""

import re
from typing import Literal

from msgspec import Struct

from dsh_cc.tools import Status
from dsh_resume.ir import Plan, PlanItem, ToolCall, ToolResult, text_of
from dsh_resume.sdk import shaped

_CREATED = re.compile(r"Task #(\d{1,9}) created")


class _Create(Struct):
    subject: str


class _Update(Struct, rename="camel"):
    task_id: str | int
    subject: str | None = None
    status: Status | Literal["deleted"] | None = None


class Tasks:
    """A task is known by its call until the result tells its number."""

    def __init__(self) -> None:
        self._items: dict[str, PlanItem] = {}
        self._calls: dict[str, str] = {}

    def plan_after(self, call: ToolCall) -> Plan | None:
        """The whole plan after this call; `None` if the call does not change it."""
        if call.name == "TaskCreate" and (create := shaped(call.arguments, _Create)):
            self._items[call.id] = PlanItem(create.subject, "pending")
        elif call.name == "TaskUpdate" and (update := shaped(call.arguments, _Update)):
            key = self._calls.get(str(update.task_id), "")
            if key not in self._items:
                return None
            item = self._items[key]
            if update.status == "deleted":
                del self._items[key]
            else:
                self._items[key] = PlanItem(update.subject or item.text, update.status or item.status)
        else:
            return None
        return Plan(tuple(self._items.values()))

    def settle(self, result: ToolResult) -> None:
        if result.call_id not in self._items:
            return
        if result.is_error:
            del self._items[result.call_id]
        elif created := _CREATED.match(text_of(result.content)):
            # A finished list is cleared, and then its numbers are given out again.
            if (earlier := self._calls.get(created[1], result.call_id)) != result.call_id:
                self._items.pop(earlier, None)
            self._calls[created[1]] = result.call_id
