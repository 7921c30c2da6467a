"""Reads the program's settings: the model, its window, and what a session has beside its conversation."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, structs

from dsh_opencode.records import IMPORTED, Model
from dsh_resume.ir import ContextItem
from dsh_resume.sdk import Setup, Target, shaped
from dsh_resume.sdk.json_text import plain_json
from dsh_resume.sdk.resources import instructions_in, skills_in
from dsh_resume.sdk.settings import load_settings
from dsh_resume.sdk.sqlite import columns, reading


class _Limit(Struct):
    context: int = 0
    input: int = 0


class _ModelEntry(Struct):
    limit: _Limit | None = None


class _Provider(Struct):
    models: dict[str, _ModelEntry] = {}


class _Config(Struct):
    """Only these keys are decoded: a provider's options may hold its API key."""

    model: Any = None
    provider: dict[str, Raw] = {}
    providers: dict[str, Raw] = {}
    mcp: dict[str, Any] = {}


class _Recent(Struct):
    recent: list[Model] = []


class Settings:
    """The settings of the program `name` for a session in `cwd`."""

    def __init__(self, setup: Setup, name: str, cwd: Path | None) -> None:
        self._setup, self._name, self._cwd = setup, name, cwd
        self.config_dir = self._folder("CONFIG", ".config")

    def with_model(self, target: Target, database: Path, own: str | None = None) -> Target:
        """Return the target for a session's `own` model, or else the configured one, or else the last that was used."""
        configured = next((config.model for config in reversed(self._configs) if isinstance(config.model, str)), None)
        model = own or (configured if configured and "{" not in configured else self._last_used(database))
        options = {**target.options, "keeps_model": own is not None}
        return structs.replace(target, signer=model, window=self._window(model) if model else None, options=options)

    def working_context(self) -> Iterator[ContextItem]:
        home, folders = self._setup.home, self._project_folders
        yield from list(instructions_in([self.config_dir], ["AGENTS.md"])) or instructions_in(
            [home / ".claude"], ["CLAUDE.md"]
        )
        in_project = (list(instructions_in(folders, [name])) for name in ("AGENTS.md", "CLAUDE.md", "CONTEXT.md"))
        yield from next(filter(None, in_project), ())
        roots = [folder / f".{name}" for folder in (home, *folders) for name in (self._name, "agents", "claude")]
        yield from skills_in(root / name for root in (self.config_dir, *roots) for name in ("skill", "skills"))
        servers = {name: server for config in self._configs for name, server in config.mcp.items()}
        servers = shaped(servers.get("servers"), dict[str, dict[str, Any]]) or servers  # Version 2 may nest them.
        for name, server in servers.items():
            if isinstance(server, dict) and server.get("enabled", True) and not server.get("disabled"):
                yield ContextItem("mcp", name)

    def place_of_servers(self) -> tuple[Path, str]:
        """Return the user's config that has our MCP server, or else should get it, and the key of its servers."""
        from dsh_resume.sdk.mcp import SERVER_NAME

        places = []
        for file in (self.config_dir / f"{self._name}.{suffix}" for suffix in ("json", "jsonc")):
            servers = (load_settings(file, _Config) or _Config()).mcp
            nested = shaped(servers.get("servers"), dict[str, dict[str, Any]])  # Version 2 may nest them.
            rank = SERVER_NAME not in (nested or servers), not file.exists()
            places.append((rank, file, "mcp" if nested is None else "mcp.servers"))
        return min(places)[1:]

    @cached_property
    def _project_folders(self) -> list[Path]:
        """The folders from the top of the repository down to `cwd`."""
        folders = [self._cwd, *self._cwd.parents] if self._cwd else []
        top = next((at for at, folder in enumerate(folders) if os.path.lexists(folder / ".git")), len(folders))
        return folders[: top + 1][::-1]

    @cached_property
    def _configs(self) -> list[_Config]:
        """The configs, each overriding those before it. Kilo also reads files that have OpenCode's name."""
        env, prefix = self._setup.env, f"{self._name.upper()}_CONFIG"
        names = [f"{stem}.{suffix}" for stem in dict.fromkeys((self._name, "opencode")) for suffix in ("json", "jsonc")]
        folders = [*self._project_folders, *(folder / f".{self._name}" for folder in self._project_folders)]
        folders += [Path(env[f"{prefix}_DIR"])] if env.get(f"{prefix}_DIR") else []
        files = [self.config_dir / name for name in ("config.json", *names)]
        files += [Path(env[prefix])] if env.get(prefix) else []
        files += (folder / name for folder in folders for name in names)
        inline = shaped(Raw(plain_json(env.get(f"{prefix}_CONTENT", "")).encode(errors="replace")), _Config)
        return [config for config in (*(load_settings(file, _Config) for file in files), inline) if config]

    def _last_used(self, database: Path) -> str | None:
        state = load_settings(self._folder("STATE", ".local/state") / "model.json", _Recent) or _Recent()
        models: list[Model | None] = [*state.recent]
        with reading(database) as db:
            if "model" in columns(db, "session"):
                used = db.execute("SELECT model FROM session WHERE model NOTNULL ORDER BY time_updated DESC LIMIT 9")
                models += (shaped(Raw(str(text).encode()), Model) for (text,) in used)
        known = (model for model in models if model and model.provider not in ("", IMPORTED))
        return next((f"{model.provider}/{model.name or model.id}" for model in known), None)

    def _window(self, model: str) -> int | None:
        """Return the model's window in the config, or else in the catalog that the program has downloaded."""
        provider, _, name = model.partition("/")
        catalog = load_settings(self._folder("CACHE", ".cache") / "models.json", dict[str, Raw]) or {}
        for providers in (*(config.provider | config.providers for config in reversed(self._configs)), catalog):
            entry = (shaped(providers.get(provider), _Provider) or _Provider()).models.get(name)
            if entry and entry.limit and (window := entry.limit.input or entry.limit.context) > 0:
                return window
        return None

    def _folder(self, kind: str, default: str) -> Path:
        return Path(self._setup.env.get(f"XDG_{kind}_HOME") or self._setup.home / default) / self._name
