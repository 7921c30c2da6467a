"""What the start hook prints: the project's handoff note, if it is fresh and the user's own."""

import sys
from contextlib import suppress

from dsh_resume.errors import NotFound
from dsh_resume.handoff.wording import briefing
from dsh_resume.ops.autosave_log import hook_log
from dsh_resume.ops.handoff import show_handoff
from dsh_resume.ops.handoff_storage import note_root
from dsh_resume.ops.runtime import Runtime


def brief(name: str, payload: bytes) -> None:
    try:
        with suppress(NotFound), Runtime() as runtime:
            hook = runtime.adapters.get(name).skills().start_hook
            if hook and (cwd := hook.folder(payload)):
                shown = show_handoff(runtime, note_root(runtime, runtime.env.get("SAVE_SESSION_ROOT"), cwd))
                if shown.note.is_fresh(shown.now) and not shown.received:
                    text = briefing(shown.note, shown.path or "", (each.message for each in shown.drift), shown.now)
                    sys.stdout.buffer.write(text.encode())
    except Exception as error:  # noqa: BLE001 (a note is never worth failing the agent's start)
        hook_log(name).error(error)
