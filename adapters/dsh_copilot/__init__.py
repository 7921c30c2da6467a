"""Adapts GitHub Copilot CLI's sessions. See docs/agents/copilot.md."""

import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from dsh_copilot.events import BOOKKEEPING, EVENTS, MAIN, SIGNER, WORKSPACE, turn_finished
from dsh_resume.ir import Action, ContextItem, Head, Node, Report, ToolCall, ToolResult
from dsh_resume.sdk import Call, Owner, SideFile, Source, Stream, Summary, Target, Transcript, shaped
from dsh_resume.sdk.bases import FileAdapter
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks

if TYPE_CHECKING:
    from dsh_resume.sdk.mcp import McpServers
    from dsh_resume.sdk.original import Original, Placement
    from dsh_resume.sdk.skills import Skills
    from dsh_resume.sdk.tools import ToolMap

__all__ = ["Copilot"]

_WINDOW = 128_000  # Copilot CLI assumes it of a model that it does not know. The others' limits come from its service.
_PATCHING_MODEL = re.compile(r"gpt-(5\.|5-codex|[6-9])")
_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md")


class Copilot(FileAdapter):
    """Finds, reads and writes the sessions of GitHub Copilot CLI."""

    name = "copilot"
    title = "Copilot CLI"
    capabilities = frozenset(
        {
            "read",
            "write",
            "images",
            "tools",
            "compaction",
            "native",
            "liveness",
            "remove",
            "original",
            "hooks",
            "skills",
            "mcp",
        }
    )
    variables = ("COPILOT_HOME",)
    session_variable = "COPILOT_AGENT_SESSION_ID"
    memory_files = ("copilot-instructions.md",)
    tested_version = "1.0.102"
    bookkeeping = BOOKKEEPING
    append_only = False  # `/rewind` cuts the file.
    layout = f"{{id}}/{MAIN}"
    executable = "copilot"
    resume_arguments = ("--resume={id}",)

    @property
    def session_dir(self) -> Path:
        return self.setup.session_dir or self._home / "session-state"

    @property
    def _home(self) -> Path:
        return Path(self.setup.env.get("COPILOT_HOME") or self.setup.home / ".copilot")

    def is_session(self, path: Path) -> bool:
        """Return whether the first lines have one of its events. The very first may be damaged."""
        return any(event.type in ("session.start", "user.message") and event.id for event in EVENTS.first(path))

    def source_of(self, path: Path) -> Source:
        with suppress(OSError):
            return Source.of_file(path, Source.of_file(path.with_name(WORKSPACE)).marker)
        return Source.of_file(path)

    def side_files(self, source: Source) -> Mapping[str, Path]:
        return {WORKSPACE: source.path.with_name(WORKSPACE)} if source.path.name == MAIN else {}

    def describe(self, source: Source) -> Summary | None:
        """Name a session after its folder if damage has cost it its id."""
        summary = super().describe(source)
        is_nameless = summary and summary.session_id == source.path.stem and source.path.name == MAIN
        return structs.replace(summary, session_id=source.path.parent.name) if summary and is_nameless else summary

    def inputs(self, source: Source) -> Iterable[Path]:
        return [source.path, *self.side_files(source).values()]

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        from dsh_copilot.read import read

        return read(streams, report)

    def turn_finished(self, source: Source) -> bool:
        return turn_finished(source.path)

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        """Go by the lock files, which Copilot CLI makes only beside a `workspace.yaml`."""
        from dsh_resume.sdk.liveness import by_pid

        folders = {key: each.path.parent for key, each in sessions.items() if each.path.with_name(WORKSPACE).exists()}
        claims = []
        for session_id, folder in folders.items():
            for lock in folder.glob("inuse.*.lock"):
                with suppress(OSError, ValueError):
                    claims.append((session_id, int(lock.name.split(".")[1]), lock.stat().st_mtime))
        return by_pid(folders, claims)

    def working_context(self, cwd: Path) -> Iterator[ContextItem]:
        from dsh_resume.sdk.resources import instructions_in, skills_in, up_to_repository
        from dsh_resume.sdk.settings import LayeredSettings

        folders = up_to_repository(cwd)
        yield from instructions_in([self._home], ["copilot-instructions.md"])
        yield from instructions_in(folders, _INSTRUCTIONS)
        own = (folder / name / "skills" for folder in folders for name in (".github", ".agents", ".claude"))
        yield from skills_in([self._home / "skills", self.setup.home / ".agents/skills", *own])
        servers = LayeredSettings(self._home / "mcp-config.json", cwd / ".mcp.json").keys("mcpServers")
        yield from (ContextItem("mcp", name) for name in servers)

    def target(self, cwd: Path, now: datetime) -> Target:
        from dsh_resume.sdk.settings import LayeredSettings

        env = self.setup.env
        named = env.get("COPILOT_PROVIDER_MODEL_ID") or env.get("COPILOT_MODEL")
        model = named or LayeredSettings(self._home / "settings.json").get("model", str) or ""
        window = shaped(env.get("COPILOT_PROVIDER_MAX_PROMPT_TOKENS"), int) or 0
        return structs.replace(
            super().target(cwd, now),
            window=window if window > 0 else _WINDOW,
            signer=SIGNER,
            options={"patches": bool(_PATCHING_MODEL.match(model)), "version": self.tested_version},
        )

    def tool_map(self, target: Target) -> "ToolMap":
        from dsh_copilot.tools import PATCHING_TOOLS, TOOLS

        return PATCHING_TOOLS if target.options["patches"] else TOOLS

    def express(self, action: Action, target: Target) -> Call | None:
        from dsh_resume.sdk.patches import patch_of

        patch = patch_of(action) if target.options["patches"] else None
        return Call("apply_patch", patch) if patch else super().express(action, target)

    def present(self, call: ToolCall, result: ToolResult, target: Target) -> ToolResult:
        from dsh_resume.sdk.tools import with_failure_text

        return with_failure_text(result, "<exited with exit code {code}>", "Error:")

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
        from dsh_copilot.write import write

        return write(transcript, target)

    def place_original(self, original: "Original", report: Report) -> "Placement":
        from dsh_copilot.write import place

        return place(original, self.session_dir)

    def prompt_arguments(self, prompt: str) -> Sequence[str]:
        """Return none for a message that Copilot CLI would take for a command of its own or of the shell."""
        return () if prompt.lstrip().startswith(("/", "!", "&", "?")) else [f"--interactive={prompt}"]

    def health(self) -> Health:
        from dsh_copilot.health import CopilotHealth

        return CopilotHealth()

    def hooks(self) -> Hooks:
        from dsh_copilot.hooks import CopilotHooks

        return CopilotHooks(self._home / "hooks/dsh-resume.json")

    def skills(self) -> "Skills":
        from dsh_resume.sdk.skills import Skills

        return Skills(self._home / "skills", (self.setup.home / ".agents/skills",))

    def mcp(self) -> "McpServers":
        from dsh_resume.sdk.mcp import JsonServers

        return JsonServers(self._home / "mcp-config.json", {"type": "local", "tools": ["*"]})
