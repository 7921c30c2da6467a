"""The first screen, which lists every session and snapshot and narrows them as the user types."""

from datetime import UTC, datetime
from functools import partial
from pathlib import PureWindowsPath
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widgets import Footer, Input, Static

from dsh_resume.errors import DshError
from dsh_resume.ops.search import Hit, Query, find_hits
from dsh_resume.system.shell import command_line
from dsh_resume.term.text import one_line
from dsh_resume.term.wording import SHORT_ID, counted, from_home, local_time
from dsh_resume.tui.choice import Choice, Entry, Key, Row, list_entries, rows_of
from dsh_resume.tui.jobs import Lane
from dsh_resume.tui.read_screen import ReadScreen
from dsh_resume.tui.restore_screen import RestoreScreen
from dsh_resume.tui.widgets import BLUE, BRIGHT, DIM, GREEN, PURPLE, YELLOW, CommandLine, Field, Rows, cell, failure

_MOST_HITS = 1000

_SHORTEST_QUERY = 2  # One letter is in nearly every text.

_BEFORE_MATCH = 24

_WIDE = 100

_NOTHING = "No sessions and no snapshots yet.\n`dsh adapters` shows where sessions are looked for."


class ListScreen(Screen[None], inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "read", "Read", key_display="enter"),
        Binding("ctrl+r", "restore", "Restore"),
        Binding("tab", "unfold", "Snapshots"),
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
        self._hits: list[Hit] = []
        self._unfolded: set[Key] = set()
        self._list = Rows(self._draw, name="sessions", focusable=False)
        self._listing = Lane(self, lambda error: self._say(failure(error)))
        self._indexing, self._searching = Lane(self, self._not_searched), Lane(self, self._not_searched)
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
        self._describe()

    def action_reload(self) -> None:
        self._listing.start(list_entries, self._listed)

    def _listed(self, entries: list[Entry]) -> None:
        self._entries = entries
        if any(entry.snapshots for entry in entries) and not self._indexing.busy:
            self._indexing.start(partial(find_hits, query=Query(()), files=False), lambda _: self._search())
        self._fill()

    def on_input_changed(self, event: Input.Changed) -> None:
        if (words := _words(event.value)) != self._words:
            self._words, self._hits = words, []
            self._list.reset(0)
            self._search()

    def _search(self) -> None:
        self._searching.cancel()
        if len("".join(self._words)) >= _SHORTEST_QUERY and any(entry.snapshots for entry in self._entries or ()):
            query = Query(self._words, limit=_MOST_HITS)
            self._searching.start(partial(find_hits, query=query, refresh=False, files=False), self._found)
        self._fill()

    def _found(self, hits: list[Hit]) -> None:
        self._hits, self._search_error = hits, None
        self._fill()

    def _not_searched(self, error: DshError) -> None:
        self._search_error = error
        self._fill()

    @property
    def _row(self) -> Row | None:
        return self._rows[self._list.cursor] if self._list.count else None

    def _fill(self) -> None:
        """The cursor stays on its row, or else on that row's session."""
        if self._entries is None:
            return
        old = self._row
        self._rows = rows = list(rows_of(self._entries, self._words, self._hits, self._unfolded))
        same = [at for at, row in enumerate(rows) if row.entry.key == old.entry.key] if old else []
        exact = [at for at in same if old and rows[at].snapshot == old.snapshot]
        self._list.reset(len(rows), (exact or same or [0])[0])
        empty = "Searching…" if self.busy else "Nothing holds all these words."
        self._say(None if rows else Text(empty if self._entries else _NOTHING))
        count = counted(len(self._entries), "session")
        count = f"{sum(row.snapshot is None for row in rows):,} of {count}" if self._words else count
        doing = "indexing… " if self._indexing.busy else "searching… " if self._searching.busy else ""
        self.query_one("#count", Static).update(Text.assemble((doing, YELLOW), count))
        self._describe()

    def _say(self, message: Text | None) -> None:
        """In the place of the list."""
        shown = self.query_one("#message", Static)
        shown.update(message or "")
        shown.display, self._list.display = message is not None, message is None

    def _describe(self) -> None:
        row, command = self._row, ["sessions", "--all"]
        if row and row.snapshot:
            command = ["inspect", row.snapshot.id[:SHORT_ID]]
        elif self._words:
            command = ["search", *(["--"] if any(word[0] == "-" for word in self._words) else []), *self._words]
        self.query_one(CommandLine).show(command_line(["dsh", *command]))
        lines = [*(_details(row, self._words) if row else [Text(), Text()]), self._caveat()]
        self.query_one("#details", Static).update(Text("\n").join(lines))

    def _caveat(self) -> Text:
        """What the search did not see."""
        if not self._words:
            return Text()
        if self._search_error:
            return failure(self._search_error)
        if len(self._hits) >= _MOST_HITS:
            return Text(f"Only the newest {_MOST_HITS:,} matches count: add a word.", YELLOW)
        if unkept := sum(not entry.snapshots for entry in self._entries or ()):
            return Text(f"The text of {counted(unkept, 'session')} is not searched until `dsh capture --all`.", YELLOW)
        return Text()

    def _draw(self, index: int, width: int) -> Text:
        entry, snapshot, _ = self._rows[index]
        if snapshot:
            label = "  ".join(filter(None, [snapshot.id[:SHORT_ID], snapshot.name]))
            branch = "└" if snapshot is entry.snapshots[-1] else "├"
            cells = [("", ""), (f"{branch} {label}", PURPLE), (snapshot.trigger, DIM)]
            return _columns([*cells, (_when(snapshot.created, width), DIM), ("", "")], width)
        project = PureWindowsPath(entry.cwd or "").name  # It splits at either kind of slash.
        kept = f"{'▾' if entry.key in self._unfolded else '▸'} {len(entry.snapshots)}" if entry.snapshots else ""
        title = "● " * entry.live + (entry.title or "Untitled")
        cells = [(entry.adapter, BLUE), (title, GREEN if entry.live else BRIGHT), (project, "")]
        return _columns([*cells, (_when(entry.time, width), DIM), (kept, PURPLE)], width)

    def on_rows_resized(self) -> None:
        names = ("AGENT", "TITLE", "PROJECT", "LAST ACTIVE", "KEPT")
        self.query_one("#columns", Static).update(_columns([(name, DIM) for name in names], self._list.room))

    def on_rows_moved(self) -> None:
        self._describe()

    def on_rows_clicked(self) -> None:
        self.action_read()

    def action_step(self, lines: int) -> None:
        self._list.action_step(lines)

    def action_page(self, pages: int) -> None:
        self._list.action_page(pages)

    def action_unfold(self) -> None:
        if row := self._row:
            self._unfolded ^= {row.entry.key}
            self._fill()

    def action_read(self) -> None:
        if row := self._row:
            self.app.push_screen(ReadScreen(Choice.at_hit(row), self._words if row.hit else []), self._returned)

    def action_restore(self) -> None:
        if row := self._row:
            self.app.push_screen(RestoreScreen(Choice.of(row)), self._returned)

    def _returned(self, _result: None) -> None:
        """A dry run may have captured the session."""
        self.action_reload()

    def action_leave(self) -> None:
        if (typed := self.query_one(Input)).value:
            typed.clear()
        else:
            self.app.exit()


def _words(typed: str) -> list[str]:
    """Double quotes hold a phrase together, even before the closing one is typed."""
    pieces = typed.split('"')
    words = (word for at, piece in enumerate(pieces) for word in ([piece.strip()] if at % 2 else piece.split()))
    return list(filter(None, words))


def _when(time: datetime | None, width: int) -> str:
    """A narrow list leaves out the year, if it is this one, or else the hour."""
    whole, year = local_time(time), local_time(datetime.now(UTC))[:5]
    return whole if width >= _WIDE else whole[5:] if whole.startswith(year) else whole[:10]


def _columns(cells: list[tuple[str, str]], width: int) -> Text:
    agent, project, time, kept = 7 if width < _WIDE else 9, min(max(width // 7, 8), 24), 11 if width < _WIDE else 16, 5
    widths = (agent, max(width - agent - project - time - kept - 8, 16), project, time, kept)
    return Text("  ").join(cell(text, room, style) for (text, style), room in zip(cells, widths, strict=True))


def _details(row: Row, words: list[str]) -> list[Text]:
    entry, snapshot, hit = row
    state = "running" if entry.live else "" if entry.in_agent else "only in the store"
    kept = counted(len(entry.snapshots), "snapshot") if entry.snapshots else "not captured"
    facts = [f"snapshot {snapshot.id[:SHORT_ID]}"] if snapshot else [state, kept]
    about = Text(one_line(" · ".join(filter(None, [*facts, from_home(entry.cwd or ""), entry.session_id]))), DIM)
    if hit is None:
        return [Text(one_line((snapshot or entry).title[:400]), f"bold {BRIGHT}"), about]
    where = [f"dead branch {hit.branch}" if hit.branch else "", f"turn {hit.turn}" if hit.turn else "", hit.kind]
    said = one_line(hit.excerpt)
    start = said.lower().find(words[0].lower()) - _BEFORE_MATCH
    excerpt = Text(f"…{said[start:]}" if start > 1 else said)
    excerpt.highlight_words(words, f"bold {YELLOW}", case_sensitive=False)
    return [Text.assemble((", ".join(filter(None, where)) + "  ", BLUE), excerpt), about]
