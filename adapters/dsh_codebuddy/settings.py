"""Reads CodeBuddy's settings and its list of running processes, and adds our hooks to the settings."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from msgspec import Struct, json

from dsh_resume.ir import ContextItem
from dsh_resume.sdk.hooks import HookEvent, Trigger
from dsh_resume.sdk.json_hooks import JsonHooks
from dsh_resume.sdk.resources import instructions_in, skills_in, up_to_repository
from dsh_resume.sdk.settings import LayeredSettings, load_settings
from dsh_resume.sdk.skills import JsonStartHook

_DEFAULT_DAYS, _FOREVER_DAYS = 30, 365_000


class _Model(Struct, rename="camel"):
    id: str = ""
    max_input_tokens: int | None = None


class _Claim(Struct, rename="camel"):
    session_id: str
    pid: int
    started_at: float | None = None


class _Input(Struct):
    cwd: str | None = None
    source: str = "startup"
    agent_id: str | None = None
    tool_use_id: str | None = None
    last_assistant_message: str | None = None


class Settings:
    """The user's settings, and over them those of the project in `cwd`."""

    def __init__(self, home: Path, cwd: Path | None, env: Mapping[str, str]) -> None:
        self._home, self._env, self.file = home, env, home / "settings.json"
        self._folders = [home, *([cwd / ".codebuddy"] if cwd else [])]
        names = ("settings.json", "settings.local.json")
        self._values = LayeredSettings(*(folder / name for folder in self._folders for name in names))

    @property
    def window(self) -> int | None:
        """The window of the configured model, if the user has defined that model."""
        chosen = self._env.get("CODEBUDDY_MODEL") or self._values.get("model", str)
        files = (LayeredSettings(folder / "models.json") for folder in reversed(self._folders))
        models = (model for file in files for model in file.get("models", list[_Model]) or ())
        window = next((model.max_input_tokens for model in models if model.id == chosen), None)
        return window if window and window > 0 else None

    @property
    def retention_days(self) -> float:
        days = self._values.get("cleanupPeriodDays", float)
        return min(days, _FOREVER_DAYS) if days and days > 0 else _DEFAULT_DAYS

    @property
    def servers_file(self) -> Path:
        """The file of the user's MCP servers. CodeBuddy reads only the first of these that exists."""
        files = [self._home / ".mcp.json", self._home / "mcp.json", self._home.parent / ".codebuddy.json"]
        return next(filter(Path.is_file, files), files[0])

    def working_context(self, cwd: Path) -> Iterator[ContextItem]:
        for folder in (*self._folders, *up_to_repository(cwd)):
            yield from list(instructions_in([folder], ["CODEBUDDY.md", "AGENTS.md"]))[:1]
            yield from instructions_in([folder], ["CODEBUDDY.local.md"])
        yield from skills_in(folder / "skills" for folder in self._folders)
        servers = LayeredSettings(self.servers_file, cwd / "mcp.json", cwd / ".mcp.json")
        yield from (ContextItem("mcp", name) for name in servers.keys("mcpServers"))


def claims(homes: Iterable[Path]) -> Iterator[tuple[str, int, float | None]]:
    """Yield each session that a process says it has open, with the pid and the time of its start."""
    for file in (file for home in homes for file in home.glob("sessions/*.json")):
        if claim := load_settings(file, _Claim):
            yield claim.session_id, claim.pid, claim.started_at and claim.started_at / 1000


class CodeBuddyHooks(JsonHooks):
    """`PreCompact` is not among the events: a compaction deletes no line."""

    triggers: ClassVar[Mapping[str, Trigger]] = {"PostToolUse": "mid-turn", "Stop": "turn-end", "SessionEnd": "exit"}
    options: ClassVar[Mapping[str, object]] = {"timeout": 10}

    def event(self, payload: bytes) -> HookEvent | None:
        """Wait for the result or the reply: CodeBuddy runs the hook before it writes either."""
        event, sent = super().event(payload), json.decode(payload, type=_Input)
        if event is None or sent.agent_id:
            return event
        if sent.tool_use_id:
            return event._replace(awaited=(b'"function_call_result"', sent.tool_use_id.encode()))
        if event.trigger == "turn-end" and (reply := (sent.last_assistant_message or "").strip()):
            return event._replace(awaited=(b'"assistant"', json.encode(reply.splitlines()[-1][-40:])[1:-1]))
        return event

    def advice(self, text: str) -> str:
        if LayeredSettings(self.file).get("disableAllHooks", bool):
            return f"CodeBuddy runs no hooks while `disableAllHooks` is set in {self.file}."
        return ""


class CodeBuddyStartHook(JsonStartHook):
    """The input of `SessionStart` may lack the folder, but the hook runs in it."""

    def folder(self, payload: bytes) -> Path | None:
        sent = json.decode(payload, type=_Input)
        return Path(sent.cwd or Path.cwd()) if sent.source in ("startup", "clear") else None
