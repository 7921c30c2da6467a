"""Installs Quill's hooks. Their input has `hook_event_name` and `session_id`, which `JsonHooks` reads."""

from collections.abc import Mapping
from typing import ClassVar

from dsh_resume.sdk.hooks import Trigger
from dsh_resume.sdk.json_hooks import JsonHooks


class QuillHooks(JsonHooks):
    triggers: ClassVar[Mapping[str, Trigger]] = {"AfterTool": "mid-turn", "AfterTurn": "turn-end", "Exit": "exit"}
    comments = True
