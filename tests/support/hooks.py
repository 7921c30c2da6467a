"""The detached processes of hooks."""

from contextlib import suppress
from pathlib import Path

import psutil

from tests.conformance.processes import wait_until
from tests.support.windows import IS_WINDOWS


def hook_processes(home):
    """Those whose command names this scratch folder. One that has ended has no command."""
    if IS_WINDOWS:  # There the detached process is no fork, and has the folder in its environment.
        return [each for each in psutil.process_iter(["cmdline"]) if _is_detached_in(each, home)]
    mark = f"DSH_RESUME_HOME={home}"
    return [each for each in psutil.process_iter(["cmdline"]) if mark in (each.info["cmdline"] or ())]


def _is_detached_in(process, home):
    if "dsh_resume.system.detach" in (process.info["cmdline"] or ()):
        with suppress(psutil.Error, OSError):
            return Path(process.environ().get("DSH_RESUME_HOME", "")) == home
    return False


def wait_for_hooks(home):
    wait_until(lambda: not hook_processes(home), lambda: f"Still running: {hook_processes(home)}")


def end_hooks(home):
    for process in hook_processes(home):
        with suppress(psutil.NoSuchProcess):
            process.kill()
