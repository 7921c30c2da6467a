"""Where our files lie, and what the config says."""

from pathlib import Path

from dsh_resume.config.settings import AdapterSettings, Folders, Settings
from dsh_resume.errors import DshError
from dsh_resume.system.user import User

__all__ = ["AdapterSettings", "Folders", "Settings", "load_settings"]


def load_settings(file: Path, user: User) -> Settings:
    """The defaults if there is no such file. Paths come back absolute."""
    try:
        data = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except OSError as error:
        raise DshError(f"Cannot read the config {file}: {error.strerror}.", hint="Mend or remove it.") from error
    from dsh_resume.config.parsing import parse_settings

    return parse_settings(data, file, user)
