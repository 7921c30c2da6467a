"""Sets up autosave and recall in one step for `dsh init`, and implements `dsh uninstall`, which takes all out again."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Literal

from msgspec import Struct

from dsh_resume.errors import DshError
from dsh_resume.ir import Note
from dsh_resume.ops.daemon import daemon_status, install_daemon, stop_daemon, uninstall_daemon
from dsh_resume.ops.guard import warning_of
from dsh_resume.ops.handoff_install import uninstall_handoff
from dsh_resume.ops.hooks import HookStatus, hooks_status, install_hooks, is_agent_present, uninstall_hooks
from dsh_resume.ops.mcp_install import McpStatus, install_mcp, mcp_status, uninstall_mcp
from dsh_resume.ops.runtime import Runtime, using

Part = Literal["daemon", "hooks", "mcp", "handoff"]

PartState = Literal["installed", "removed", "stopped", "kept", "failed"]


class SetUpChange(Struct, frozen=True):
    """What became of a part, in one agent or for the whole machine. A file that the user has edited is `kept`."""

    part: Part
    adapter: str | None
    state: PartState
    path: str
    notes: tuple[Note, ...] = ()


def set_up(*, autosave: bool = True, recall: bool = True, runtime: Runtime | None = None) -> list[SetUpChange]:
    """Turn on `autosave`, with the daemon or where that cannot be installed with hooks, and `recall`, with `dsh mcp`.

    A part that fails has the state `failed`, and does not stop the others.
    """
    with using(runtime) as runtime:
        changes = _attempt("hooks", partial(_install_autosave, runtime)) if autosave else []
        if recall:
            changes += _attempt("mcp", lambda: _changes("mcp", install_mcp(runtime=runtime)))
        return changes


def uninstall(*, runtime: Runtime | None = None) -> list[SetUpChange]:
    """Take out all that was installed: the daemon, hooks, skills and the MCP server. The store and the config stay."""
    with using(runtime) as runtime:
        return [
            *_attempt("daemon", partial(_remove_daemon, runtime)),
            *_attempt("hooks", lambda: _changes("hooks", uninstall_hooks(runtime=runtime))),
            *_attempt("handoff", partial(_remove_handoff, runtime)),
            *_attempt("mcp", lambda: _changes("mcp", uninstall_mcp(runtime=runtime))),
        ]


def lacks_autosave(runtime: Runtime) -> bool:
    daemon = daemon_status(runtime=runtime)
    return not (daemon.service or any(each.state == "installed" for each in hooks_status(runtime=runtime)))


def lacks_recall(runtime: Runtime) -> bool:
    """Return whether an agent that is present could have it, and none has."""
    present = {agent.name for agent in runtime.adapters.select(None) if is_agent_present(agent)}
    states = {each.state for each in mcp_status(runtime=runtime) if each.adapter in present}
    return bool(states) and "installed" not in states


def _attempt(part: Part, change: Callable[[], Iterable[SetUpChange]]) -> list[SetUpChange]:
    try:
        return list(change())
    except DshError as error:
        return [SetUpChange(part, None, "failed", "", (warning_of(error),))]


def _install_autosave(runtime: Runtime) -> Iterator[SetUpChange]:
    try:
        yield SetUpChange("daemon", None, "installed", install_daemon(runtime=runtime).path)
    except DshError as error:
        message = (
            f"The daemon cannot be installed, so hooks stand in for it. {error.message} "
            "They cover only the agents listed for them, and `dsh capture --all` saves the earlier sessions."
        )
        runtime.warnings.add(Note("daemon-not-installed", message, "warning"))
        yield from _changes("hooks", install_hooks(runtime=runtime))


def _remove_daemon(runtime: Runtime) -> Iterator[SetUpChange]:
    if (service := uninstall_daemon(runtime=runtime)).changed:
        yield SetUpChange("daemon", None, "removed", service.path)
    if stop_daemon(runtime=runtime).changed:
        yield SetUpChange("daemon", None, "stopped", "")


def _remove_handoff(runtime: Runtime) -> Iterator[SetUpChange]:
    for each in uninstall_handoff(runtime=runtime):
        if each.state in ("removed", "failed", "taken"):
            state: PartState = "kept" if each.state == "taken" else "failed" if each.state == "failed" else "removed"
            yield SetUpChange("handoff", each.adapter, state, each.path, each.notes)


def _changes(part: Part, statuses: Iterable[HookStatus | McpStatus]) -> Iterator[SetUpChange]:
    for each in statuses:
        if each.state != "absent":
            state: PartState = "failed" if each.state == "failed" else "installed"
            yield SetUpChange(part, each.adapter, state, each.file, each.notes)
        elif each.changed or each.notes:
            yield SetUpChange(part, each.adapter, "removed" if each.changed else "kept", each.file, each.notes)
