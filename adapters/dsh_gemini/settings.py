"""Reads Gemini CLI's settings, and adds our hooks to them."""

import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import ClassVar

from dsh_resume.ir import ContextItem
from dsh_resume.sdk.hooks import Trigger
from dsh_resume.sdk.json_hooks import JsonHooks
from dsh_resume.sdk.resources import instructions_in, skills_in, up_to_repository
from dsh_resume.sdk.settings import LayeredSettings

_HOURS = {"h": 1, "d": 24, "w": 7 * 24, "m": 30 * 24}
_RETENTION = "general.sessionRetention"


class Settings:
    """The user's settings, and over them those of the project in `cwd`."""

    def __init__(self, home: Path, cwd: Path | None, env: Mapping[str, str]) -> None:
        self._home, self.file = home, home / ".gemini/settings.json"
        self._values = LayeredSettings(self.file, *([cwd / ".gemini/settings.json"] if cwd else []))
        self.model = env.get("GEMINI_MODEL") or self._values.get("model.name", str) or "auto"
        self.window = 256_000 if self.model.startswith("gemma-4") else 1_048_576

    @property
    def max_age(self) -> timedelta | None:
        """The age at which a session is deleted. A setting that Gemini CLI refuses switches that off."""
        age = _period(self._values.get(f"{_RETENTION}.maxAge", str) or "30d")
        least = _period(self._values.get(f"{_RETENTION}.minRetention", str) or "") or timedelta(days=1)
        return age if age and age >= least and self._values.get(f"{_RETENTION}.enabled", bool) is not False else None

    @property
    def max_count(self) -> int | None:
        """How many sessions of a project are kept."""
        return self._values.get(f"{_RETENTION}.maxCount", int) if self.max_age else None

    def working_context(self, cwd: Path) -> Iterator[ContextItem]:
        names = ["GEMINI.md", *self._values.texts("context.fileName")]
        yield from instructions_in([self.file.parent, *up_to_repository(cwd)], names)
        yield from skills_in(base / name / "skills" for base in (self._home, cwd) for name in (".gemini", ".agents"))
        yield from (ContextItem("mcp", name) for name in self._values.keys("mcpServers"))


def _period(text: str) -> timedelta | None:
    match = re.fullmatch(r"([0-9]{1,4})([hdwm])", text)
    return timedelta(hours=int(match[1]) * _HOURS[match[2]]) if match else None


class GeminiHooks(JsonHooks):
    """`PreCompress` is not among the events: it fires before every request, and a compaction deletes no line."""

    triggers: ClassVar[Mapping[str, Trigger]] = {
        "AfterTool": "mid-turn",
        "AfterAgent": "turn-end",
        "SessionEnd": "exit",
    }
    options: ClassVar[Mapping[str, object]] = {"name": "dsh-resume", "timeout": 10_000}  # In milliseconds.
    comments = True

    def advice(self, text: str) -> str:
        if LayeredSettings(self.file).get("hooksConfig.enabled", bool) is False:
            return f"Gemini CLI runs no hooks while `hooksConfig.enabled` is false in {self.file}."
        return ""
