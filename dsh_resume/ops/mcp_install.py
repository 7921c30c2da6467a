"""Implements `mcp install`, `uninstall` and `status`: our MCP server in each agent that has MCP, or else a skill."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from dsh_resume.errors import DshError, NotFound, os_errors
from dsh_resume.handoff.skills import RECALL, RECALL_NAME
from dsh_resume.ir import Note
from dsh_resume.ops.daemon import location_variables
from dsh_resume.ops.guard import warning_of
from dsh_resume.ops.handoff_install import OWN_COMMAND
from dsh_resume.ops.hooks import HookState, is_agent_present, state_of
from dsh_resume.ops.runtime import Runtime, using
from dsh_resume.ops.user_file import FileKind, UserFile, is_taken, remove_file, with_checksum, write_file
from dsh_resume.sdk import Adapter
from dsh_resume.sdk.mcp import MCP_ARGUMENTS, McpServers
from dsh_resume.system.shell import hook_line

_Action = Literal["install", "uninstall", "status"]

_SKILL = FileKind("\n<!-- {} -->\n", 0o644, "mcp")

_OUTDATED = Note("mcp-outdated", "It calls another installation or store. `dsh mcp install` updates it.", "warning")


class McpStatus(Struct, frozen=True):
    """The state of our `server`, or of the `skill` that stands in for it, in one agent's `file`.

    `changed` says that this call changed the file.
    """

    adapter: str
    kind: Literal["server", "skill"]
    state: HookState
    file: str
    changed: bool
    notes: tuple[Note, ...]


def install_mcp(*, adapter: str | None = None, runtime: Runtime | None = None) -> list[McpStatus]:
    """Register `dsh mcp` in each agent that is present. One without MCP gets a skill that runs `find` and `show`.

    The rest of an agent's settings stays as it is, and no trust is granted. If `adapter` names one agent, its failure
    is raised. Otherwise an agent that fails has the state `failed`, and does not stop the others.
    """
    with using(runtime) as runtime:
        statuses = _set_up(runtime, "install", adapter)
    if not statuses:
        raise NotFound("No agent that has MCP or skills was found here.", hint="Name one with --adapter.")
    return statuses


def uninstall_mcp(*, adapter: str | None = None, runtime: Runtime | None = None) -> list[McpStatus]:
    """Remove what `install_mcp` added, from every agent or from one."""
    with using(runtime) as runtime:
        return _set_up(runtime, "uninstall", adapter)


def mcp_status(*, adapter: str | None = None, runtime: Runtime | None = None) -> list[McpStatus]:
    """Return the state of what `install_mcp` adds, in every agent or in one."""
    with using(runtime) as runtime:
        return _set_up(runtime, "status", adapter)


def server_command(runtime: Runtime) -> list[str]:
    """Return what an agent runs. It has the variables that say where files are, since agents pass on few of theirs."""
    variables = (f"--env={name}={value}" for name, value in location_variables(runtime).items())
    return [sys.executable, *MCP_ARGUMENTS, *variables]


def _set_up(runtime: Runtime, action: _Action, adapter: str | None) -> list[McpStatus]:
    select = runtime.adapters.select if action == "install" else runtime.adapters.select_including_disabled
    statuses = []
    for agent in select(adapter):
        if not adapter and agent.capabilities.isdisjoint({"mcp", "skills"}):
            continue
        uses_skill = "mcp" not in agent.capabilities and "skills" in agent.capabilities
        file = ""
        try:
            if adapter or action != "install" or is_agent_present(agent):
                if uses_skill:
                    file = str(agent.skills().folder / RECALL_NAME / "SKILL.md")
                    statuses.append(_apply_to_skill(action, agent, Path(file)))
                else:
                    file = str((servers := agent.mcp()).file)
                    statuses.append(_apply_to_server(action, agent.name, servers, server_command(runtime)))
        except DshError as error:
            if adapter:
                raise
            note = warning_of(error)
            statuses.append(McpStatus(agent.name, "skill" if uses_skill else "server", "failed", file, False, (note,)))
    return statuses


def _apply_to_server(action: _Action, adapter: str, servers: McpServers, command: list[str]) -> McpStatus:
    file = UserFile(servers.file)
    text = file.text if action == "status" else servers.edit(file.text, command if action == "install" else None)
    if text != file.text and "".join(text.split()) in ("", "{}"):  # Nothing else is in it.
        text = (text or "\n") if servers.file.is_symlink() else ""
    changed = file.replace(text)
    state = state_of(servers.edit, text, command)
    notes = [Note("mcp-advice", servers.advice)] if servers.advice and state != "absent" else []
    notes += [_OUTDATED] if state == "outdated" else []
    return McpStatus(adapter, "server", state, str(servers.file), changed, tuple(notes))


def _apply_to_skill(action: _Action, agent: Adapter, path: Path) -> McpStatus:
    text = RECALL.format(dsh=hook_line(OWN_COMMAND))
    changes: dict[str, Callable[[], str]] = {
        "install": lambda: write_file(path, text, _SKILL),
        "uninstall": lambda: remove_file(path, _SKILL),
        "status": str,
    }
    with os_errors(f"use {path}"):
        if is_taken(path, _SKILL):
            if action == "install":
                raise DshError(f"{path} is yours, or you have edited it.", hint="Move it away, and install again.")
            note = Note("skill-taken", "That file is yours, or you have edited it, so it stays.")
            return McpStatus(agent.name, "skill", "absent", str(path), False, (note,))
        changed = changes[action]() in ("installed", "removed")
    if not os.path.lexists(path):
        with suppress(OSError):  # The folder may hold the user's files.
            if changed:
                path.parent.rmdir()
        return McpStatus(agent.name, "skill", "absent", str(path), changed, ())
    if UserFile(path).text == with_checksum(text, _SKILL):
        return McpStatus(agent.name, "skill", "installed", str(path), changed, ())
    return McpStatus(agent.name, "skill", "outdated", str(path), changed, (_OUTDATED,))
