"""Shows the first screen, which lists every session and snapshot, and filters them as the user types."""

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
from dsh_resume.ops.refs import SnapshotInfo
from dsh_resume.ops.search import Query, SearchHit, find_hits
from dsh_resume.system.shell import command_line
from dsh_resume.term.text import one_line
from dsh_resume.term.wording import SHORT_ID, counted, from_home, local_time
from dsh_resume.tui.choice import Choice, Entry, Row, SessionKey, list_entries, rows_of
from dsh_resume.tui.jobs import JobRunner
from dsh_resume.tui.read_screen import ReadScreen
from dsh_resume.tui.restore_screen import RestoreScreen
from dsh_resume.tui.widgets import BLUE, BRIGHT, DIM, GREEN, PURPLE, YELLOW, CommandLine, Field, Rows, cell, error_text

_MOST_HITS = 1000

_SHORTEST_QUERY = 2  # One letter is in nearly every text.

_CHARACTERS_BEFORE_MATCH = 24

_WIDE = 100
"""From this many cells on, the list shows whole dates."""

_NO_SESSIONS = "No sessions and no snapshots yet.\n`dsh adapters` shows where sessions are looked for."


class _Cell(NamedTuple):
    text: str = ""
    style: str = ""


class ListScreen(Screen[None], inherit_bindings=False):
    """Lists the sessions that match the search field, and opens one to read or to restore."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "read", "Read", key_display="enter"),
        Binding("ctrl+r", "restore", "Restore"),
        Binding("tab", "expand", "Snapshots"),
        Binding("f5", "reload", "Reload"),
        Binding("escape", "leave", "Clear, quit"),
        Binding("up", "step(-1)", show=False),
        Binding("down", "step(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._entries: list[Entry] | None = None
        self._rows: list[Row] = []
        self._words: list[str] = []
        self._hits: list[SearchHit] = []
        self._expanded: set[SessionKey] = set()
        self._list = Rows(self._draw, name="sessions", focusable=False)
        self._listing = JobRunner(self, lambda error: self._show_message(error_text(error)))
        self._indexing = JobRunner(self, self._search_failed)
        self._searching = JobRunner(self, self._search_failed)
        self._search_error: DshError | None = None

    @property
    def busy(self) -> bool:
        return self._listing.busy or self._indexing.busy or self._searching.busy

    def compose(self) -> ComposeResult:
        with Horizontal(classes="bar"):
            yield Static("dsh", classes="badge")
            yield Field(placeholder="Type to search titles and text", compact=True, select_on_focus=False)
            yield Static(id="count")
        yield Static(id="columns")
        yield Static("Looking for sessions…", id="message")
        yield self._list
        yield Static(id="details")
        yield CommandLine()
        yield Footer()

    def on_mount(self) -> None:
        self.action_reload()
        self._show_details()

    def action_reload(self) -> None:
        self._listing.start(list_entries, self._listed)

    def _listed(self, entries: list[Entry]) -> None:
        self._entries = entries
        if any(entry.snapshots for entry in entries) and not self._indexing.busy:
            self._indexing.start(partial(find_hits, query=Query(()), files=False), lambda _: self._search())
        self._fill()

    def on_input_changed(self, event: Input.Changed) -> None:
        if (words := _split_words(event.value)) != self._words:
            self._words, self._hits = words, []
            self._list.reset(0)
            self._search()

    def _search(self) -> None:
        self._searching.cancel()
        if len("".join(self._words)) >= _SHORTEST_QUERY and any(entry.snapshots for entry in self._entries or ()):
            query = Query(self._words, limit=_MOST_HITS)
            self._searching.start(partial(find_hits, query=query, refresh=False, files=False), self._found)
        self._fill()

    def _found(self, hits: list[SearchHit]) -> None:
        self._hits, self._search_error = hits, None
        self._fill()

    def _search_failed(self, error: DshError) -> None:
        self._search_error = error
        self._fill()

    @property
    def _row(self) -> Row | None:
        return self._rows[self._list.cursor] if self._list.count else None

    def _fill(self) -> None:
        """Rebuild the list from the sessions, the words and the hits."""
        if self._entries is None:
            return
        previous = self._row
        self._rows = list(rows_of(self._entries, self._words, self._hits, self._expanded))
        self._list.reset(len(self._rows), _cursor_for(previous, self._rows))
        if self._rows:
            self._show_message(None)
        elif not self._entries:
            self._show_message(Text(_NO_SESSIONS))
        else:
            self._show_message(Text("Searching…" if self.busy else "Nothing holds all these words."))
        self._show_count(len(self._entries))
        self._show_details()

    def _show_count(self, total: int) -> None:
        count = counted(total, "session")
        if self._words:
            sessions = [row for row in self._rows if row.snapshot is None]
            count = f"{len(sessions):,} of {count}"
        activity = ""
        if self._indexing.busy:
            activity = "indexing… "
        elif self._searching.busy:
            activity = "searching… "
        self.query_one("#count", Static).update(Text.assemble((activity, YELLOW), count))

    def _show_message(self, message: Text | None) -> None:
        """Show a message instead of the list, or for `None` the list."""
        widget = self.query_one("#message", Static)
        widget.update(message or "")
        widget.display = message is not None
        self._list.display = message is None

    def _show_details(self) -> None:
        """Show the details of the row under the cursor, and the command that gives the same."""
        row = self._row
        if row and row.snapshot:
            command = ["inspect", row.snapshot.id[:SHORT_ID]]
        elif any(word.startswith("-") for word in self._words):
            command = ["search", "--", *self._words]
        elif self._words:
            command = ["search", *self._words]
        else:
            command = ["sessions", "--all"]
        self.query_one(CommandLine).show(command_line(["dsh", *command]))
        details = _details(row, self._words) if row else [Text(), Text()]
        self.query_one("#details", Static).update(Text("\n").join([*details, self._caveat()]))

    def _caveat(self) -> Text:
        """Return a line that says what the search did not see, if anything."""
        if not self._words:
            return Text()
        if self._search_error:
            return error_text(self._search_error)
        if len(self._hits) >= _MOST_HITS:
            return Text(f"Only the newest {_MOST_HITS:,} matches count: add a word.", YELLOW)
        if unsaved := [entry for entry in self._entries or () if not entry.snapshots]:
            sessions = counted(len(unsaved), "session")
            return Text(f"The text of {sessions} is not searched until `dsh capture --all`.", YELLOW)
        return Text()

    def _draw(self, index: int, width: int) -> Text:
        entry, snapshot, _ = self._rows[index]
        if snapshot:
            return _columns(_snapshot_cells(entry, snapshot, width), width)
        return _columns(_session_cells(entry, width, expanded=entry.key in self._expanded), width)

    def on_rows_resized(self) -> None:
        header = [_Cell(name, DIM) for name in ("AGENT", "TITLE", "PROJECT", "LAST ACTIVE", "SAVED")]
        self.query_one("#columns", Static).update(_columns(header, self._list.line_width))

    def on_rows_moved(self) -> None:
        self._show_details()

    def on_rows_clicked(self) -> None:
        self.action_read()

    def action_step(self, lines: int) -> None:
        self._list.action_step(lines)

    def action_page(self, pages: int) -> None:
        self._list.action_page(pages)

    def action_expand(self) -> None:
        if row := self._row:
            self._expanded ^= {row.entry.key}
            self._fill()

    def action_read(self) -> None:
        if row := self._row:
            self.app.push_screen(ReadScreen(Choice.at_hit(row), self._words if row.hit else []), self._returned)

    def action_restore(self) -> None:
        if row := self._row:
            self.app.push_screen(RestoreScreen(Choice.of(row)), self._returned)

    def _returned(self, _result: None) -> None:
        """Reload the list, since a dry run may have captured the session."""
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
    """Return the index of the row that the cursor was on, else of that row's session, else 0."""
    if previous is None:
        return 0
    same_session = [index for index, row in enumerate(rows) if row.entry.key == previous.entry.key]
    for index in same_session:
        if rows[index].snapshot == previous.snapshot:
            return index
    return same_session[0] if same_session else 0


def _session_cells(entry: Entry, width: int, *, expanded: bool) -> list[_Cell]:
    title = entry.title or "Untitled"
    arrow = "▾" if expanded else "▸"
    return [
        _Cell(entry.adapter, BLUE),
        _Cell(f"● {title}", GREEN) if entry.live else _Cell(title, BRIGHT),
        _Cell(PureWindowsPath(entry.cwd or "").name),  # A Windows path splits at either kind of slash.
        _Cell(_format_time(entry.time, width), DIM),
        _Cell(f"{arrow} {len(entry.snapshots)}" if entry.snapshots else "", PURPLE),
    ]


def _snapshot_cells(entry: Entry, snapshot: SnapshotInfo, width: int) -> list[_Cell]:
    label = "  ".join(filter(None, [snapshot.id[:SHORT_ID], snapshot.name]))
    connector = "└" if snapshot.id == entry.snapshots[-1].id else "├"
    return [
        _Cell(),
        _Cell(f"{connector} {label}", PURPLE),
        _Cell(snapshot.trigger, DIM),
        _Cell(_format_time(snapshot.created, width), DIM),
        _Cell(),
    ]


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
    snapshots, gaps = 5, 8
    title = max(width - agent - project - time - snapshots - gaps, 16)
    widths = (agent, title, project, time, snapshots)
    return Text("  ").join(cell(text, column, style) for (text, style), column in zip(cells, widths, strict=True))


def _details(row: Row, words: list[str]) -> list[Text]:
    """Return the two lines below the list: the row's title or its match, and facts about it."""
    entry, snapshot, hit = row
    facts = [f"snapshot {snapshot.id[:SHORT_ID]}"] if snapshot else _session_facts(entry)
    facts_line = Text(one_line(" · ".join(filter(None, [*facts, from_home(entry.cwd or ""), entry.session_id]))), DIM)
    if hit is None:
        return [Text(one_line((snapshot or entry).title[:400]), f"bold {BRIGHT}"), facts_line]
    return [_match_line(hit, words), facts_line]


def _session_facts(entry: Entry) -> list[str]:
    snapshots = counted(len(entry.snapshots), "snapshot") if entry.snapshots else "not captured"
    if entry.live:
        return ["running", snapshots]
    return [snapshots] if entry.in_agent else ["only in the store", snapshots]


def _match_line(hit: SearchHit, words: list[str]) -> Text:
    """Return where a hit is, and its excerpt from shortly before the first word on."""
    location = [f"dead branch {hit.branch}" if hit.branch else "", f"turn {hit.turn}" if hit.turn else "", hit.kind]
    text = one_line(hit.excerpt)
    start = text.lower().find(words[0].lower()) - _CHARACTERS_BEFORE_MATCH
    excerpt = Text(f"…{text[start:]}" if start > 1 else text)
    excerpt.highlight_words(words, f"bold {YELLOW}", case_sensitive=False)
    return Text.assemble((", ".join(filter(None, location)) + "  ", BLUE), excerpt)
