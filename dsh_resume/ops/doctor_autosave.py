"""For `doctor`: whether anything keeps sessions automatically, and whether it works."""

from collections.abc import Iterator

from dsh_resume.errors import DshError
from dsh_resume.ops.daemon import status
from dsh_resume.ops.doctor import unreadable
from dsh_resume.ops.hooks import set_up_hooks
from dsh_resume.ops.runtime import Runtime
from dsh_resume.sdk.health import Finding


def check_autosave(runtime: Runtime, adapter: str | None) -> Iterator[Finding]:
    asked = {agent.name for agent in runtime.adapters.chosen(adapter)}
    hooks = [each for each in set_up_hooks(runtime, "status", None) if each.adapter in asked and each.state != "absent"]
    for each in hooks:
        if each.state == "installed":
            yield Finding("hooks", "info", f"The {each.adapter} hooks are installed.")
        for note in each.notes:
            yield Finding(
                note.kind, "info" if note.level == "info" else "warning", f"{each.adapter} hooks: {note.message}"
            )
    try:
        daemon = status(runtime, None)
    except DshError as error:
        yield unreadable(error)
        return
    for logged in daemon.errors[-1:]:
        message = f"The daemon logged an error at {logged.time}."
        yield Finding("daemon-error", "warning", message, "Run `dsh daemon status`.", text=logged.message)
    if daemon.running:
        yield Finding("daemon", "info", f"The daemon is running (process {daemon.pid}).")
    elif any(each.state == "installed" for each in hooks):
        yield Finding("daemon", "info", "The daemon is not running.")
    else:
        step = "Run `dsh hooks install` or `dsh daemon start`."
        yield Finding("not-kept", "warning", "Nothing keeps sessions automatically.", step)
