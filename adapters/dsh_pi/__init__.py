"""Adapts pi's sessions. See docs/agents/pi.md."""

import re
import secrets
import uuid
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from dsh_pi import locate, read, tools, write
from dsh_pi.settings import Model, Settings
from dsh_resume.ir import Action, ContextItem, Head, Node, Report, ToolCall, ToolResult
from dsh_resume.sdk import Adapter, Call, Owner, Source, Stream, Summary, Target, Transcript, format_time
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks
from dsh_resume.sdk.host import which

if TYPE_CHECKING:
    from dsh_resume.sdk.mcp import McpServers
    from dsh_resume.sdk.original import Original, Placement
    from dsh_resume.sdk.skills import Skills

__all__ = ["Pi"]

_PLAIN_ID = re.compile(r"\w[\w-]*", re.ASCII)
_JOINED_CALL_ID = re.compile(r"[\w-]+\|[\w+/=-]+", re.ASCII)


class Pi(Adapter):
    """Finds, reads and writes the sessions of pi."""

    name = "pi"
    title = "pi"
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
    variables = ("PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR")
    session_variable = "PI_SESSION_ID"
    memory_files = ("AGENTS.md", "CLAUDE.md")
    version = 3
    bookkeeping = read.BOOKKEEPING
    tested_version = "1.10.0"

    @property
    def session_dir(self) -> Path:
        return self.setup.session_dir or Settings(self.setup).session_dir

    def locate(self, cwd: Path | None) -> Iterable[Source]:
        return locate.locate(self.setup.session_dir or Settings(self.setup, cwd).session_dir, cwd)

    def recognise(self, path: Path, thread: str | None) -> Source | None:
        return Source.of_file(path) if thread is None and locate.is_session(path) else None

    def describe(self, source: Source) -> Summary | None:
        return locate.describe(source.path)

    def collect(self, source: Source) -> Sequence[Stream]:
        return locate.collect(source.path)

    def inputs(self, source: Source) -> Iterable[Path]:
        return locate.inputs(source.path)

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        return read.read(streams, report)

    def tail(self, first_line: bytes, rest: bytes) -> bytes | None:
        return first_line + rest

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        return locate.owners(sessions)

    def hooks(self) -> Hooks:
        from dsh_pi.hooks import PiHooks

        return PiHooks(Settings(self.setup).agent_dir / "extensions")

    def mcp(self) -> "McpServers":
        from dsh_resume.sdk.mcp import JsonServers

        return JsonServers(Settings(self.setup).agent_dir / "mcp.json", {"exposure": "direct"})

    def skills(self) -> "Skills":
        from dsh_pi.hooks import start_hook
        from dsh_resume.sdk.skills import Skills

        folder = Settings(self.setup).agent_dir
        return Skills(folder / "skills", (self.setup.home / ".agents/skills",), start_hook(folder / "extensions"))

    def health(self) -> Health:
        from dsh_pi.health import PiHealth

        return PiHealth()

    def turn_finished(self, source: Source) -> bool:
        return locate.turn_finished(source.path)

    def working_context(self, cwd: Path) -> Iterable[ContextItem]:
        from dsh_pi.resources import working_context

        return working_context(self.setup, cwd)

    def program(self) -> str | None:
        return which("pi", self.setup.env)

    def target(self, cwd: Path, now: datetime) -> Target:
        settings = Settings(self.setup, cwd)
        model, session_id, folder = settings.model, _uuid7(now), _project_dir(settings, cwd, self.setup.session_dir)
        return Target(
            session_id=session_id,
            path=folder / f"{re.sub('[:.]', '-', format_time(now))}_{session_id}.jsonl",
            cwd=cwd.resolve(),
            now=now,
            window=self._window(model) if model else None,
            signer=model.provider if model else "*",
            options={"model": model},
        )

    def own_target(self, target: Target, head: Head) -> Target:
        """Return the target for the session's last model, with which pi resumes it whatever the default is."""
        meta = head.meta or {}
        provider, name = meta.get("provider"), head.environment.model
        if provider and name and provider != write.IMPORTED:
            model = Model(provider, name)
            window = target.window if model == target.options["model"] else self._window(model) or target.window
            # pi itself sends thinking only to the model that produced it.
            target = structs.replace(target, window=window, signer="*", options={**target.options, "model": model})
        return structs.replace(target, signer=None) if meta.get("thinking") == "refused" else target

    def express(self, action: Action, target: Target) -> Call | None:
        return tools.TOOLS.express(action, target.cwd)

    def present(self, call: ToolCall, result: ToolResult, target: Target) -> ToolResult:
        return tools.present(result)

    def keeps_call_id(self, call_id: str) -> bool:
        """Return whether this is a pair of ids joined with a bar.

        pi joins them for OpenAI's Responses API, and shortens them itself for any other model.
        """
        return _JOINED_CALL_ID.fullmatch(call_id) is not None

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes]:
        return write.write(transcript, target)

    def place_original(self, original: "Original", report: Report) -> "Placement":
        from dsh_pi.original import place

        folder = _project_dir(Settings(self.setup, original.project), original.project, self.setup.session_dir)
        temporary_dirs = [Path(self.setup.env.get(name) or "/tmp") for name in ("TMPDIR", "TMP", "TEMP")]
        return place(original, folder, temporary_dirs, report)

    def resume_command(self, target: Target) -> Sequence[str]:
        """Return the command, with the id if pi would find this very file by it, and otherwise with the path."""
        key, path = target.session_id, target.path
        is_found = (
            _PLAIN_ID.fullmatch(key)
            and path.suffix == ".jsonl"
            and path.parent == _project_dir(Settings(self.setup, target.cwd), target.cwd)
            and all(other == path for other in path.parent.glob(f"*{key}*.jsonl"))
        )
        return ["pi", "--session", key if is_found else str(path)]

    def prompt_arguments(self, prompt: str) -> Sequence[str]:
        """Return the arguments. Without a space before it, `@` would name a file and `/` a command or a template."""
        return ["--", f" {prompt}" if prompt.startswith(("@", "/")) else prompt]

    def _window(self, model: Model) -> int | None:
        from dsh_pi.windows import window_of

        return window_of(model, Settings(self.setup).agent_dir, self.program(), self.setup)


def _project_dir(settings: Settings, cwd: Path, root: Path | None = None) -> Path:
    """Return the folder of a project's sessions, below `root` or else where pi itself looks."""
    root = root or settings.session_dir
    return root if root == settings.flat_dir else root / locate.folder_name(cwd)


def _uuid7(now: datetime) -> str:
    """Return a version 7 UUID: milliseconds, the version, 12 random bits, the variant and 62 more random bits."""
    milliseconds = int(now.timestamp() * 1000)
    return str(
        uuid.UUID(int=milliseconds << 80 | 7 << 76 | secrets.randbits(12) << 64 | 2 << 62 | secrets.randbits(62))
    )
