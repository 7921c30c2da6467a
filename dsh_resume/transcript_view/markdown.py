"""Renders a transcript as one Markdown document, in which none of the session's text can load or run anything."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from dsh_resume.ir import Image, Report, Tally
from dsh_resume.term.text import one_line, safe
from dsh_resume.transcript_view.html import MARKDOWN_PARSER, MAX_PARSED_LENGTH, is_harmless_url, is_lossless
from dsh_resume.transcript_view.model import (
    LABELS,
    NO_SUMMARY,
    Block,
    CallBlock,
    TextBlock,
    TranscriptView,
    facts_of,
    title_of,
    utc_time,
)

_IMAGE_OMITTED = Tally(
    "image-omitted",
    "loss",
    "1 image is only named; --format html shows it.",
    "{n} images are only named; --format html shows them.",
)

_SPECIAL_CHARACTER = re.compile(r"[\\`*\[\]<&~|$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=>:]|(?<=\d)[.)](?= |$)", re.MULTILINE)
_MAYBE_ACTIVE = re.compile(r"<|\][(:]")
_INDENTED = re.compile(r"^[ \t]", re.MULTILINE)

_TURN_HEADING_LEVEL = 2


class _TrustingViewer(MarkdownIt):
    """Parses Markdown as a viewer would that accepts any HTML and any link."""

    def validateLink(self, url: str) -> bool:  # noqa: N802 (the library's name)
        return True


# A table's `|` splits a code span, so what is code to one viewer can be HTML to another.
_VIEWERS = (_TrustingViewer("commonmark"), _TrustingViewer("commonmark").enable("table"))


def markdown_page(transcript: TranscriptView, report: Report) -> Iterator[str]:
    """Yield the document in pieces. Images are only named, and are counted in `report`."""
    yield f"# {literal(title_of(transcript))}\n\n"
    yield from (f"- {label}: {literal(value)}\n" for label, value in facts_of(transcript))
    for number, time, preview in transcript.headings:
        name = f"Turn {number}" if number else preview
        yield f"\n## {' · '.join(filter(None, (name, utc_time(time))))}\n"
        yield from (f"\n{paragraph}\n" for paragraph in _paragraphs(transcript.blocks(number), report))


def _paragraphs(blocks: Iterable[Block], report: Report) -> Iterator[str]:
    """Yield the Markdown of the blocks. Each piece starts in the first column, which ends a list or quote before it."""
    for block in blocks:
        match block:
            case CallBlock():
                yield from _call(block, report)
            case Image():
                report.count(_IMAGE_OMITTED)
                yield f"*Image:* {code_span(block.media_type)}"
            case TextBlock("prompt", text):
                yield from ("**User**", quoted(text))
            case TextBlock("answer", text):
                yield from ("**Assistant**", inert(text))
            case TextBlock("thinking" | "compaction" as kind, text):
                yield from (f"**{LABELS[kind]}**", inert(text or NO_SUMMARY))
            case TextBlock(kind, text):
                yield from (f"**{LABELS[kind]}**", fenced(text))


def _call(call: CallBlock, report: Report) -> Iterator[str]:
    outcome = f"({call.outcome})" if call.outcome else ""
    yield " ".join(filter(None, (f"**Tool: {literal(call.name) or '?'}**", code_span(call.subject), outcome)))
    subject_shows_input = call.subject == call.input and not call.nested
    if call.input and not subject_shows_input:
        yield fenced(call.input, call.language)
    for diff in call.diffs:
        if diff.path != call.subject or not diff.lines:
            yield f"{diff.verb.capitalize()} {code_span(diff.path)}"
        if diff.lines:
            yield fenced("\n".join(diff.lines), "diff")
    yield from _paragraphs(call.nested, report)
    if call.output:
        if call.nested:
            yield "*The script's output:*"
        yield fenced(call.output)
    yield from _paragraphs(call.images, report)


def literal(text: str) -> str:
    """Return the text as one line, with every character escaped that Markdown would interpret."""
    return _SPECIAL_CHARACTER.sub(r"\\\g<0>", one_line(text))


def code_span(text: str) -> str:
    """Return the text as inline code on one line, or nothing if it is blank."""
    text = one_line(text)
    if "`" in text:
        ticks = _backticks(text, minimum=1)
        return f"{ticks} {text} {ticks}"
    return f"`{text}`" if text else ""


def fenced(text: str, language: str = "text") -> str:
    """Return the text as a code block that none of its lines can close."""
    ticks = _backticks(text, minimum=3)
    language = language if re.fullmatch(r"[\w+#-]+", language) else "text"
    return f"{ticks}{language}\n{safe(text)}\n{ticks}"


def quoted(text: str) -> str:
    """Return a quotation that shows the text as it was typed. Only a code block can preserve indentation."""
    if _INDENTED.search(text):
        return fenced(text)
    lines = [literal(line) for line in text.split("\n")]
    return "\n".join(
        f"> {line}  " if line and next_line else f"> {line}".rstrip() for line, next_line in pairwise([*lines, ""])
    )


def inert(text: str) -> str:
    """Return Markdown with its headings demoted below a turn's, and each block that is not harmless as code."""
    text = safe(text)
    if len(text) <= MAX_PARSED_LENGTH:
        sanitized = "\n\n".join(_sanitized_blocks(text)).lstrip(" \t\n")
        if _is_inert(sanitized) and _closes_its_fences(sanitized):
            return sanitized
    return fenced(text)


def _backticks(text: str, *, minimum: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest_run = max((len(run[0]) for run in re.finditer("`+", text)), default=0)
    return "`" * max(minimum, longest_run + 1)


def _sanitized_blocks(text: str) -> Iterator[str]:
    lines, tokens = text.split("\n"), MARKDOWN_PARSER.parse(text)
    for index, token in enumerate(tokens):
        if token.level or not token.map:
            continue
        if token.type in ("fence", "code_block"):
            yield fenced(token.content.removesuffix("\n"), token.info.strip().partition(" ")[0])
            continue
        if token.type == "heading_open":
            level = min(6, int(token.tag[1]) + _TURN_HEADING_LEVEL)
            block = f"{'#' * level} {' '.join(tokens[index + 1].content.split())}"
        else:
            block = "\n".join(lines[slice(*token.map)]).rstrip(" \t\n")
        yield block if _is_inert(block) else fenced(block)


def _is_inert(text: str) -> bool:
    """Return whether no viewer finds HTML, an image, a link definition or a harmful link in the text."""
    if not _MAYBE_ACTIVE.search(text):
        return True
    for viewer in _VIEWERS:
        parser_env: dict[str, Any] = {}
        tokens = viewer.parse(text, parser_env)
        inline_tokens = (child for token in tokens for child in token.children or ())
        if parser_env.get("references") or not is_lossless(tokens, text):
            return False
        if any(map(_is_active, (*tokens, *inline_tokens))):
            return False
    return True


def _is_active(token: Token) -> bool:
    if token.type == "link_open":
        return not is_harmless_url(str(token.attrs["href"]))
    return token.type in ("html_block", "html_inline", "image")


def _closes_its_fences(text: str) -> bool:
    """Return whether no viewer takes what follows the text for a part of it."""
    if "```" not in text and "~~~" not in text:
        return True
    return all(viewer.parse(f"{text}\n\n***")[-1].type == "hr" for viewer in _VIEWERS)
