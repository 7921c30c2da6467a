"""Finds the folders that hold our files, and loads the settings from the config."""

from pathlib import Path

from dsh_resume.config.settings import AdapterSettings, Folders, Settings
from dsh_resume.errors import DshError
from dsh_resume.system.user import User

__all__ = ["AdapterSettings", "Folders", "Settings", "load_settings"]


def load_settings(file: Path, user: User) -> Settings:
    """Return the settings in a config file, with absolute paths, or the defaults if there is no such file."""
    try:
        data = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except OSError as error:
        raise DshError(f"Cannot read the config {file}: {error.strerror}.", hint="Fix or remove it.") from error
    from dsh_resume.config.parser import parse_settings  # It imports YAML and pydantic, which are slow to load.

    return parse_settings(data, file, user)
