"""Defines the settings and their defaults. It imports neither YAML nor pydantic, which only a config file needs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dsh_resume.config.remotes import RemoteSettings
from dsh_resume.system.user import User

_APP = "dsh-resume"

_PRICE = {"ge": 0, "le": 1_000_000}

_SECRET_FILE_PATTERNS = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", ".htpasswd"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.kdbx", "*.tfvars", "*.tfstate", "*.tfstate.*"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", ".ssh", ".aws", ".gnupg", ".kube", "auth.json"),
    *("credentials.json", ".credentials.json", "secrets.json", "secrets.yaml", "secrets.yml", "secrets.toml"),
)


class Folders(NamedTuple):
    """The locations of our files. `data` holds the store by default, and `cache` can be deleted at any time."""

    config_file: Path
    data: Path
    cache: Path

    @classmethod
    def find(cls, user: User) -> "Folders":
        """Return the locations in `DSH_RESUME_HOME` if it is set, and else those that the system's conventions give."""
        if override := user.env.get("DSH_RESUME_HOME"):
            home = user.expand(override).absolute()
            return cls(home / "config.yaml", home, home / "cache")
        config, data, cache = user.app_folders(_APP)
        return cls(config / "config.yaml", data, cache)


@dataclass(frozen=True)
class StorageSettings:
    """The `storage:` section."""

    path: Path | None = None
    max_snapshots: int = field(default=50, metadata={"ge": 1})
    auto_snapshot_interval: int = field(default=300, metadata={"ge": 1})
    compression: bool = True
    incremental: bool = True


@dataclass(frozen=True)
class WorkspaceSettings:
    """The `workspace:` section."""

    enabled: bool = True
    max_file_mb: float = field(default=10, metadata={"ge": 0, "le": 1000})
    max_total_mb: float = field(default=200, metadata={"ge": 0, "le": 1_000_000})
    max_commits_mb: float = field(default=20, metadata={"ge": 0, "le": 1000})
    keep_days: int = field(default=30, metadata={"ge": 0})
    secrets: tuple[str, ...] = ()
    not_secrets: tuple[str, ...] = (".env.example", ".env.sample", ".env.template")
    variables: tuple[str, ...] = ("VIRTUAL_ENV", "CONDA_DEFAULT_ENV", "NODE_ENV", "RUSTUP_TOOLCHAIN", "JAVA_HOME")

    @property
    def all_secrets(self) -> tuple[str, ...]:
        """The patterns for the names of files that hold secrets: the built-in ones, and then the user's."""
        return (*_SECRET_FILE_PATTERNS, *self.secrets)


@dataclass(frozen=True)
class RedactionSettings:
    """The `redaction:` section."""

    patterns: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    mask_home: bool = False
    mask_emails: bool = False


@dataclass(frozen=True)
class McpSettings:
    """The `mcp:` section."""

    all_projects: bool = False


@dataclass(frozen=True)
class PriceSettings:
    """An entry under `prices:`, in US dollars for a million tokens. Tokens of a kind that is left out are unpriced."""

    input: float | None = field(default=None, metadata=_PRICE)
    output: float | None = field(default=None, metadata=_PRICE)
    cache_read: float | None = field(default=None, metadata=_PRICE)
    cache_write: float | None = field(default=None, metadata=_PRICE)
    cache_write_1h: float | None = field(default=None, metadata=_PRICE)


@dataclass(frozen=True)
class AdapterSettings:
    """An entry under `adapters:`. `options` holds its other keys, which the adapter must declare."""

    enabled: bool = True
    session_dir: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    """The whole config. `docs/config.md` explains each setting."""

    storage: StorageSettings = StorageSettings()
    workspace: WorkspaceSettings = WorkspaceSettings()
    redaction: RedactionSettings = RedactionSettings()
    mcp: McpSettings = McpSettings()
    exclude: tuple[str, ...] = ()
    path_map: dict[str, Path] = field(default_factory=dict)
    remotes: dict[str, RemoteSettings] = field(default_factory=dict)
    adapters: dict[str, AdapterSettings] = field(default_factory=dict)
    prices: dict[str, PriceSettings] = field(default_factory=dict)
