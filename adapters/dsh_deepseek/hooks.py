"""Installs our hooks as a plugin, which one line of the home's patch file loads."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from msgspec import Struct, json

from dsh_deepseek.records import EVENTS
from dsh_deepseek.settings import parse_patches
from dsh_resume.sdk import DshError, Source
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

_ENTRY = "- insert: [{id: dsh-resume, name: ./dsh-resume.mjs}]"
_IN_PLACE = "  # in place of []"
_OUR_LINE = re.compile(rf"^ *{re.escape(_ENTRY)}({re.escape(_IN_PLACE)})?(\r?\n|\Z)", re.MULTILINE)
_EMPTY_LIST = re.compile(r"^\[\](?=\r?$)", re.MULTILINE)
_FIRST_ITEM = re.compile(r"^( *)-\s", re.MULTILINE)


class _Input(Struct):
    trigger: Trigger
    session_id: str
    seq: int


class DeepSeekHooks(Hooks):
    """Edits the patch file as text, so that its comments and `!!js` tags stay."""

    def edit(self, text: str, command: Sequence[str] | None) -> str:
        body = text.removeprefix("\ufeff")
        before, ours = self._entries(body), parse_patches(_ENTRY)
        others = [entry for entry in before if [entry] != ours]
        if len(before) - len(others) == bool(command):
            return text
        edited = _OUR_LINE.sub(lambda line: f"[]{line[2]}" if line[1] and not others else "", body)
        if command:
            edited = _with_entry(edited)
        elif edited.strip() and not self._entries(edited) and not _EMPTY_LIST.search(edited):
            edited += "[]\n"  # The Harness does not start with a file that has only comments.
        try:
            is_right = (parse_patches(edited) or []) == others + (ours if command else [])
        except ValueError:
            is_right = False
        if not is_right:
            self._refuse("its entries are not each on lines of their own that start with `-`")
        return text.removesuffix(body) + edited

    def own_files(self, command: Sequence[str]) -> Mapping[Path, str]:
        return {self.file.with_name("dsh-resume.mjs"): plugin_text(_PLUGIN, command)}

    def event(self, payload: bytes) -> HookEvent:
        sent = json.decode(payload, type=_Input)

        def is_written(source: Source) -> bool:  # The Harness writes its events in batches.
            return any((event.seq or 0) >= sent.seq for event in EVENTS.last(source.path, 1 << 20))

        return HookEvent(sent.trigger, None, session_id=sent.session_id, is_written=is_written)

    def _entries(self, text: str) -> list[object]:
        try:
            entries = parse_patches(text) or []
        except ValueError as error:
            self._refuse(str(error))
        if not isinstance(entries, list):
            self._refuse("it is not a list")
        return entries

    def _refuse(self, cause: str) -> NoReturn:
        raise DshError(f"Cannot use {self.file}: {cause}.", hint="Nothing in it was changed. Fix it, and try again.")


def _with_entry(text: str) -> str:
    if _EMPTY_LIST.search(text):
        return _EMPTY_LIST.sub(_ENTRY + _IN_PLACE, text, count=1)
    newline, item = "\r\n" if "\r\n" in text else "\n", _FIRST_ITEM.search(text)
    gap = newline if text and not text.endswith("\n") else ""
    return text + gap + (item[1] if item else "") + _ENTRY + newline
