"""Adapts the sessions of Kimi Code. See docs/agents/kimi.md."""

import hashlib
import re
import uuid
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from dsh_kimi.records import BOOKKEEPING, RECORDS, STATE, WIRE, Config, Servers, State, last_mark
from dsh_resume.ir import ContextItem, Head, Node, Report
from dsh_resume.sdk import DshError, Owner, SideFile, Source, Stream, Summary, Target, Transcript
from dsh_resume.sdk.bases import FileAdapter
from dsh_resume.sdk.health import Health
from dsh_resume.sdk.hooks import Hooks
from dsh_resume.sdk.settings import load_settings

if TYPE_CHECKING:
    from dsh_resume.sdk.mcp import McpServers
    from dsh_resume.sdk.original import Original, Placement
    from dsh_resume.sdk.skills import Skills
    from dsh_resume.sdk.tools import ToolMap

__all__ = ["Kimi"]

# It leaves out the logs, and `file-history`, which has copies of the project's files.
_KEPT = r"state\.json|media/.+|agents/[^/]+/(wire\.jsonl|(blobs|plans?|tasks|tool-results)/.+)"


class Kimi(FileAdapter):
    """Finds, reads and writes the sessions of Kimi Code."""

    name = "kimi"
    title = "Kimi Code"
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
    tested_version = "2.1.0"
    variables = ("KIMI_CODE_HOME",)
    memory_files = ("AGENTS.md",)
    bookkeeping = BOOKKEEPING
    layout = "{project}/{id}/" + WIRE
    executable = "kimi"
    resume_arguments = ("--session", "{id}")

    @property
    def session_dir(self) -> Path:
        return self.setup.session_dir or self._home / "sessions"

    @property
    def _home(self) -> Path:
        return Path(self.setup.env.get("KIMI_CODE_HOME") or self.setup.home / ".kimi-code")

    def layout_fields(self, cwd: Path, now: datetime) -> Mapping[str, str]:
        return {"project": _project_name(cwd), "id": f"session_{uuid.uuid4()}"}

    def is_session(self, path: Path) -> bool:
        first = next(RECORDS.first(path), None)
        return first is not None and first.type == "metadata" and bool(first.protocol_version)

    def source_of(self, path: Path) -> Source:
        if folder := _folder_of(path):
            with suppress(OSError):  # It has the title.
                return Source.of_file(path, f":{Source.of_file(folder / STATE).marker}")
        return Source.of_file(path)

    def side_files(self, source: Source) -> Mapping[str, Path]:
        folder = _folder_of(source.path)
        files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))} if folder else {}
        return {name: path for name, path in files.items() if name != WIRE and re.fullmatch(_KEPT, name)}

    def collect(self, source: Source) -> Sequence[Stream]:
        return [Stream.of_file(WIRE, source.path), *super().collect(source)[1:]]

    def summary_streams(self, source: Source) -> Sequence[Stream]:
        return [stream for stream in self.collect(source) if stream.name in (WIRE, STATE)]

    def describe(self, source: Source) -> Summary | None:
        """Describe a session. Only `state.json` has its id, so without that file its folder tells."""
        folder = _folder_of(source.path)
        try:
            summary = super().describe(source)
        except DshError:  # One in an unknown protocol is listed all the same, so that it can be kept.
            state = (load_settings(folder / STATE, State) if folder else None) or State()
            summary = Summary(source.path.stem, state.title or "", state.cwd)
        return structs.replace(summary, session_id=folder.name) if summary and folder else summary

    def read(self, streams: Sequence[Stream], report: Report) -> Generator[Node, None, Head]:
        from dsh_kimi.read import read

        return read(streams, report)

    def turn_finished(self, source: Source) -> bool:
        return last_mark(source.path).type == "turn.ended"

    def owners(self, sessions: Mapping[str, Source]) -> Mapping[str, Owner]:
        from dsh_resume.sdk.liveness import by_folder

        def cwd_of(path: Path) -> str | None:
            folder = _folder_of(path)
            return (load_settings(folder / STATE, State) or State()).cwd if folder else None

        files = {key: source.path for key, source in sessions.items()}
        return by_folder(files, cwd_of, names=("kimi", "kimi-code"), scripts=("kimi",))

    def working_context(self, cwd: Path) -> Iterator[ContextItem]:
        from dsh_resume.sdk.resources import instructions_in, skills_in, up_to_repository

        folders, shared = up_to_repository(cwd), self.setup.home / ".agents"
        yield from instructions_in([self._home, shared, *folders], ["AGENTS.md", ".kimi-code/AGENTS.md"])
        roots = self._home, shared, folders[-1] / ".kimi-code", folders[-1] / ".agents"
        yield from skills_in(root / "skills" for root in roots)
        for file in (self._home / "mcp.json", folders[-1] / ".mcp.json", cwd / ".kimi-code/mcp.json"):
            yield from (ContextItem("mcp", name) for name in (load_settings(file, Servers) or Servers()).mcp_servers)

    def target(self, cwd: Path, now: datetime) -> Target:
        target, config = super().target(cwd, now), load_settings(self._home / "config.toml", Config) or Config()
        model = config.models.get(config.default_model or "")
        return structs.replace(
            target,
            window=model.max_context_size if model else None,
            signer=config.default_model or "*",
            spill_dir=target.path.with_name("tool-results"),
        )

    def own_target(self, target: Target, head: Head) -> Target:
        """Plain thinking suits any model. Signed thinking is kept only if the default model made it."""
        return target if (head.meta or {}).get("signed") else structs.replace(target, signer="*")

    def tool_map(self, target: Target) -> "ToolMap":
        from dsh_kimi.tools import TOOLS

        return TOOLS

    def keeps_call_id(self, call_id: str) -> bool:
        """Return whether the id is as Kimi's models make them. Kimi Code rewrites those for other providers."""
        return re.fullmatch(r"(functions\.)?[\w-]+:\d+", call_id, re.ASCII) is not None

    def write(self, transcript: Transcript, target: Target) -> Iterator[bytes | SideFile]:
        from dsh_kimi.write import write

        return write(transcript, target)

    def place_original(self, original: "Original", report: Report) -> "Placement":
        from dsh_resume.sdk.original import Placement, chunks_of

        original.check_names(re.escape(WIRE), _KEPT)
        if original.moved:
            raise original.refusal("it ran in another folder, which its recorded system prompt names")
        if "/" in original.session_id or all(stream.name != STATE for stream in original.streams):
            raise original.refusal(f"it was saved without its {STATE}")
        folder = self.session_dir / _project_name(original.project) / original.session_id
        return Placement(folder / WIRE, [SideFile(folder / each.name, chunks_of(each)) for each in original.streams])

    def hooks(self) -> Hooks:
        from dsh_kimi.hooks import KimiHooks

        return KimiHooks(self._home / "config.toml")

    def mcp(self) -> "McpServers":
        from dsh_resume.sdk.mcp import JsonServers

        return JsonServers(self._home / "mcp.json")

    def skills(self) -> "Skills":
        from dsh_resume.sdk.skills import Skills

        return Skills(self._home / "skills", (self.setup.home / ".agents/skills",))

    def health(self) -> Health:
        from dsh_kimi.health import KimiHealth

        return KimiHealth()


def _folder_of(path: Path) -> Path | None:
    """Return the folder of the session whose main file this is, unless the file lies somewhere else."""
    return path.parents[2] if path.match(f"*/{WIRE}") else None


def _project_name(cwd: Path) -> str:
    path = str(cwd).replace("\\", "/").rstrip("/")
    name = re.sub(r"[^a-z0-9._-]+", "-", path.rpartition("/")[2].lower()).strip("-")[:40].strip("-")
    return f"wd_{name or 'workspace'}_{hashlib.sha256(path.encode(errors='replace')).hexdigest()[:12]}"
