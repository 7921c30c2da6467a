"""A transcript as one Markdown document."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from dsh_resume.ir import Image, Report, Tally
from dsh_resume.term.text import safe
from dsh_resume.transcript_view.html import LARGEST, Parser, is_harmless, is_whole
from dsh_resume.transcript_view.model import (
    LABELS,
    NO_SUMMARY,
    Block,
    Call,
    Said,
    TranscriptView,
    facts_of,
    title_of,
    utc_time,
)

IMAGE_OMITTED = Tally(
    "image-omitted",
    "loss",
    "1 image is only named; --format html shows it.",
    "{n} images are only named; --format html shows them.",
)


def markdown_page(transcript: TranscriptView, report: Report) -> Iterator[str]:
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


_SPECIAL = re.compile(r"[\\`*\[\]<&~|$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=>:]|(?<=\d)[.)](?= |$)", re.MULTILINE)

_SUSPECT = re.compile(r"<|\][(:]")

_INDENTED = re.compile(r"^[ \t]", re.MULTILINE)

_BELOW_A_TURN = 2


class _Trusting(MarkdownIt):
    """A viewer that takes all that it is given."""

    def validateLink(self, url: str) -> bool:  # noqa: N802 (the library's name)
        return True


_PARSER = Parser()

# A table's `|` splits a code span, so what is code to one viewer can be HTML to another.
_VIEWERS = (_Trusting("commonmark"), _Trusting("commonmark").enable("table"))


def literal(text: str) -> str:
    """On one line."""
    return _SPECIAL.sub(r"\\\g<0>", safe(" ".join(text.split())))


def code_span(text: str) -> str:
    """On one line."""
    text = safe(" ".join(text.split()))
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`" if text else ""


def fenced(text: str, language: str = "text") -> str:
    ticks = _ticks(text, 3)
    language = language if re.fullmatch(r"[\w+#-]+", language) else "text"
    return f"{ticks}{language}\n{safe(text)}\n{ticks}"


def quoted(text: str) -> str:
    """As it was typed. Only a fence keeps indentation."""
    if _INDENTED.search(text):
        return fenced(text)
    lines = [literal(line) for line in text.split("\n")]
    return "\n".join(
        f"> {line}  " if line and after else f"> {line}".rstrip() for line, after in pairwise([*lines, ""])
    )


def inert(text: str) -> str:
    """Markdown stays Markdown, with its headings below a turn's. A block that is not harmless is put in a fence."""
    text = safe(text)
    if len(text) <= LARGEST:
        mended = "\n\n".join(_blocks(text)).lstrip(" \t\n")
        if _is_inert(mended) and _is_closed(mended):
            return mended
    return fenced(text)


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max((len(run[0]) for run in re.finditer("`+", text)), default=0))


def _blocks(text: str) -> Iterator[str]:
    lines, tokens = text.split("\n"), _PARSER.parse(text)
    for at, token in enumerate(tokens):
        if token.level or not token.map:
            continue
        if token.type in ("fence", "code_block"):
            yield fenced(token.content.removesuffix("\n"), token.info.strip().partition(" ")[0])
            continue
        block = "\n".join(lines[slice(*token.map)]).rstrip(" \t\n")
        if token.type == "heading_open":
            block = f"{'#' * min(6, int(token.tag[1]) + _BELOW_A_TURN)} {' '.join(tokens[at + 1].content.split())}"
        yield block if _is_inert(block) else fenced(block)


def _is_inert(text: str) -> bool:
    if not _SUSPECT.search(text):
        return True
    for viewer in _VIEWERS:
        found: dict[str, Any] = {}
        tokens = viewer.parse(text, found)
        inner = (child for token in tokens for child in token.children or ())
        if found.get("references") or not is_whole(tokens, text) or any(map(_is_active, (*tokens, *inner))):
            return False
    return True


def _is_active(token: Token) -> bool:
    if token.type == "link_open":
        return not is_harmless(str(token.attrs["href"]))
    return token.type in ("html_block", "html_inline", "image")


def _is_closed(text: str) -> bool:
    """No viewer takes what follows for a part of it."""
    if "```" not in text and "~~~" not in text:
        return True
    return all(viewer.parse(f"{text}\n\n***")[-1].type == "hr" for viewer in _VIEWERS)
