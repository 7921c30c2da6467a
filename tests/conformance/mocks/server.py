"""One HTTP server that speaks all four protocols, keeps what it receives and answers from a script."""

import json
import re
import socket
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import ModuleType

from tests.conformance.mocks import anthropic, chat, gemini, responses
from tests.conformance.mocks.common import Reply
from tests.conformance.request import Request

ROUTES = {"/v1/messages": anthropic, "/v1/responses": responses, "/v1/chat/completions": chat}
GEMINI_ROUTE = re.compile(r"/v1\w*/models/([^:]+):(generateContent|streamGenerateContent)\b")
DEFAULT_REPLY = Reply("The mock model has nothing to add.")
TOKENS_PER_IMAGE = 1000


def read_request(protocol: ModuleType, body: dict) -> Request:
    """Validate and translate a request. One too malformed to walk is invalid, as it is for a provider."""
    try:
        return Request(protocol.items(body), protocol.tools(body), body, protocol.problems(body))
    except (AttributeError, KeyError, TypeError) as error:
        return Request([], {}, body, [f"the request is malformed: {error!r}"])


def count_tokens(request: Request) -> int:
    """Four bytes of JSON to a token, and a flat price for an image."""
    size = len(json.dumps(request.body, ensure_ascii=False).encode(errors="replace"))
    images = request.images
    return (size - sum(len(image.data) for image in images) * 4 // 3) // 4 + TOKENS_PER_IMAGE * len(images)


class MockModel:
    """Serves on `listener` until closed. An invalid request gets a 400, and never uses up a scripted reply."""

    def __init__(self, listener: socket.socket) -> None:
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.window: int | None = None  # in tokens; a longer request is refused in the provider's own way
        self.aside = DEFAULT_REPLY  # the answer to a request for a title or a summary
        self.requests: list[Request] = []
        self.pending: deque[Reply] = deque()
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(listener.getsockname(), _Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket, self._server.model = listener, self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def script(self, replies: Iterable[Reply]) -> None:
        """Give these replies in order, then the default. An HTTP error at the end stays, so retries meet it too."""
        with self._lock:
            self.pending = deque(replies)

    def answer(self, protocol: ModuleType, body: dict) -> tuple[int, dict | list]:
        """Return a status with a JSON object, or with a list of events to stream."""
        request = read_request(protocol, body)
        tokens = count_tokens(request)
        too_long = self.window is not None and tokens > self.window
        if too_long:
            request.problems.append(f"{tokens} tokens do not fit the window of {self.window}")
        with self._lock:
            self.requests.append(request)
            if too_long:
                failure = protocol.overflow(tokens, self.window)
                return 200 if isinstance(failure, list) else 400, failure
            if request.problems:
                return 400, protocol.error(400, request.problems[0])
            reply = self._next_reply(request)
        if reply.status != 200:
            failure = protocol.error(reply.status, reply.text)
            if reply.error_type:
                failure["error"] |= {"type": reply.error_type, "code": reply.error_type}
            return reply.status, failure
        if protocol in (chat, gemini) and not body.get("stream"):
            return 200, protocol.completion(body, reply, reply.tokens or tokens)
        return 200, list(protocol.events(body, reply, reply.tokens or tokens))

    def _next_reply(self, request: Request) -> Reply:
        if is_aside(request) or responses.asks_for_compaction(request.body):
            return self.aside
        if not self.pending:
            return DEFAULT_REPLY
        if len(self.pending) == 1 and self.pending[0].status != 200:
            return self.pending[0]
        return self.pending.popleft()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def is_aside(request: Request) -> bool:
    """Agents ask for titles and the like beside the conversation: without tools, or for a JSON answer."""
    return not request.tools or bool((request.body.get("text") or {}).get("format"))


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args: object) -> None:
        """Keep the test's output clean."""

    def do_GET(self) -> None:
        self._send(404, {"error": {"message": f"no route for {self.path}"}})

    def do_POST(self) -> None:
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        protocol = ROUTES.get(self.path.partition("?")[0])
        if route := GEMINI_ROUTE.match(self.path):
            body = json.loads(data) | {"model": route[1], "stream": route[2].startswith("stream")}
            self._send(*self.server.model.answer(gemini, body))
        elif protocol is None:
            self.do_GET()
        else:
            self._send(*self.server.model.answer(protocol, json.loads(data)))

    def _send(self, status: int, answer: dict | list) -> None:
        streamed = isinstance(answer, list)
        data = ("".join(map(_frame, answer)) if streamed else json.dumps(answer)).encode()
        with suppress(ConnectionError):  # the agent was stopped meanwhile
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)


def _frame(event: dict | str) -> str:
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
