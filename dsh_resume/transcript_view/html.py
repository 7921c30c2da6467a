"""A transcript as one HTML file. It has no script: `details` folds, and anchors lead to the turns."""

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

from dsh_resume.convert.images import media_type_of
from dsh_resume.ir import Image, Read, Report, Tally
from dsh_resume.term.text import safe
from dsh_resume.term.wording import shortened
from dsh_resume.transcript_view.model import (
    LABELS,
    NO_SUMMARY,
    Block,
    Call,
    Diff,
    Heading,
    Said,
    TranscriptView,
    facts_of,
    title_of,
    utc_time,
)
from dsh_resume.transcript_view.page import escape, page, stylesheet

BAD_IMAGE = Tally(
    "image-invalid",
    "loss",
    "1 image is damaged, or not a PNG, JPEG, GIF or WebP; it is only named.",
    "{n} images are damaged, or not a PNG, JPEG, GIF or WebP; they are only named.",
)

_NUMBERED = re.compile(r"( *\d+[\t→])?(.*)")

_ROWS = {"+": "ins", "-": "del"}

_HINT = 160


def html_page(transcript: TranscriptView, report: Report) -> Iterator[str]:
    return page(title_of(transcript), _body(transcript, report), stylesheet("session.css"))


def _body(transcript: TranscriptView, report: Report) -> Iterator[str]:
    headings = transcript.headings
    if len(headings) > 1:
        yield '<a class="jump" href="#turns">Turns</a>\n<nav id="turns" aria-label="Turns">\n'
        yield '<a class="close" href="#-">Close</a>\n'
        for number, _, opening in headings:
            yield f'<a href="#turn-{number}"><b>{number or ""}</b><span>{escape(opening) or "…"}</span></a>\n'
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
    number, time, opening = heading
    steps = "".join(
        f'<a href="#turn-{to}" rel="{rel}" aria-label="Turn {to}">{arrow}</a>'
        for to, rel, arrow in ((number - 1, "prev", "↑"), (number + 1, "next", "↓"))
        if first <= to <= last
    )
    name = f"Turn {number}" if number else escape(opening)
    return f'<h2><a href="#turn-{number}">{name}</a><span>{utc_time(time)}</span>{steps}</h2>'


def _blocks(blocks: Iterable[Block], report: Report) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Call):
            yield from _call(block, report)
        else:
            yield _said(block) if isinstance(block, Said) else _image(block, report)
        yield "\n"


def _said(said: Said) -> str:
    kind, text = said.kind, said.text or NO_SUMMARY
    if kind == "answer":
        return f'<div class="answer prose">{prose(text)}</div>'
    if kind == "prompt":
        return f'<div class="prompt plain">{escape(text)}</div>'
    if kind == "error":
        return f'<div class="error plain"><b>{LABELS[kind]}</b> {escape(text)}</div>'
    body = _pre(escape(text)) if kind == "context" else f'<div class="prose">{prose(text)}</div>'
    hint = escape(shortened(text[: _HINT * 8].replace("**", ""), _HINT))
    return f'<details class="{kind}"><summary><b>{LABELS[kind]}</b><span>{hint}</span></summary>{body}</details>'


def _image(image: Image, report: Report) -> str:
    if kind := media_type_of(image):  # Which also vouches that the data is nothing but base64.
        return f'<img alt="An image of the session" src="data:{kind};base64,{image.data}">'
    report.count(BAD_IMAGE)
    return f'<p class="muted">An image that cannot be shown ({escape(image.media_type)})</p>'


def _call(call: Call, report: Report) -> Iterator[str]:
    yield f'<details class="call {call.status}"><summary><b>{escape(call.name)}</b><code>{escape(call.subject)}</code>'
    yield f"<small>{_remark(call)}</small></summary>"
    if call.input:
        yield _pre(highlighted(call.input, lexer_named(call.language)), "input")
    yield from map(_diff, call.diffs)
    yield from _blocks(call.nested, report)
    if call.output:
        yield _pre(_output(call), "output")
    yield "</details>"
    yield from _blocks(call.images, report)


def _remark(call: Call) -> str:
    added, removed = call.changed
    return call.outcome or (f"<ins>+{added}</ins> <del>−{removed}</del>" if added or removed else "")


def _output(call: Call) -> str:
    """A file that was read is coloured, apart from the numbers that some tools put before its lines."""
    if not isinstance(call.action, Read) or call.status != "ok" or len(call.output) > LARGEST:
        return escape(call.output)
    lines = [found for line in safe(call.output).split("\n") if (found := _NUMBERED.match(line))]
    code = highlighted("\n".join(line[2] for line in lines), lexer_for(call.action.path)).split("\n")
    return "\n".join(
        f'<span class="c">{line[1]}</span>{text}' if line[1] else text for line, text in zip(lines, code, strict=True)
    )


def _diff(diff: Diff) -> str:
    """Each side is lexed apart, so that a string which one of them opens does not run on in the other."""
    caption = f'<p class="file">{diff.verb.capitalize()} <code>{escape(diff.path)}</code></p>'
    lines = safe("".join(f"{line}\n" for line in diff.lines)).split("\n")[:-1]
    old, new = (
        iter(
            highlighted("\n".join(x[1:] for x in lines if x[:1] not in ("@", other)), lexer_for(diff.path)).split("\n")
        )
        for other in "+-"
    )
    rows = []
    for line in lines:
        if (sign := line[:1]) == "@":
            rows.append(f'<div class="hunk">{escape(line)}</div>')
        else:
            before, after = "" if sign == "+" else next(old), "" if sign == "-" else next(new)
            tag = _ROWS.get(sign, "div")
            rows.append(f"<{tag}>{escape(sign) or ' '}{before if sign == '-' else after}</{tag}>")
    return caption + (f'<div class="diff">{"".join(rows)}</div>' if rows else "")


def _pre(code: str, name: str = "") -> str:
    return f'<pre class="{name}"><code>{code}</code></pre>'


# Lexers are slow, and some take quadratic time on a long line.
_LARGEST, _LONGEST_LINE = 50_000, 1_000

_CLASSES = {
    "c": (Comment, String.Doc, Generic.Subheading),
    "s": (String, Generic.Inserted),
    "n": (Literal, Keyword.Constant, Name.Constant),
    "k": (Keyword, Operator.Word),
    "f": (Name.Function, Name.Class, Name.Tag, Generic.Heading),
    "b": (Name.Builtin, Name.Decorator, Name.Attribute, Name.Variable),
    "d": (Generic.Deleted,),
}


@lru_cache(256)
def lexer_named(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None


@lru_cache(256)
def lexer_for(path: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(path)
    except ClassNotFound:
        return None


def highlighted(code: str, lexer: Lexer | None) -> str:
    """No element spans a line end, so the result can be split into the lines of `code`."""
    code = safe(code)
    if lexer is None or len(code) > _LARGEST or max(map(len, code.split("\n"))) > _LONGEST_LINE:
        return html.escape(code, quote=False)
    tokens = [(_class_of(kind), text) for _, kind, text in lexer.get_tokens_unprocessed(code + "\n")]
    if "".join(text for _, text in tokens) != code + "\n":  # Some lexers drop what they do not understand.
        return html.escape(code, quote=False)
    return "".join(_spans(tokens)).removesuffix("\n")


def _spans(tokens: list[tuple[str, str]]) -> Iterator[str]:
    for name, run in groupby(tokens, lambda token: token[0]):
        lines = html.escape("".join(text for _, text in run), quote=False).split("\n")
        yield "\n".join(f'<span class="{name}">{line}</span>' if name and line else line for line in lines)


@lru_cache(256)
def _class_of(kind: _TokenType) -> str:
    return next((name for name, kinds in _CLASSES.items() if any(is_token_subtype(kind, k) for k in kinds)), "")


LARGEST = 100_000
"""A longer text is not parsed: its tokens would take many times its size."""

_DEEPEST = 18  # The parser drops what lies below level 20.

_WEB = re.compile(r"https?://|mailto:", re.IGNORECASE)

_FILE = re.compile(r"(?![/\\]{2})[^:]*(:\d+){0,2}")

_PIPE = re.compile(r"(?<!\\)\|")


def is_harmless(url: str) -> bool:
    """A web or mail address, or a file's path with perhaps a line's number."""
    return bool(_WEB.match(url) or (_FILE.fullmatch(url) and ("." in url or "/" in url or ":" not in url)))


class Parser(MarkdownIt):
    """CommonMark with tables and strikethrough. A link definition is a paragraph, since an unused one would vanish."""

    def __init__(self) -> None:
        super().__init__("commonmark", {"html": False, "breaks": True}, renderer_cls=_Renderer)
        self.enable(["table", "strikethrough"]).disable("reference")

    def validateLink(self, url: str) -> bool:  # noqa: N802 (the library's name)
        return is_harmless(url)


def prose(text: str) -> str:
    """A text of which rendering would drop a part is shown as it was written."""
    text = safe(text)
    if len(text) <= LARGEST and is_whole(tokens := _PARSER.parse(text), text):
        return str(_PARSER.renderer.render(tokens, _PARSER.options, {}))
    return f'<div class="plain">{escape(text)}</div>'


def is_whole(tokens: Sequence[Token], text: str) -> bool:
    """Parsing drops what is nested too deeply, and the cells that a table's row has beyond its header's."""
    lines, columns = text.split("\n"), 0
    for token in tokens:
        if token.level >= _DEEPEST:
            return False
        if token.type == "table_open":
            columns = 0
        elif token.type == "tr_open" and token.map:
            cells = len(_PIPE.findall(lines[token.map[0]].strip("> \t").removeprefix("|").removesuffix("|"))) + 1
            if cells > (columns := columns or cells):
                return False
    return True


class _Renderer(RendererHTML):
    def fence(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        lexer = lexer_named(tokens[idx].info.strip().partition(" ")[0])
        code = highlighted(tokens[idx].content.removesuffix("\n"), lexer)
        return f"<pre><code>{code}</code></pre>\n"

    def text(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """An entity can spell a control character."""
        return escape(tokens[idx].content)

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return escape(f"![{tokens[idx].content}]({tokens[idx].attrs['src']})")

    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """A path means nothing on the reader's machine, so it is only shown."""
        url = str(tokens[idx].attrs["href"])
        return f'<a href="{escape(url)}" rel="noreferrer">' if _WEB.match(url) else f'<a title="{escape(url)}">'


_PARSER = Parser()
