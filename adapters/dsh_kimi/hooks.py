"""Installs our hooks in `config.toml`. Their input names the session by its id."""

from collections.abc import Mapping
from typing import ClassVar

from dsh_kimi.records import last_mark
from dsh_resume.sdk.hooks import HookEvent, Trigger
from dsh_resume.sdk.toml_hooks import TomlHooks


class KimiHooks(TomlHooks):
    """Installs and reads the hooks that run `dsh hook`."""

    triggers: ClassVar[Mapping[str, Trigger]] = {
        "PostToolUse": "mid-turn",
        "Stop": "turn-end",
        "StopFailure": "turn-end",
        "PreCompact": "compaction",
        "SessionEnd": "exit",
    }

    def event(self, payload: bytes) -> HookEvent | None:
        """Return the event. A turn's end is recorded only after its hook has returned."""
        event = super().event(payload)
        if event and event.trigger == "turn-end":
            return event._replace(is_written=lambda source: last_mark(source.path).type == "turn.ended")
        return event
