"""Where our files lie, and what the config says."""

from dsh_resume.config.settings import AdapterSettings, Folders, Settings, expanded, load_settings

__all__ = ["AdapterSettings", "Folders", "Settings", "expanded", "load_settings"]
