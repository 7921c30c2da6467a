"""The settings and their defaults. Without a config file, neither YAML nor pydantic is imported."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dsh_resume.errors import DshError

_APP = "dsh-resume"


def expanded(path: str | Path) -> Path:
    """With a leading `~` replaced, as a shell would: one that names no user stays."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (never raises)


class Folders(NamedTuple):
    """`data` holds the store by default. `cache` can be deleted at any time."""

    config_file: Path
    data: Path
    cache: Path

    @classmethod
    def find(cls) -> "Folders":
        if chosen := os.environ.get("DSH_RESUME_HOME"):
            home = expanded(chosen).absolute()
            return cls(home / "config.yaml", home, home / "cache")
        from platformdirs import PlatformDirs

        folders = PlatformDirs(_APP, appauthor=False)
        return cls(folders.user_config_path / "config.yaml", folders.user_data_path, folders.user_cache_path)


@dataclass(frozen=True)
class StorageSettings:
    path: Path | None = None
    max_snapshots: int = field(default=50, metadata={"ge": 1})
    auto_snapshot_interval: int = field(default=300, metadata={"ge": 1})
    compression: bool = True
    incremental: bool = True


@dataclass(frozen=True)
class AdapterSettings:
    """`options` are the section's other keys, which the adapter must declare."""

    enabled: bool = True
    session_dir: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    storage: StorageSettings = StorageSettings()
    exclude: tuple[str, ...] = ()
    adapters: dict[str, AdapterSettings] = field(default_factory=dict)


def load_settings(file: Path) -> Settings:
    """The defaults if there is no such file. Paths come back absolute."""
    try:
        data = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except OSError as error:
        raise DshError(f"Cannot read the config {file}: {error.strerror}.", hint="Mend or remove it.") from error
    from dsh_resume.config.parsing import parse_settings

    return parse_settings(data, file)
