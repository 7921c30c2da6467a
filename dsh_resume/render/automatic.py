"""The state of the daemon and of the hooks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from dsh_resume.ops.times import local_time
from dsh_resume.render.table import fields

if TYPE_CHECKING:
    from dsh_resume.auto.daemon.control import Status
    from dsh_resume.auto.hook_setup import Action, HookStatus


def daemon_lines(found: Status) -> Iterator[str]:
    state = f"running, as process {found.pid}" if found.running else "not running; `dsh daemon start` starts it"
    pairs = [
        ("daemon", state),
        ("at login", found.service or "no; `dsh daemon install` sets that up"),
        ("store", found.store),
        ("log", found.log),
        *(("error", f"{local_time(datetime.fromisoformat(each.time))}  {each.message}") for each in found.errors),
    ]
    for each in found.held_back:
        pairs += (("push", f"{each.remote}: {line.strip()}") for line in each.message.splitlines())
        pairs.append(("push", f"`dsh push {each.remote}` with --redact or --allow-secrets sends the rest."))
    return fields(pairs)


def hook_lines(results: Sequence[HookStatus], action: Action) -> Iterator[str]:
    room = max((len(each.adapter) for each in results), default=0)
    for each in results:
        state = "removed" if each.changed and action == "uninstall" else each.state
        yield f"{each.adapter:{room}}  {state:9}  {each.file}"
        yield from (f"{'':{room}}  {note.message}" for note in each.notes)
    if action == "install" and any(each.changed for each in results):
        yield ""
        yield "Restart any agent that is open. `dsh capture --all` keeps the sessions from before."
