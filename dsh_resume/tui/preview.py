"""Shows what the row under the cursor is, and how its conversation ends or where a search found it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static

from dsh_resume.errors import DshError
from dsh_resume.ops.find import Hit
from dsh_resume.ops.runtime import Runtime
from dsh_resume.term.text import one_line, safe
from dsh_resume.term.wording import SHORT_ID, counted, from_home
from dsh_resume.transcript_view.model import CallBlock, TextBlock
from dsh_resume.tui.choice import Choice
from dsh_resume.tui.jobs import JobRunner
from dsh_resume.tui.listing import Row
from dsh_resume.tui.widgets import BLUE, BRIGHT, DIM, PURPLE, RED, YELLOW, error_text

_CHARACTERS_BEFORE_MATCH = 24

_ANSWER_LENGTH = 4000


class _Excerpt(NamedTuple):
    """A turn in short: its prompt, how many calls it made, and the answer or the error that ended it."""

    turn: int
    prompt: str
    calls: int
    ending: TextBlock | None


class Preview(Vertical):
    """Has a few lines of facts, which show at once, and an excerpt, which is read in the background."""

    def __init__(self) -> None:
        super().__init__(id="preview")
        self._facts, self._prompt, self._ending = (Static(id=name) for name in ("facts", "prompt", "ending"))
        self._jobs = JobRunner(self, self._show_error)
        self._wanted: object = None
        self._read: dict[object, _Excerpt] = {}

    @property
    def busy(self) -> bool:
        return self._jobs.busy

    def compose(self) -> ComposeResult:
        yield from (self._facts, self._prompt, self._ending)

    def on_unmount(self) -> None:
        self._jobs.cancel()

    def forget(self) -> None:
        """Have each excerpt read again."""
        self._read, self._wanted = {}, None

    def show(self, row: Row | None) -> None:
        self._facts.update(Text("\n").join(_fact_lines(row)) if row else "")
        choice = Choice.at_hit(row) if row else None
        wanted = choice and (choice.entry.key, choice.snapshot, choice.branch, choice.turn)
        if wanted == self._wanted:
            return
        self._wanted = wanted
        self._jobs.cancel()
        self._draw(self._read.get(wanted))
        if choice and wanted not in self._read:
            self._jobs.start(partial(_read_excerpt, choice), self._show_excerpt)

    def _show_excerpt(self, excerpt: _Excerpt) -> None:
        self._read[self._wanted] = excerpt
        self._draw(excerpt)

    def _draw(self, excerpt: _Excerpt | None) -> None:
        self._prompt.update(_prompt_line(excerpt) if excerpt else "")
        self._ending.update(_ending_text(excerpt.ending) if excerpt and excerpt.ending else "")

    def _show_error(self, error: DshError) -> None:
        self._ending.update(error_text(error))


def _read_excerpt(choice: Choice, runtime: Runtime) -> _Excerpt:
    transcript = choice.transcript(runtime)
    heading = next((each for each in transcript.headings if each.number == choice.turn), transcript.headings[-1])
    calls, ending = 0, None
    for block in transcript.blocks(heading.number):
        runtime.progress("Reading the turn", 0, 0)  # The job stops here if the user has moved on.
        calls += isinstance(block, CallBlock)
        if isinstance(block, TextBlock) and block.kind in ("answer", "error"):
            ending = block._replace(text=block.text[:_ANSWER_LENGTH])
    return _Excerpt(heading.number, heading.preview, calls, ending)


def _prompt_line(excerpt: _Excerpt) -> Text:
    place = f"Turn {excerpt.turn:,}" + (f", {counted(excerpt.calls, 'call')}" if excerpt.calls else "")
    return Text.assemble((place, DIM), (" ┃ ", PURPLE), (safe(excerpt.prompt), f"bold {BRIGHT}"))


def _ending_text(ending: TextBlock) -> Text:
    lines = (line for line in safe(ending.text).expandtabs(4).split("\n") if line.strip())
    return Text("\n".join(lines), RED if ending.kind == "error" else "")


def _fact_lines(row: Row) -> Iterator[Text]:
    conversation, heads = row.conversation, row.conversation.heads
    entry = row.entry or conversation.entries[0]
    snapshots = [
        snapshot for each in ([row.entry] if row.entry else conversation.entries) for snapshot in each.snapshots
    ]
    facts = [counted(len(conversation.entries), "session") if not row.entry and conversation.entries[1:] else ""]
    facts.append("running" if entry.live else "in the store" if entry.stored else "")
    facts.append(counted(len(snapshots), "snapshot") if snapshots else "not captured")
    if row.snapshot:
        facts = [f"snapshot {row.snapshot.id[:SHORT_ID]}"]
    facts += [from_home(entry.cwd or ""), entry.key.session_id if row.entry else ""]
    yield Text(one_line(" · ".join(filter(None, facts))), DIM)
    if row.hit:
        yield _match_line(row.hit)
    if row.snapshot or (heads and not entry.is_head):
        yield Text("Enter continues the newest state. Ctrl+R restores this very one.", YELLOW)
    elif row.entry is None and len(heads) > 1:
        yield Text(f"It went on in {len(heads)} places. Tab lists them, and Enter asks which to continue.", YELLOW)
    elif entry.hit_limit:
        yield Text("It stopped at a usage limit. Enter offers the other installed agents.", YELLOW)


def _match_line(hit: Hit) -> Text:
    """Return where a hit is, and its excerpt from shortly before the first word on."""
    match, text = hit.match, one_line(hit.excerpt)
    location = [
        f"dead branch {match.branch}" if match.branch else "",
        f"turn {hit.turn}" if hit.turn else "",
        match.kind,
    ]
    location.append(f"lacks {one_line(' '.join(hit.missing))}" if hit.missing else "")
    start = text.find(match.words[0]) - _CHARACTERS_BEFORE_MATCH if match.words else 0
    excerpt = Text(f"…{text[start:]}" if start > 1 else text)
    if match.words:
        excerpt.highlight_words(match.words, f"bold {YELLOW}")
    return Text.assemble((", ".join(filter(None, location)) + "  ", BLUE), excerpt)
