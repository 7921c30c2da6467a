"""`meter.py FILE COMMAND…` writes the command's CPU seconds and peak MiB to FILE.

A child's peak starts at its parent's, so the parent has to be this small process and not the benchmark.
"""

import os
import sys

if __name__ == "__main__":
    _, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
    with open(sys.argv[1], "w") as file:  # noqa: PTH123 (pathlib would add to the peak)
        print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=file)
    sys.exit(os.waitstatus_to_exitcode(status))
