"""Adapts Claude Code's sessions. See docs/agents/cc.md."""

import os
import re
import shutil
import uuid
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from dsh_cc import locate, read, tools, write
from dsh_cc.records import BOOKKEEPING, SIGNER
from dsh_cc.settings import Settings
from dsh_resume.ir import Action, ContextItem, Head, Node, Report
from dsh_resume.sdk import Adapter, Call, Owner, SideFile, Source, Stream, Summary, Target, Transcript, is_running
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks
from dsh_resume.sdk.host import which
from dsh_resume.sdk.providers import ANTHROPIC, ANY_PROVIDER

if TYPE_CHECKING:
    from dsh_resume.sdk.mcp import McpServers
    from dsh_resume.sdk.original import Original, Placement
    from dsh_resume.sdk.skills import Skills

__all__ = ["ClaudeCode"]

_SLASH_COMMAND = re.compile(r"/[^\s/]*(\s|$)")
_SUBCOMMAND = re.compile(r"[a-z][a-z-]*")


class ClaudeCode(Adapter):
    """Finds, reads and writes the sessions of Claude Code."""

    name = "cc"
    title = "Claude Code"
    aliases = ("claude",)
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
    variables = ("CLAUDE_CONFIG_DIR",)
    session_variable = "CLAUDE_CODE_SESSION_ID"
    memory_files = ("CLAUDE.md", "CLAUDE.local.md", "memory/*.md", ".claude/plans/*.md", "history.jsonl")
    bookkeeping = BOOKKEEPING
    version = 4
    tested_version = "2.1.358"

    @property
    def session_dir(self) -> Path:
        return self.setup.session_dir or self._config_dir / "projects"

    @property
    def _config_dir(self) -> Path:
        if self.setup.session_dir and self.setup.session_dir.name == "projects":
            return self.setup.session_dir.parent
        return self._default_config_dir

    @property
    def _default_config_dir(self) -> Path:
        return Path(self.setup.env.get("CLAUDE_CONFIG_DIR") or self.setup.home / ".claude")

    @property
    def _state_file(self) -> Path:
        config_dir, home = self._config_dir.absolute(), self.setup.home
        has_own_state = self.setup.env.get("CLAUDE_CONFIG_DIR") or config_dir != home / ".claude"
        return (config_dir if has_own_state else home) / ".claude.json"

    def _project_dir(self, cwd: Path) -> Path:
        """Return the folder of the sessions that start in `cwd`."""
        return self.session_dir / (locate.fixed_folder_name(self.setup.env) or locate.folder_name(str(cwd)))

    def locate(self, cwd: Path | None) -> Iterable[Source]:
        return locate.locate(self.session_dir, cwd, locate.fixed_folder_name(self.setup.env))

    def locate_id(self, prefix: str) -> Iterable[Source]:
        return locate.locate(self.session_dir, None, None, subagents=prefix.startswith("agent"))

    def recognise(self, path: Path, thread: str | None) -> Source | None:
        return locate.source_of(path) if thread is None and path.is_file() and locate.recognise(path) else None

    def describe(self, source: Source) -> Summary | None:
        return locate.describe(source.path)

    def collect(self, source: Source) -> Sequence[Stream]:
        return list(locate.collect(source.path, locate.tasks_dir_of(source.path)))

    def inputs(self, source: Source) -> Iterable[Path]:
        tasks_dir = locate.tasks_dir_of(source.path)
        return [source.path.parent, tasks_dir] if tasks_dir else [source.path.parent]

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        return read.read(streams, report)

    def skim(self, source: Source) -> Sequence[Stream] | None:
        from dsh_cc.skim import skim

        return [skim(source.path)]

    def tail(self, first_line: bytes, rest: bytes) -> bytes | None:
        return None if b'"explicit"' in rest else rest  # Such a record may rewind to a message before the tail.

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        return locate.owners(self._config_dir / "sessions", sessions)

    def hooks(self) -> Hooks:
        from dsh_cc.hooks import ClaudeHooks

        return ClaudeHooks(self._config_dir.absolute() / "settings.json")

    def mcp(self) -> "McpServers":
        from dsh_resume.sdk.mcp import JsonServers

        return JsonServers(self._state_file, {"type": "stdio"})

    def skills(self) -> "Skills":
        from dsh_resume.sdk.skills import JsonStartHook, Skills

        folder = self._config_dir.absolute()
        return Skills(folder / "skills", (folder / "commands",), JsonStartHook(folder / "settings.json"))

    def health(self) -> Health:
        from dsh_cc.health import ClaudeHealth

        return ClaudeHealth(self._config_dir, self.session_dir)

    def turn_finished(self, source: Source) -> bool:
        return locate.turn_finished(source.path)

    def working_context(self, cwd: Path) -> Iterable[ContextItem]:
        from dsh_cc.installed import Installed

        cwd, config_dir, home = cwd.resolve(), self._config_dir.absolute(), self.setup.home
        installed = Installed(cwd, home, config_dir, self._state_file, Settings(config_dir, cwd, self.setup.env))
        return list(installed.items(self._project_dir(installed.main_root).absolute()))

    def program(self) -> str | None:
        return which("claude", self.setup.env)

    def target(self, cwd: Path, now: datetime) -> Target:
        session_id, cwd = str(uuid.uuid4()), cwd.resolve()
        folder, settings = self._project_dir(cwd), Settings(self._config_dir, cwd, self.setup.env)
        return Target(
            session_id=session_id,
            path=folder / f"{session_id}.jsonl",
            cwd=cwd,
            now=now,
            window=settings.window,
            signer="*" if settings.has_other_endpoint else SIGNER,
            spill_dir=folder / session_id / "tool-results",
            provider=ANY_PROVIDER if settings.has_other_endpoint else ANTHROPIC,
        )

    def express(self, action: Action, target: Target) -> Call | None:
        return tools.TOOLS.express(action, target.cwd)

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
        yield from write.side_files(transcript, target, self._config_dir / "tasks")
        yield from write.write(transcript, target)

    def place_original(self, original: "Original", report: Report) -> "Placement":
        from dsh_cc.original import place

        return place(original, self._project_dir(original.project), self._config_dir / "tasks")

    def in_use(self, source: Source, session_id: str) -> bool:
        if (self._config_dir / "sessions").is_dir():
            return super().in_use(source, session_id)
        return is_running("claude")

    @classmethod
    def contract_setup(cls, home: Path, project: Path) -> Mapping[str, object]:
        # Without this folder, any `claude` process on the machine would count as using the session.
        (home / ".claude/sessions").mkdir(parents=True)
        return {}

    def remove(self, source: Source, session_id: str, report: Report) -> None:
        for file in (source.path, *locate.subagents_beside(source.path)):
            file.unlink()
        for folder in (source.path.with_suffix(""), self._config_dir / "tasks" / source.path.stem):
            if folder.is_dir():
                shutil.rmtree(folder)

    def resume_command(self, target: Target) -> Sequence[str]:
        projects = target.path.parent.parent
        config_dir = projects.parent if projects.name == "projects" else self._default_config_dir
        is_default = os.path.realpath(config_dir / "projects") == os.path.realpath(
            self._default_config_dir / "projects"
        )
        prefix = [] if is_default else ["env", f"CLAUDE_CONFIG_DIR={config_dir.absolute()}"]
        return [*prefix, "claude", "--resume", target.session_id]

    def prompt_arguments(self, prompt: str) -> Sequence[str]:
        """Return the arguments, with the prompt escaped if Claude Code would take it for a command.

        Even after `--`, one word may be a subcommand, such as `update`. White space before a slash does not stop a
        slash command.
        """
        if _SLASH_COMMAND.match(prompt.lstrip()):
            return ["--", f"\\{prompt.lstrip()}"]
        return ["--", f"{prompt} " if _SUBCOMMAND.fullmatch(prompt) else prompt]
