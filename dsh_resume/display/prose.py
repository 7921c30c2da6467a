"""A model's Markdown as HTML. Raw HTML, images and links that lead anywhere but to the web stay text."""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token

from dsh_resume.display.escapes import safe
from dsh_resume.display.highlight import highlighted, lexer_named
from dsh_resume.display.page import escape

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
