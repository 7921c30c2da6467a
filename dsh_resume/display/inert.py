"""A session's text as Markdown that holds no HTML, loads nothing, and cannot reach what follows it."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

from dsh_resume.display.escapes import safe
from dsh_resume.display.prose import LARGEST, Parser, is_harmless, is_whole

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
