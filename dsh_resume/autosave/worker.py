"""Makes pending IRs, prunes and repacks. Reads a list of sessions, and prints the number of each it finishes."""

import json
import os
import signal
import sys
from collections.abc import Iterator

from dsh_resume.errors import DshError, NotFound, os_errors
from dsh_resume.ops.autosave_log import AutosaveLog
from dsh_resume.ops.daemon import SOURCE
from dsh_resume.ops.gc import collector_of, idle_steps
from dsh_resume.ops.guard import AdapterFailed
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.snapshot_reader import SnapshotReader
from dsh_resume.store.gc import Collector, SessionName
from dsh_resume.system.detach import lower_priority


def main() -> None:
    daemon = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the daemon ends it
    lower_priority()
    with Runtime() as runtime:
        log, upkeep = AutosaveLog(runtime.folders.data, SOURCE), collector_of(runtime)
        for number, session in enumerate(json.load(sys.stdin)):
            try:
                with os_errors("look after the store"):
                    for _ in _steps(runtime, upkeep, SessionName(*session), log):
                        if os.getppid() != daemon:
                            return
            except DshError as error:
                log.error(error)
            else:
                os.write(sys.stdout.fileno(), b"\n%d\n" % number)


def _steps(runtime: Runtime, upkeep: Collector, session: SessionName, log: AutosaveLog) -> Iterator[None]:
    for newest in runtime.store.snapshots(adapter=session.adapter, session_id=session.session_id, limit=1):
        kept = SnapshotReader(runtime, newest)
        try:
            if newest.reader is None and kept.adapter:
                _ = kept.head
        except AdapterFailed as error:  # the same bytes would fail again
            log.error(error)
        except NotFound:  # forgotten meanwhile
            return
    yield
    yield from idle_steps(runtime, upkeep, session)


if __name__ == "__main__":
    main()
