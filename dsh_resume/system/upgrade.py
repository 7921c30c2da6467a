"""Lets a daemon of release 0.1.0 that still runs after an upgrade hand over to this release.

That daemon loads two modules only when it first needs them, and this release has stubs in their places. They run in the
old process, so of our other modules this one may use only what 0.1.0 had.
"""

import os
import subprocess
import sys

from dsh_resume.errors import DshError

_IS_INSTALLED = "import importlib.metadata as m, dsh_resume.autosave.daemon; m.version('dsh-resume')"


def replace_old_daemon() -> None:
    """If this process is such a daemon, run its command line anew in its place. The new daemon saves what it had not.

    The process keeps its id, so a service manager or a terminal still owns it. It is between two writes at both stubs.
    """
    if "dsh_resume.auto.daemon.loop" not in sys.modules:
        return
    if subprocess.run([sys.executable, "-P", "-c", _IS_INSTALLED], capture_output=True, check=False).returncode:
        # The old daemon logs this and goes on, where any other error could end it.
        raise DshError("The upgrade of DSH-Resume is not complete.", hint="Finish it, and restart the daemon.")
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
