"""A daemon of release 0.1.0 that still runs after an upgrade imports this name when it first finds a config."""

from dsh_resume.system.upgrade import replace_old_daemon

replace_old_daemon()
