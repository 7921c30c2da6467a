"""Tells `dsh doctor` what Qwen Code does not keep."""

from collections.abc import Iterator, Mapping

from dsh_qwen.settings import Settings
from dsh_resume.ir import ToolCall, ToolResult
from dsh_resume.sdk import Source
from dsh_resume.sdk.gemini_style import without_process_ids
from dsh_resume.sdk.health import Finding, Health


class QwenHealth(Health):
    """Diagnoses Qwen Code's sessions. The core finds a broken link, before which Qwen Code loses everything."""

    programs = ("qwen",)

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def outcome(self, call: ToolCall, result: ToolResult) -> object:
        return None if call.name == "list_agents" else without_process_ids(result)

    def setup(self, sessions: Mapping[str, Source]) -> Iterator[Finding]:
        if not self._settings.records:
            message = "Qwen Code writes no session files, so nothing can save its conversations."
            yield Finding("not-recorded", "problem", message, "Remove `general.chatRecording` from its settings.")
