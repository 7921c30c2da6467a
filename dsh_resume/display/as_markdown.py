"""A transcript as one Markdown document."""

from collections.abc import Iterable, Iterator

from dsh_resume.display.facts import LABELS, NO_SUMMARY, facts_of, title_of, utc_time
from dsh_resume.display.inert import code_span, fenced, inert, literal, quoted
from dsh_resume.display.transcript import Block, Call, Said, Transcript
from dsh_resume.ir import Image, Report, Tally

IMAGE_OMITTED = Tally(
    "image-omitted",
    "loss",
    "1 image is only named; --format html shows it.",
    "{n} images are only named; --format html shows them.",
)


def markdown_page(transcript: Transcript, report: Report) -> Iterator[str]:
    yield f"# {literal(title_of(transcript))}\n\n"
    yield from (f"- {label}: {literal(value)}\n" for label, value in facts_of(transcript))
    for number, time, opening in transcript.headings:
        yield f"\n## {' · '.join(filter(None, (f'Turn {number}' if number else opening, utc_time(time))))}\n"
        yield from (f"\n{piece}\n" for piece in _pieces(transcript.blocks(number), report))


def _pieces(blocks: Iterable[Block], report: Report) -> Iterator[str]:
    """Each starts in the first column, after a blank line, which ends any list or quote before it."""
    for block in blocks:
        match block:
            case Call():
                yield from _call(block, report)
            case Image():
                report.count(IMAGE_OMITTED)
                yield f"*Image:* {code_span(block.media_type)}"
            case Said("prompt", text):
                yield from ("**User**", quoted(text))
            case Said("answer", text):
                yield from ("**Assistant**", inert(text))
            case Said("thinking" | "compaction" as kind, text):
                yield from (f"**{LABELS[kind]}**", inert(text or NO_SUMMARY))
            case Said(kind, text):
                yield from (f"**{LABELS[kind]}**", fenced(text))


def _call(call: Call, report: Report) -> Iterator[str]:
    whole = call.subject == call.input and not call.nested
    outcome = call.outcome and f"({call.outcome})"
    yield " ".join(filter(None, (f"**Tool: {literal(call.name) or '?'}**", code_span(call.subject), outcome)))
    if call.input and not whole:
        yield fenced(call.input, call.language)
    for diff in call.diffs:
        if diff.path != call.subject or not diff.lines:
            yield f"{diff.verb.capitalize()} {code_span(diff.path)}"
        if diff.lines:
            yield fenced("\n".join(diff.lines), "diff")
    yield from _pieces(call.nested, report)
    if call.output:
        yield from ["*The script's output:*"] if call.nested else []
        yield fenced(call.output)
    yield from _pieces(call.images, report)
