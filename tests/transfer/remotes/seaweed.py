"""Runs SeaweedFS as the S3 server, and its clients, in a network with nothing but loopback."""

import json
import pickle
import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from dsh_resume.errors import DshError
from dsh_resume.ops.remote import open_backend
from tests.conformance.install import _from_conda_forge, cached
from tests.conformance.network import Network
from tests.conformance.processes import wait_until

KEY, SECRET = "test", "made-up-secret"
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
_FLAGS = (
    "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64"
    " -volume.minFreeSpace=0 -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock"
    " -filer.localSocket=filer.sock"
)


class Seaweed:
    def __init__(self, folder):
        self._weed = cached("seaweedfs-4.18", partial(_from_conda_forge, "seaweedfs=4.18", "SeaweedFS")) / "bin/weed"
        self._folder, self._network, self._process = folder, Network(), None
        with ExitStack() as stack:
            sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
            self._ports = {name: listener.getsockname()[1] for name, listener in zip(_PORTS, sockets, strict=True)}
        self.prefix, self.endpoint = self._network.prefix, f"http://127.0.0.1:{self._ports['s3.port']}"
        # With keys and an endpoint given, obstore asks no other host for either.
        self.environment = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": self.endpoint,
        }
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def start(self):
        command = [*self.prefix, self._weed, "server", *_FLAGS.split(), *(f"-{k}={v}" for k, v in self._ports.items())]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command, cwd=self._folder, env={"HOME": str(self._folder)}, stdout=log, stderr=log
            )

    def wait(self):
        """Wait until the server accepts a write, the first of which creates the bucket."""

        def writes():
            assert self._process.poll() is None, log_tail()
            try:
                return client.put("ready", b"1") is None and client.get("ready")
            except DshError:
                return False

        def log_tail():
            return (self._folder / "log").read_text()[-3000:]

        with Client(self, "s3://snapshots/start") as client:
            wait_until(writes, log_tail)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def close(self):
        self.kill()
        self._network.close()


class Client:
    """Calls the product's `Remote` in a process within the server's network."""

    def __init__(self, server, url, **variables):
        root = str(Path(__file__).parents[3])
        command = [*server.prefix, sys.executable, "-m", __spec__.name, url]
        environment = server.environment | variables | {"PYTHONPATH": root}
        self._process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def __getattr__(self, verb):
        def call(*arguments):
            pickle.dump((verb, arguments), self._process.stdin)
            self._process.stdin.flush()
            result, failure = pickle.load(self._process.stdout)
            if failure:
                error = DshError.__new__(failure[0])
                DshError.__init__(error, failure[1], hint=failure[2])
                raise error
            return result

        return call


def _serve(remote):
    while sys.stdin.buffer.peek():
        verb, arguments = pickle.load(sys.stdin.buffer)
        try:
            result = getattr(remote, verb)(*arguments)
            answer = list(result) if verb == "names" else result, None
        except DshError as error:
            answer = None, (type(error), error.message, error.hint)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    _serve(open_backend(sys.argv[1]))
