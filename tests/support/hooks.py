"""The detached processes of hooks."""

from contextlib import suppress

import psutil

from tests.conformance.processes import wait_until
from tests.support.windows import slashed


def hook_processes(home):
    """Those whose command names this scratch folder. One that has ended has no command."""
    mark = slashed(f"DSH_RESUME_HOME={home}")
    return [each for each in psutil.process_iter(["cmdline"]) if mark in map(slashed, each.info["cmdline"] or ())]


def wait_for_hooks(home):
    wait_until(lambda: not hook_processes(home), lambda: f"Still running: {hook_processes(home)}")


def end_hooks(home):
    for process in hook_processes(home):
        with suppress(psutil.NoSuchProcess):
            process.kill()
