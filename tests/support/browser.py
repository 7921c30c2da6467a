"""The `browser` fixture: a local file in headless Chromium, driven over its DevTools pipe. It resolves no host."""

import base64
import json
import os
import select
import shutil
import subprocess
from pathlib import Path

import pytest

# Found now: the `dsh` fixture replaces PATH.
_CHROMIUM, _PATH = shutil.which("chromium") or shutil.which("chromium-browser"), os.environ.get("PATH", os.defpath)
_FLAGS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--hide-scrollbars", "--disable-dev-shm-usage"),
    *("--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-pipe"),
)
_PATIENCE = 60


class Browser:
    """One tab. `requests` and `problems` are those since the last `open`."""

    def __init__(self, home):
        flags = [
            *_FLAGS,
            f"--user-data-dir={home / 'profile'}",
            *(["--no-sandbox"] if os.name == "posix" and os.geteuid() == 0 else []),
        ]
        command = ["/bin/sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", _CHROMIUM, *flags, "about:blank"]
        self._log = home / "chromium.log"
        with self._log.open("wb") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen(command, env={"HOME": str(home), "PATH": _PATH}, **streams)
        self._unread, self._events, self._sent, self._tab, self._url = b"", [], 0, {}, None
        target = self.send("Target.createTarget", url="about:blank")
        self._tab = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log"):
            self.send(f"{domain}.enable")

    def open(self, path, *, dark=False, width=1200, height=900, media="screen"):
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.send("Emulation.setEmulatedMedia", media=media, features=[scheme])
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self._events.clear()
        self._url = Path(path).absolute().as_uri()
        went = self.send("Page.navigate", url=self._url)
        assert "errorText" not in went, went
        while not self._seen("Page.loadEventFired"):
            self._events.append(self._receive())
        return self

    def js(self, expression):
        """The value of a JavaScript expression. The page's own policy does not bind it."""
        done = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in done, done
        return done["result"].get("value")

    def each(self, selector, value="e.textContent"):
        """An expression of `e`, for each element that matches."""
        return self.js(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {value})")

    def click(self, selector):
        """With the mouse, so it misses what is hidden or covered."""
        middle = "(e.scrollIntoView({block: 'nearest'}), (r => [r.x + r.width / 2, r.y + r.height / 2])"
        x, y = self.js(f"(e => {middle}(e.getBoundingClientRect())))(document.querySelector({json.dumps(selector)}))")
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def screenshot(self, path):
        """A PNG of the window."""
        Path(path).write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))

    @property
    def requests(self):
        """What the page tried to load, blocked or not, beside itself and `data:` URLs."""
        urls = (event["request"]["url"] for event in self._seen("Network.requestWillBeSent"))
        return [url for url in urls if url != self._url and not url.startswith("data:")]

    @property
    def problems(self):
        """Errors on the console, such as what the page's policy refused."""
        return [event["entry"]["text"] for event in self._seen("Log.entryAdded") if event["entry"]["level"] == "error"]

    def send(self, method, **params):
        """Any command of the DevTools protocol."""
        self._sent += 1
        message = {"id": self._sent, "method": method, "params": params, **self._tab}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._receive()).get("id") != self._sent:
            self._events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def close(self):
        """Chromium ends when its pipe does."""
        try:
            self._process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _seen(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _receive(self):
        pipe = self._process.stdout
        while b"\0" not in self._unread:
            chunk = select.select([pipe], [], [], _PATIENCE)[0] and os.read(pipe.fileno(), 1 << 20)
            assert chunk, f"Chromium does not answer:\n{self._log.read_text()[-2000:]}"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    """`browser.open(path, dark=True).each("h1")`. One Chromium serves all tests of a process."""
    if not _CHROMIUM:
        in_ci = os.environ.get("CI", "").lower() in ("true", "1")
        (pytest.fail if in_ci else pytest.skip)("`chromium` is not on PATH")
    started = Browser(tmp_path_factory.mktemp("chromium"))
    yield started
    started.close()
