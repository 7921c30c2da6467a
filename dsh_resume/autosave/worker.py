"""Does the daemon's maintenance in a child process: makes pending IRs, prunes and repacks.

It reads a JSON list of `[adapter, session id]`, and prints the index of each session that it finishes.
"""

import json
import os
import signal
import sys
from collections.abc import Iterator

from dsh_resume.errors import DshError, NotFound, os_errors
from dsh_resume.ops.autosave_log import AutosaveLog, daemon_log
from dsh_resume.ops.gc import collector_of, maintenance_steps
from dsh_resume.ops.guard import AdapterFailed
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.store.gc import Collector, SessionName
from dsh_resume.system.detach import lower_priority, orphan_check


def main() -> None:
    """Maintain the sessions on standard input, and stop early if the daemon has died."""
    is_orphan = orphan_check()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # At Ctrl-C the daemon kills this process.
    lower_priority()
    with Runtime() as runtime:
        log, collector = daemon_log(runtime), collector_of(runtime)
        for index, session in enumerate(json.load(sys.stdin)):
            try:
                with os_errors("maintain the store"):
                    for _ in _steps(runtime, collector, SessionName(*session), log):
                        if is_orphan():
                            return
            except DshError as error:
                log.error(error)
            else:
                os.write(sys.stdout.fileno(), b"\n%d\n" % index)


def _steps(runtime: Runtime, collector: Collector, session: SessionName, log: AutosaveLog) -> Iterator[None]:
    """Maintain one session, and yield wherever it is safe to stop."""
    for newest in runtime.store.snapshots(adapter=session.adapter, session_id=session.session_id, limit=1):
        reader = SnapshotReader(runtime, newest)
        try:
            if newest.reader is None and reader.adapter:
                _ = reader.head  # Reading the head makes the IR.
        except AdapterFailed as error:  # It is not retried, since the same bytes would fail again.
            log.error(error)
        except NotFound:  # The snapshot was forgotten meanwhile.
            return
    yield
    yield from maintenance_steps(runtime, collector, session)


if __name__ == "__main__":
    main()
