"""Adapts the sessions of Cline's CLI. See docs/agents/cline.md."""

import secrets
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from dsh_cline.files import COMPACTION, MANIFEST, MESSAGES, is_document, manifest_of, sibling
from dsh_resume.ir import Action, ContextItem, Head, Node, Report, ToolCall, ToolResult
from dsh_resume.sdk import Call, Owner, SideFile, Source, Stream, Target, Transcript, milliseconds, shaped
from dsh_resume.sdk.bases import FileAdapter
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks

if TYPE_CHECKING:
    from dsh_resume.sdk.mcp import McpServers
    from dsh_resume.sdk.original import Original, Placement
    from dsh_resume.sdk.skills import Skills

__all__ = ["Cline"]

_RESULT_LENGTH = 8000
_UNFINISHED = ("running", "pending", "idle")


class Cline(FileAdapter):
    """Finds, reads and writes the sessions of Cline's CLI."""

    name = "cline"
    title = "Cline"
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
    variables = ("CLINE_DIR", "CLINE_DATA_DIR", "CLINE_SESSION_DATA_DIR")
    memory_files = (".clinerules/*.md", ".cline/rules/*.md")
    tested_version = "3.0.76"
    bookkeeping = frozenset()
    append_only = False  # It writes the whole document anew.
    layout = f"{{id}}/{{id}}{MESSAGES}"
    executable = "cline"
    resume_arguments = ("--id", "{id}")

    @property
    def session_dir(self) -> Path:
        return self.setup.session_dir or self._place("CLINE_SESSION_DATA_DIR", self._data / "sessions")

    @property
    def _home(self) -> Path:
        return self._place("CLINE_DIR", self.setup.home / ".cline")

    @property
    def _data(self) -> Path:
        return self._place("CLINE_DATA_DIR", self._home / "data")

    @property
    def _servers_file(self) -> Path:
        return self._place("CLINE_MCP_SETTINGS_PATH", self._data / "settings/cline_mcp_settings.json")

    def _place(self, variable: str, default: Path) -> Path:
        return Path(self.setup.env.get(variable, "").strip() or default)

    def is_session(self, path: Path) -> bool:
        return is_document(path)

    def locate_id(self, prefix: str) -> Iterator[Source]:
        """Leave out the subagents' files, which lie in their parent's folder."""
        return (each for each in super().locate_id(prefix) if each.path.name == each.path.parent.name + MESSAGES)

    def source_of(self, path: Path) -> Source:
        markers = []
        for ending in (MANIFEST, COMPACTION):
            with suppress(OSError):
                markers.append(Source.of_file(sibling(path, ending)).marker)
        return Source.of_file(path, "".join(markers))

    def side_files(self, source: Source) -> Mapping[str, Path]:
        path = source.path
        files = [sibling(path, MANIFEST), sibling(path, COMPACTION)] if path.name.endswith(MESSAGES) else []
        if path.name == path.parent.name + MESSAGES:
            files += sorted(set(path.parent.glob(f"*{MESSAGES}")) - {path})
        return {file.name: file for file in files}

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        from dsh_cline.read import read

        return read(streams, report)

    def turn_finished(self, source: Source) -> bool:
        return manifest_of(source.path).status in ("idle", "completed", "failed", "cancelled")

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        """Go by the folder too: a resumed session keeps the pid of the process that began it."""
        from dsh_resume.sdk.liveness import by_folder, by_pid

        files = {key: sibling(source.path, MANIFEST) for key, source in sessions.items()}
        manifests = {key: manifest_of(source.path) for key, source in sessions.items()}
        unfinished = {key: each for key, each in manifests.items() if each.status in _UNFINISHED}
        claimed = by_pid(unfinished, ((key, each.pid, each.start) for key, each in unfinished.items() if each.pid > 0))
        folders = {files[key]: each.cwd for key, each in manifests.items()}
        running = by_folder(files, folders.get, names=["cline", ".cline"], scripts=["cline"])
        known = {key: owner for key, owner in running.items() if key in unfinished or not owner.is_open}
        return known | {key: owner for key, owner in claimed.items() if owner.is_open}

    def working_context(self, cwd: Path) -> Iterator[ContextItem]:
        from dsh_resume.sdk.resources import instructions_in, skills_in
        from dsh_resume.sdk.settings import LayeredSettings

        yield from instructions_in([cwd], ["AGENTS.md", ".clinerules"])
        for folder in (cwd / ".clinerules", cwd / ".cline/rules", self._home / "rules"):
            yield from instructions_in([folder], sorted(file.name for file in folder.glob("*.md")))
        own = (cwd / name / "skills" for name in (".clinerules", ".cline", ".claude", ".agents"))
        yield from skills_in([self._home / "skills", self.setup.home / ".agents/skills", *own])
        yield from (ContextItem("mcp", name) for name in LayeredSettings(self._servers_file).keys("mcpServers"))

    def layout_fields(self, cwd: Path, now: datetime) -> Mapping[str, str]:
        return {"id": f"{milliseconds(now)}_{secrets.token_hex(3)[:5]}"}

    def target(self, cwd: Path, now: datetime) -> Target:
        from dsh_resume.sdk.settings import LayeredSettings

        settings = LayeredSettings(self._place("CLINE_PROVIDER_SETTINGS_PATH", self._data / "settings/providers.json"))
        provider = settings.get("lastUsedProvider", str) or "cline"
        model = settings.get(f"providers.{provider}.settings.model", str) or "unknown"
        window = settings.get(f"providers.{provider}.settings.contextWindow", int) or 0
        length = shaped(self.setup.env.get("CLINE_MESSAGE_BUILDER_MAX_TOOL_RESULT_CHARS"), int) or 0
        patches = "openai-native" in provider or "gpt" in model.lower() or "codex" in model.lower()
        return structs.replace(
            super().target(cwd, now),
            window=window if window > 0 else 200_000 if "claude" in model else 128_000,
            signer=provider,
            result_length=length if length > 0 else _RESULT_LENGTH,
            options={"provider": provider, "model": model, "patches": patches},
        )

    def express(self, action: Action, target: Target) -> Call | None:
        from dsh_cline.tools import express

        return express(action, target.cwd, patches=target.options["patches"])

    def present(self, call: ToolCall, result: ToolResult, target: Target) -> ToolResult:
        from dsh_resume.sdk.tools import with_failure_text

        return with_failure_text(result, "[Command exited with code {code}]", "Error:")

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
        from dsh_cline.write import write

        return write(transcript, target)

    def place_original(self, original: "Original", report: Report) -> "Placement":
        from dsh_cline.write import place

        return place(original, self.session_dir)

    def remove(self, source: Source, session_id: str, report: Report) -> None:
        """Remove the folder, and the row that Cline adds to its index when it opens a session."""
        from dsh_resume.sdk.sqlite import columns, writing

        index = self._place("CLINE_DB_DATA_DIR", self._data / "db") / "sessions.db"
        if index.is_file():
            with writing(index) as db:
                if "session_id" in columns(db, "sessions"):
                    db.execute("DELETE FROM sessions WHERE session_id = ?", [session_id])
        super().remove(source, session_id, report)

    def health(self) -> Health:
        from dsh_cline.health import ClineHealth

        return ClineHealth()

    def hooks(self) -> Hooks:
        from dsh_cline.hooks import ClineHooks

        return ClineHooks(self._home / "hooks/TaskComplete.sh")

    def skills(self) -> "Skills":
        from dsh_resume.sdk.skills import Skills

        return Skills(self._home / "skills", (self.setup.home / ".agents/skills",))

    def mcp(self) -> "McpServers":
        from dsh_resume.sdk.mcp import JsonServers

        return JsonServers(self._servers_file, {"timeout": 60})  # By default it waits only 10 s for a server to start.
