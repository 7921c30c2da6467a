"""Drive an agent that serves JSON-RPC on its standard streams, as it does for an editor."""

import json
import subprocess
import threading
import uuid
from contextlib import contextmanager

from tests.conformance.processes import kill_tree

RPC_SECONDS = 300  # only a hang takes this long


def is_answer(message):
    return "method" not in message


@contextmanager
def json_rpc(world, *command):
    """Give `call(method, until, **params)`, which returns the result in the first message that `until` accepts."""
    process = world.spawn(command, stderr=subprocess.DEVNULL)
    watchdog = threading.Timer(RPC_SECONDS, kill_tree, [process.pid])
    watchdog.start()

    def call(method, until=is_answer, **params):
        request = {"jsonrpc": "2.0", "id": str(uuid.uuid4()), "method": method, "params": params}
        print(json.dumps(request), file=process.stdin, flush=True)
        for message in map(json.loads, process.stdout):
            assert "error" not in message, message
            if until(message):
                return message.get("result")
        raise AssertionError(f"{command[0]} ended before it answered {method}.")

    try:
        yield call
        process.communicate()
    finally:
        watchdog.cancel()
