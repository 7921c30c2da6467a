"""Shows the restore form: an agent, a turn and a folder, and what a dry run says would be lost."""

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
from dsh_resume.ops.restore import Restored, is_whole
from dsh_resume.ops.runtime import Runtime
from dsh_resume.term.notes import LABELS, by_severity
from dsh_resume.term.text import one_line
from dsh_resume.term.wording import from_home
from dsh_resume.tui.choice import Choice
from dsh_resume.tui.jobs import JobRunner
from dsh_resume.tui.widgets import BRIGHT, DIM, GREEN, RED, YELLOW, CommandLine, Field, Picker, error_text

_COLOURS = {"loss": RED, "warning": YELLOW, "info": DIM}

_LAUNCH, _ONLY_WRITE = 0, 1  # The positions of the two labels in the last field.


class RestoreScreen(ModalScreen[None]):
    """Asks how to restore. Enter ends the browser with the choice, but only once its losses are on the screen."""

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
        self._initial = choice
        self._previewed: Choice | None = None  # The choice whose losses are shown.
        self._agents: list[AdapterInfo] = []
        self._launch = Picker(["Start the agent", "Only write the session"], _LAUNCH, name="launch")
        self._launch_was_picked = False
        self._jobs = JobRunner(self, self._show_error)

    @property
    def busy(self) -> bool:
        return self._jobs.busy

    def compose(self) -> ComposeResult:
        entry, turn = self._initial.entry, self._initial.turn
        folder = one_line(from_home(entry.cwd or ""))
        with Vertical(id="form"):
            yield Static(Text.assemble("Continue  ", (one_line(entry.title[:400]), f"bold {BRIGHT}")), id="heading")
            yield Horizontal(Static("In"), classes="field", id="agents")
            turn_field = Field(str(turn or ""), "the last", restrict=r"-?[0-9]{0,9}", compact=True, id="turn")
            yield Horizontal(Static("After turn"), turn_field, classes="field")
            yield Horizontal(Static("Folder"), Field("", folder, compact=True, id="folder"), classes="field")
            yield Horizontal(Static("Then"), self._launch, classes="field")
            yield VerticalScroll(Static(id="losses"), can_focus=False)
            yield CommandLine()
        yield Footer()

    def on_mount(self) -> None:
        self._jobs.start(_writers, self._show_agents)

    def on_unmount(self) -> None:
        self._jobs.cancel()

    def _show_agents(self, agents: list[AdapterInfo]) -> None:
        """Offer the session's own agent first, and then those that are installed."""
        self._agents = sorted(agents, key=lambda agent: (agent.name != self._initial.agent, not agent.program))
        picker = Picker([agent.title for agent in self._agents], 0, name="agent")
        self.query_one("#agents").mount(picker)
        picker.focus()
        self._start_dry_run()

    @property
    def _agent(self) -> AdapterInfo:
        return self._agents[self.query_one("#agent", Picker).index]

    @property
    def _choice(self) -> Choice:
        turn, cwd = (self.query_one(name, Input).value.strip() for name in ("#turn", "#folder"))
        number = int(turn) if turn.lstrip("-") else None
        return self._initial._replace(
            agent=self._agent.name, turn=number, cwd=cwd, launch=self._launch.index == _LAUNCH
        )

    def on_picker_changed(self, event: Picker.Changed) -> None:
        if event.picker is not self._launch:
            self._start_dry_run()
        elif self._agents:
            self._launch_was_picked = True
            self.query_one(CommandLine).show(self._choice.command())

    def on_input_changed(self) -> None:
        if self._agents:
            self._start_dry_run()

    def _start_dry_run(self) -> None:
        """Start a dry run of the choice that the form now holds."""
        if not self._launch_was_picked:
            self._launch.index = _LAUNCH if self._agent.program else _ONLY_WRITE
            self._launch.refresh()
        self._previewed = None
        choice = self._choice._replace(launch=False)
        self.query_one(CommandLine).show(self._choice.command())
        self.query_one("#losses", Static).update(Text("Finding out what would be lost…", DIM))
        self._jobs.start(partial(choice.restore, dry_run=True), partial(self._show_losses, choice))

    def _show_losses(self, choice: Choice, restored: Restored) -> None:
        self._previewed = choice
        notes = Table.grid(padding=(0, 2, 0, 0))
        notes.add_column(min_width=5)
        notes.add_column(overflow="fold")
        if is_whole(restored.notes):
            notes.add_row(Text("kept", GREEN), Text("Nothing of the conversation is lost.", BRIGHT))
        for note in by_severity(restored.notes):
            label = Text(LABELS[note.level].text, _COLOURS[note.level])
            notes.add_row(label, Text(one_line(note.message), BRIGHT if note.level == "loss" else ""))
        self.query_one("#losses", Static).update(notes)

    def _show_error(self, error: DshError) -> None:
        self.query_one("#losses", Static).update(error_text(error))

    def action_page(self, pages: int) -> None:
        notes = self.query_one(VerticalScroll)
        notes.scroll_relative(y=pages * notes.size.height, animate=False)

    def action_confirm(self) -> None:
        if self._previewed and self._previewed == self._choice._replace(launch=False):
            self.app.exit(self._choice)
        else:
            self.app.bell()


def _writers(runtime: Runtime) -> list[AdapterInfo]:
    """Return the enabled adapters that can write a session."""
    writers = [info for info in runtime.adapters.describe() if info.enabled and "write" in info.capabilities]
    if not writers:
        raise DshError("No enabled adapter can write a session.", hint=f"Enable one in {runtime.folders.config_file}.")
    return writers
