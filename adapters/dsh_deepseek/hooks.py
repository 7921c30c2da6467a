"""Installs our hooks as a plugin, which one line of the home's patch file loads."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct, json

from dsh_deepseek.patches import with_plugin
from dsh_deepseek.records import EVENTS
from dsh_resume.sdk import Source
from dsh_resume.sdk.hooks import HookEvent, Hooks, Trigger
from dsh_resume.sdk.plugin_hooks import SAVE_FUNCTION, plugin_text

_PLUGIN = (
    SAVE_FUNCTION
    + """
const TRIGGERS = { "tool/result": "mid-turn", "turn/end": "turn-end", "compaction/start": "compaction" };

export function apply(ctx) {
  ctx.on("session/event", (session, event) => {
    const trigger = TRIGGERS[event.type];
    if (trigger && session.header?.origin !== "subagent") save({ trigger, session_id: session.id, seq: event.seq });
  });
}
"""
)


class _Input(Struct):
    trigger: Trigger
    session_id: str
    seq: int


class DeepSeekHooks(Hooks):
    """`file` is the patch file."""

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        return with_plugin(text, self.file, "dsh-resume", "name: ./dsh-resume.mjs" if command else None)

    def own_files(self, command: Sequence[str]) -> Mapping[Path, str]:
        return {self.file.with_name("dsh-resume.mjs"): plugin_text(_PLUGIN, command)}

    def event(self, payload: bytes) -> HookEvent:
        sent = json.decode(payload, type=_Input)

        def is_written(source: Source) -> bool:  # The Harness writes its events in batches.
            return any((event.seq or 0) >= sent.seq for event in EVENTS.last(source.path, 1 << 20))

        return HookEvent(sent.trigger, None, session_id=sent.session_id, is_written=is_written)
