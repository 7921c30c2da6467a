"""A network that has nothing but loopback, so that an agent under test can reach only the mock model.

Run as a script, this file holds a new network namespace open. It listens on a port there and hands the socket to its
parent. A socket stays in the namespace where it was made, so the mock can serve it from the test process.
"""

import shutil
import socket
import struct
import subprocess
import sys

# Options for `unshare` and for `nsenter`: as root, then through a user namespace.
_WAYS = [
    (["--net"], ["--net"]),
    (["--net", "--map-root-user"], ["--net", "--user", "--preserve-credentials"]),
]


class Network:
    """`listener` is reachable at 127.0.0.1 by commands that start with `prefix`.

    Where namespaces are not allowed, `isolated` is false and this is the machine's own loopback.
    """

    def __init__(self) -> None:
        self._holder: subprocess.Popen | None = None
        self.prefix: list[str] = []
        self.listener = self._isolate() or socket.create_server(("127.0.0.1", 0))

    @property
    def isolated(self) -> bool:
        return self._holder is not None

    def _isolate(self) -> socket.socket | None:
        unshare, nsenter = shutil.which("unshare"), shutil.which("nsenter")
        for create, enter in _WAYS if unshare and nsenter else []:
            ours, theirs = socket.socketpair()
            with theirs:
                command = [unshare, *create, sys.executable, "-IS", __file__]
                holder = subprocess.Popen(command, stdin=theirs, stderr=subprocess.DEVNULL)
            _, descriptors, _, _ = socket.recv_fds(ours, 1, 1)
            if descriptors:
                self._holder, self._line = holder, ours
                self.prefix = [nsenter, f"--target={holder.pid}", *enter, "--"]
                return socket.socket(fileno=descriptors[0])
            ours.close()
            holder.wait()
        return None

    def close(self) -> None:
        self.listener.close()
        if self._holder:
            self._line.close()
            self._holder.wait()


def _hold() -> None:
    set_interface_flags, up = 0x8914, 1
    parent = socket.socket(fileno=0)
    with socket.socket() as probe:
        import fcntl  # Windows lacks it, and its tests import this module.

        fcntl.ioctl(probe, set_interface_flags, struct.pack("16sH22x", b"lo", up))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.send_fds(parent, [b"."], [listener.fileno()])
    parent.recv(1)  # returns when the parent closes the line, or dies


if __name__ == "__main__":
    _hold()
