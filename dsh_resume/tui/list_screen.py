"""Shows the first screen, which lists the conversations, and filters them as the user types."""

from datetime import UTC, datetime
from functools import partial
from pathlib import PureWindowsPath
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widgets import Footer, Input, Static

from dsh_resume.errors import DshError
from dsh_resume.ops.find import Hit, Wanted, find_hits, update_in_stages
from dsh_resume.ops.refs import SnapshotInfo
from dsh_resume.system.shell import command_line, with_own_command
from dsh_resume.term.wording import SHORT_ID, SHORT_SESSION_ID, counted, local_time
from dsh_resume.tui.choice import Choice, Resume
from dsh_resume.tui.jobs import JobRunner
from dsh_resume.tui.listing import Entry, ListedConversation, Row, Stage, list_in_stages, rows_of
from dsh_resume.tui.preview import Preview
from dsh_resume.tui.read_screen import ReadScreen
from dsh_resume.tui.restore_screen import RestoreScreen
from dsh_resume.tui.widgets import (
    BLUE,
    BRIGHT,
    CYAN,
    DIM,
    GREEN,
    PURPLE,
    YELLOW,
    CommandLine,
    Field,
    Rows,
    cell,
    error_text,
)

_MOST_HITS = 100

_SHORTEST_QUERY = 2  # One letter is in nearly every text.

_ROUGH_DELAY = 0.2  # seconds

_WIDE = 100
"""From this many cells on, the list shows whole dates."""

_NO_CONVERSATIONS = "No conversations yet.\n`dsh adapters` shows where sessions are looked for."


class _Cell(NamedTuple):
    """The text of a column. Its leading spaces stay, and it is cut so that `remark` shows."""

    text: str = ""
    style: str = ""
    remark: str = ""

    def drawn(self, width: int) -> Text:
        indent = " " * (len(self.text) - len(self.text.lstrip(" ")))
        remark = f" {self.remark}" if self.remark else ""
        return Text.assemble(indent, cell(self.text, width - len(indent + remark), self.style), (remark, YELLOW))


class ListScreen(Screen[None], inherit_bindings=False):
    """Lists the conversations that match the search field, and resumes one, or opens it to read or to restore."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "resume", "Resume", key_display="enter"),
        Binding("ctrl+o", "read", "Read"),
        Binding("ctrl+r", "restore", "Restore"),
        Binding("tab", "expand", "Sessions"),
        Binding("f5", "reload", "Reload"),
        Binding("escape", "leave", "Quit"),
        Binding("up", "step(-1)", show=False),
        Binding("down", "step(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._conversations: list[ListedConversation] | None = None
        self._newest: Stage | None = None  # It is ahead of `_conversations` while it is held back.
        self._is_complete = False
        self._rows: list[Row] = []
        self._words: list[str] = []
        self._hits: list[Hit] = []
        self._expanded: set[tuple[object, ...]] = set()
        self._list = Rows(self._draw, name="sessions", focusable=False)
        self._preview = Preview()
        self._listing = JobRunner(self, lambda error: self._show_message(error_text(error)))
        self._indexing = JobRunner(self, self._search_failed)
        self._searching = JobRunner(self, self._search_failed)
        self._search_error: DshError | None = None
        self._is_index_wanted, self._lacks_output = True, False

    @property
    def busy(self) -> bool:
        return self._listing.busy or self._indexing.busy or self._searching.busy or self._preview.busy

    def compose(self) -> ComposeResult:
        with Horizontal(classes="bar"):
            yield Static("dsh", classes="badge")
            yield Field(placeholder="Type to search titles and text", compact=True, select_on_focus=False)
            yield Static(id="count")
        yield Static(id="columns")
        yield Static("Looking for conversations…", id="message")
        yield self._list
        yield self._preview
        yield Static(id="caveat")
        yield CommandLine()
        yield Footer()

    def on_mount(self) -> None:
        self.action_reload()
        self._show_details()

    def on_unmount(self) -> None:
        for jobs in (self._listing, self._indexing, self._searching):  # Or they would run on beside the agent.
            jobs.cancel()

    def action_reload(self) -> None:
        self._is_index_wanted = True
        self._listing.start_stages(list_in_stages, self._staged, self._listed)

    def _staged(self, stage: Stage) -> None:
        """Show a stage, unless a whole list is on the screen. A rough one waits a moment for the next to replace it."""
        self._newest = stage
        if stage.is_rough:
            self.set_timer(_ROUGH_DELAY, partial(self._show_stage, stage))
        else:
            self._show_stage(stage)

    def _show_stage(self, stage: Stage) -> None:
        if stage is self._newest and not self._is_complete:
            self._conversations = stage.conversations
            self._search()

    def _listed(self) -> None:
        self._conversations, self._is_complete = self._newest.conversations if self._newest else [], True
        self._preview.forget()
        self._search()

    def on_input_changed(self, event: Input.Changed) -> None:
        if (words := _split_words(event.value)) != self._words:
            self._words, self._hits = words, []
            self._list.reset(0)
            self._search()

    def _search(self) -> None:
        """Search the text for the words. The index is brought up to date when they are first typed."""
        self._searching.cancel()
        if len("".join(self._words)) >= _SHORTEST_QUERY:
            if self._is_index_wanted and not self._indexing.busy:
                self._is_index_wanted = False
                self._indexing.start_stages(update_in_stages, self._indexed, self._search)
            wanted = Wanted(" ".join(self._words), limit=_MOST_HITS)
            self._searching.start(lambda runtime: find_hits(runtime, wanted, update=False)[0], self._found)
        self._fill()

    def _indexed(self, is_complete: bool) -> None:
        self._lacks_output = not is_complete
        self._search()

    def _found(self, hits: list[Hit]) -> None:
        self._hits, self._search_error = hits, None
        self._fill()

    def _search_failed(self, error: DshError) -> None:
        self._search_error = error
        self._fill()

    @property
    def _row(self) -> Row | None:
        return self._rows[self._list.cursor] if self._list.count else None

    def _fill(self) -> None:
        """Rebuild the list from the conversations, the words and the hits. A cursor at the top stays there."""
        if self._conversations is None:
            return
        previous = self._row if self._list.cursor else None
        self._rows = list(rows_of(self._conversations, self._words, self._hits, self._expanded))
        self._list.reset(len(self._rows), _cursor_for(previous, self._rows))
        if self._rows:
            self._show_message(None)
        elif not self._is_complete:
            self._show_message(Text("Looking for conversations…"))
        elif not self._conversations:
            self._show_message(Text(with_own_command(_NO_CONVERSATIONS)))
        else:
            is_searching = self._indexing.busy or self._searching.busy
            self._show_message(Text("Searching…" if is_searching else "Nothing holds all these words."))
        self._show_count(len(self._conversations))
        self._show_details()

    def _show_count(self, total: int) -> None:
        count = counted(total, "conversation")
        if self._words:
            count = f"{sum(1 for row in self._rows if row.entry is None):,} of {count}"
        activities = {"reading… ": self._listing, "indexing… ": self._indexing, "searching… ": self._searching}
        activity = next((label for label, jobs in activities.items() if jobs.busy), "")
        self.query_one("#count", Static).update(Text.assemble((activity, YELLOW), count))

    def _show_message(self, message: Text | None) -> None:
        """Show a message instead of the list, or for `None` the list."""
        widget = self.query_one("#message", Static)
        widget.update(message or "")
        widget.display = message is not None
        self._list.display = self._preview.display = message is None

    def _show_details(self) -> None:
        """Show the preview of the row under the cursor, and the command that Enter runs."""
        row, caveat = self._row, self._caveat()
        self.query_one(CommandLine).show(Resume.of(row).command() if row else command_line(["dsh", "status", "--all"]))
        self._preview.show(row)
        self.query_one("#caveat", Static).update(caveat)
        self.query_one("#caveat").display = bool(caveat)

    def _caveat(self) -> Text:
        """Return a line that says what the search did not see, if anything."""
        if not self._words:
            return Text()
        if self._search_error:
            return error_text(self._search_error)
        if self._lacks_output:
            return Text("Titles, prompts and replies are searched. Tool output is still to come.", YELLOW)
        if len(self._hits) >= _MOST_HITS:
            return Text(f"Only the best {_MOST_HITS} matches in the text are listed: add a word.", YELLOW)
        return Text()

    def _draw(self, index: int, width: int) -> Text:
        row = self._rows[index]
        if row.entry is None:
            return _columns(_conversation_cells(row.conversation, width, expanded=row.key in self._expanded), width)
        if row.snapshot is None:
            return _columns(_session_cells(row.entry, width, expanded=row.key in self._expanded), width)
        return _columns(_snapshot_cells(row.entry, row.snapshot, width), width)

    def on_rows_resized(self) -> None:
        header = [_Cell(name, DIM) for name in ("  TITLE", "AGENT", "TURNS", "PROJECT", "LAST ACTIVE")]
        self.query_one("#columns", Static).update(_columns(header, self._list.line_width))

    def on_rows_moved(self) -> None:
        self._show_details()

    def on_rows_clicked(self) -> None:
        self.action_resume()

    def action_step(self, lines: int) -> None:
        self._list.action_step(lines)

    def action_page(self, pages: int) -> None:
        self._list.action_page(pages)

    def action_expand(self) -> None:
        """Show or hide the level below the row. A row that has none closes the one that it is in."""
        if row := self._row:
            is_leaf = row.entry is not None and (row.snapshot is not None or not row.entry.snapshots)
            self._expanded ^= {row.key[:-1] if is_leaf else row.key}
            if row.entry is None and len(row.conversation.entries) == 1:
                self._expanded.add(row._replace(entry=row.conversation.entries[0]).key)
            self._fill()

    def action_resume(self) -> None:
        if row := self._row:
            self.app.exit(Resume.of(row))

    def action_read(self) -> None:
        if (row := self._row) and (row.hit or self._is_one_state(row)):
            self.app.push_screen(ReadScreen(Choice.at_hit(row), row.hit.match.words if row.hit else []), self._returned)

    def action_restore(self) -> None:
        if (row := self._row) and self._is_one_state(row):
            self.app.push_screen(RestoreScreen(Choice.of(row)), self._returned)

    def _is_one_state(self, row: Row) -> bool:
        """Return whether the row stands for one state. If it has several heads, list them to choose from."""
        if row.entry is None and len(row.conversation.heads) > 1:
            self._expanded.add(row.key)
            self._fill()
            self._list.action_step(1)
            return False
        return True

    def _returned(self, _result: None) -> None:
        """Reload the list, since a dry run may have captured the session."""
        if not self._listing.busy:
            self.action_reload()

    def action_leave(self) -> None:
        field = self.query_one(Input)
        if field.value:
            field.clear()
        else:
            self.app.exit()


def _split_words(query: str) -> list[str]:
    """Split a query into words. Double quotes hold a phrase together, even before the closing one is typed."""
    words: list[str] = []
    for index, piece in enumerate(query.split('"')):
        is_quoted = index % 2 == 1
        words += [piece.strip()] if is_quoted else piece.split()
    return list(filter(None, words))


def _cursor_for(previous: Row | None, rows: list[Row]) -> int:
    """Return the index of the row that the cursor was on, else of the conversation that has its session, else 0."""
    if previous is None:
        return 0
    index_by_key = {row.key: index for index, row in enumerate(rows)}
    for length in range(len(previous.key), 0, -1):
        if previous.key[:length] in index_by_key:
            return index_by_key[previous.key[:length]]
    session = previous.conversation.entries[0].key
    holders = (at for at, row in enumerate(rows) if any(entry.key == session for entry in row.conversation.entries))
    return next(holders, 0)


def _conversation_cells(conversation: ListedConversation, width: int, *, expanded: bool) -> list[_Cell]:
    first, heads = conversation.entries[0], conversation.heads
    is_live = any(entry.live for entry in conversation.entries)
    remark = f"{len(heads)} heads" if len(heads) > 1 else "usage limit" if first.hit_limit else ""
    title = f"{'▾' if expanded else '▸'} {'● ' if is_live else ''}{conversation.title or 'Untitled'}"
    return [
        _Cell(title, GREEN if is_live else BRIGHT, remark),
        _Cell(first.key.adapter, BLUE),
        _Cell(_format_turns(first), DIM),
        # A Windows path splits at either kind of slash.
        _Cell(PureWindowsPath(first.cwd or "").name, CYAN if conversation.is_here else DIM),
        _Cell(_format_time(first.time, width), DIM),
    ]


def _session_cells(entry: Entry, width: int, *, expanded: bool) -> list[_Cell]:
    arrow = " " if not entry.snapshots else "▾" if expanded else "▸"
    name = f"  {arrow} {'● ' if entry.live else ''}session {entry.key.session_id[:SHORT_SESSION_ID]}"
    return [
        _Cell(name, GREEN if entry.live else "", "head" if entry.is_head else ""),
        _Cell(entry.key.adapter, BLUE),
        _Cell(_format_turns(entry), DIM),
        _Cell("in store" if entry.stored else "", DIM),
        _Cell(_format_time(entry.time, width), DIM),
    ]


def _snapshot_cells(entry: Entry, snapshot: SnapshotInfo, width: int) -> list[_Cell]:
    label = " ".join(filter(None, [snapshot.id[:SHORT_ID], snapshot.name]))
    connector = "└" if snapshot.id == entry.snapshots[-1].id else "├"
    return [
        _Cell(f"    {connector} {label}", PURPLE),
        _Cell(),
        _Cell(),
        _Cell(snapshot.trigger, DIM),
        _Cell(_format_time(snapshot.created, width), DIM),
    ]


def _format_turns(entry: Entry) -> str:
    return "" if entry.turns is None else f"{entry.turns:>5}"


def _format_time(time: datetime | None, width: int) -> str:
    """Format a time for the list. A narrow list leaves out the year if it is this one, and else the time of day."""
    text = local_time(time)
    if width >= _WIDE:
        return text
    this_year = local_time(datetime.now(UTC))[:5]
    return text.removeprefix(this_year) if text.startswith(this_year) else text.partition(" ")[0]


def _columns(cells: list[_Cell], width: int) -> Text:
    """Lay out the five cells of a row. The title gets the width that the others leave."""
    agent, time = (9, 16) if width >= _WIDE else (7, 11)
    project = min(max(width // 7, 8), 24)
    turns, gaps = 5, 8
    title = max(width - agent - project - time - turns - gaps, 16)
    widths = (title, agent, turns, project, time)
    return Text("  ").join(each.drawn(column) for each, column in zip(cells, widths, strict=True))
