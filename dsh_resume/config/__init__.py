"""Where our files lie, and what the config says."""

from pathlib import Path

from dsh_resume.config.settings import AdapterSettings, Folders, Settings, expanded
from dsh_resume.errors import DshError

__all__ = ["AdapterSettings", "Folders", "Settings", "expanded", "load_settings"]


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
