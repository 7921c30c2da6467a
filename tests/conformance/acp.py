"""A client of the Agent Client Protocol, over which one start of an agent serves many turns."""

import base64
import json
import subprocess
import threading
from contextlib import contextmanager
from itertools import count

from tests.conformance.processes import kill_tree

ACP_SECONDS = 240  # only a hang takes this long


@contextmanager
def acp_session(world, *command, session=None):
    """Start an agent, and yield the client of this session, or of a new one."""
    process = world.spawn(command, stderr=subprocess.DEVNULL)
    watchdog = threading.Timer(ACP_SECONDS, kill_tree, [process.pid])
    watchdog.start()
    try:
        yield Client(process, world, session)
        process.communicate()
    finally:
        watchdog.cancel()


class Client:
    def __init__(self, process, world, session):
        self._process, self._model, self._numbers = process, world.model, count(1)
        self.call("initialize", protocolVersion=1, clientCapabilities={})
        where = {"cwd": str(world.project), "mcpServers": []}
        self.session = session or self.call("session/new", **where)["sessionId"]
        if session:
            self.call("session/load", sessionId=session, **where)

    def call(self, method, **params):
        number = next(self._numbers)
        self._send({"id": number, "method": method, "params": params})
        for message in (json.loads(line) for line in self._process.stdout if line.startswith("{")):
            if "method" in message and "id" in message:
                self._send({"id": message["id"], "error": {"code": -32601, "message": "Method not found"}})
            elif message.get("id") == number:
                assert "result" in message, message
                return message["result"]
        raise AssertionError(f"The agent ended during {method}.")

    def prompt(self, text, image=None):
        blocks = [{"type": "text", "text": text}]
        if image:
            blocks.append({"type": "image", "mimeType": "image/png", "data": base64.b64encode(image).decode()})
        self.call("session/prompt", sessionId=self.session, prompt=blocks)

    def turn(self, text, *script):
        self._model.script(script)
        self.prompt(text)
        assert not self._model.pending, f"The turn ended before {self._model.pending}."

    def _send(self, message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._process.stdin, flush=True)
