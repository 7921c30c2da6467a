"""A program in a real terminal: tmux, on a socket of its own."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tests.conformance.install import Unavailable
from tests.conformance.processes import PATIENCE_SECONDS, kill_tree, wait_until

if TYPE_CHECKING:
    from tests.conformance.world import World

COLUMNS, ROWS = 160, 200  # tall, so that a short session fits without scrolling


class Terminal:
    """Runs `command` until closed. If the program ends, its last screen stays readable."""

    def __init__(
        self, world: "World", command: Sequence[str], cwd: Path | None = None, columns: int = COLUMNS, rows: int = ROWS
    ) -> None:
        tmux = shutil.which("tmux")
        if not tmux:
            raise Unavailable("tmux is not on PATH")
        self._world = world
        self._cleanup = world.cleanup.enter_context(ExitStack())
        # A socket's path has at most 103 bytes, which a test's own folder can exceed.
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dsh-tmux-"))
        self._client = [tmux, "-u", "-f", "/dev/null", "-S", f"{folder}/socket"]
        stay = ["set-option", "-g", "remain-on-exit", "on", ";"]
        size = ["-x", str(columns), "-y", str(rows)]
        start = ["new-session", "-d", "-P", "-F", "#{pid}", *size, "-c", str(cwd or world.project), "env", *command]
        server = int(self._tmux(*stay, *start, prefix=world.network.prefix))
        self._cleanup.callback(kill_tree, server)

    def _tmux(self, *args: str, prefix: Sequence[str] = ()) -> str:
        command = [*prefix, *self._client, *args]
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.run(command, env=self._world.env, check=True, timeout=PATIENCE_SECONDS, **options).stdout

    def screen(self) -> str:
        """The text on the screen and in the scrollback, without blank lines."""
        lines = self._tmux("capture-pane", "-p", "-J", "-S", "-").split("\n")
        return "\n".join(line.rstrip() for line in lines if line.strip())

    def picture(self) -> str:
        """The screen as it looks, with its blank lines and the escape codes of its colours."""
        return self._tmux("capture-pane", "-p", "-e")

    def wait_for(self, *texts: str, seconds: float = PATIENCE_SECONDS) -> str:
        """Return the first screen that shows all of `texts`."""

        def probe() -> str | None:
            ended = self._has_ended()
            screen = self.screen()
            if all(text in screen for text in texts):
                return screen
            assert not ended, f"The program ended. {complaint()}"
            return None

        def complaint() -> str:
            screen = self.screen()
            return f"The screen lacks {[text for text in texts if text not in screen]}:\n{screen}"

        return wait_until(probe, complaint, seconds)

    def wait_for_end(self) -> None:
        wait_until(self._has_ended, lambda: f"The program still runs:\n{self.screen()}")

    def _has_ended(self) -> bool:
        return self._tmux("display-message", "-p", "#{pane_dead}").strip() == "1"

    def press(self, *keys: str) -> None:
        """Press keys by their tmux names, such as `Enter` and `C-t`."""
        self._tmux("send-keys", *keys)

    def submit(self, line: str) -> None:
        """Paste a line, and press Enter once it shows. Typed at this speed, the Enter would count as pasted text."""
        self._tmux("set-buffer", "--", line, ";", "paste-buffer", "-p")
        self.wait_for(line)
        self.press("Enter")

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
