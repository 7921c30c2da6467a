"""Finds in a thread's calls and messages what was at work beside it: background jobs, skills and MCP servers."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct

from dsh_codex.code_mode import ScriptCall, parse_script
from dsh_codex.records import DisplayRecord, Item
from dsh_codex.tools import SCRIPT
from dsh_resume.ir import ContextItem, Node, Run, Text, ToolCall, ToolResult
from dsh_resume.sdk import shaped

FINAL_ANSWER = "Message Type: FINAL_ANSWER"
"""This opens the message with which a subagent ends."""

_STILL_RUNNING = re.compile(r"^Process running with session ID (\d+)\n(?:Original [^\n]*\n)?Output:", re.MULTILINE)
_PRINTED_AS_RUNNING = re.compile(r'"wall_time_seconds":[\d.e-]+,"session_id":(\d+)')
_RUNNING_SESSIONS = re.compile(r"<command_sessions>running ([\d, ]+)")
_SKILL_READ = re.compile(r"(?:cat|sed -n \S+|Get-Content) [^;&|>\n]*?skills[/\\](?:\S*[/\\])?([\w.-]+)[/\\]SKILL\.md")
_NOTIFICATION = re.compile(r'<subagent_notification>\s*\{\s*"agent_(?:path|id)": ?"([^"]+)"')


class _AgentOutcome(Struct):
    """The output of a tool for subagents. A new one has a `task_name`, or in the first version an `agent_id`."""

    task_name: str = ""
    agent_id: str = ""
    nickname: str | None = None
    status: dict[str, Any] = {}


class Activity:
    """Returns the items that begin or end with each record. It must be given the records in file order."""

    def __init__(self) -> None:
        self._processes: dict[str, bool] = {}  # Whether each is running. Its end may be recorded before its start.
        self._subagents: dict[str, str] = {}  # What each is called in the notice.
        self._last_command = ""

    def of_call(self, call: ToolCall) -> Iterator[ContextItem]:
        """Yield the skills whose files a call reads, and the MCP servers that a script calls."""
        commands = [call.action.command] if isinstance(call.action, Run) else []
        if call.name == SCRIPT and isinstance(call.arguments, str):
            for name, arguments in parse_script(call.arguments).calls:
                if name.startswith("mcp__"):
                    yield ContextItem("mcp", name.split("__")[1])
                elif name == "exec_command" and not call.action and isinstance(arguments, dict):
                    commands.append(str(arguments.get("cmd", "")))
        for command in commands:
            self._last_command = command
            if "SKILL.md" in command:
                yield from (ContextItem("skill", name) for name in _SKILL_READ.findall(command))

    def of_result(self, call: ToolCall, result: ToolResult) -> Iterator[ContextItem]:
        """Yield the commands and subagents that a call left running, or found to have ended."""
        texts = [part.text for part in result.content if isinstance(part, Text)]
        if call.name == SCRIPT and isinstance(call.arguments, str):
            running = [process for text in texts for process in _PRINTED_AS_RUNNING.findall(text)]
            shows_an_exit = any('"exit_code":' in text for text in texts)
            yield from self._of_commands(parse_script(call.arguments).calls if shows_an_exit else [], running)
        elif call.name in ("exec_command", "write_stdin"):
            header = _STILL_RUNNING.search(texts[0]) if texts and result.exit_code is None else None
            self._last_command = call.action.command if isinstance(call.action, Run) else self._last_command
            yield from self._of_commands([ScriptCall(call.name, call.arguments)], [header[1]] if header else [])
        elif texts and isinstance(call.arguments, dict) and not result.is_error:
            yield from self._of_subagents(call.name, call.arguments, texts[0])

    def of_display(self, display: DisplayRecord) -> Iterator[ContextItem]:
        """Yield the end of a command. One that Codex killed on its way out is still running, as the model sees it."""
        if display.exit_code is not None and 0 <= display.exit_code < 128:  # A shell adds 128 to a signal.
            yield from self._ended(str(display.process_id))

    def of_message(self, item: Item, node: Node) -> Iterator[ContextItem]:
        """Yield the end of a subagent that reports, and the commands that Codex says are running."""
        text = next((part.text for part in node.parts if isinstance(part, Text)), "")
        if item.author and text.startswith(FINAL_ANSWER):
            yield ContextItem("job", item.author, active=False)
        elif notification := _NOTIFICATION.match(text):
            yield ContextItem("job", notification[1], active=False)
        elif running := _RUNNING_SESSIONS.match(text):
            yield from self._of_commands([], re.findall(r"\d+", running[1]))

    def _of_commands(self, calls: list[ScriptCall], running: list[str]) -> Iterator[ContextItem]:
        """Yield the start of each new process that is `running`, and the end of any other that the calls polled."""
        for process in running:
            if process not in self._processes:
                self._processes[process] = True
                yield ContextItem("job", process, about=self._last_command)
        for name, arguments in calls:
            if (
                name == "write_stdin"
                and isinstance(arguments, dict)
                and str(arguments.get("session_id")) not in running
            ):
                yield from self._ended(str(arguments.get("session_id")))

    def _ended(self, process: str) -> Iterator[ContextItem]:
        if self._processes.get(process):
            yield ContextItem("job", process, active=False)
        self._processes[process] = False

    def _of_subagents(self, tool: str, arguments: dict[str, Any], output: str) -> Iterator[ContextItem]:
        if tool in ("spawn_agent", "wait_agent", "wait"):
            outcome = shaped(Raw(output.encode()), _AgentOutcome) or _AgentOutcome()
            yield from (ContextItem("job", name, active=False) for name in outcome.status)
            if name := outcome.task_name or outcome.agent_id:
                self._subagents[name] = f"the subagent {outcome.task_name or outcome.nickname or name}"
                yield ContextItem("job", name, about=self._subagents[name])
        elif tool in ("followup_task", "send_input", "interrupt_agent", "close_agent"):
            target = str(arguments.get("target") or arguments.get("id"))
            for name, about in self._subagents.items():
                if name == target or name.endswith(f"/{target}"):
                    yield ContextItem("job", name, active=tool in ("followup_task", "send_input"), about=about)
