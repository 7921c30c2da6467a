"""The restore form: an agent, a turn and a folder, and what a dry run says would be lost."""

from functools import partial
from typing import ClassVar

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Footer, Input, Static

from dsh_resume.errors import DshError
from dsh_resume.ops.registry import AdapterInfo
from dsh_resume.ops.restore import Restored, has_losses
from dsh_resume.ops.runtime import Runtime
from dsh_resume.term.notes import LABELS, gravest_first
from dsh_resume.term.text import one_line
from dsh_resume.term.wording import from_home
from dsh_resume.tui.choice import Choice
from dsh_resume.tui.jobs import Lane
from dsh_resume.tui.widgets import BRIGHT, DIM, GREEN, RED, YELLOW, CommandLine, Field, Picker, failure

_COLOURS = {"loss": RED, "warning": YELLOW, "info": DIM}


class RestoreScreen(ModalScreen[None]):
    """Enter ends the browser with the choice, but only once its losses are on the screen."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "confirm", "Run this command", key_display="enter"),
        Binding("up", "app.focus_previous", "Field", key_display="↑↓"),
        Binding("down", "app.focus_next", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("escape", "dismiss", "Back"),
    ]

    def __init__(self, choice: Choice) -> None:
        super().__init__()
        self._start = choice
        self._tried: Choice | None = None  # The one whose losses are shown.
        self._agents: list[AdapterInfo] = []
        self._launch = Picker(["Start the agent", "Only write the session"], 0, name="launch")
        self._launch_was_picked = False
        self._lane = Lane(self, self._failed)

    @property
    def busy(self) -> bool:
        return self._lane.busy

    def compose(self) -> ComposeResult:
        entry, turn = self._start.entry, self._start.turn
        folder = one_line(from_home(entry.cwd or ""))
        with Vertical(id="form"):
            yield Static(Text.assemble("Continue  ", (one_line(entry.title[:400]), f"bold {BRIGHT}")), id="heading")
            yield Horizontal(Static("In"), classes="field", id="agents")
            turns = Field(str(turn or ""), "the last", restrict=r"-?[0-9]{0,9}", compact=True, id="turn")
            yield Horizontal(Static("After turn"), turns, classes="field")
            yield Horizontal(Static("Folder"), Field("", folder, compact=True, id="folder"), classes="field")
            yield Horizontal(Static("Then"), self._launch, classes="field")
            yield VerticalScroll(Static(id="losses"), can_focus=False)
            yield CommandLine()
        yield Footer()

    def on_mount(self) -> None:
        self._lane.start(_writers, self._offer)

    def on_unmount(self) -> None:
        self._lane.cancel()

    def _offer(self, agents: list[AdapterInfo]) -> None:
        self._agents, names = agents, [each.name for each in agents]
        own = names.index(self._start.agent) if self._start.agent in names else 0
        picker = Picker([each.title for each in agents], own, name="agent")
        self.query_one("#agents").mount(picker)
        picker.focus()
        self._try()

    @property
    def _agent(self) -> AdapterInfo:
        return self._agents[self.query_one("#agent", Picker).index]

    @property
    def _choice(self) -> Choice:
        turn, cwd = (self.query_one(name, Input).value.strip() for name in ("#turn", "#folder"))
        number = int(turn) if turn.lstrip("-") else None
        return self._start._replace(agent=self._agent.name, turn=number, cwd=cwd, launch=self._launch.index == 0)

    def on_picker_changed(self, event: Picker.Changed) -> None:
        if event.picker is not self._launch:
            self._try()
        elif self._agents:
            self._launch_was_picked = True
            self.query_one(CommandLine).show(self._choice.command())

    def on_input_changed(self) -> None:
        if self._agents:
            self._try()

    def _try(self) -> None:
        if not self._launch_was_picked:
            self._launch.index = 0 if self._agent.program else 1
            self._launch.refresh()
        self._tried, choice = None, self._choice._replace(launch=False)
        self.query_one(CommandLine).show(self._choice.command())
        self.query_one("#losses", Static).update(Text("Finding out what would be lost…", DIM))
        self._lane.start(partial(choice.restore, dry_run=True), partial(self._report, choice))

    def _report(self, choice: Choice, restored: Restored) -> None:
        self._tried = choice
        notes = Table.grid(padding=(0, 2, 0, 0))
        notes.add_column(min_width=5)
        notes.add_column(overflow="fold")
        if not has_losses(restored.notes):
            notes.add_row(Text("kept", GREEN), Text("Nothing of the conversation is lost.", BRIGHT))
        for note in gravest_first(restored.notes):
            label = Text(LABELS[note.level][0], _COLOURS[note.level])
            notes.add_row(label, Text(one_line(note.message), BRIGHT if note.level == "loss" else ""))
        self.query_one("#losses", Static).update(notes)

    def _failed(self, error: DshError) -> None:
        self.query_one("#losses", Static).update(failure(error))

    def action_page(self, pages: int) -> None:
        notes = self.query_one(VerticalScroll)
        notes.scroll_relative(y=pages * notes.size.height, animate=False)

    def action_confirm(self) -> None:
        if self._tried and self._tried == self._choice._replace(launch=False):
            self.app.exit(self._choice)
        else:
            self.app.bell()


def _writers(runtime: Runtime) -> list[AdapterInfo]:
    if writers := [each for each in runtime.adapters.describe() if each.enabled and "write" in each.capabilities]:
        return writers
    raise DshError("No enabled adapter can write a session.", hint=f"Enable one in {runtime.folders.config_file}.")
