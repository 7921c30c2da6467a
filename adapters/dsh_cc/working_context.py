"""Reads what a session had at work beside the conversation: instructions, skills, plan mode and background jobs."""

import re
from collections.abc import Iterator
from pathlib import PureWindowsPath

from msgspec import Raw, Struct

from dsh_resume.ir import ContextItem, ToolCall, ToolResult, text_of
from dsh_resume.sdk import shaped

PLAN_MODE_ON, PLAN_MODE_OFF = ContextItem("plan-mode"), ContextItem("plan-mode", active=False)

_PLAN_MODE_CHANGES = {
    **dict.fromkeys(("plan_mode", "plan_mode_reentry", "EnterPlanMode"), PLAN_MODE_ON),
    **dict.fromkeys(("plan_mode_exit", "ExitPlanMode", "exit_plan_mode"), PLAN_MODE_OFF),
}
"""The attachments, and the tools when they succeed, that switch plan mode."""

_ATTACHMENTS_WITH_ITEMS = ("instructions", "nested_memory", "relevant_memories", "task_status", "mcp_resource")
_STARTING_TOOLS = ("Bash", "PowerShell", "Agent", "Task", "Monitor", "Workflow")
_STOPPING_TOOLS = ("TaskStop", "KillShell", "KillBash")
_POLLING_TOOLS = ("TaskOutput", "BashOutput", "AgentOutputTool")
_UNFINISHED = ("running", "pending", "paused")

_SKILL_FOLDER = re.compile(r"Base directory for this skill: (.+)")
_STARTED = re.compile(r"Command running in background with ID: (\w+)")
_TASK_ID = re.compile(r"<task-id>([^<]+)</task-id>")
_STATUS = re.compile(r"<status>(\w+)</status>")


class _File(Struct):
    path: str
    type: str = ""

    def item(self) -> ContextItem:
        return ContextItem("memory" if self.type.endswith("Mem") else "instructions", self.path)


class _Attachment(Struct, rename="camel"):
    files: list[_File] = []
    removed: list[str] = []
    memories: list[_File] = []
    path: str | None = None
    server: str | None = None
    task_id: str | None = None
    status: str | None = None
    description: str = ""


class _Launch(Struct, rename="camel"):
    """The `toolUseResult` of a call that may have started a job."""

    background_task_id: str | None = None
    task_id: str | None = None
    agent_id: str | None = None
    status: str | None = None

    @property
    def job(self) -> str | None:
        return self.background_task_id or self.task_id or (self.agent_id if self.status == "async_launched" else None)


def items_of_attachment(kind: str, raw: Raw) -> tuple[ContextItem, ...]:
    """Return what began or ended with an attachment of this type."""
    if kind in _PLAN_MODE_CHANGES:
        return (_PLAN_MODE_CHANGES[kind],)
    attachment = shaped(raw, _Attachment) if kind in _ATTACHMENTS_WITH_ITEMS else None
    if attachment is None:
        return ()
    items = [file.item() for file in attachment.files]
    items += (ContextItem("instructions", path, active=False) for path in attachment.removed)
    items += (ContextItem("memory", file.path) for file in attachment.memories)
    if attachment.path:
        items.append(ContextItem("instructions", attachment.path))
    if attachment.server:
        items.append(ContextItem("mcp", attachment.server))
    if attachment.task_id:
        items.append(ContextItem("job", attachment.task_id, attachment.status in _UNFINISHED, attachment.description))
    return tuple(items)


def items_of_text(text: str) -> Iterator[ContextItem]:
    """Yield the skill whose text this is, or the end of the jobs of which it reports."""
    if folder := _SKILL_FOLDER.match(text):
        yield ContextItem("skill", PureWindowsPath(folder[1].strip()).name)  # It splits at either kind of slash.
    elif text.startswith("<task-notification>"):
        for report in text.split("<task-notification>"):
            header = report.partition("<result>")[0]
            if _has_ended(header):
                yield from (ContextItem("job", job, active=False) for job in _TASK_ID.findall(header))


def items_of_result(call: ToolCall, result: ToolResult, outcome: Raw) -> Iterator[ContextItem]:
    """Yield what began or ended with a call. `outcome` is the `toolUseResult` of its result."""
    if result.is_error or not isinstance(call.arguments, dict):
        return
    arguments = call.arguments
    if call.name in _PLAN_MODE_CHANGES:
        yield _PLAN_MODE_CHANGES[call.name]
    elif call.name == "Skill" and (skill := arguments.get("skill") or arguments.get("command")):
        yield ContextItem("skill", str(skill).removeprefix("/").rpartition(":")[2])  # A plugin's name comes first.
    elif call.name in _STARTING_TOOLS:
        started = _STARTED.match(text_of(result.content))
        if job := started[1] if started else (shaped(outcome, _Launch) or _Launch()).job:
            yield ContextItem("job", job, about=str(arguments.get("description") or arguments.get("command") or ""))
    elif call.name in _STOPPING_TOOLS or (call.name in _POLLING_TOOLS and _has_ended(text_of(result.content))):
        ids = (arguments.get(name) for name in ("task_id", "shell_id", "bash_id", "agentId"))
        yield from (ContextItem("job", str(job), active=False) for job in ids if job)


def _has_ended(report: str) -> bool:
    status = _STATUS.search(report)
    return status is not None and status[1] not in _UNFINISHED
