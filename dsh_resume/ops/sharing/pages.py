"""A snapshot as a page for people to read."""

from collections.abc import Iterator

from dsh_resume.display.as_html import html_page
from dsh_resume.display.as_markdown import markdown_page
from dsh_resume.display.transcript import Transcript
from dsh_resume.ir import Report, Tally
from dsh_resume.ops.kept import Kept

SUBAGENT_OMITTED = Tally(
    "subagent-omitted",
    "info",
    "1 subagent's own transcript stays in the snapshot only.",
    "{n} subagents' own transcripts stay in the snapshot only.",
)

_WRITERS = {"markdown": markdown_page, "html": html_page}


def page_of(kept: Kept, kind: str, report: Report) -> Iterator[bytes]:
    """Made of the IR alone, which is the part that is screened for it: no native or spilled file is opened."""
    transcript = Transcript(kept.session(), report=report)
    report.count(SUBAGENT_OMITTED, n=len(transcript.head.subagents))
    return (piece.encode() for piece in _WRITERS[kind](transcript, report))
