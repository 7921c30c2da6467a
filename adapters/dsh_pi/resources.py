"""Lists the instruction files, skills and MCP servers that pi loads in a folder. Those of its packages are left out."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from dsh_pi.records import Record
from dsh_pi.settings import Settings, load
from dsh_resume.ir import ContextItem
from dsh_resume.sdk import Setup

_INSTRUCTION_NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")  # The first one wins.
_PROMPT_NAMES = ("SYSTEM.md", "APPEND_SYSTEM.md")
_WORKTREE_LINK = re.compile(r"gitdir: (.+)/\.git/worktrees/")
_SKILL_NAME = re.compile(r"""^name:[ \t]*["']?([\w.-]+)""", re.MULTILINE)
_FRONT_MATTER_BYTES = 4096
_MAX_SKILL_DEPTH = 5


class _Server(Record):
    enabled: bool = True


class _Servers(Record):
    mcp_servers: dict[str, _Server] = {}  # noqa: RUF012 (msgspec copies it)


def working_context(setup: Setup, cwd: Path) -> Iterator[ContextItem]:
    """Yield what a session in `cwd` has. All but the instruction files of the project need pi's trust."""
    settings = Settings(setup, cwd)
    folders = [settings.agent_dir, *([cwd / ".pi"] if settings.is_trusted else [])]  # The later one overrides.
    prompts = (_first_file(folder / name for folder in reversed(folders)) for name in _PROMPT_NAMES)
    files = dict.fromkeys(filter(None, (*prompts, *_instruction_files(settings.agent_dir, cwd))))
    yield from (ContextItem("instructions", str(file)) for file in files)

    roots = [*(folder / "skills" for folder in folders), setup.home / ".agents/skills", *settings.skill_paths]
    if settings.is_trusted:
        roots += (folder / ".agents/skills" for folder in _up_to_repository(cwd))
    names = (name for root in dict.fromkeys(roots) for name in _skill_names(root, _MAX_SKILL_DEPTH))
    yield from (ContextItem("skill", name) for name in dict.fromkeys(names))

    servers: dict[str, _Server] = {}
    for folder in folders:
        servers |= (load(folder / "mcp.json", _Servers) or _Servers()).mcp_servers
    yield from (ContextItem("mcp", name) for name, server in servers.items() if server.enabled)


def _instruction_files(agent_dir: Path, cwd: Path) -> list[Path]:
    """Return the file of each folder that has one. A worktree's own hides that of the checkout around it."""
    folders = (agent_dir, *reversed(cwd.parents), cwd)
    files = {folder: _first_file(folder / name for name in _INSTRUCTION_NAMES) for folder in folders}
    *_, top = _up_to_repository(cwd)
    hidden = None
    with suppress(OSError):  # `.git` is a file only in a worktree or a submodule.
        if (own := files[top]) and (link := _WORKTREE_LINK.match(os.fsdecode((top / ".git").read_bytes()))):
            hidden = Path(os.path.realpath(top / link[1]), own.name)
    return [file for file in files.values() if file and file != hidden]


def _first_file(paths: Iterable[Path]) -> Path | None:
    return next(filter(os.path.isfile, paths), None)


def _up_to_repository(cwd: Path) -> Iterator[Path]:
    for folder in (cwd, *cwd.parents):
        yield folder
        if os.path.lexists(folder / ".git"):
            return


def _skill_names(path: Path, depth: int) -> Iterator[str]:
    """Yield the names of the skills at or below `path`: the one that each declares, and that of its folder."""
    with suppress(OSError):
        if (path / "SKILL.md").is_file():
            yield path.name
            yield from _declared_name(path / "SKILL.md")
        elif path.is_dir():
            for child in sorted(path.iterdir()) if depth else ():
                if not child.name.startswith(".") and child.name != "node_modules":
                    yield from _skill_names(child, depth - 1)
        elif path.suffix == ".md" and path.is_file():
            yield from _declared_name(path)


def _declared_name(path: Path) -> list[str]:
    with path.open("rb") as file:
        text = file.read(_FRONT_MATTER_BYTES).decode("utf-8-sig", errors="replace")
    return _SKILL_NAME.findall(text.partition("\n---")[0])[:1] if text.startswith("---") else []
