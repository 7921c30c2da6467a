"""Lists the instruction files, memories, skills and MCP servers that Codex gives a session in a folder."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Raw

from dsh_codex.config import SYSTEM_FOLDER, Layers, project_folders
from dsh_resume.ir import ContextItem
from dsh_resume.sdk import shaped

_INSTRUCTION_NAMES = ("AGENTS.override.md", "AGENTS.md")
_BUILT_IN_SERVERS = ("codex_app", "codex_apps", "codex_tui")
_SKILL_PATTERNS = ("*/SKILL.md", "*/*/SKILL.md", "*/*/*/SKILL.md")
_SKILL_NAME = re.compile(r"""^name:[ \t]*["']?([^"'\r\n]+)""", re.MULTILINE)


def context_items(layers: Layers, codex_home: Path, user_home: Path, cwd: Path) -> Iterator[ContextItem]:
    """Yield what a session in `cwd` has. Of the configuration, only names are used."""
    folders = project_folders(layers, cwd)
    yield from (ContextItem("instructions", str(path)) for path in _instruction_files(layers, codex_home, folders))
    summary = codex_home / "memories/memory_summary.md"
    uses_memories = (
        layers.get(bool, "features", "memories") and layers.get(bool, "memories", "use_memories") is not False
    )
    if uses_memories and _has_text(summary):
        yield ContextItem("memory", str(summary))

    roots = [codex_home / "skills", user_home / ".agents/skills", SYSTEM_FOLDER / "skills"]
    roots += (folder / name / "skills" for folder in folders for name in (".agents", ".codex"))
    yield from (ContextItem("skill", name) for root in roots for name in _skill_names(root))

    yield from (ContextItem("mcp", name) for name in (*_BUILT_IN_SERVERS, *_enabled(layers, "mcp_servers")))
    for plugin in _enabled(layers, "plugins"):
        name, _, marketplace = plugin.partition("@")
        for release in (codex_home / "plugins/cache" / marketplace / name).glob("*"):
            for skill in _skill_names(release / "skills"):
                yield from (ContextItem("skill", skill), ContextItem("skill", f"{name}:{skill}"))
            yield from (ContextItem("mcp", server) for server in _plugin_servers(release / ".mcp.json"))


def _instruction_files(layers: Layers, codex_home: Path, folders: Iterable[Path]) -> Iterator[Path]:
    """Yield the user's file, and then one file of each of the project's folders: the first name that exists there."""
    if own := next(filter(_has_text, (codex_home / name for name in _INSTRUCTION_NAMES)), None):
        yield own
    if layers.get(int, "project_doc_max_bytes") == 0:
        return
    names = (*_INSTRUCTION_NAMES, *(layers.get(list[str], "project_doc_fallback_filenames") or ()))
    for folder in folders:
        first = next(filter(os.path.isfile, (folder / name for name in names)), None)
        if first and _has_text(first):
            yield first


def _has_text(path: Path) -> bool:
    return bool(_start_of(path).strip())


def _start_of(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(4096)
    return ""


def _skill_names(root: Path) -> Iterator[str]:
    """Yield the names of the skills below a folder. Each is known by its own folder, and by the name in its file."""
    with suppress(OSError):
        for path in (path for pattern in _SKILL_PATTERNS for path in root.glob(pattern)):
            yield from {path.parent.name, *(name.strip() for name in _SKILL_NAME.findall(_start_of(path))[:1])}


def _enabled(layers: Layers, table: str) -> list[str]:
    return [name for name in layers.get(dict, table) or () if layers.get(bool, table, name, "enabled") is not False]


def _plugin_servers(path: Path) -> list[str]:
    try:
        servers = shaped(Raw(path.read_bytes()), dict[str, Any]) or {}
    except OSError:
        return []
    return list(shaped(servers.get("mcpServers"), dict[str, Any]) or servers)
