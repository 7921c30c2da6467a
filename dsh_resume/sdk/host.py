"""Provides what an adapter needs of the operating system, so that it has no such branches of its own."""

from dsh_resume.system.host import is_macos, is_windows
from dsh_resume.system.paths import composed, sqlite_uri
from dsh_resume.system.programs import which

__all__ = ["composed", "is_macos", "is_windows", "sqlite_uri", "which"]
