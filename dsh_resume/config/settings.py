"""The settings and their defaults. Without a config file, neither YAML nor pydantic is imported."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dsh_resume.config.remotes import RemoteSettings
from dsh_resume.system.user import User

_APP = "dsh-resume"

_SECRETS = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", ".htpasswd"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.kdbx", "*.tfvars", "*.tfstate", "*.tfstate.*"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", ".ssh", ".aws", ".gnupg", ".kube", "auth.json"),
    *("credentials.json", ".credentials.json", "secrets.json", "secrets.yaml", "secrets.yml", "secrets.toml"),
)


class Folders(NamedTuple):
    """`data` holds the store by default. `cache` can be deleted at any time."""

    config_file: Path
    data: Path
    cache: Path

    @classmethod
    def find(cls, user: User) -> "Folders":
        if chosen := user.env.get("DSH_RESUME_HOME"):
            home = user.expand(chosen).absolute()
            return cls(home / "config.yaml", home, home / "cache")
        config, data, cache = user.app_folders(_APP)
        return cls(config / "config.yaml", data, cache)


@dataclass(frozen=True)
class StorageSettings:
    path: Path | None = None
    max_snapshots: int = field(default=50, metadata={"ge": 1})
    auto_snapshot_interval: int = field(default=300, metadata={"ge": 1})
    compression: bool = True
    incremental: bool = True


@dataclass(frozen=True)
class WorkspaceSettings:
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
        return (*_SECRETS, *self.secrets)


@dataclass(frozen=True)
class RedactionSettings:
    patterns: tuple[str, ...] = ()
    mask_home: bool = False
    mask_emails: bool = False


@dataclass(frozen=True)
class AdapterSettings:
    """`options` are the section's other keys, which the adapter must declare."""

    enabled: bool = True
    session_dir: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    storage: StorageSettings = StorageSettings()
    workspace: WorkspaceSettings = WorkspaceSettings()
    redaction: RedactionSettings = RedactionSettings()
    exclude: tuple[str, ...] = ()
    path_map: dict[str, Path] = field(default_factory=dict)
    remotes: dict[str, RemoteSettings] = field(default_factory=dict)
    adapters: dict[str, AdapterSettings] = field(default_factory=dict)
