"""Tells `dsh doctor` and `dsh status` how Gemini CLI ends a turn, and what it drops or deletes."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

from dsh_gemini.projects import Projects
from dsh_gemini.records import header_of, is_resumable, last_updated
from dsh_gemini.settings import Settings
from dsh_resume.ir import Branch, Session, ToolCall, ToolResult, branch_of
from dsh_resume.sdk import Setup, Source, modified_at
from dsh_resume.sdk.gemini_style import without_process_ids
from dsh_resume.sdk.health import Ending, Finding, Health

_POLLING_TOOLS = ("read_background_output", "list_background_processes")
_LAST_YEAR = 9000  # The age is added to it.


class GeminiHealth(Health):
    """Diagnoses Gemini CLI's sessions."""

    programs = ("gemini",)
    limits_images = False
    expires_by_file_time = False

    def __init__(self, home: Path, projects: Projects, setup: Setup) -> None:
        self._projects, self._cwd = projects, setup.cwd
        self._settings = cache(lambda cwd: Settings(home, Path(cwd) if cwd else None, setup.env))
        self._files = cache(lambda folder: [*folder.glob("session-*.json"), *folder.glob("session-*.jsonl")])

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        """Return `closed` if the user cancelled the last turn."""
        for step in reversed(branch_of(session).steps):
            node = session.log.outline[step[0]]
            if node.role != "event":
                break
            if node.meta == {"kind": "cancelled"}:
                return "closed"
        return guess

    def faults(self, source: Source, branch: Branch) -> Iterator[Finding]:
        if header_of(source.path) is None:
            message = "The header is damaged: Gemini CLI deletes the session the next time that it starts there."
            yield Finding("header-damaged", "problem", message, line=1)
        elif strays := [file.name for file in self._namesakes(source.path)[1:] if not is_resumable(file)]:
            message = f"{strays[0]} holds no conversation: Gemini CLI will delete it, and this session with it."
            yield Finding("deleted-with-stray", "problem", message, "Run `dsh capture`, and delete that file.")
        for node in branch.context():
            if (node.meta or {}).get("kind") == "dropped":
                message = "A prompt starts as a command does: Gemini CLI silently drops it when it resumes."
                yield Finding.at(node, "prompt-dropped", "warning", message)

    def outcome(self, call: ToolCall, result: ToolResult) -> object:
        return None if call.name in _POLLING_TOOLS else without_process_ids(result)

    def expires(self, source: Source) -> datetime | None:
        """Return from when on a start of Gemini CLI in the session's project deletes it."""
        path, settings = source.path, self._settings(self._projects.owner_of(source.path))
        if settings.max_age is None or not path.is_relative_to(self._projects.root):
            return None
        with suppress(FileNotFoundError):
            written = modified_at(path)
            newer = (other for other in self._files(path.parent) if modified_at(other) > written)
            is_surplus = settings.max_count and sum(1 for _ in newer) + 1 >= settings.max_count
            if is_surplus or not all(map(is_resumable, self._namesakes(path))):
                return written
            updated = min(last_updated(file) or written for file in self._namesakes(path))
            return updated + settings.max_age if updated.year < _LAST_YEAR else None
        return None

    def _namesakes(self, path: Path) -> list[Path]:
        """Return the files that are deleted together: all whose names end in the same 8 characters of an id."""
        return [path, *(file for file in self._files(path.parent) if file != path and file.stem[-8:] == path.stem[-8:])]

    def setup(self, sessions: Mapping[str, Source]) -> Iterator[Finding]:
        settings = self._settings(self._cwd)
        if sessions and settings.max_age:
            days, where = settings.max_age.total_seconds() / 86_400, f"`general.sessionRetention` in {settings.file}"
            yield Finding("retention", "info", f"Gemini CLI deletes a session after {days:g} idle days ({where}).")
