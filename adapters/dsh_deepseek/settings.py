"""Finds the program, and reads the patch files that set it up. Keys are in the same files, and are never used."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from dsh_resume.ir import ContextItem
from dsh_resume.sdk import Setup, shaped
from dsh_resume.sdk.host import which

_PATCH = "cordis.patch.yml"
_OWN_PROVIDER, _OWN_WINDOW = "deepseek-official", 1_000_000
_LAUNCHER_BYTES = 1 << 20


class _Model(Struct, rename="camel"):
    id: str = ""
    context_window: int | None = None


class _Provider(Struct, rename="camel"):
    models: tuple[_Model, ...] = ()
    default_context_window: int | None = None


def find_program(env: Mapping[str, str]) -> str | None:
    """Return the first `dsh` on PATH that is DeepSeek's. Ours has that name too, and so has a distributed shell."""

    for folder in filter(os.path.isabs, env.get("PATH", "").split(os.pathsep)):
        if program := which("dsh", {"PATH": folder}):
            text = _launcher(program)
            if b"dsh_resume." not in text and (b"@deepseek-ai" in text or is_from_pypi(program)):
                return program
    return None


def is_from_pypi(program: str) -> bool:
    return b"deepseek_harness_runtime" in _launcher(program)


def _launcher(program: str) -> bytes:
    """Return a program's real path and the start of its content, one of which names its package."""
    with suppress(OSError), Path(program).open("rb") as file:
        return os.fsencode(os.path.realpath(program)) + file.read(_LAUNCHER_BYTES)
    return b""


def parse_patches(text: str) -> Any:
    """Parse a patch file with every scalar as text, so that a `!!js` tag is no error. Raise `ValueError` for one."""
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # The error's own text would quote the line, which may hold a key.
        raise ValueError(f"it is not valid YAML{f' at line {mark.line + 1}' if mark else ''}") from None


class Settings:
    """The set-up of the web app's profile, and over it that of the home."""

    def __init__(self, setup: Setup) -> None:
        self._user_home = setup.home
        self.home = self._expanded(setup.env.get("DSH_HOME", "").strip() or "~/.dsh")
        self.patch_file = self.home / _PATCH
        self.objects = self.home / "attachments/v1/objects"

    @property
    def session_dir(self) -> Path:
        root = self._expanded(str(self._config("session-persistence-jsonl").get("root", "")))
        return root if root.is_absolute() else self.home / "sessions"

    @property
    def compresses(self) -> bool:
        return self._config("session-persistence-jsonl").get("compression") != "none"

    @property
    def window(self) -> int | None:
        """The context window of the default model, if the settings or DeepSeek's own default tell it."""
        default = self._config("agent-default-model")
        name = str(default.get("provider", _OWN_PROVIDER))
        providers = shaped(self._config("llm-pi-ai").get("providers"), dict[str, Any]) or {}
        fields = self._config("llm-deepseek") if name == _OWN_PROVIDER else providers.get(name)
        provider = shaped(fields, _Provider) or _Provider()
        model = next((model for model in provider.models if model.id == default.get("model")), _Model())
        window = model.context_window or provider.default_context_window
        return window if window and window > 0 else _OWN_WINDOW if name == _OWN_PROVIDER else None

    def working_context(self, cwd: Path) -> Iterator[ContextItem]:
        from dsh_resume.sdk.resources import instructions_in, skills_in, up_to_repository

        folders = up_to_repository(cwd)
        yield from instructions_in([self.home], ["AGENTS.md"])
        yield from instructions_in(folders, ["AGENTS.md", "CLAUDE.md", "AGENTS.local.md", "CLAUDE.local.md"])
        roots = self.home, self._user_home / ".agents", folders[-1] / ".dsh", folders[-1] / ".agents"
        yield from skills_in(root / "skills" for root in roots)
        for entry in self._entries("serverName"):
            match entry:
                case {"config": {"serverName": str(name)}} if entry.get("disabled") != "true":
                    yield ContextItem("mcp", name)

    def _expanded(self, path: str) -> Path:
        return self._user_home / path[2:] if path == "~" or path.startswith("~/") else Path(path)

    def _config(self, plugin: str) -> dict[str, Any]:
        configs = [entry.get("config") for entry in self._entries(plugin) if entry.get("id") == plugin]
        return next((config for config in reversed(configs) if isinstance(config, dict)), {})

    def _entries(self, word: str) -> Iterator[dict[str, Any]]:
        """Yield the entries of the files that have this word. Listings ask too, and the parser is slow to import."""
        for file in (self.home / "profiles/web" / _PATCH, self.patch_file):
            with suppress(OSError, ValueError):
                text = file.read_text("utf-8-sig", "replace")
                patches = parse_patches(text) if word in text else []
                for entry in shaped(patches, list[dict[str, Any]]) or ():
                    yield from shaped(entry.get("insert"), list[dict[str, Any]]) or [entry]
