"""What a test can ask of any agent, and the little that a driver must supply."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tests.conformance.mocks import Reply
from tests.conformance.mocks.server import is_aside
from tests.conformance.processes import describe, kill_tree, wait_until
from tests.conformance.request import Call, Request
from tests.conformance.terminal import Terminal

if TYPE_CHECKING:
    from tests.conformance.world import World


@dataclass(frozen=True)
class Recording:
    id: str
    path: Path


ALL_DRIVERS: dict[str, type["Agent"]] = {}


class Agent(ABC):
    name: ClassVar[str]  # also the name of its adapter
    key: ClassVar[str]  # for `world.agent`: its name, unless it is a second driver for one adapter
    command: ClassVar[str]
    version: ClassVar[str]
    session_files: ClassVar[tuple[str, ...]]  # globs under the home: all that it takes to move sessions by hand
    ready: ClassVar[str]  # on the screen once the TUI takes a prompt
    injects: ClassVar[tuple[str, ...]] = ()  # text that this agent, and no other, adds to a conversation
    explains: ClassVar[tuple[str, ...]] = ()  # what others inject, and its own system prompt or tools speak of
    fillers: ClassVar[tuple[str, ...]] = ()  # the lines that it puts around a summary, or between two user messages
    marks_open_sessions: ClassVar[bool] = True  # with a lock or a pid file; if not, liveness can be unknown
    shares_one_file: ClassVar[bool] = False  # among a project's sessions, so that no one of them is seen to be open
    call_labels: ClassVar[tuple[str, ...]] = ()  # all that shows of the marked calls, if the TUI hides their details
    picker_command: ClassVar[str] = "/resume"  # lists the sessions inside the TUI
    window: ClassVar[int]  # in tokens, of the model that it is configured for
    rewinds: ClassVar[bool] = True
    summarises_aside: ClassVar[bool] = True  # if not, its request for a summary takes a reply from the script
    starts_slowly: ClassVar[bool] = False  # so that its run from a neighbour and its round trip are `thorough`
    sends_thinking: ClassVar[bool] = True  # that of earlier responses
    sends_own_tool_images: ClassVar[bool] = True  # those that its own tools returned
    sees_images = True  # if not, the agent keeps images in the session but out of the request

    def __init_subclass__(cls) -> None:
        if key := vars(cls).get("key") or vars(cls).get("name"):
            cls.key = key
            assert ALL_DRIVERS.setdefault(key, cls) is cls, f"Two drivers are called {key}."

    def __init__(self, world: "World") -> None:
        self.world = world

    def record(
        self, prompt: str, script: Sequence[Reply] = (), *, image: Path | None = None, title: str | None = None
    ) -> Recording:
        """Make a new session of one turn, in which the model answers from `script` and the tools really run."""
        self.world.model.script(script)
        start = len(self.world.model.requests)
        session_id, done = self._begin(prompt, image, title)
        self._check_turn(start, done)
        return Recording(session_id, self.path(session_id))

    def say(self, prompt: str, session_id: str, script: Sequence[Reply] = ()) -> None:
        """Add a turn to a session. Unlike `resume`, this fails if the model refuses a request."""
        self.world.model.script(script)
        start = len(self.world.model.requests)
        self._check_turn(start, self._continue(session_id, prompt))

    def say_instead(self, prompt: str, session_id: str, script: Sequence[Reply] = ()) -> None:
        """Rewind the last of two turns, and add this one."""
        self.world.model.script(script)
        start = len(self.world.model.requests)
        self._check_turn(start, self._redo(session_id, prompt))

    def say_until(self, prompt: str, session_id: str, script: Sequence[Reply], reached: Callable[[], object]) -> None:
        """Begin a turn, and kill the agent in the middle of it."""
        self.world.model.script(script)
        with ThreadPoolExecutor(1) as pool:
            turn = pool.submit(self._continue, session_id, prompt)
            wait_until(lambda: reached() or turn.done(), lambda: "The turn never got that far.")
            assert not turn.done(), describe(turn.result())
            kill_tree(self.world.processes[-1].pid)

    def resume(self, session_id: str, prompt: str = "Please go on.") -> Request:
        """Add a turn and return its first request, valid or not: what follows may be the agent's own repair."""
        self.world.model.script([])
        start = len(self.world.model.requests)
        done = self._continue(session_id, prompt)
        request = self._first_request(start, prompt)
        assert request, f"The prompt never reached the model. {describe(done)}"
        return request

    def tui(self, session_id: str | None = None) -> Terminal:
        """Open a session, or a new one."""
        return Terminal(self.world, self._tui_command(session_id) if session_id else [self.command])

    def stored(self, session_id: str) -> object:
        """A value that changes if anything touches the session."""
        path = self.path(session_id)
        return path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_mode

    def delete(self, session_id: str) -> None:
        self.path(session_id).unlink()

    def damage(self, session_id: str, old: bytes, new: bytes) -> None:
        """Replace a text in a stored session by a shorter one."""
        path = self.path(session_id)
        path.write_bytes(path.read_bytes().replace(old, new))

    def ask(self, terminal: Terminal, prompt: str, script: Sequence[Reply] = ()) -> Request:
        """Enter a prompt in a TUI, and return its first request."""
        terminal.wait_for(self.ready)
        self.world.model.script(script)
        start = len(self.world.model.requests)
        terminal.submit(prompt)
        sent = self.world.model.requests
        wait_until(lambda: not all(map(is_aside, sent[start:])), lambda: f"Nothing was sent:\n{terminal.screen()}")
        request = self._first_request(start, prompt)
        assert request, f"The prompt never reached the model:\n{terminal.screen()}"
        return request

    def _first_request(self, start: int, prompt: str) -> Request | None:
        sent = self.world.model.requests[start:]
        candidates = sorted((request for request in sent if request.mentions(prompt)), key=is_aside)
        refused = sum(bool(request.problems) for request in sent)
        return replace(candidates[0], refused=refused) if candidates else None

    def _check_turn(self, start: int, done: subprocess.CompletedProcess) -> None:
        """Agents exit 0 on failure, so look at what the model saw."""
        sent = self.world.model.requests[start:]
        assert sent, f"Nothing reached the model. {describe(done)}"
        problems = [problem for request in sent for problem in request.problems]
        assert not problems, f"The model refused a request: {problems}"
        unused = [reply for reply in self.world.model.pending if reply.status == 200]
        assert not unused, f"The turn ended before {unused}. {describe(done)}"

    def show_calls(self, terminal: Terminal) -> None:  # noqa: B027 - most agents fold nothing away
        """Unfold earlier tool calls in a TUI that shows a session, or fold them again."""

    def _redo(self, session_id: str, prompt: str) -> subprocess.CompletedProcess:
        """Run a turn in place of the last, if the agent `rewinds`."""
        raise NotImplementedError

    @classmethod
    @abstractmethod
    def install(cls) -> dict[str, Path]:
        """Return the programs to put on PATH, by name, or raise `Unavailable`."""

    @abstractmethod
    def configure(self) -> None:
        """Point the agent at the mock model, with no telemetry, update check or first-run question."""

    @abstractmethod
    def path(self, session_id: str) -> Path:
        """The file that holds a session."""

    @abstractmethod
    def run(self, command: str) -> Call:
        """The call with which this agent's model runs a shell command."""

    @abstractmethod
    def write(self, name: str, content: str) -> Call:
        """The call that creates a file in the project."""

    @abstractmethod
    def view(self, name: str) -> Call:
        """The call that looks at an image in the project."""

    @abstractmethod
    def chores(self) -> dict[str, Call]:
        """By kind, a call for each further tool that it offers: see `scenarios.CHORES` for what each must do."""

    @abstractmethod
    def _begin(self, prompt: str, image: Path | None, title: str | None) -> tuple[str, subprocess.CompletedProcess]:
        """Run the first turn of a session without a terminal, and return its id."""

    @abstractmethod
    def _continue(self, session_id: str, prompt: str) -> subprocess.CompletedProcess:
        """Run one more turn without a terminal."""

    @abstractmethod
    def _tui_command(self, session_id: str) -> list[str]: ...

    @abstractmethod
    def picker(self) -> Terminal:
        """Open the list of the project's sessions."""
