"""Reads Qwen Code's settings, and adds our hooks to them."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from dsh_qwen.records import Base, turn_finished
from dsh_resume.ir import ContextItem
from dsh_resume.sdk import Setup
from dsh_resume.sdk.hooks import HookEvent, Trigger
from dsh_resume.sdk.json_hooks import JsonHooks
from dsh_resume.sdk.resources import instructions_in, skills_in, up_to_repository
from dsh_resume.sdk.settings import LayeredSettings
from dsh_resume.sdk.skills import JsonStartHook

_INSTRUCTIONS = ("QWEN.md", "AGENTS.md")
# The windows that Qwen Code assumes, by the start of a model's name. The first match counts.
_WINDOWS = {
    r"gemini|qwen3-coder-(plus|flash)|qwen3\.\d|coder-model|deepseek-(v4|flash)|kimi-k3|minimax-m3": 1_000_000,
    r"gpt-5": 272_000,
    r"qwen|kimi": 262_144,
    r"minimax": 196_608,
    r"gpt|deepseek": 131_072,
    r"": 200_000,
}


class _Generation(Base):
    context_window_size: int | None = None


class _Model(Base):
    id: str = ""
    generation_config: _Generation | None = None


class Settings:
    """The user's settings, and over them those of the project in `cwd`."""

    def __init__(self, folder: Path, cwd: Path, setup: Setup) -> None:
        self._cwd, self._setup, self.file = cwd, setup, folder / "settings.json"
        self._values = LayeredSettings(self.file, cwd / ".qwen/settings.json")

    @property
    def records(self) -> bool:
        """Whether Qwen Code writes session files at all."""
        return self._values.get("general.chatRecording", bool) is not False

    @property
    def window(self) -> int:
        values, env = self._values, self._setup.env
        name = values.get("model.name", str) or env.get("OPENAI_MODEL") or env.get("QWEN_MODEL") or ""
        lists = (values.get(f"modelProviders.{kind}", list[_Model]) for kind in values.keys("modelProviders"))
        configs = [model.generation_config for models in lists for model in models or () if model.id == name]
        configs.append(values.get("model.generationConfig", _Generation))
        sizes = (config.context_window_size or 0 for config in configs if config)
        assumed = next(size for start, size in _WINDOWS.items() if re.match(start, name.lower().rpartition("/")[2]))
        return next((size for size in sizes if size > 0), assumed)

    def working_context(self) -> Iterator[ContextItem]:
        values, cwd = self._values, self._cwd
        names = values.texts("context.fileName") or _INSTRUCTIONS
        yield from instructions_in([self.file.parent, *up_to_repository(cwd)], names)
        folders = self.file.parent, self._setup.home / ".agents", cwd / ".qwen", cwd / ".agents"
        yield from skills_in(folder / "skills" for folder in folders)
        yield from (ContextItem("mcp", name) for name in values.keys("mcpServers"))


class QwenHooks(JsonHooks):
    """Maps Qwen Code's hook events to triggers."""

    triggers: ClassVar[Mapping[str, Trigger]] = {
        "PostToolUse": "mid-turn",
        "Stop": "turn-end",
        "StopFailure": "turn-end",
        "PreCompact": "compaction",
        "SessionEnd": "exit",
    }
    options: ClassVar[Mapping[str, object]] = {"timeout": 10}
    comments = True

    def event(self, payload: bytes) -> HookEvent | None:
        """Wait for the answer at `Stop`, since Qwen Code queues its writes."""
        event = super().event(payload)
        is_stop = event and event.trigger == "turn-end" and not re.search(rb'(?<!\\)"StopFailure"', payload)
        return event._replace(is_written=turn_finished) if event and is_stop else event

    def advice(self, text: str) -> str:
        if LayeredSettings(self.file).get("disableAllHooks", bool):
            return f"Qwen Code runs no hooks while `disableAllHooks` is set in {self.file}."
        return ""


class QwenStartHook(JsonStartHook):
    """Shows a new session the handoff note."""

    comments = True
