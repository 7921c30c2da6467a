"""Renders a transcript as one HTML file, with its Markdown formatted and its code highlighted.

The page has no script: `details` elements collapse, and anchors lead to the turns.
"""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Generic, Keyword, Literal, Name, Operator, String, _TokenType, is_token_subtype
from pygments.util import ClassNotFound

from dsh_resume.ir import Image, Read, Report, Tally
from dsh_resume.sdk.images import media_type_of
from dsh_resume.term.text import safe
from dsh_resume.term.wording import shortened
from dsh_resume.transcript_view.model import (
    LABELS,
    NO_SUMMARY,
    Block,
    CallBlock,
    Diff,
    Heading,
    TextBlock,
    TranscriptView,
    facts_of,
    title_of,
    utc_time,
)
from dsh_resume.transcript_view.page import escape, page, stylesheet

_INVALID_IMAGE = Tally(
    "image-invalid",
    "loss",
    "1 image is damaged, or not a PNG, JPEG, GIF or WebP; it is only named.",
    "{n} images are damaged, or not a PNG, JPEG, GIF or WebP; they are only named.",
)

MAX_PARSED_LENGTH = 100_000
"""A longer text is not parsed, since its tokens would take many times its size."""

_MAX_NESTING = 18  # The parser drops what lies below level 20.

# Lexers are slow, and some take quadratic time on a long line.
_MAX_HIGHLIGHTED_LENGTH = 50_000
_MAX_HIGHLIGHTED_LINE = 1_000

_PREVIEW_LENGTH = 160

_NUMBERED_LINE = re.compile(r"(?P<number> *\d+[\t→])?(?P<code>.*)")
_WEB_URL = re.compile(r"https?://|mailto:", re.IGNORECASE)
_FILE_URL = re.compile(r"(?![/\\]{2})[^:]*(:\d+){0,2}")
_CELL_SEPARATOR = re.compile(r"(?<!\\)\|")

_TOKEN_CLASSES = {
    "c": (Comment, String.Doc, Generic.Subheading),
    "s": (String, Generic.Inserted),
    "n": (Literal, Keyword.Constant, Name.Constant),
    "k": (Keyword, Operator.Word),
    "f": (Name.Function, Name.Class, Name.Tag, Generic.Heading),
    "b": (Name.Builtin, Name.Decorator, Name.Attribute, Name.Variable),
    "d": (Generic.Deleted,),
}
"""The types of token that each CSS class colours. The first class that matches is used."""


class _Renderer(RendererHTML):
    """Renders Markdown as HTML that loads nothing."""

    def fence(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        lexer = _lexer_for_language(tokens[idx].info.strip().partition(" ")[0])
        code = _highlight(tokens[idx].content.removesuffix("\n"), lexer)
        return f"<pre><code>{code}</code></pre>\n"

    def text(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Make the text safe again, since an entity can spell a control character."""
        return escape(tokens[idx].content)

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return escape(f"![{tokens[idx].content}]({tokens[idx].attrs['src']})")

    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Link only to the web. A path means nothing on the reader's machine, so it becomes a tooltip."""
        url = str(tokens[idx].attrs["href"])
        return f'<a href="{escape(url)}" rel="noreferrer">' if _WEB_URL.match(url) else f'<a title="{escape(url)}">'


class _Parser(MarkdownIt):
    """Parses CommonMark with tables and strikethrough. A link definition stays text, or an unused one would vanish."""

    def __init__(self) -> None:
        super().__init__("commonmark", {"html": False, "breaks": True}, renderer_cls=_Renderer)
        self.enable(["table", "strikethrough"]).disable("reference")

    def validateLink(self, url: str) -> bool:  # noqa: N802 (the library's name)
        return is_harmless_url(url)


MARKDOWN_PARSER = _Parser()


def html_page(transcript: TranscriptView, report: Report) -> Iterator[str]:
    """Yield the page in pieces. An image that cannot be shown is counted in `report`."""
    return page(title_of(transcript), _body(transcript, report), stylesheet("session.css"))


def render_markdown(text: str) -> str:
    """Return Markdown as HTML. A text that is too long, or that parsing would lose a part of, is shown as written."""
    text = safe(text)
    if len(text) <= MAX_PARSED_LENGTH:
        tokens = MARKDOWN_PARSER.parse(text)
        if is_lossless(tokens, text):
            return str(MARKDOWN_PARSER.renderer.render(tokens, MARKDOWN_PARSER.options, {}))
    return f'<div class="plain">{escape(text)}</div>'


def is_lossless(tokens: Sequence[Token], text: str) -> bool:
    """Return whether the tokens hold all of the text.

    Parsing drops what is nested too deeply, and the cells that a table's row has beyond those of its header.
    """
    lines = text.split("\n")
    header_cells = None
    for token in tokens:
        if token.level >= _MAX_NESTING:
            return False
        if token.type == "table_open":
            header_cells = None
        elif token.type == "tr_open" and token.map:
            row = lines[token.map[0]].strip("> \t").removeprefix("|").removesuffix("|")
            cells = len(_CELL_SEPARATOR.findall(row)) + 1
            if header_cells is None:
                header_cells = cells
            elif cells > header_cells:
                return False
    return True


def is_harmless_url(url: str) -> bool:
    """Return whether the URL is a web or mail address, or a file's path with perhaps a line number."""
    if _WEB_URL.match(url):
        return True
    may_be_scheme = ":" in url and "." not in url and "/" not in url
    return bool(_FILE_URL.fullmatch(url)) and not may_be_scheme


def _body(transcript: TranscriptView, report: Report) -> Iterator[str]:
    headings = transcript.headings
    if len(headings) > 1:
        yield '<a class="jump" href="#turns">Turns</a>\n<nav id="turns" aria-label="Turns">\n'
        yield '<a class="close" href="#-">Close</a>\n'
        for number, _, preview in headings:
            yield f'<a href="#turn-{number}"><b>{number or ""}</b><span>{escape(preview) or "…"}</span></a>\n'
        yield "</nav>\n"
    yield f"<main>\n<header>\n<h1>{escape(title_of(transcript))}</h1>\n<dl>\n"
    yield from (f"<div><dt>{label}</dt><dd>{escape(value)}</dd></div>\n" for label, value in facts_of(transcript))
    yield "</dl>\n</header>\n"
    for heading in headings:
        yield f'<section id="turn-{heading.number}">\n{_heading(heading, headings[0].number, headings[-1].number)}\n'
        yield from _blocks(transcript.blocks(heading.number), report)
        yield "</section>\n"
    yield "</main>\n"


def _heading(heading: Heading, first: int, last: int) -> str:
    """Return a turn's heading, with links to its neighbours among the turns `first` to `last`."""
    number, time, preview = heading
    links = "".join(
        f'<a href="#turn-{target}" rel="{rel}" aria-label="Turn {target}">{arrow}</a>'
        for target, rel, arrow in ((number - 1, "prev", "↑"), (number + 1, "next", "↓"))
        if first <= target <= last
    )
    name = f"Turn {number}" if number else escape(preview)
    return f'<h2><a href="#turn-{number}">{name}</a><span>{utc_time(time)}</span>{links}</h2>'


def _blocks(blocks: Iterable[Block], report: Report) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, CallBlock):
            yield from _call(block, report)
        elif isinstance(block, TextBlock):
            yield _text(block)
        else:
            yield _image(block, report)
        yield "\n"


def _text(block: TextBlock) -> str:
    kind, text = block.kind, block.text or NO_SUMMARY
    if kind == "answer":
        return f'<div class="answer prose">{render_markdown(text)}</div>'
    if kind == "prompt":
        return f'<div class="prompt plain">{escape(text)}</div>'
    if kind == "error":
        return f'<div class="error plain"><b>{LABELS[kind]}</b> {escape(text)}</div>'
    body = _pre(escape(text)) if kind == "context" else f'<div class="prose">{render_markdown(text)}</div>'
    preview = escape(shortened(text[: _PREVIEW_LENGTH * 8].replace("**", ""), _PREVIEW_LENGTH))
    return f'<details class="{kind}"><summary><b>{LABELS[kind]}</b><span>{preview}</span></summary>{body}</details>'


def _image(image: Image, report: Report) -> str:
    if media_type := media_type_of(image):  # This also verifies that the data is nothing but base64.
        return f'<img alt="An image of the session" src="data:{media_type};base64,{image.data}">'
    report.count(_INVALID_IMAGE)
    return f'<p class="muted">An image that cannot be shown ({escape(image.media_type)})</p>'


def _call(call: CallBlock, report: Report) -> Iterator[str]:
    yield f'<details class="call {call.status}"><summary><b>{escape(call.name)}</b><code>{escape(call.subject)}</code>'
    yield f"<small>{_remark(call)}</small></summary>"
    if call.input:
        yield _pre(_highlight(call.input, _lexer_for_language(call.language)), "input")
    yield from map(_diff, call.diffs)
    yield from _blocks(call.nested, report)
    if call.output:
        yield _pre(_output(call), "output")
    yield "</details>"
    yield from _blocks(call.images, report)


def _remark(call: CallBlock) -> str:
    if call.outcome:
        return call.outcome
    added, removed = call.line_counts
    return f"<ins>+{added}</ins> <del>−{removed}</del>" if added or removed else ""


def _output(call: CallBlock) -> str:
    """Return a call's output. A file that was read is highlighted, apart from any numbers before its lines."""
    if not isinstance(call.action, Read) or call.status != "ok" or len(call.output) > MAX_PARSED_LENGTH:
        return escape(call.output)
    lines = list(filter(None, map(_NUMBERED_LINE.match, safe(call.output).split("\n"))))
    highlighted = _highlight("\n".join(line["code"] for line in lines), _lexer_for_file(call.action.path))
    return "\n".join(
        f'<span class="c">{line["number"]}</span>{code}' if line["number"] else code
        for line, code in zip(lines, highlighted.split("\n"), strict=True)
    )


def _diff(diff: Diff) -> str:
    """Return a highlighted diff. Each side is lexed alone, or a string that one opens would run into the other."""
    caption = f'<p class="file">{diff.verb.capitalize()} <code>{escape(diff.path)}</code></p>'
    lines = safe("".join(f"{line}\n" for line in diff.lines)).split("\n")[:-1]
    lexer = _lexer_for_file(diff.path)
    old = _highlight_side(lines, lexer, without="+")
    new = _highlight_side(lines, lexer, without="-")
    rows = []
    for line in lines:
        sign = line[:1]
        if sign == "@":
            rows.append(f'<div class="hunk">{escape(line)}</div>')
        elif sign == "+":
            rows.append(f"<ins>+{next(new)}</ins>")
        elif sign == "-":
            rows.append(f"<del>-{next(old)}</del>")
        else:
            next(old)  # A line of context is on both sides.
            rows.append(f"<div>{escape(sign) or ' '}{next(new)}</div>")
    return caption + (f'<div class="diff">{"".join(rows)}</div>' if rows else "")


def _highlight_side(lines: list[str], lexer: Lexer | None, *, without: str) -> Iterator[str]:
    """Return the highlighted lines of one side of a diff: all but the hunk headers and those of the other sign."""
    code = "\n".join(line[1:] for line in lines if line[:1] not in ("@", without))
    return iter(_highlight(code, lexer).split("\n"))


def _pre(code: str, css_class: str = "") -> str:
    return f'<pre class="{css_class}"><code>{code}</code></pre>'


def _highlight(code: str, lexer: Lexer | None) -> str:
    """Return the code as HTML. No element spans a line end, so the result can be split into the lines of `code`."""
    code = safe(code)
    if lexer is None or len(code) > _MAX_HIGHLIGHTED_LENGTH or max(map(len, code.split("\n"))) > _MAX_HIGHLIGHTED_LINE:
        return html.escape(code, quote=False)
    tokens = [(_css_class(token_type), text) for _, token_type, text in lexer.get_tokens_unprocessed(code + "\n")]
    if "".join(text for _, text in tokens) != code + "\n":  # Some lexers drop what they do not understand.
        return html.escape(code, quote=False)
    return "".join(_spans(tokens)).removesuffix("\n")


def _spans(tokens: list[tuple[str, str]]) -> Iterator[str]:
    """Yield the HTML of each run of tokens that have the same CSS class."""
    for css_class, run in groupby(tokens, lambda token: token[0]):
        lines = html.escape("".join(text for _, text in run), quote=False).split("\n")
        yield "\n".join(f'<span class="{css_class}">{line}</span>' if css_class and line else line for line in lines)


@lru_cache(256)
def _css_class(token_type: _TokenType) -> str:
    for css_class, parents in _TOKEN_CLASSES.items():
        if any(is_token_subtype(token_type, parent) for parent in parents):
            return css_class
    return ""


@lru_cache(256)
def _lexer_for_language(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None


@lru_cache(256)
def _lexer_for_file(path: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(path)
    except ClassNotFound:
        return None
