"""Shows the project's handoff note to a new session."""

import sys
from contextlib import suppress

from dsh_resume.errors import NotFound
from dsh_resume.handoff.wording import briefing
from dsh_resume.ops.autosave_log import hook_log
from dsh_resume.ops.handoff import project_handoff
from dsh_resume.ops.handoff_storage import handoff_root
from dsh_resume.ops.runtime import Runtime


def print_briefing(adapter: str, payload: bytes) -> None:
    """Print the handoff note if it is fresh and the user's own. Any failure is logged, and not raised."""
    try:
        with suppress(NotFound), Runtime() as runtime:
            hook = runtime.adapters.get(adapter).skills().start_hook
            if hook and (cwd := hook.folder(payload)):
                info = project_handoff(runtime, handoff_root(runtime, runtime.env.get("SAVE_SESSION_ROOT"), cwd))
                if info.fresh and not info.received:
                    text = briefing(info, info.path or "", (note.message for note in info.drift), runtime.now())
                    sys.stdout.buffer.write(text.encode())
    except Exception as error:  # noqa: BLE001 (a handoff note is never worth failing the agent's start)
        hook_log(adapter).error(error)
