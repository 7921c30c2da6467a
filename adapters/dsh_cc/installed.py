"""Finds the instruction files, the memory, the skills and the MCP servers that a session in a folder has here."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Raw, Struct

from dsh_cc.settings import MANAGED_DIR, Settings, load_json
from dsh_resume.ir import ContextItem

_BUNDLED_SKILLS = (
    *("claude-api", "code-review", "dataviz", "fewer-permission-prompts", "init", "keybindings-help", "loop"),
    *("plugin-authoring", "run", "security-review", "simplify", "update-config", "workflow-authoring"),
)

_MAX_IMPORT_DEPTH = 4
_READ_LIMIT = 1 << 20
_CODE = re.compile(r"^```.*?^```|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s#])+)")
_HAS_PATHS = re.compile(r"---\n(?:(?!---).*\n)*?paths:")


class _Servers(Struct, rename="camel"):
    """A table of MCP servers. Their settings hold keys, and stay undecoded."""

    mcp_servers: dict[str, Raw] = {}
    disabled_mcp_servers: list[str] = []
    disabled_mcpjson_servers: list[str] = []


class _State(_Servers, rename="camel"):
    """The file `.claude.json`."""

    projects: dict[str, _Servers] = {}
    claude_ai_mcp_ever_connected: list[str] = []


class _Installation(Struct, rename="camel"):
    install_path: str


class _Plugins(Struct):
    plugins: dict[str, list[_Installation]]


class Installed:
    """What Claude Code finds when it starts in `cwd`. `state_file` is its `.claude.json`."""

    def __init__(self, cwd: Path, home: Path, config_dir: Path, state_file: Path, settings: Settings) -> None:
        self._cwd, self._home, self._config_dir, self._state_file = cwd, home, config_dir, state_file
        self._settings = settings
        self._folders = [*reversed(cwd.parents), cwd]
        self._root = next((folder for folder in reversed(self._folders) if os.path.lexists(folder / ".git")), cwd)
        self.main_root = _main_root(self._root)
        """The repository's main checkout. All of its worktrees share one memory and one list of servers."""

    def items(self, project_dir: Path) -> Iterator[ContextItem]:
        """Yield everything. `project_dir` is the session folder of `main_root`."""
        yield from (ContextItem("instructions", str(file)) for file in dict.fromkeys(self._instructions()))
        folder = self._settings.memory_dir
        index = (self._expanded(folder) if folder else project_dir / "memory") / "MEMORY.md"
        if self._settings.has_memory and index.is_absolute() and _is_file(index):
            yield ContextItem("memory", str(index))
        plugins = dict(self._plugins())
        yield from (ContextItem("skill", name) for name in self._skills(plugins.values()))
        yield from (ContextItem("mcp", name) for name in self._servers(plugins))

    def _instructions(self) -> Iterator[Path]:
        """Yield the files that are loaded at the start. `AGENTS.md` counts only where there is no `CLAUDE.md`."""
        user_file = self._config_dir / "CLAUDE.md"
        for file in (MANAGED_DIR / "CLAUDE.md", user_file, *_rules(self._config_dir)):
            yield from self._with_imports(file, None)
        # A worktree inside the main checkout does not load that checkout's files a second time.
        folders = [
            folder
            for folder in self._folders
            if not folder.is_relative_to(self.main_root) or folder.is_relative_to(self._root)
        ]
        files = [folder / name for folder in folders for name in ("CLAUDE.md", ".claude/CLAUDE.md")]
        files += (folder / "CLAUDE.local.md" for folder in self._folders)
        if not any(_is_file(file) and file != user_file for file in files):
            files = [folder / name for folder in folders for name in ("AGENTS.md", ".claude/AGENTS.md")]
        for file in (*files, *(rule for folder in folders for rule in _rules(folder / ".claude"))):
            yield from self._with_imports(file, self._cwd)

    def _with_imports(self, file: Path, within: Path | None) -> list[Path]:
        """Return a file, if it exists, and those that it imports with `@PATH`. A project's must be `within` it."""
        files = level = [file] if _is_file(file) else []
        for _ in range(_MAX_IMPORT_DEPTH):
            named = (
                Path(os.path.realpath(parent.parent / self._expanded(name.replace("\\ ", " "))))
                for parent in level
                for name in _IMPORT.findall(_CODE.sub("", _text_of(parent)))
                if "\0" not in name
            )
            new = (path for path in dict.fromkeys(named) if path not in files and _is_file(path))
            level = [path for path in new if within is None or path.is_relative_to(within)]
            files = files + level
        return files

    def _skills(self, plugin_dirs: Iterable[Path]) -> Iterator[str]:
        """Yield the names of the skills, and of the commands, which the model can call as skills."""
        yield from _BUNDLED_SKILLS
        for folder in (self._config_dir, *(folder / ".claude" for folder in self._folders), *plugin_dirs):
            yield from (file.parent.name for file in folder.glob("skills/*/SKILL.md"))
            yield from (file.stem for file in folder.glob("commands/**/*.md"))

    def _servers(self, plugins: dict[str, Path]) -> Iterator[str]:
        state = load_json(self._state_file, _State) or _State()
        project = state.projects.get(self.main_root.as_posix()) or _Servers()
        names = [*state.mcp_servers, *project.mcp_servers, *state.claude_ai_mcp_ever_connected]
        for file in (MANAGED_DIR / "managed-mcp.json", *(folder / ".mcp.json" for folder in self._folders)):
            names += (load_json(file, _Servers) or _Servers()).mcp_servers
        for plugin, folder in plugins.items():
            table = load_json(folder / ".mcp.json", _Servers) or _Servers()
            servers = table.mcp_servers or load_json(folder / ".mcp.json", dict[str, Raw]) or ()
            names += (f"plugin:{plugin}:{server}" for server in servers)
        disabled = {*project.disabled_mcp_servers, *project.disabled_mcpjson_servers}
        yield from (name for name in names if name not in disabled)

    def _plugins(self) -> Iterator[tuple[str, Path]]:
        """Yield the name and the folder of each enabled plugin."""
        installed = load_json(self._config_dir / "plugins/installed_plugins.json", _Plugins)
        for name in self._settings.plugins:
            if installed and (installations := installed.plugins.get(name)):
                yield name.partition("@")[0], Path(installations[0].install_path)

    def _expanded(self, path: str) -> Path:
        return self._home / path[2:] if path.startswith("~/") else Path(path)


def _main_root(root: Path) -> Path:
    """Return the main checkout of a linked worktree, and any other folder as it is."""
    git_dir = Path(os.path.normpath(root / _text_of(root / ".git").removeprefix("gitdir:").strip()))
    return git_dir.parents[2] if git_dir.parts[-3:-1] == (".git", "worktrees") else root


def _rules(folder: Path) -> list[Path]:
    """Return the rules that always apply. One with `paths` is loaded only with a file that it names."""
    return [file for file in sorted(folder.glob("rules/**/*.md")) if not _HAS_PATHS.match(_text_of(file))]


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (never raises)


def _text_of(path: Path) -> str:
    """Return the start of a file's text, or nothing if it cannot be read."""
    if not _is_file(path):
        return ""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_READ_LIMIT)
    except OSError:
        return ""
